//! Which cases a narrowed sweep keeps.

use rdmalab_protocol::{
    Misbehaviour, Site, Value,
    sweep::{Plan, Reach, SentCommand},
};
use rdmalab_suites::sweep::{changes::Changes, planning::Planner};

#[test]
fn a_function_is_tried_through_the_firmware_commands_that_it_sends() {
    let command = |verb: &str, name, chain: &[&str]| SentCommand {
        verb: verb.into(),
        site: Site::of_command(name),
        failure: Value::Firmware(Misbehaviour::Timeout),
        chain: chain.iter().map(|name| name.to_string()).collect(),
        offsets: Vec::new(),
        turn: 1,
        nth: 1,
    };
    let reach = Reach {
        commands: vec![
            command("create_srq", "CREATE_SRQ", &["mlx5_cmd_exec", "create"]),
            command("create_srq", "ALLOC_PD", &["mlx5_cmd_exec", "other"]),
            command("create_srq", "UMR", &[]),
            command("alloc_pd", "UMR", &[]),
        ],
        functions: [(
            "create_srq".into(),
            ["create".into(), "other".into()].into(),
        )]
        .into(),
        ..Reach::default()
    };
    let (mut plan, surveys) = (Plan::default(), [("srq".into(), reach)]);
    let planner = Planner {
        errnos: None,
        core: false,
        focus: ["create"].into(),
    };
    planner.extend(&mut plan, &surveys);
    let mut changes = Changes::default();
    changes.add("srq.c", "int create(void)\n{\n\tnew;\n}\n", Some(""));
    changes.narrow(&mut plan, &surveys);
    let kept = plan
        .cases
        .iter()
        .map(|one| (one.verb.as_deref().unwrap(), one.case.function().unwrap()));
    assert_eq!(
        Vec::from_iter(kept),
        [("create_srq", "CREATE_SRQ"), ("create_srq", "UMR")]
    );
}
