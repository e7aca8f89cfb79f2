//! The paths that release 0.1 made public, each leading to where its item now is.

pub mod accuracy {
    pub use rdmalab_agent::{
        inject::{Counts, Injector, OptIn},
        serve::accuracy_job as serve,
    };
    pub use rdmalab_analysis::result::Accuracy;
    pub use rdmalab_protocol::{Fault, Layer, Mechanism, Site, Trigger, Value};

    pub use crate::commands::run::command::Command;
    pub mod observation {
        pub use rdmalab_protocol::{Ending, Firing, Observation, Trial};
    }
    pub mod operations {
        pub use rdmalab_protocol::operations::{OPERATIONS, Operation, Serves, destructor};
    }
    pub mod scenario {
        pub use rdmalab_planner::scenario::{
            Campaign, Listed, Order, Scenario, VERSION, Work, outline, parse, read, schema,
        };
        pub use rdmalab_protocol::{DriverRelease, Expect, Goal, Providers};
        pub mod suite {
            pub use rdmalab_planner::scenario::suite::{DEFAULT, built_in, find, is_built_in};
        }
    }
    pub mod score {
        pub use rdmalab_analysis::{
            accuracy::{Scorer, score, symptoms_in},
            result::{Accuracy, Latency, LayerScore, Note, ScenarioScore, Share, SiteScore, Tally},
        };
        pub use rdmalab_protocol::ByMechanism;
    }
}
pub mod agent {
    pub use rdmalab_agent::{
        agent::Agent,
        cgroup::Cgroup,
        clock::{Deadline, monotonic_ns},
        device::Device,
        kernel_log::KernelLog,
        serve::{Request, main},
    };
    pub mod exec {
        pub use rdmalab_agent::exec::{Exchange, Exec, Faults};
        pub use rdmalab_protocol::exec::{Chunk, Event};
    }
    pub mod host {
        pub use rdmalab_agent::wishes::Wishes;
        pub use rdmalab_protocol::Licence;
        pub mod adapters {
            pub use rdmalab_agent::{
                adapters::{Port, choose, ipv4_of, ports},
                system::SYSFS,
            };
        }
        pub mod janitor {
            pub use rdmalab_agent::{
                janitor::{main, start as hire},
                system::STATE,
                undo::{Change, Undo},
            };
        }
    }
    pub mod program {
        pub use rdmalab_agent::program::{Program, Streams, Window};
    }
    pub mod tracer {
        pub use rdmalab_agent::tracer::Tracer;
        pub use rdmalab_protocol::{Line, Stopped, TracerCommand};
    }
}
pub mod cli {
    pub use crate::program::main;
    pub mod common {
        pub use rdmalab_lab::own_program;

        pub use crate::options::Common;
    }
    pub mod ending {
        pub use rdmalab_analysis::text::{printable, word};

        pub use crate::ending::{print_verdict, same_command};
    }
    pub mod table {
        pub use rdmalab_analysis::text::table;
    }
}
pub mod doctor {
    pub use rdmalab_agent::doctor::{Check, Probe};

    pub use crate::commands::doctor::Command;
}
pub mod error {
    pub use rdmalab_protocol::{Context, Error, Result, Verdict};
}
pub mod input {
    pub use rdmalab_protocol::{
        did_you_mean,
        input::{Located, Maybe, Source, read},
        plain_verb, verb, within,
    };
}
pub mod job {
    pub use rdmalab_agent::job::Job;
}
pub mod overhead {
    pub use rdmalab_agent::serve::overhead_job as serve;
    pub use rdmalab_analysis::{
        overhead::measured::Measured,
        result::{
            Change, CrossCheck, Details, Distribution, GateReport, GateRow, Percentiles, Row,
            SkippedWorkload, TracerRow, Unit,
        },
    };
    pub use rdmalab_protocol::overhead::{BpfCost, Footprint};

    pub use crate::commands::overhead::{bench::short_pass, group::Command};
    pub mod stats {
        pub use rdmalab_analysis::overhead::stats::{Interval, SequentialTest, interval, median};
    }
}
pub mod report {
    pub use crate::commands::report::{Command, write_for_ci};
}
pub mod repro {
    pub use crate::commands::repro::command::Command;
}
pub mod result {
    pub use rdmalab_analysis::result::{Executed, Report};
    pub use rdmalab_protocol::{Folder, Log, SCHEMA, exec::Injected, read_observations};
}
pub mod sweep {
    pub use rdmalab_agent::serve::sweep_job as serve;

    pub use crate::commands::sweep::group::Command;
    pub mod case {
        pub use rdmalab_protocol::sweep::{
            Case, EXIT, FaultKind, TRAFFIC, WORKLOADS, check_workload,
        };
    }
    pub mod compare {
        pub use rdmalab_analysis::{
            result::{Comparison, Cost, Side},
            sweep::compare::compare,
        };

        pub use crate::commands::sweep::compare::Args;
    }
    pub mod journal {
        pub use rdmalab_analysis::sweep::{
            journal::{FILE, Identity, Journal, Observation, Start, Tried, difference},
            symptom::{Outcome, Symptom},
        };
        pub use rdmalab_protocol::sweep::{Plan, Planned};
    }
    pub mod judge {
        pub use rdmalab_analysis::sweep::judge::{is_duplicate, report};

        pub use crate::commands::sweep::save::save;
    }
    pub mod replay {
        pub use rdmalab_planner::scenario::finding::{Replay, read};

        pub use crate::commands::sweep::{replay::run, save::scenario};
    }
    pub mod report {
        pub use rdmalab_analysis::result::sweep::{
            Answer, Finding, Kind, Scope, Shard, Sites, Sweep, Tally,
        };
    }
    pub mod waiver {
        pub use rdmalab_analysis::sweep::waiver::{Waiver, apply, read};
    }
}
pub mod target {
    pub use rdmalab_lab::{Launcher, LinkEnd, Place, Target, interrupted, kernel_error};
    pub use rdmalab_protocol::{Accelerator, Clock, Environment, Hardware, Machine, Provider};
}
pub mod workload {
    pub use rdmalab_agent::{
        conditions::Imposed,
        group::{Group, Killer},
        process::main,
    };
    pub use rdmalab_protocol::{
        Size,
        workload::{
            Call, Conditions, Event, Kind, Port, Problem, Request, Spec, Workload, all, find, names,
        },
    };
    pub mod conditions {
        pub use rdmalab_agent::conditions::Imposed;
        pub use rdmalab_protocol::workload::{
            Conditions, GidSlot, Limit, Node, Peer, Wire, Wiring, overridden, settings, table,
        };
    }
    pub mod request {
        pub use rdmalab_protocol::workload::{Memory, Mistake, PeerGid, Request, State};
    }
}
