//! `rdmatrace bundle`: what maintainers always ask for, in one file that a person can read first.

mod anonymise;
mod incidents;
mod machine;
mod process;

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

pub use rdmatrace_model::bundle as format;
use serde_json::json;

use self::{anonymise::Anonymiser, format::Part, process::ProcessView};
use crate::{
    error::{Error, Result},
    host::files,
};

/// The arguments of `rdmatrace bundle`.
#[derive(clap::Args)]
pub struct Command {
    /// The failing process [default: this one, which has the limits of the job that starts it]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "command")]
    pid: Option<u32>,
    /// Take incidents from the output of `rdmatrace --json` [default: the service's journal]
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    incidents: Option<PathBuf>,
    /// Keep host names and addresses as they are
    #[arg(long)]
    keep_names: bool,
    /// A new file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Run this under the tracer first, and take its incidents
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
        let view = ProcessView::of(self.pid.unwrap_or_else(std::process::id))?;
        let mut host = machine::host(&view);
        let recent = match (self.command.split_first(), &self.incidents) {
            (Some((program, arguments)), _) => incidents::of_command(program, arguments)?,
            (None, Some(path)) => incidents::from_file(path)?,
            (None, None) => incidents::from_journal().unwrap_or_default(),
        };
        if recent.is_empty() {
            let why = if self.command.is_empty() {
                "incidents: none were found; give --incidents FILE, or the failing command after --"
            } else {
                "incidents: no RDMA call failed while the command ran"
            };
            host.missing.push(why.into());
        }
        let kernel_log = machine::kernel_log().unwrap_or_else(|error| {
            host.missing.push(format!("the kernel's log: {error}"));
            Default::default()
        });
        let (process, devices) = (view.describe(), machine::devices(&view));
        if devices.is_empty() {
            host.missing.push("devices: the process sees none".into());
        }
        for lack in &host.missing {
            eprintln!("rdmatrace: the bundle lacks {lack}");
        }

        host.anonymous = !self.keep_names;
        let mut anonymiser = Anonymiser::default();
        anonymiser.learn_host(&host.host);
        anonymiser.learn_host(&files::text(view.path("etc/hostname")).unwrap_or_default());
        for (name, value) in &process.environment {
            anonymiser.learn_variable(name, value);
        }
        let parts = [Part::Bundle(host), Part::Process(process)]
            .into_iter()
            .chain(devices.into_iter().map(Part::Device))
            .chain(
                kernel_log
                    .into_iter()
                    .map(|message| Part::KernelLog { message }),
            );
        let mut out = BufWriter::new(self.output()?);
        for mut line in parts
            .map(|part| json!(part))
            .chain(recent.iter().map(|record| json!(record)))
        {
            if !self.keep_names {
                anonymiser.value(&mut line);
            }
            // Keys are sorted, and a person looks for this one first.
            let kind = line
                .as_object_mut()
                .and_then(|fields| fields.remove("type"));
            writeln!(
                out,
                "{{\"type\":{},{}",
                kind.unwrap_or_default(),
                &line.to_string()[1..]
            )?;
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
