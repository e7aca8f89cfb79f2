//! `rdmalab doctor`: tries each capability, and says what will work and what mends the rest.

use rdmalab_kernel::{Cache, find_program};
use rdmalab_lab::{Qemu, Targets};
use rdmalab_protocol::{Accelerator, Check, Error, Machine, Permission, Result, job::Diagnose};

use crate::options::Common;

/// What users do, and the checks that each needs. Checks that `|` joins stand in for each other.
const USES: [(&str, &str); 5] = [
    (
        "benchmarks and the gate",
        "target device btf tracing lockdown tracer",
    ),
    (
        "natural failures",
        "target device btf tracing lockdown tracer",
    ),
    (
        "injected faults",
        "target device btf headers module override|fmod_ret|kprobe",
    ),
    (
        "faults that return zero or NULL",
        "target device btf headers module override|kprobe",
    ),
    (
        "allocation faults, for sweeps",
        "target device btf failslab|kprobe failslab|module",
    ),
];

/// Test what a target can do, and say which commands will work there
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  rdmalab doctor\n  rdmalab doctor --target ssh://node7 --allow-changes"
)]
pub struct Command {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    common: Common,
}

impl Command {
    /// Exits 3 if nothing will work.
    pub fn run(self) -> Result<u8> {
        let step = "attaching idle BPF programs, and building the injector's modules";
        if !self.common.go_ahead([(step.into(), Permission::Observe)])? {
            return Ok(0);
        }
        let checks = self.examine()?;
        let uses = USES.map(|(name, needs)| (name, will_work(needs, &checks)));
        if self.json {
            let uses: std::collections::BTreeMap<_, _> = uses.into();
            println!(
                "{:#}",
                serde_json::json!({"schema": 1, "checks": checks, "uses": uses})
            );
        } else {
            print(&checks, &uses);
        }
        Ok(if uses.iter().any(|(_, works)| *works == Some(true)) {
            0
        } else {
            3
        })
    }

    fn examine(&self) -> Result<Vec<Check>> {
        let common = &self.common;
        let mut checks = Vec::new();
        if common.is_lab() {
            checks = self.lab_needs();
            if checks.iter().any(|check| check.works == Some(false)) {
                return Ok(checks);
            }
        }
        let mut setting = common.setting()?;
        if let Targets::Host { host_options, .. } = &mut setting.targets {
            host_options.can_lack_device = true;
        }
        let mut runner = setting.runner(Machine::default());
        let target = match runner.target() {
            Err(Error::CannotRun(why)) => {
                checks.push(Check::new("target", Err::<&str, _>(why), ""));
                return Ok(checks);
            }
            other => other?,
        };
        let environment = target.environment();
        let running = format!("{} runs {}", environment.hardware.host, environment.kernel);
        checks.push(Check::new("target", Ok::<_, &str>(running), ""));
        if common.is_lab() {
            let kvm =
                (environment.accelerator == Accelerator::Kvm).then_some("a guest booted with it");
            let remedy = "for wall time only: join the group kvm, or enable nested virtualisation";
            checks.push(Check::new("kvm", kvm.ok_or("guests are emulated"), remedy));
        }
        let injector = common
            .is_lab()
            .then(|| target.injector_modules().map_err(|error| error.to_string()));
        checks.extend(runner.collect(Diagnose { injector })?);
        Ok(checks)
    }

    fn lab_needs(&self) -> Vec<Check> {
        let cached = self
            .common
            .kernel
            .key()
            .and_then(|key| Ok(Cache::from_environment()?.holds(&key)));
        let is_ready = self
            .common
            .kernel
            .kernel
            .as_ref()
            .is_some_and(|path| path.join("vmlinuz").exists());
        let kernel = match cached {
            Ok(false) if !is_ready => Err("it has not been built".to_owned()),
            other => other
                .map(|_| "it is ready")
                .map_err(|error| error.to_string()),
        };
        let busybox =
            find_program("busybox", "busybox-static").map(|path| path.display().to_string());
        vec![
            Check::new("qemu", Qemu::find().map(|qemu| qemu.version), ""),
            Check::new("busybox", busybox, ""),
            Check::new("kernel", kernel, "rdmalab kernel"),
        ]
    }
}

/// `None` if that depends on a check that was not tried.
fn will_work(needs: &str, checks: &[Check]) -> Option<bool> {
    // Ordered as no, unknown, yes.
    let rank = |name: &str| match checks
        .iter()
        .find(|check| check.name == name)
        .map(|check| check.works)
    {
        Some(Some(true)) => 2,
        Some(None) => 1,
        _ => 0,
    };
    let least = needs
        .split(' ')
        .filter_map(|need| need.split('|').map(rank).max())
        .min();
    least.filter(|&rank| rank != 1).map(|rank| rank == 2)
}

fn print(checks: &[Check], uses: &[(&str, Option<bool>)]) {
    let word = |works| match works {
        Some(true) => "yes",
        Some(false) => "no",
        None => "?",
    };
    for Check {
        name,
        works,
        detail,
        remedy,
    } in checks
    {
        println!(
            "{:<4}{name:<14}{}",
            word(*works),
            detail.trim().replace('\n', "\n                  ")
        );
        remedy
            .iter()
            .for_each(|remedy| println!("{:18}to fix it: {remedy}", ""));
    }
    println!("\nWhat will work:");
    uses.iter()
        .for_each(|(name, works)| println!("{:<4}{name}", word(*works)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_mechanism_injects() {
        let check = |name, works: bool| Check::new(name, if works { Ok("") } else { Err("") }, "");
        let checks = [
            check("override", false),
            check("fmod_ret", true),
            Check::untried("module", ""),
        ];
        assert_eq!(will_work("override|fmod_ret", &checks), Some(true));
        assert_eq!(will_work("module override|fmod_ret", &checks), None);
        assert_eq!(will_work("module override", &checks), Some(false));
        assert_eq!(will_work("device", &checks), Some(false));
    }
}
