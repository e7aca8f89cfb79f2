//! The doctor's checks that run in the agent.

use std::{fs, path::Path, time::Duration};

use rdmalab_bpf::{btf::Types, inject::Injector, preflight};
use rdmalab_protocol::{Licence, Limits, Mechanism, Result, TracerCommand, Wait};
use rdmalab_verbs::Access;
use serde::{Deserialize, Serialize};

use crate::{
    adapters,
    agent::Agent,
    inject::{KernelFiles, OptIn},
    job::Job,
    sweep::abilities::ALLOCATION_OPTIONS,
    system,
    tracer::Tracer,
    workload::session::Session,
};

/// Every system call is on the kernel's error-injection list, and this one is seldom made.
const HARMLESS: [&str; 2] = ["__x64_sys_getpgid", "__arm64_sys_getpgid"];
use rdmatrace_model::record::Missing;
const ANOTHER_KERNEL: &str = "boot a kernel that has it, or use the lab";

/// The job that tries each capability of a target.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    /// The lab's is built outside the guest.
    pub optin: Option<Result<OptIn, String>>,
}

impl Job for Probe {
    const NAME: &'static str = "doctor";
    type Event = Check;

    fn deadline(&self, limits: &Limits) -> Duration {
        limits.of(Wait::LongJob)
    }

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Check) + Sync)) -> Result<()> {
        let files = KernelFiles::running()?;
        let remedy = "bring a port up, or add --create-device --allow-changes";
        emit(Check::new("device", device(agent), remedy));
        let remedy = "raise it for users: `* - memlock unlimited` in /etc/security/limits.conf";
        emit(Check::new("memlock", memlock(), remedy));
        let types = Types::kernel();
        let remedy = "boot a kernel with CONFIG_DEBUG_INFO_BTF";
        emit(Check::new(
            "btf",
            types.as_ref().map(|_| "the kernel has it"),
            remedy,
        ));
        emit(Check::new(
            "tracing",
            preflight::tracing().map(|_| "kprobe events are there"),
            "",
        ));
        emit(Check::new(
            "lockdown",
            lockdown(),
            "boot with lockdown=integrity or none",
        ));
        tracer(agent.tracer_cgroup()?).into_iter().for_each(emit);
        if let Ok(types) = &types {
            mechanisms(agent, types).into_iter().for_each(emit);
        }
        let failslab = files
            .require(&ALLOCATION_OPTIONS)
            .map(|()| "its options are set");
        emit(Check::new("failslab", failslab, ANOTHER_KERNEL));

        let built = self
            .optin
            .unwrap_or_else(|| OptIn::without_code(&files).map_err(|e| e.to_string()));
        let remedy = files.headers.is_none().then(|| {
            format!(
                "apt-get install linux-headers-{0} make gcc, or dnf install kernel-devel-{0}",
                files.release
            )
        });
        let headers = built.as_ref().map(|_| "the injector's module builds");
        emit(Check::new("headers", headers, &remedy.unwrap_or_default()));
        let has_kprobe = built.as_ref().map_err(String::clone).and_then(|optin| {
            let builds = optin.mechanisms.contains(&Mechanism::Kprobe);
            builds
                .then_some("its module builds")
                .ok_or("its module does not build".into())
        });
        emit(Check::new("kprobe", has_kprobe, ""));
        emit(match built {
            Err(_) => Check::untried("module", "there is none to load"),
            Ok(_) if agent.licence() < Licence::Change => Check::untried(
                "module",
                "loading it taints the kernel: give --allow-changes",
            ),
            Ok(optin) => {
                let remedy = "allow unsigned modules: turn Secure Boot or module.sig_enforce off";
                Check::new("module", load(&optin).map(|()| "it loads"), remedy)
            }
        });
        Ok(())
    }
}

/// Starts the tracer, and gives a check for each thing that it says it cannot see here.
fn tracer(cgroup: crate::cgroup::Cgroup) -> Vec<Check> {
    #[derive(Default, Deserialize)]
    struct Ready {
        missing: Vec<Missing>,
    }
    // The branch probes are most of its start, and have no bearing on what is missing.
    let started = Tracer::start(&TracerCommand::builtin(&["--probes", "none"]), &cgroup);
    let mut checks = vec![Check::new(
        "tracer",
        started.as_ref().map(|_| "it starts"),
        "",
    )];
    if let Ok(tracer) = started {
        let ready: Ready = serde_json::from_str(tracer.ready_line()).unwrap_or_default();
        let check = |gap: Missing| Check::new(&gap.what, Err::<&str, _>(gap.why), "");
        checks.extend(ready.missing.into_iter().map(check));
        tracer.stop();
    }
    checks
}

/// Loads the module of the kernel's first choice.
fn load(optin: &OptIn) -> Result<()> {
    match optin.list(&[])? {
        Some(_) => Ok(()),
        None => optin.load_kprobe_module().map(drop),
    }
}

/// Opens it and registers memory, which needs its user-space provider too.
fn device(agent: &Agent) -> Result<String, String> {
    let ports = adapters::ports(Path::new(system::SYSFS));
    let describe = |port: &adapters::Port| {
        let state = if port.is_active { "active" } else { "down" };
        format!("{}:{} ({}, {state})", port.device, port.number, port.driver)
    };
    let all = ports.iter().map(describe).collect::<Vec<_>>().join(", ");
    let device = agent.device();
    if device.name.is_empty() {
        return Err(format!(
            "no usable port among: {}",
            if all.is_empty() { "none" } else { &all }
        ));
    }
    let register = || {
        let session = Session::open(&device.into(), 4096)?;
        session.mr(&session.pd()?, Access::LOCAL_WRITE).map(drop)
    };
    register()
        .map_err(|error| format!("{}: {error}; is ibverbs-providers installed?", device.name))?;
    Ok(format!(
        "{} registers memory, with GID index {}; found {all}",
        device.name, device.gid_index
    ))
}

/// The limit that the agent was started with, which is the one that a login gets.
fn memlock() -> Result<&'static str, String> {
    let limits = fs::read_to_string(format!("/proc/{}/limits", nix::unistd::getppid()));
    let limits = limits.map_err(|error| error.to_string())?;
    let soft = |line: &'_ str| {
        Some(
            line.strip_prefix("Max locked memory")?
                .split_whitespace()
                .next()?
                .to_owned(),
        )
    };
    match limits.lines().find_map(soft).as_deref() {
        Some("unlimited") => Ok("unlimited"),
        other => Err(format!(
            "{} bytes, which binds users and not rdmalab",
            other.unwrap_or("?")
        )),
    }
}

fn lockdown() -> Result<&'static str, &'static str> {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    match () {
        () if modes.contains("[confidentiality]") => Err("confidentiality forbids tracing"),
        () if modes.contains("[integrity]") => Ok("integrity, which allows only signed modules"),
        () => Ok("none"),
    }
}

/// Attaches the injector, with no fault to make.
fn mechanisms(agent: &Agent, types: &Types) -> [Check; 2] {
    let attach =
        |how: &dyn Fn(&mut Injector, &rdmalab_bpf::btf::Function) -> rdmalab_bpf::Result<()>| {
            let function = HARMLESS.iter().find_map(|name| types.function(name));
            let function = function.ok_or("the kernel's BTF names no system call")?;
            let attached = Injector::load(agent.workload_cgroup().id())
                .and_then(|mut bpf| how(&mut bpf, &function));
            let first_line =
                |error: rdmalab_bpf::Error| error.to_string().lines().take(1).collect::<String>();
            attached.map(|()| "it attaches").map_err(first_line)
        };
    let with_override = attach(&|bpf, function| bpf.attach_override(&function.name, 0));
    let with_fmod_ret = attach(&|bpf, function| bpf.attach_fmod_ret(types, function));
    [
        Check::new(
            "override",
            with_override,
            &format!("CONFIG_BPF_KPROBE_OVERRIDE: {ANOTHER_KERNEL}"),
        ),
        Check::new(
            "fmod_ret",
            with_fmod_ret,
            &format!("CONFIG_FUNCTION_ERROR_INJECTION: {ANOTHER_KERNEL}"),
        ),
    ]
}

/// Whether one capability works, and what mends it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    /// Null if it was not tried.
    pub works: Option<bool>,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Check {
    /// A check that was tried.
    pub fn new(name: &str, outcome: Result<impl ToString, impl ToString>, remedy: &str) -> Self {
        Self {
            name: name.into(),
            works: Some(outcome.is_ok()),
            remedy: (outcome.is_err() && !remedy.is_empty()).then(|| remedy.into()),
            detail: outcome.map_or_else(|why| why.to_string(), |what| what.to_string()),
        }
    }

    /// A check that could not be tried.
    pub fn untried(name: &str, why: &str) -> Self {
        Self {
            name: name.into(),
            works: None,
            detail: why.into(),
            remedy: None,
        }
    }
}
