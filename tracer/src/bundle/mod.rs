//! `rdmatrace bundle`: what maintainers always ask for, in one file that a person can read first.

mod anonymise;
mod asker;
mod disclose;
mod incidents;
mod job;
mod kernel_log;
mod machine;
mod process;
#[cfg(test)]
mod tests;
mod variables;
mod vocabulary;

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
    thread,
    time::SystemTime,
};

use nix::sys::signal::{SigSet, Signal};
use rdmatrace_model::{bundle::Process, record::Record};
use serde_json::Value;

use self::{
    asker::Asker,
    disclose::Gathered,
    incidents::Stamped,
    job::{Members, Subject},
    process::ProcessView,
    vocabulary::Vocabulary,
};
use crate::{
    error::{Error, Result},
    host::{self, cgroup, files},
};

/// The arguments of `rdmatrace bundle`.
#[derive(clap::Args)]
pub struct Command {
    /// The failing process [default: this one, which has the limits of the job that starts it]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "command")]
    pid: Option<u32>,
    /// Take the job's incidents from the output of `rdmatrace --json` [default: the service's journal]
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    incidents: Option<PathBuf>,
    /// Keep addresses, and the names of hosts, interfaces, programs and cgroups, as they are
    #[arg(long)]
    keep_names: bool,
    /// A new file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Run this under the tracer first, as the user who ran sudo, and take its incidents
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Command {
    /// Gathers the bundle and writes it.
    pub fn run(self) -> Result<()> {
        if let Some(path) = self.out.as_ref().filter(|path| path.exists()) {
            return Err(Error::BadInput(format!(
                "{} exists: name a new file",
                path.display()
            )));
        }
        let (asker, log) = (Asker::find()?, kernel_log::open());
        let pid = self.pid.unwrap_or_else(std::process::id);
        let subject = self.subject(pid, &asker)?;
        let may_own = |one: &Stamped| subject.may_own(one);
        let (records, failing) = match (self.command.split_first(), &self.incidents) {
            (Some(command), _) => Self::trace(command, &asker, &subject)?,
            (None, Some(path)) => (incidents::from_file(path, may_own)?, None),
            (None, None) => (incidents::from_journal(may_own).unwrap_or_default(), None),
        };
        if self.pid.is_none() && self.command.is_empty() {
            asker.assume()?;
        }
        let view = ProcessView::of(pid)?;
        let mut gathered = Gathered {
            host: machine::host(&view),
            inner_host: files::text(view.path("etc/hostname")),
            interfaces: files::interfaces(std::process::id()).unwrap_or_default(),
            process: failing.unwrap_or_else(|| self.describe(&view, &asker)),
            devices: machine::devices(&view),
            kernel_log: Vec::new(),
            records: subject.narrow(records),
        };
        match log.and_then(kernel_log::read) {
            Ok(lines) => gathered.kernel_log = lines,
            Err(error) => (gathered.host.missing).push(format!("the kernel's log: {error}")),
        }
        self.note_lacks(&mut gathered);
        let vocabulary = match gathered.kernel_log.is_empty() {
            true => Vocabulary::common(),
            false => Vocabulary::of_loaded_modules(),
        };
        self.write(gathered.disclose(&vocabulary, self.keep_names))
    }

    fn subject(&self, pid: u32, asker: &Asker) -> Result<Subject> {
        let (view, cgroup) = (ProcessView::of(pid)?, cgroup::of_process(pid));
        let is_named_file = self.incidents.is_some();
        let (members, started) = match self.pid {
            Some(_) => (Members::Processes(view.family()), view.started()),
            None if !self.command.is_empty() => (Members::Descendants, Some(SystemTime::now())),
            None => (
                Members::LastOfUser { is_named_file },
                asker.shell.as_ref().and_then(ProcessView::started),
            ),
        };
        let variables = self.describe(&view, asker).environment;
        Ok(Subject {
            job: host::job::of_living(cgroup.as_deref(), &variables),
            cgroup,
            uid: asker.uid.as_raw(),
            started,
            members,
        })
    }

    /// Without `--pid` this process stands for the job, whose limits it has, but not its use of them.
    fn describe(&self, view: &ProcessView, asker: &Asker) -> Process {
        match self.pid {
            Some(_) => view.describe(),
            None => Process {
                pinned_bytes: None,
                open_files: None,
                mappings: None,
                environment: process::readable(&asker.environment),
                ..view.describe()
            },
        }
    }

    /// Runs the job under a tracer. Its output goes to standard error, since standard output may be
    /// the bundle. Also returns the first of its processes to fail, if that was still there to see.
    fn trace(
        (program, arguments): (&OsString, &[OsString]),
        asker: &Asker,
        subject: &Subject,
    ) -> Result<(Vec<Stamped>, Option<Process>)> {
        let (mut tracer, printed) = incidents::start_tracer()?;
        let mut job = std::process::Command::new(program);
        job.args(arguments).stdout(io::stderr());
        job.env_clear().envs(&asker.environment);
        let started = asker.assume().and_then(|()| {
            let refused = |error| format!("cannot run {}: {error}", program.display());
            job.spawn().map_err(|error| Error::BadInput(refused(error)))
        });
        // Ctrl-C ends a job that hangs, and the bundle is still written.
        let _ = SigSet::from(Signal::SIGINT).thread_block();
        let mut failing = None;
        let read = || {
            incidents::latest(printed, |one| {
                let is_own = subject.may_own(one);
                if let (Record::Incident(incident), true, None) = (&one.record, is_own, &failing) {
                    let process = ProcessView::any(incident.caller.pid).map(|it| it.describe());
                    failing = process.filter(|process| process.pinned_bytes.is_some());
                }
                is_own
            })
        };
        let records = thread::scope(|scope| {
            let reader = scope.spawn(read);
            let ended = started.map(|mut job| job.wait());
            // This closes the tracer's input first, which ends it.
            let _ = tracer.wait();
            ended.and(Ok(reader.join().expect("reading does not panic")?))
        })?;
        Ok((records, failing))
    }

    fn note_lacks(&self, gathered: &mut Gathered) {
        let missing = &mut gathered.host.missing;
        if gathered.records.is_empty() {
            missing.push(match self.command.is_empty() {
                true => "incidents: none of this job's were found; give --incidents FILE, or the failing command after --".into(),
                false => "incidents: no RDMA call of the command failed".into(),
            });
        }
        if gathered.devices.is_empty() {
            missing.push("devices: the process sees none".into());
        }
        for lack in missing {
            eprintln!("rdmatrace: the bundle lacks {lack}");
        }
    }

    fn write(&self, lines: Vec<Value>) -> Result<()> {
        let mut out = BufWriter::new(self.output()?);
        for mut line in lines {
            // Keys are sorted, and a person looks for this one first.
            let kind = (line.as_object_mut()).and_then(|fields| fields.remove("type"));
            let (kind, rest) = (kind.unwrap_or_default(), line.to_string());
            writeln!(out, "{{\"type\":{kind},{}", &rest[1..])?;
        }
        Ok(out.flush()?)
    }

    fn output(&self) -> Result<Box<dyn Write>> {
        let Some(path) = &self.out else {
            return Ok(Box::new(io::stdout()));
        };
        match File::create_new(path) {
            Ok(file) => Ok(Box::new(file)),
            Err(error) => Err(Error::BadInput(format!("{}: {error}", path.display()))),
        }
    }
}
