//! The work that the host can send to an agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    capability::Capability,
    check::Check,
    discovery::{Discovery, TailCall},
    error::Result,
    exec::Console,
    fault::Fault,
    injection::{CodeFacts, InjectorModules, Refusal},
    limits::{Limits, Wait},
    observation::Observation,
    overhead::{self, Perftest, Turn, TurnEvent, WarmUp},
    sweep::{Abilities, Assess, Costs, DriverProbes, Locate, Located},
    target::{Facts, Setup},
    tracer::TracerCommand,
    trial::{Probes, Trial},
    workload::Spec,
};

/// A request that runs on the target, and streams its events back as they arise.
pub trait Job: Into<AnyJob> + 'static {
    /// What the job sends back.
    type Event: Serialize + DeserializeOwned;
}

macro_rules! jobs {
    ($($job:ident => $event:ty,)*) => {
        /// A job as it is sent.
        #[derive(Serialize, Deserialize)]
        pub enum AnyJob { $($job(Box<$job>),)* }

        impl AnyJob {
            /// The name of its type, for messages.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$job(_) => stringify!($job),)* }
            }
        }

        $(
            impl Job for $job { type Event = $event; }

            impl From<$job> for AnyJob {
                fn from(job: $job) -> Self { Self::$job(Box::new(job)) }
            }
        )*
    };
}

jobs! {
    SpeedTest => (),
    Setup => Facts,
    Introduce => (),
    PrepareInjector => InjectorModules,
    Equip => Observation,
    Run => Observation,


    Diagnose => Check,
    Capabilities => Capability,
    CheckFaults => (Fault, Refusal),
    Discover => Discovery,
    FindTailCalls => BTreeSet<TailCall>,
    FindCallers => Vec<BTreeSet<String>>,
    WarmUp => (overhead::Case, String),
    Turn => TurnEvent,
    Perftest => f64,
    Assess => Abilities,


    Costs => BTreeMap<String, u64>,
    Locate => Located,
}

impl AnyJob {
    /// How long the host lets it take.
    pub fn deadline(&self, limits: &Limits) -> Duration {
        let measuring = |count: usize| limits.of(Wait::Measurement) * count as u32;
        match self {
            Self::SpeedTest(_) | Self::Setup(_) => limits.of(Wait::Boot),
            Self::Equip(_) => limits.of(Wait::Job) + limits.of(Wait::BusyTracerStart),
            Self::Run(run) if run.trial.probes == Probes::Usual => {
                limits.of(Wait::Job) + Duration::from_secs(run.trial.timeout_s.into())
            }
            Self::WarmUp(job) => measuring(job.cases.len() + 2),
            // The four further measurements are for the idle time, the trials and the tracer's stop.
            Self::Turn(turn) => {
                limits.of(Wait::BusyTracerStart)
                    + measuring(turn.cases.len() + turn.inspection.profiled.len() + 4)
            }
            Self::Perftest(_) => limits.of(Wait::LongJob) * 2,
            _ => limits.of(Wait::LongJob),
        }
    }
}

/// A fixed amount of work, which the host times before it sets the target up.
#[derive(Serialize, Deserialize)]
pub struct SpeedTest;

/// Gives each capability that the device has.
#[derive(Serialize, Deserialize)]
pub struct Capabilities;

/// Says which faults this kernel refuses.
#[derive(Serialize, Deserialize)]
pub struct CheckFaults {
    pub faults: Vec<Fault>,
    pub code: CodeFacts,
}

/// The job that lists the functions which these workloads execute.
#[derive(Serialize, Deserialize)]
pub struct Discover {
    pub workloads: Vec<String>,
    pub code: CodeFacts,
    /// Leaves out the core, and the module that talks to firmware.
    pub driver_only: bool,
}

/// The job that gives the tail calls of each workload in turn.
#[derive(Serialize, Deserialize)]
pub struct FindTailCalls(pub Vec<Spec>);

/// The job that gives, for each workload in turn, the real callers of each of some sets of functions.
#[derive(Serialize, Deserialize)]
pub struct FindCallers(pub Vec<(Spec, Vec<Vec<String>>)>);

/// The job that tries each capability of a target.
#[derive(Serialize, Deserialize)]
pub struct Diagnose {
    /// The lab's is built outside the guest.
    pub injector: Option<Result<InjectorModules, String>>,
}

/// Every fault in a function that a target may be asked to arm.
#[derive(Serialize, Deserialize)]
pub struct Injection {
    pub injector: InjectorModules,
    pub faults: Vec<Fault>,
}

/// The job that makes a target ready for its next trials.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Equip {
    /// Started unless one is running. Without it, a running one is stopped.
    pub tracer: Option<TracerCommand>,
    /// Replaces the injector. Without it, the injector stays as it is.
    pub injection: Option<Arc<Injection>>,
    /// Set up unless the target has some already.
    pub probes: Option<Arc<DriverProbes>>,
}

/// The job that runs one trial.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub trial: Trial,
    pub seed: u64,
    pub console: Option<Console>,
}

/// Builds the opt-in module against the host's own headers.
#[derive(Serialize, Deserialize)]
pub struct PrepareInjector;

/// Tells an agent the address of the other host's device.
#[derive(Serialize, Deserialize)]
pub struct Introduce(pub std::net::Ipv4Addr);

impl Run {
    /// A trial that nobody watches at a terminal.
    pub fn new(trial: Trial, seed: u64) -> Self {
        Self {
            trial,
            seed,
            console: None,
        }
    }
}
