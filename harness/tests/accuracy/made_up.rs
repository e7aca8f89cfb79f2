//! Made-up observations, for testing and timing the scorer.

use rdmalab_protocol::{
    Firing, Layer, Mechanism, Observation, Probes, Trial,
    workload::{Call, Event},
};
use rdmalab_suites::scenario::{Work, parse};
use serde_json::{Value, json};

pub const PID: u32 = 7;
pub const SITES: [&str; 2] = ["first_site", "second_site"];
pub const CALLER: &str = "their_caller";
pub const TWO_FAULTS: &str = "[[fault]]\nsite = ['first_site', 'second_site']\nvalue = 'EIO'\n";

/// The moment in the middle of a thread's nth call.
pub fn during(call: u64) -> u64 {
    1000 * call + 500
}

/// Begins a trial of a scenario that has these tables.
pub fn begin(tables: &str) -> Observation {
    begin_scenario(&format!("workload = 'mr'\n{tables}"))
}

/// The same for a whole scenario.
pub fn begin_scenario(text: &str) -> Observation {
    let scenario = parse("s", text.as_bytes()).unwrap();
    let Work::Listed {
        workload, faults, ..
    } = scenario.work
    else {
        panic!("not a campaign");
    };
    let trial = Box::new(Trial {
        scenario: scenario.name,
        workload,
        faults: faults.into_iter().map(|listed| listed.fault).collect(),
        expects: scenario.expects,
        bystander: scenario.bystander,
        timeout_s: scenario.timeout_s,
        discovered: false,
        probes: Probes::Usual,
        script: None,
    });
    Observation::Begin { trial, at_ns: 0 }
}

pub fn call(tid: u32, nth: u64, verb: &'static str, errno: Option<&str>) -> Observation {
    Observation::Workload(Event::Call(Call {
        pid: PID,
        tid,
        verb: verb.into(),
        errno: errno.map(|name| name.parse().unwrap()),
        start_ns: during(nth) - 400,
        end_ns: during(nth) + 400,
        bad_status: false,
        cost: None,
    }))
}

pub fn fired(tid: u32, nth: u64, fault: usize) -> Observation {
    Observation::Fired(Firing {
        fault,
        mechanism: [Mechanism::Override, Mechanism::FmodRet][fault],
        layer: Layer::Driver,
        tid,
        time_ns: during(nth) - 100,
        value: -5,
        callers: vec![CALLER.into()],
        origins: Vec::new(),
    })
}

/// An incident of reg_mr and EIO at the first site, with `changes` made to it. It arrives 100 ns
/// after its last call returned.
pub fn incident(tid: u32, first: u64, last: u64, changes: Value) -> Observation {
    let mut record = json!({
        "type": "incident", "verb": "reg_mr", "errno": "EIO", "origin": SITES[0],
        "first_ns": during(first), "last_ns": during(last), "pid": PID, "tid": tid,
    });
    for (key, value) in changes.as_object().unwrap() {
        record[key] = value.clone();
    }
    Observation::Line {
        at_ns: during(last) + 500,
        text: record.to_string(),
    }
}
