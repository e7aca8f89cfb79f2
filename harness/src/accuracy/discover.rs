//! Finds the functions of the RDMA modules that workloads really execute, with the function tracer.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    sync::Mutex,
};

use serde::{Deserialize, Serialize};

use super::{
    Site,
    fault::plain_name,
    inject::{
        Code, TRACEFS,
        site::{Fails, Inspector},
    },
};
use crate::{
    agent::Agent,
    error::{Context, Error, Result},
    job::Job,
    workload::{Event, Group, Spec},
};

const CORE_MODULES: [&str; 6] = [
    "ib_core",
    "ib_uverbs",
    "ib_cm",
    "iw_cm",
    "rdma_cm",
    "rdma_ucm",
];
const BUFFER_KIB: &str = "8192";

#[derive(Serialize, Deserialize)]
pub struct Discover {
    pub workloads: Vec<String>,
    pub code: Code,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Discovery {
    Site(Executed),
    /// It ran, and cannot be made to fail.
    Unsuited {
        site: Site,
        why: String,
    },
}

/// A function that can return an error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Executed {
    pub site: Site,
    /// It fails with NULL, and not with an errno.
    pub null: bool,
    pub uses: Vec<Use>,
}

/// How one workload uses a function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Use {
    pub workload: String,
    /// Zero if only opening the device reaches it.
    pub hits_per_pass: u32,
    pub callers: BTreeSet<String>,
}

/// Each function's hits and callers, by address.
type Profile = BTreeMap<u64, (u32, BTreeSet<String>)>;

impl Job for Discover {
    const NAME: &'static str = "accuracy.discover";
    type Event = Discovery;

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Discovery) + Sync)) -> Result<()> {
        let mut inspector = Inspector::take(agent)?;
        let instance = Instance::new(agent.device().provider.module())?;
        let mut uses: BTreeMap<Site, Vec<Use>> = BTreeMap::new();
        for name in &self.workloads {
            // The difference between two passes and one leaves out the setting up.
            let Some(once) = instance.profile(agent, name, 1)? else {
                continue;
            };
            let twice = instance.profile(agent, name, 2)?.unwrap_or_default();
            for (address, (hits, callers)) in twice {
                let Some(site) = inspector.site_at(address) else {
                    continue;
                };
                uses.entry(site).or_default().push(Use {
                    workload: name.clone(),
                    hits_per_pass: hits.saturating_sub(once.get(&address).map_or(0, |seen| seen.0)),
                    callers,
                });
            }
        }
        drop(instance);
        for (site, uses) in uses {
            let unsuited = |site, why: &str| Discovery::Unsuited {
                site,
                why: why.into(),
            };
            emit(
                match inspector.find(&site, &self.code).map(|found| found.fails) {
                    Ok(fails @ (Fails::Errno { .. } | Fails::ErrPtr | Fails::Null)) => {
                        let null = fails == Fails::Null;
                        Discovery::Site(Executed { site, null, uses })
                    }
                    Ok(Fails::Pointer) => {
                        unsuited(site, "no caller tests the pointer that it returns")
                    }
                    Ok(Fails::Unknown) => unsuited(site, Fails::Unknown.describe()),
                    Ok(Fails::False | Fails::Number | Fails::Never) => continue,
                    Err(refusal) => unsuited(site, &refusal.why),
                },
            );
        }
        agent.keep(inspector);
        Ok(())
    }
}

/// A trace buffer of our own, so that another user of tracefs is not disturbed.
struct Instance(PathBuf);

impl Instance {
    fn new(driver: &str) -> Result<Self> {
        let path = PathBuf::from(format!("{TRACEFS}/instances/rdmalab-discover"));
        // One is left over if an earlier agent was killed.
        drop(Self(path.clone()));
        fs::create_dir(&path).or_cannot_run(format_args!("create {}", path.display()))?;
        let instance = Self(path);
        let loaded = |module: &&str| PathBuf::from("/sys/module").join(module).exists();
        let modules = CORE_MODULES.into_iter().chain([driver]).filter(loaded);
        let filter: String = modules.map(|module| format!(":mod:{module}\n")).collect();
        for (file, text) in [
            ("tracing_on", "0"),
            ("buffer_size_kb", BUFFER_KIB),
            ("set_ftrace_filter", &filter),
            ("options/function-fork", "1"),
            ("options/sym-addr", "1"),
            ("current_tracer", "function"),
        ] {
            instance.write(file, text)?;
        }
        Ok(instance)
    }

    fn write(&self, file: &str, text: &str) -> Result<()> {
        fs::write(self.0.join(file), text).or_cannot_run(format_args!("write tracefs's {file}"))
    }

    /// Gives nothing if the device lacks what the workload needs.
    fn profile(&self, agent: &mut Agent, name: &str, iterations: u32) -> Result<Option<Profile>> {
        let spec = Spec {
            iterations,
            ..Spec::new(name)
        };
        let mut group = Group::spawn(agent, &spec)?;
        let pids: Vec<_> = group.pids().iter().map(u32::to_string).collect();
        self.write("set_ftrace_pid", &pids.join(" "))?;
        self.write("trace", "")?;
        self.write("tracing_on", "1")?;
        let skipped = Mutex::new(false);
        group.run(&|event| {
            if let (Event::Skipped { .. }, Ok(mut skipped)) = (event, skipped.lock()) {
                *skipped = true;
            }
        });
        self.write("tracing_on", "0")?;
        group.finish();
        let trace = fs::read(self.0.join("trace")).or_cannot_run("read the function trace")?;
        let profile = parse(&String::from_utf8_lossy(&trace));
        match skipped.into_inner() {
            Ok(true) => Ok(None),
            _ if profile.is_empty() => Err(Error::CannotRun(format!(
                "the function tracer saw {name} execute nothing in the RDMA modules"
            ))),
            _ => Ok(Some(profile)),
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // It is removed again before the next use.
        let _ = fs::remove_dir(&self.0);
    }
}

/// Reads lines of `TASK-PID [CPU] FLAGS TIME: FUNCTION <ADDRESS> <-CALLER <ADDRESS>`.
fn parse(trace: &str) -> Profile {
    let calls = trace.lines().filter_map(|line| {
        let (context, call) = line.rsplit_once(": ")?;
        // The third flag marks an interrupt or softirq, where faults do not fire.
        let flags = context.split_whitespace().nth_back(1)?;
        let (function, caller) = call.split_once(" <-")?;
        let address = function.rsplit_once('<')?.1.trim_end_matches('>');
        let address = u64::from_str_radix(address, 16).ok()?;
        (flags.as_bytes().get(2) == Some(&b'.')).then_some((address, caller.split(' ').next()?))
    });
    let mut profile = Profile::new();
    for (address, caller) in calls {
        let (hits, callers) = profile.entry(address).or_default();
        *hits += 1;
        callers.insert(plain_name(caller).to_owned());
    }
    profile
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn softirqs_are_left_out() {
        let profile = parse(
            "# tracer: function\n\
             a b-71 [000] .....   5.1: one <ffffffffa0000010> <-two.isra.0 <ffffffffa0000020>\n\
             a b-71 [000] .....   5.2: one <ffffffffa0000010> <-three <ffffffffa0000030>\n\
             a b-71 [000] b.s1.   5.3: receive <ffffffffa0000040> <-udp <ffffffff81000000>\n",
        );
        let callers = BTreeSet::from(["three".to_owned(), "two".to_owned()]);
        assert_eq!(
            profile,
            Profile::from([(0xffff_ffff_a000_0010, (2, callers))])
        );
    }
}
