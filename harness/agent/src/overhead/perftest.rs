//! The job that runs perftest.

use std::{
    process::{Child, Command, Stdio},
    time::Duration,
};

use rdmalab_protocol::{
    Clock, Context, Result, Wait,
    overhead::{Case, Perftest},
};

use crate::{
    agent::{Agent, Emit},
    clock::Deadline,
};

const PORT: u16 = 18515;

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) fn run(job: Perftest, agent: &mut Agent, emit: Emit<f64>) -> Result<()> {
    if job.clock == Clock::Instructions {
        super::quiet::prepare()?;
    }
    let output = run_pair(command(&job, agent), command(&job, agent))?;
    emit(
        cost_in(&output, &job.case)
            .or_cannot_run(format!("no result in perftest's output: {}", output.trim()))?,
    );
    Ok(())
}

fn command(job: &Perftest, agent: &Agent) -> Command {
    let (case, device) = (&job.case, &agent.device);
    let mut command = agent.command(format!("ib_{}", case.operation.name()));
    command
        .args(["-F", "-d", &device.name])
        .stdin(Stdio::null());
    let mut set = |flag: &str, value: u64| {
        command.arg(flag).arg(value.to_string());
    };
    set("-i", device.port.into());
    set("-p", PORT.into());
    set("-x", device.gid_index.into());
    set("-n", job.iterations.into());
    if case.takes(rdmalab_protocol::overhead::Parameter::Size(case.size)) {
        set("-s", job.bytes);
    }
    if case.is_bandwidth() {
        set("-t", case.depth.min(job.iterations).into());
        set("-q", case.qps.into());
        command.arg("--noPeak");
    }
    if case.datagram {
        command.args(["-c", "UD"]);
    }
    command
}

fn run_pair(mut server: Command, mut client: Command) -> Result<String> {
    let missing = "cannot start perftest (install the perftest package)";
    let server = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let mut server = KillOnDrop(server.or_cannot_run(missing)?);
    let deadline = Deadline::of(Wait::LongJob);
    while !is_listening() && !deadline.passed() && matches!(server.0.try_wait(), Ok(None)) {
        std::thread::sleep(Duration::from_millis(100));
    }
    let output = client.arg("127.0.0.1").output().or_cannot_run(missing)?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

fn is_listening() -> bool {
    let local = format!(":{PORT:04X} ");
    ["/proc/net/tcp", "/proc/net/tcp6"].iter().any(|table| {
        let sockets = std::fs::read_to_string(table).unwrap_or_default();
        sockets
            .lines()
            .any(|line| line.contains(&local) && line.contains(" 0A "))
    })
}

/// From the line under the `#bytes` heading: the message rate's inverse, or the typical latency.
fn cost_in(output: &str, case: &Case) -> Option<f64> {
    let mut lines = output
        .lines()
        .skip_while(|line| !line.contains("#bytes"))
        .skip(1);
    let fifth: f64 = lines.find_map(|line| line.split_whitespace().nth(4)?.parse().ok())?;
    let cost = if case.is_bandwidth() {
        1e3 / fifth
    } else {
        fifth * 1e3
    };
    (cost.is_finite() && cost > 0.0).then_some(cost)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_become_nanoseconds_per_operation() {
        let bandwidth =
            " TX depth : 1 2 3 4\n #bytes #iterations BW peak\n 65536 32 0.00 62.50 0.001000\n";
        assert_eq!(cost_in(bandwidth, &"write_bw".parse().unwrap()), Some(1e6));
        let latency = " #bytes #iterations t_min[usec]\n 2 201 20.10 99.00 21.50 22.00 0.1 30 99\n";
        assert_eq!(
            cost_in(latency, &"read_lat".parse().unwrap()),
            Some(21_500.0)
        );
        assert_eq!(
            cost_in("Couldn't connect", &"read_lat".parse().unwrap()),
            None
        );
    }
}
