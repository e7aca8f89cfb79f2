//! Reaches the agent on a real host, and brings a lost host back.

use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rdmalab_protocol::{Context, Error, Limits, Result, Wait, cannot_run};

use crate::{
    interrupt::is_raised as interrupted,
    place::{Launcher, WANTS_AGENT},
    session::{Remote, Session},
};

const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// Returns once the agent has spoken.
pub(crate) fn connect(launcher: &Launcher, agent: &Path) -> Result<Session> {
    let (command, limits) = (launcher.command(agent)?, Limits::from_environment()?);
    let program = command.get_program().display().to_string();
    let mut session = Session::spawn(Remote::Host, limits, |_| Ok(command))
        .or_cannot_run(format_args!("cannot run {program} to reach {launcher}"))?;
    // Whatever else comes first is a login's banner.
    let greeted = session.await_greeting(limits.of(Wait::Connect), |line| match line {
        WANTS_AGENT => fs::read(agent).or_cannot_run(agent.display()),
        _ => Ok(Vec::new()),
    });
    match greeted {
        Ok(()) => Ok(session),
        Err(Error::TargetLost { console, .. }) => cannot_run!(
            "no agent started on {launcher}; it needs root or passwordless sudo, libibverbs and \
             librdmacm\n{console}"
        ),
        Err(other) => Err(other),
    }
}

/// Runs the user's command on this machine, then tries `reconnect` until the host is back.
pub(crate) fn reset<T>(
    launcher: &Launcher,
    command: &str,
    reconnect: impl Fn() -> Result<T>,
) -> Result<T> {
    eprintln!("rdmalab: resetting {launcher}");
    let mut shell = Command::new("sh");
    shell
        .args(["-c", command])
        .env("RDMALAB_TARGET", launcher.to_string());
    let status = shell.status().or_cannot_run("cannot run --reset-command")?;
    if !status.success() {
        return cannot_run!("--reset-command failed ({status})");
    }
    let until = Instant::now() + Limits::from_environment()?.of(Wait::Reset);
    loop {
        match reconnect() {
            Err(Error::CannotRun(_)) if Instant::now() < until && !interrupted() => {
                thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}
