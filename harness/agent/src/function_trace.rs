//! The kernel's function tracer, on the RDMA modules.

use std::{fs, path::PathBuf};

use rdmalab_protocol::{Context, Result};

use crate::system::TRACEFS;

const BUFFER_KIB: &str = "8192";

/// A trace buffer of our own, so that another user of tracefs is not disturbed.
pub struct FunctionTrace(PathBuf);

impl FunctionTrace {
    pub fn new(modules: &[String]) -> Result<Self> {
        let path = instance();
        // One is left over if an earlier agent was killed.
        remove_instance();
        fs::create_dir(&path).or_cannot_run(format_args!("create {}", path.display()))?;
        let trace = Self(path);
        for (file, text) in [
            ("tracing_on", "0"),
            ("trace_clock", "mono"),
            ("buffer_size_kb", BUFFER_KIB),
            ("set_ftrace_filter", &filter(modules)),
            ("options/function-fork", "1"),
            ("options/sym-addr", "1"),
            ("current_tracer", "function"),
        ] {
            trace.write(file, text)?;
        }
        Ok(trace)
    }

    fn write(&self, file: &str, text: &str) -> Result<()> {
        fs::write(self.0.join(file), text).or_cannot_run(format_args!("write tracefs's {file}"))
    }

    pub fn start(&self, pids: &[u32]) -> Result<()> {
        let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
        self.write("set_ftrace_pid", &pids.join(" "))?;
        self.write("trace", "")?;
        self.write("tracing_on", "1")
    }

    /// Gives the text that [`calls`] reads.
    pub fn stop(&self) -> Result<String> {
        self.write("tracing_on", "0")?;
        let trace = fs::read(self.0.join("trace")).or_cannot_run("read the function trace")?;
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

pub fn remove_instance() {
    // Mostly there is none.
    let _ = fs::remove_dir(instance());
}

/// For `set_ftrace_filter`.
pub fn filter(modules: &[String]) -> String {
    modules
        .iter()
        .map(|module| format!(":mod:{module}\n"))
        .collect()
}

#[derive(Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// To the nearest microsecond.
    pub time_ns: u64,
    pub address: u64,
    pub caller: &'a str,
    pub caller_address: u64,
}

/// Reads lines of `TASK-PID [CPU] FLAGS TIME: FUNCTION <ADDRESS> <-CALLER <ADDRESS>`.
pub fn calls(trace: &str) -> impl Iterator<Item = Call<'_>> {
    let address =
        |named: &str| u64::from_str_radix(named.rsplit_once('<')?.1.trim_end_matches('>'), 16).ok();
    trace.lines().filter_map(move |line| {
        let (context, call) = line.rsplit_once(": ")?;
        let mut fields = context.split_whitespace().rev();
        let (time, flags) = (fields.next()?, fields.next()?);
        // The third flag marks an interrupt or softirq, where faults do not fire.
        flags.as_bytes().get(2).filter(|&&flag| flag == b'.')?;
        let (function, caller) = call.split_once(" <-")?;
        Some(Call {
            time_ns: time.replace('.', "").parse::<u64>().ok()? * 1000,
            address: address(function)?,
            caller: caller.split(' ').next()?,
            caller_address: address(caller).unwrap_or_default(),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn softirqs_are_left_out() {
        let trace = "# tracer: function\n\
             a b-71 [000] .....   5.000001: one <a0000010> <-two.isra.0 <a0000020>\n\
             a b-71 [000] b.s1.   5.000003: receive <a0000040> <-udp <81000000>\n";
        let call = Call {
            time_ns: 5_000_001_000,
            address: 0xa000_0010,
            caller: "two.isra.0",
            caller_address: 0xa000_0020,
        };
        assert_eq!(calls(trace).collect::<Vec<_>>(), [call]);
    }
}
