//! Everything that can change an answer, and which of those each use of a saved result must check.
//!
//! The cache needs none of these. Its keys are digests of a kernel's and a driver's own contents.

use std::collections::BTreeMap;

use rdmalab_protocol::{Clock, Environment};
use serde_json::{Value, json};

use crate::result::sweep::Scope;

/// What is done with a saved result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Its cases are joined with others into one sweep, by `merge` or by going on.
    Join,
    /// Its answers are compared with those of another kernel or driver.
    Compare,
    /// It says what a tracer may add to an operation. That outlasts a point release of the kernel,
    /// a change of the driver and an upgrade of rdmalab.
    Budget,
}

/// The values of the factors that matter for one purpose, by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Factors(pub BTreeMap<String, String>);

impl Factors {
    /// The factors of a target.
    pub fn of(environment: &Environment, purpose: Purpose) -> Self {
        use Purpose::{Budget, Compare, Join};
        let hardware = &environment.hardware;
        let wall_budget: &[_] = match environment.clock {
            Clock::Wall => &[Budget],
            Clock::Instructions => &[],
        };
        let all: [(&str, Value, &[Purpose]); 16] = [
            ("arch", json!(environment.arch), &[Join, Compare, Budget]),
            (
                "provider",
                json!(environment.provider),
                &[Join, Compare, Budget],
            ),
            (
                "link_layer",
                json!(hardware.link_layer),
                &[Join, Compare, Budget],
            ),
            (
                "kernel_args",
                json!(hardware.kernel_args.join(" ")),
                &[Join, Compare, Budget],
            ),
            (
                "workloads_version",
                json!(hardware.workloads_version),
                &[Join, Compare],
            ),
            ("rdma_core", json!(environment.rdma_core), &[Join, Compare]),
            (
                "device_model",
                json!(hardware.device_model),
                &[Join, Compare],
            ),
            ("clock", json!(environment.clock), &[Join, Budget]),
            ("kernel", json!(environment.kernel), &[Join]),
            ("build", json!(hardware.build), &[Join]),
            ("firmware", json!(hardware.firmware), &[Join]),
            ("mechanism", json!(hardware.mechanism), &[Join]),
            ("kernel", json!(series(&environment.kernel)), &[Budget]),
            ("accelerator", json!(environment.accelerator), wall_budget),
            ("cpus", json!(environment.cpus), wall_budget),
            ("device", json!(environment.device), wall_budget),
        ];
        let wanted = all.iter().filter(|(.., uses)| uses.contains(&purpose));
        Self((wanted.map(|(name, value, _)| (name.to_string(), text(value)))).collect())
    }

    /// Adds what a sweep's options chose.
    pub fn with_scope(self, scope: &Scope) -> Self {
        self.with("workloads", &scope.workloads)
            .with("sites", &scope.sites)
            .with("core", &scope.core)
            .with("traced", &scope.traced)
            .with("command", &scope.command)
            .with("changed", &scope.changed)
            .with("kinds", &scope.kinds)
    }

    /// Adds one more.
    pub fn with(mut self, name: &str, value: &impl serde::Serialize) -> Self {
        self.0.insert(name.into(), text(&json!(value)));
        self
    }

    /// Each factor that `other` has with another value, as in "its `kernel` is 6.1.9, not 6.12.1".
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let differ = |(name, ours): (&String, &String)| {
            let theirs = other.0.get(name).filter(|theirs| *theirs != ours)?;
            Some(format!("its `{name}` is {theirs}, not {ours}"))
        };
        self.0.iter().filter_map(differ).collect()
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::String(_) | Value::Null => "none".into(),
        other => other.to_string(),
    }
}

/// What decides the origins that a sweep records: the tracer's command and, for the tracer that
/// comes with rdmalab, its build.
pub fn tracer(command: Option<&str>, rdmalab: &str) -> Option<String> {
    let own = rdmalab_protocol::TracerCommand::builtin(&[]).text();
    command.map(|command| match command == own {
        true => format!("rdmatrace {rdmalab}"),
        false => command.into(),
    })
}

/// `6.12.122+deb12-amd64` is of the series `6.12-amd64`: its version and its flavour.
pub fn series(release: &str) -> String {
    let (major, minor) = rdmalab_protocol::series(release).unwrap_or_default();
    let flavour = release.split('-').skip(1).filter(|part| {
        part.starts_with(|c: char| c.is_ascii_alphabetic()) && !part.starts_with("rc")
    });
    flavour.fold(format!("{major}.{minor}"), |name, part| {
        format!("{name}-{part}")
    })
}

/// Fills in the factors of a sweep that release 0.1.0 saved without them. Its last build had
/// version 1 of the workloads, and is known by the mechanism that it names.
pub fn complete(environment: &mut Environment, build: &str) {
    let hardware = &mut environment.hardware;
    if hardware.build.is_empty() {
        hardware.build = build.into();
        hardware.workloads_version = u32::from(hardware.mechanism.is_some());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_point_release_stays_in_its_series_and_a_flavour_does_not() {
        for (release, expected) in [
            ("6.12.122", "6.12"),
            ("6.12.123+", "6.12"),
            ("6.13.0-rc2", "6.13"),
            ("6.1.0-59-amd64", "6.1-amd64"),
            ("6.12.122+deb12-rt-amd64", "6.12-rt-amd64"),
        ] {
            assert_eq!(super::series(release), expected);
        }
    }
}
