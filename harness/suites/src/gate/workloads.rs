//! What a gate measures and tries, unless it is told otherwise.

use rdmalab_protocol::{Permission, Result};

use crate::scenario::{self, Scenario, suite};

/// Every kind of call. `create_qp` and `modify_qp` are the halves of `qp_bring_up`, and small
/// messages give a tracer its largest share of the data path.
pub const WORKLOADS: [&str; 19] = [
    "reg_mr",
    "alloc_pd",
    "create_qp",
    "create_cq",
    "create_srq",
    "create_ah",
    "alloc_mw",
    "create_comp_channel",
    "open_device",
    "cm_connect",
    "error_path",
    "calls",
    "send_lat",
    "write_lat",
    "read_lat",
    "atomic_lat",
    "send_bw/64B",
    "write_bw/64B",
    "read_bw/64B",
];

/// Real failures that need no injector, no second host and no long wait.
const SCENARIOS: [&str; 5] = [
    "natural",
    "events/cq_overrun",
    "events/no_listener",
    "events/no_receive",
    "events/stale_remote_key",
];

/// The scenarios that show what a tracer can report, and that change nothing on a host.
pub fn scenarios() -> Result<Vec<Scenario>> {
    let mut scenarios = Vec::new();
    for name in SCENARIOS {
        for source in suite::find(name)? {
            scenarios.push(scenario::read(&source)?);
        }
    }
    // A library's harmless probe gives a tracer nothing to report.
    let fails = |scenario: &Scenario| scenario.expects.iter().any(|expect| !expect.benign);
    scenarios.retain(|scenario| fails(scenario) && scenario.permission() == Permission::Observe);
    Ok(scenarios)
}
