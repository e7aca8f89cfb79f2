//! The kernel's function tracer, on the RDMA modules.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::PathBuf,
};

use rdmalab_protocol::{Context, Result, TailCall};
use rdmatrace_model::symbol::plain_name;

use crate::system::TRACEFS;

const SYSTEM_CALL: &str = match cfg!(target_arch = "aarch64") {
    true => "__arm64_sys_",
    false => "__x64_sys_",
};
const BUFFER_KIB: &str = "8192";

/// A trace buffer of our own, so that another user of tracefs is not disturbed.
pub(crate) struct FunctionTrace(PathBuf);

impl FunctionTrace {
    pub(crate) fn new(modules: &[String]) -> Result<Self> {
        Self::of(&filter(modules))
    }

    /// Also marks the start of each system call, as [`tail_calls`] needs.
    pub(crate) fn with_system_calls(modules: &[String]) -> Result<Self> {
        Self::of(&format!("{}{SYSTEM_CALL}*\n", filter(modules)))
    }

    fn of(filter: &str) -> Result<Self> {
        let path = instance();
        // One is left over if an earlier agent was killed.
        remove_instance();
        fs::create_dir(&path).or_cannot_run(format_args!("cannot create {}", path.display()))?;
        let trace = Self(path);
        for (file, text) in [
            ("tracing_on", "0"),
            ("trace_clock", "mono"),
            ("buffer_size_kb", BUFFER_KIB),
            ("set_ftrace_filter", filter),
            ("options/function-fork", "1"),
            ("options/sym-addr", "1"),
            ("current_tracer", "function"),
        ] {
            trace.write(file, text)?;
        }
        Ok(trace)
    }

    fn write(&self, file: &str, text: &str) -> Result<()> {
        fs::write(self.0.join(file), text)
            .or_cannot_run(format_args!("cannot write tracefs's {file}"))
    }

    pub(crate) fn start(&self, pids: &[u32]) -> Result<()> {
        let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
        self.write("set_ftrace_pid", &pids.join(" "))?;
        self.write("trace", "")?;
        self.write("tracing_on", "1")
    }

    /// Gives the text that [`calls`] reads.
    pub(crate) fn stop(&self) -> Result<String> {
        self.write("tracing_on", "0")?;
        let trace =
            fs::read(self.0.join("trace")).or_cannot_run("cannot read the function trace")?;
        Ok(String::from_utf8_lossy(&trace).into())
    }
}

impl Drop for FunctionTrace {
    fn drop(&mut self) {
        remove_instance();
    }
}

fn instance() -> PathBuf {
    format!("{TRACEFS}/instances/rdmalab").into()
}

pub(crate) fn remove_instance() {
    // Mostly there is none.
    let _ = fs::remove_dir(instance());
}

/// The text for `set_ftrace_filter` that selects these modules.
pub(crate) fn filter(modules: &[String]) -> String {
    modules
        .iter()
        .map(|module| format!(":mod:{module}\n"))
        .collect()
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TracedCall<'a> {
    pub task: &'a str,
    pub function: &'a str,
    /// When the function was entered, to the nearest microsecond.
    pub time_ns: u64,
    pub address: u64,
    pub caller: &'a str,
    pub caller_address: u64,
}

/// Reads lines of `TASK-PID [CPU] FLAGS TIME: FUNCTION <ADDRESS> <-CALLER <ADDRESS>`.
pub(crate) fn calls(trace: &str) -> impl Iterator<Item = TracedCall<'_>> {
    let address =
        |named: &str| u64::from_str_radix(named.rsplit_once('<')?.1.trim_end_matches('>'), 16).ok();
    trace.lines().filter_map(move |line| {
        let (context, call) = line.rsplit_once(": ")?;
        let mut fields = context.split_whitespace().rev();
        let (time, flags) = (fields.next()?, fields.next()?);
        // The third flag marks an interrupt or softirq, where faults do not fire.
        flags.as_bytes().get(2).filter(|&&flag| flag == b'.')?;
        let (function, caller) = call.split_once(" <-")?;
        Some(TracedCall {
            task: fields.nth(1)?,
            function: function.split(' ').next()?,
            time_ns: time.replace('.', "").parse::<u64>().ok()? * 1000,
            address: address(function)?,
            caller: caller.split(' ').next()?,
            caller_address: address(caller).unwrap_or_default(),
        })
    })
}

/// A function that is jumped to inherits its caller's return address. So two functions that one
/// task enters in a row with the same return address are a tail call, unless the function that
/// holds the address, or a system call, was entered anew between them.
pub(crate) fn tail_calls(trace: &str) -> BTreeSet<TailCall> {
    // By task and calling function: the return address and the function of its latest call.
    let mut latest: HashMap<&str, HashMap<&str, (u64, &str)>> = HashMap::new();
    let mut found = BTreeSet::new();
    for call in calls(trace) {
        let latest = latest.entry(call.task).or_default();
        let (callee, caller) = (plain_name(call.function), plain_name(call.caller));
        if callee.starts_with(SYSTEM_CALL) {
            latest.clear();
        }
        latest.remove(callee);
        if let Some((address, jumper)) = latest.insert(caller, (call.caller_address, callee))
            && address == call.caller_address
            && jumper != callee
        {
            let (caller, callee) = (jumper.into(), callee.into());
            found.insert(TailCall { caller, callee });
        }
    }
    found
}

/// The functions that were on the way to any call of these: its stack, and those that left the
/// stack by a tail call.
pub(crate) fn callers(trace: &str, functions: &[String]) -> BTreeSet<String> {
    // By task, each function that is running, with its return address.
    let mut stacks: HashMap<&str, Vec<(&str, u64)>> = HashMap::new();
    let (jumps, mut found) = (tail_calls(trace), BTreeSet::new());
    for call in calls(trace) {
        let stack = stacks.entry(call.task).or_default();
        let (callee, caller) = (plain_name(call.function), plain_name(call.caller));
        let jumped = |&(name, returns_to): &(&str, u64)| {
            let is_it = |jump: &TailCall| *jump.caller == *name && *jump.callee == *callee;
            returns_to == call.caller_address && jumps.iter().any(is_it)
        };
        let parent = (stack.iter().rposition(jumped))
            .or_else(|| stack.iter().rposition(|(name, _)| *name == caller));
        match parent {
            _ if callee.starts_with(SYSTEM_CALL) => stack.clear(),
            Some(parent) => stack.truncate(parent + 1),
            // The kernel proper has called back into a module.
            None => {}
        }
        if functions.iter().any(|name| name == callee) {
            found.extend(stack.iter().map(|(name, _)| name.to_string()));
        }
        stack.push((callee, call.caller_address));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_on_the_stack_or_has_jumped_from_it() {
        let entry = format!("{SYSTEM_CALL}ioctl");
        let lines = [
            ("earlier", "vfs_write", 9),
            (&*entry, "entry", 1),
            ("dispatch", "vfs_ioctl", 2),
            ("sibling", "dispatch", 3),
            ("helper", "sibling", 4),
            ("wrapper", "dispatch", 5),
            ("create", "dispatch", 5),
            ("check.isra.0", "create", 6),
        ];
        let line = |(function, caller, address): (&str, &str, u8)| {
            format!("t-1 [000] ..... 5.000001: {function} <10> <-{caller} <{address}>\n")
        };
        let found = callers(&lines.map(line).concat(), &["check".into()]);
        assert_eq!(
            Vec::from_iter(found),
            [&*entry, "create", "dispatch", "wrapper"]
        );
    }

    #[test]
    fn a_tail_call_is_told_from_two_calls_through_one_pointer() {
        let entry = format!("{SYSTEM_CALL}write");
        let lines = [
            (1, &*entry, "entry", 1),
            (1, "cm_write", "vfs_write", 2),
            (1, &*entry, "entry", 1),
            (1, "verbs_write", "vfs_write", 2),
            (1, "dispatch", "verbs_write", 3),
            (1, "destroy", "dispatch", 4),
            (2, "elsewhere", "dispatch", 4),
            (1, "check", "destroy", 5),
            (1, "free.isra.0", "dispatch", 4),
            (1, "dispatch", "verbs_write", 6),
            (1, "create", "dispatch", 4),
        ];
        let line = |(task, function, caller, address): (u8, &str, &str, u8)| {
            format!("t-{task} [000] ..... 5.000001: {function} <10> <-{caller} <{address}>\n")
        };
        let (caller, callee) = ("destroy".into(), "free".into());
        let found = tail_calls(&lines.map(line).concat());
        assert_eq!(found, [TailCall { caller, callee }].into());
    }

    #[test]
    fn softirqs_are_left_out() {
        let trace = "# tracer: function\n\
             a b-71 [000] .....   5.000001: one <a0000010> <-two.isra.0 <a0000020>\n\
             a b-71 [000] b.s1.   5.000003: receive <a0000040> <-udp <81000000>\n";
        let call = TracedCall {
            task: "b-71",
            function: "one",
            time_ns: 5_000_001_000,
            address: 0xa000_0010,
            caller: "two.isra.0",
            caller_address: 0xa000_0020,
        };
        assert_eq!(calls(trace).collect::<Vec<_>>(), [call]);
    }
}
