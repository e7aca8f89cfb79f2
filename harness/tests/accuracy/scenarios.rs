use proptest::prelude::*;
use rdmalab_protocol::{
    Fault,
    workload::{self, Kind},
};
use rdmalab_suites::scenario::{Scenario, Work, parse, suite};

const GOOD: &str = r#"version = 1
workload = "mr"
iterations = 10

[[fault]]
site = "ib_umem_get"
value = "ENOMEM"
trigger = "nth=3"
mechanism = "fmod_ret"

[[expect]]
verb = "reg_mr"
cause = "unknown"
"#;

fn complaint(text: &str) -> String {
    let error = parse("s.toml", text.as_bytes()).unwrap_err();
    assert_eq!(error.exit_code(), 2);
    error.to_string()
}

#[test]
fn mistakes_get_file_line_and_a_suggestion() {
    for (right, wrong, said) in [
        (
            "iterations",
            "iteratons",
            "3: unknown key `iteratons`; did you mean `iterations`?",
        ),
        (
            "trigger",
            "triger",
            "8: unknown key `triger`; did you mean `trigger`?",
        ),
        (
            "[[fault]]",
            "[[faults]]",
            "5: unknown key `faults`; did you mean `fault`?",
        ),
        (
            "ENOMEM",
            "ENOMEN",
            "7: unknown errno `ENOMEN`; did you mean `ENOMEM`?",
        ),
        (
            "\"mr\"",
            "\"srq_resise\"",
            "2: unknown workload `srq_resise`; did you mean `srq_resize`?",
        ),
        (
            "fmod_ret",
            "fmodret",
            "9: unknown value `fmodret`; did you mean `fmod_ret`?",
        ),
        ("version", "```toml\nversion", "1: this is a Markdown fence"),
        ("nth=3", "evry=3", "8: unknown trigger `evry`"),
        ("= 10", "=\u{a0}10", "3: there is a no-break space"),
        (
            "= 10",
            "= '10'",
            "3: invalid type: string \"10\", expected a whole number",
        ),
        ("= 10", "= 0", "3: iterations must be from 1"),
        (
            "= 10",
            "= 10_000_000\nthreads = 2",
            "4: the passes of all threads must be from 1 to 10000000",
        ),
        (
            "= 10",
            "= 10\ntimeout_s = 86401",
            "4: timeout_s must be from 1 to 86400",
        ),
        (
            "= 10",
            "= 10\nsize = '64KB'",
            "4: \"64KB\" could count in 1000s or in 1024s",
        ),
        (
            "reg_mr",
            "ibv_reg_rm",
            "12: unknown verb `ibv_reg_rm`; did you mean `reg_mr`?",
        ),
        ("ENOMEM", "success", "9: fmod_ret cannot return `success`"),
        (
            "ib_umem_get",
            "ib_umem_get()",
            "6: \"ib_umem_get()\" is not the name",
        ),
        ("\"mr\"", "“mr”", "2: TOML needs straight quotes"),
        (
            "version = 1",
            "version = 2\nnew = 1",
            "1: version 2 needs a newer rdmalab",
        ),
        ("workload = \"mr\"", "", "1: a scenario needs a `workload`"),
        (
            "cause = \"unknown\"",
            "benign = true",
            "11: an injected fault is never `benign`",
        ),
        (
            "verb = \"reg_mr\"",
            "mismatch = \"swallowed\"",
            "11: `mismatch` takes only",
        ),
    ] {
        let complaint = complaint(&GOOD.replace(right, wrong));
        assert!(
            complaint.starts_with(&format!("s.toml:{said}")),
            "{complaint}"
        );
    }
}

#[test]
fn files_from_windows_read_the_same() {
    let plain = parse("s", GOOD.as_bytes()).unwrap();
    let windows = format!("\u{feff}{}", GOOD.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse("s", windows.as_bytes()).unwrap(), plain);
    assert_eq!(parse("s", &utf16).unwrap(), plain);
    let latin1 = parse("s", b"workload = \"mr\"\n# caf\xe9\n").unwrap_err();
    assert!(latin1.to_string().starts_with("s:2: this is not UTF-8"));
}

#[test]
fn spellings_mean_the_same() {
    let sized = GOOD.replace("= 10", "= 10\nsize = 65536");
    let plain = parse("s", sized.as_bytes()).unwrap();
    for (usual, others) in [
        ("\"ENOMEM\"", &["'enomem'", "-12", "12", "'-ENOMEM'"][..]),
        (
            "\"reg_mr\"",
            &["'ibv_reg_mr'", "'IBV_REG_MR'", "'ibv_reg_mr_iova2()'"],
        ),
        ("65536", &["'64k'", "'64 KiB'", "'65536'"]),
    ] {
        for other in others {
            let text = sized.replace(usual, other);
            assert_eq!(parse("s", text.as_bytes()).unwrap(), plain, "{other}");
        }
    }
}

#[test]
fn an_endless_file_is_refused() {
    let refusal = suite::find("/dev/zero").err().unwrap().to_string();
    assert_eq!(refusal, "/dev/zero is larger than the limit of 1MiB");
}

#[test]
fn every_built_in_scenario_reads_and_every_natural_failure_has_one() {
    let all = suite::built_in();
    let all: Vec<Scenario> = all
        .iter()
        .map(|(name, text)| parse(name, text).unwrap())
        .collect();
    for workload in workload::all().filter(|w| matches!(w.kind, Kind::Failing | Kind::Probing)) {
        let name = format!("natural/{}", workload.name);
        let scenario = all
            .iter()
            .find(|scenario| scenario.name == name)
            .expect(&name);
        let expect = &scenario.expects[0];
        let full = expect.verb.is_some() && expect.errno.is_some() && expect.cause.is_some();
        assert!(
            expect.benign || (full && !expect.origins.is_empty()),
            "{name}"
        );
    }
}

#[test]
fn a_folder_gives_its_scenarios_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let name = folder.path().to_str().unwrap();
    assert!(
        suite::find(name)
            .err()
            .unwrap()
            .to_string()
            .contains("holds no .toml")
    );
    std::fs::create_dir(folder.path().join("a")).unwrap();
    for (file, text) in [
        ("b.toml", GOOD),
        ("a/c.toml", GOOD),
        (".#b.toml", "?"),
        ("notes", "?"),
    ] {
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    let names: Vec<_> = suite::find(name)
        .unwrap()
        .into_iter()
        .map(|s| s.name)
        .collect();
    assert_eq!(
        names,
        [format!("{name}/a/c.toml"), format!("{name}/b.toml")]
    );
    let unknown = suite::find("natral").err().unwrap().to_string();
    assert!(unknown.ends_with("did you mean `natural`?"), "{unknown}");
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn a_file_and_a_spec_give_the_same_fault(
        site in "[a-z_][a-z0-9_]{0,20}",
        errno in 1..4096,
        trigger in "always|nth=[1-9]|after=[0-9]{1,3},every=[1-9]|probability=0\\.[1-9],times=[1-9]",
        threads in 1..64u32,
    ) {
        let text = format!("workload = 'pd'\nthreads = {threads}\n[[fault]]\nsite = '{site}'\nvalue = {errno}\ntrigger = '{trigger}'");
        let Work::Listed { workload, faults, .. } = parse("s", text.as_bytes()).unwrap().work else {
            panic!("not a campaign");
        };
        let spec: Fault = format!("{site}:{errno}:{trigger}").parse().unwrap();
        prop_assert_eq!(workload.threads, threads);
        prop_assert_eq!(&faults[0].fault, &Fault { source: "s:4".into(), ..spec });
    }

    #[test]
    fn an_unknown_key_is_found_on_any_line(at in 0..13usize, key in "x[a-z]{8}") {
        let mut lines: Vec<_> = GOOD.lines().map(str::to_owned).collect();
        lines.insert(at, format!("{key} = 1"));
        let start = format!("s.toml:{}: unknown key `{key}`", at + 1);
        prop_assert!(complaint(&lines.join("\n")).starts_with(&start));
    }

    #[test]
    fn damage_gives_a_scenario_or_a_placed_error(at in 0..GOOD.len(), cut in 0..20usize, junk in prop::collection::vec(any::<u8>(), 0..6)) {
        let mut bytes = GOOD.as_bytes().to_vec();
        bytes.splice(at..(at + cut).min(GOOD.len()), junk);
        if let Err(error) = parse("s", &bytes) {
            let line = error.to_string().split(':').nth(1).map(str::parse::<usize>);
            prop_assert!(matches!(line, Some(Ok(1..=20))), "{error}");
        }
    }
}

#[test]
fn a_fault_of_firmware_is_read_as_the_kernel_logs_it_or_gets_the_nearest_names() {
    let read = |site: &str, value: &str| {
        let text =
            format!("workload = 'qp'\n[[fault]]\nsite = '{site}@firmware'\nvalue = '{value}'");
        let scenario = rdmalab_suites::scenario::parse("s", text.as_bytes());
        scenario.map_or_else(
            |error| error.to_string(),
            |scenario| rdmalab_suites::scenario::outline(&scenario),
        )
    };
    for (site, value, expected) in [
        (
            "create_qp",
            "Limits Exceeded/0x1AF0D2",
            "CREATE_QP@firmware:limits_exceeded/0x1af0d2",
        ),
        (
            "MLX5_CMD_OP_2ERR_QP",
            "0x3",
            "2ERR_QP@firmware:bad_parameter",
        ),
        ("0x500", "timeout", "CREATE_QP@firmware:timeout"),
        ("CREATE_QPP", "timeout", "CREATE_QP"),
        ("CREATE_QP", "limit_exceeded", "limits_exceeded"),
        ("CREATE_QP", "0", "means success"),
        ("CREATE_QP", "timeout/1", "takes no syndrome"),
        ("CREATE_QP", "8/0x100000000", "32 bits"),
    ] {
        assert!(
            read(site, value).contains(expected),
            "{}",
            read(site, value)
        );
    }
}

#[test]
fn a_built_in_origin_holds_only_for_a_driver_that_it_was_read_from() {
    use rdmalab_protocol::{DriverRelease, Provider};
    let source = suite::find("natural/memlock_limit").unwrap().remove(0);
    let built_in = rdmalab_suites::scenario::read(&source).unwrap();
    let mut users = built_in.clone();
    users.name = "mine.toml".into();
    let origins = |scenario, provider| {
        let series = (6, 12);
        let trials =
            rdmalab_suites::scenario::trials::listed(scenario, DriverRelease { provider, series });
        assert!(trials[0].expects[0].cause.is_some());
        trials[0].expects[0].origins.len()
    };
    assert_eq!(origins(&built_in, Provider::Mlx5), 2);
    assert_eq!(origins(&built_in, Provider::Irdma), 0);
    assert_eq!(origins(&users, Provider::Irdma), 2);
}
