//! Which cases a narrowed sweep keeps.

use rdmalab_protocol::sweep::{Command, Plan, Reach};
use rdmalab_suites::sweep::{changes::Changes, planning::Planner};
use rdmatrace_model::firmware::Opcode;

#[test]
fn a_function_is_tried_through_the_firmware_commands_that_it_sends() {
    let command = |verb: &str, opcode, chain: &[&str]| Command {
        verb: verb.into(),
        opcode,
        chain: chain.iter().map(|name| name.to_string()).collect(),
        turn: 1,
        nth: 1,
    };
    let reach = Reach {
        commands: vec![
            command("create_srq", Opcode(0x700), &["mlx5_cmd_exec", "create"]),
            command("create_srq", Opcode(0x800), &["mlx5_cmd_exec", "other"]),
            command("create_srq", Opcode::UMR, &[]),
            command("alloc_pd", Opcode::UMR, &[]),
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
    let kept = plan.cases.iter().map(|one| {
        let opcode = one.case.site.as_ref().and_then(|site| site.opcode());
        (one.verb.as_deref().unwrap(), opcode.unwrap())
    });
    assert_eq!(
        Vec::from_iter(kept),
        [("create_srq", Opcode(0x700)), ("create_srq", Opcode::UMR)]
    );
}
