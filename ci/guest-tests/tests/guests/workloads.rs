//! Every workload, on both software drivers, ends as its name says.

use std::{collections::BTreeMap, fmt::Write, net::Ipv4Addr};

use rdmalab_protocol::workload::{self, Event, Kind, Port, Spec};

const PASSES: u32 = 2;
const SKIPPED: &str = "skipped";

/// What goes wrong in each pass on rxe, and on siw where that differs. The rest must be clean.
const EXPECTED: &[(&str, &str, Option<&str>)] = &[
    ("cq_resize", "", Some(SKIPPED)),
    ("srq_resize", "", Some(SKIPPED)),
    ("ah", "", Some(SKIPPED)),
    ("multicast", "", Some(SKIPPED)),
    ("mw", "", Some(SKIPPED)),
    ("atomic", "", Some(SKIPPED)),
    ("ud", "", Some(SKIPPED)),
    ("pair", SKIPPED, None),
    ("raw_qp", SKIPPED, None),
    ("query_storm", "query_gid EINVAL", None),
    ("memlock_limit", "reg_mr ENOMEM", None),
    ("memlock_zero", "reg_mr EPERM", None),
    ("read_only_buffer", "reg_mr EFAULT", None),
    ("buffer_hole", "reg_mr EFAULT", None),
    ("unmapped_buffer", "reg_mr EFAULT", None),
    ("remote_write_only", "reg_mr EINVAL", None),
    ("descriptor_limit", "create_comp_channel EMFILE", None),
    ("inline_beyond_limit", "create_qp EINVAL", None),
    ("qp_beyond_limit", "create_qp EINVAL", None),
    ("sge_beyond_limit", "create_qp EINVAL", None),
    ("cq_beyond_limit", "create_cq EINVAL", None),
    ("srq_beyond_limit", "create_srq EINVAL", None),
    ("pd_in_use", "dealloc_pd EBUSY", None),
    ("cq_in_use", "destroy_cq EBUSY", None),
    ("srq_in_use", "destroy_srq EBUSY", None),
    ("bad_transition", "modify_qp EINVAL", Some(SKIPPED)),
    ("missing_attribute", "modify_qp EINVAL", Some(SKIPPED)),
    ("bad_port", "modify_qp EINVAL", None),
    ("gid_index_beyond_table", "query_gid EINVAL", None),
    ("empty_gid_slot", "modify_qp ENODATA", Some(SKIPPED)),
    ("empty_peer_gid", "modify_qp EINVAL", Some(SKIPPED)),
    ("no_grh", "modify_qp EINVAL", Some(SKIPPED)),
    ("silent_neighbour", "modify_qp ETIMEDOUT", Some(SKIPPED)),
    ("no_route", "modify_qp ENETUNREACH", Some(SKIPPED)),
    ("address_in_use", "rdma_bind_addr EADDRINUSE", None),
    (
        "address_not_available",
        "rdma_bind_addr EADDRNOTAVAIL",
        None,
    ),
    ("storm", "create_cq EINVAL", None),
    ("inline_probe", "create_qp EINVAL", None),
    ("dmabuf_probe", "reg_dmabuf_mr EOPNOTSUPP", None),
    ("ece_probe", "query_ece EOPNOTSUPP", None),
];

/// Runs each workload's own process, and gives its events. `cgroup_limit` needs the agent to set
/// its limit, so its scenario tests it.
fn run_all(provider: &str, gid_index: u8) -> BTreeMap<String, Vec<Event>> {
    let port = Port {
        device: format!("{provider}0"),
        number: 1,
        gid_index,
        ipv4: Ipv4Addr::new(192, 0, 2, 1),
        silent_ipv4: Ipv4Addr::new(192, 0, 2, 99),
        peer_ipv4: None,
        mtu_bytes: None,
    };
    let mut script = String::from("set -e\n");
    for name in workload::names().filter(|name| *name != "cgroup_limit") {
        let mut spec = Spec::new(name);
        spec.iterations = if name == "pair" { 1 } else { PASSES };
        let task = serde_json::json!({"Record": [spec, port]});
        writeln!(script, "echo '# {name}'; echo | rdmalab workload '{task}'").unwrap();
    }
    let words = [
        "exec",
        "--no-tracer",
        "--provider",
        provider,
        "--",
        "sh",
        "-c",
        &script,
    ];
    let run = rdmalab_testing::rdmalab(&words).exits(0);
    let section = |text: &str| {
        let (name, lines) = text.split_once('\n').unwrap();
        let events = lines
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok());
        (name.to_owned(), events.collect())
    };
    run.stdout.split("# ").skip(1).map(section).collect()
}

/// Everything but the calls that succeeded, counted.
fn troubles(events: &[Event]) -> BTreeMap<String, u64> {
    let mut troubles = BTreeMap::new();
    for event in events {
        let (what, count) = match event {
            Event::Call(call) => (call.errno.map(|errno| format!("{} {errno}", call.verb)), 1),
            Event::Repeated { call, count } => (
                call.errno.map(|errno| format!("{} {errno}", call.verb)),
                *count,
            ),
            Event::Skipped { .. } => (Some(SKIPPED.into()), 1),
            Event::Problem { detail, .. } => (Some(detail.clone()), 1),
        };
        if let Some(what) = what {
            *troubles.entry(what).or_default() += count;
        }
    }
    troubles
}

fn check(provider: &str, gid_index: u8) {
    let seen = run_all(provider, gid_index);
    assert_eq!(seen.len(), workload::all().len() - 1);
    let mut wrong = String::new();
    for (name, events) in &seen {
        let expected = EXPECTED.iter().find(|row| row.0 == name);
        let expected = expected.map_or("", |&(_, rxe, siw)| {
            siw.filter(|_| provider == "siw").unwrap_or(rxe)
        });
        let checks_limit_itself = provider == "siw" && rdmalab_testing::kernel_is_before((6, 8));
        let expected = match name.as_str() {
            "memlock_zero" if checks_limit_itself => "reg_mr ENOMEM",
            _ => expected,
        };
        let found = troubles(events);
        let is_right = match (expected, workload::find(name).unwrap().kind) {
            ("", kind) => kind == Kind::Healthy && found.is_empty(),
            (SKIPPED, _) => found == [(SKIPPED.into(), 1)].into(),
            (_, Kind::Probing) => found.keys().eq([expected]),
            (_, _) => found == [(expected.into(), PASSES.into())].into(),
        };
        if !is_right {
            writeln!(wrong, "{name}: expected {expected:?}, found {found:?}").unwrap();
        }
    }
    assert!(wrong.is_empty(), "on {provider}:\n{wrong}");

    let verbs: Vec<&str> = (seen["mr"].iter())
        .filter_map(|event| match event {
            Event::Call(call) if call.tid == call.pid && call.start_ns < call.end_ns => {
                Some(&*call.verb)
            }
            _ => None,
        })
        .collect();
    let last = [
        "alloc_pd",
        "reg_mr",
        "dereg_mr",
        "dealloc_pd",
        "close_device",
    ];
    assert!(verbs.ends_with(&last), "{verbs:?}");
}

#[test]
fn on_soft_roce() {
    check("rxe", 1);
}

#[test]
fn on_software_iwarp() {
    check("siw", 0);
}
