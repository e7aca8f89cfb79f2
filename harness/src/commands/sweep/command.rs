//! `rdmalab sweep`.

use std::{
    num::NonZero,
    path::{Path, PathBuf},
    thread,
};

use rdmalab_kernel::Progress;
use rdmalab_protocol::{
    Context, FaultKind, Permission, Result, Site, bad_input, did_you_mean,
    sweep::{COMMAND, Kinds, LIFECYCLE, PLAINEST, check_workload, is_lifecycle, workloads},
    workload::{Quirk, Spec},
};
use rdmalab_suites::{
    result::{Report, sweep::Shard},
    sweep::{
        entry::{Entry, Start},
        journal::Journal,
        since, strategy,
        sweeper::Sweeper,
        waiver::{self, Waiver},
    },
    text::printable,
};

use super::summary;
use crate::options::{ALLOW_COMMANDS, Common};

const EXAMPLES: &str = "Examples:
  rdmalab sweep --out old
  rdmalab sweep --driver-src ./rxe --out new && rdmalab compare old new
  rdmalab sweep --driver-src ./rxe --since origin/main
  rdmalab sweep --kind race --minutes 30 --seed 7
  rdmalab sweep -- ./my-program --its-option
  rdmalab sweep --shard 2/4 --out shard-2

Given the --out folder of a sweep that was cut short, it goes on from there.";

const DEFAULT_MINUTES: f64 = 8.0;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Try only this part of the cases; `rdmalab merge` joins the parts
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Try only these kinds: allocation, allocations, copy, argument, kill, kill_under_traffic, remove_device, remove_address, firmware, function, lifecycle, sequence, race [default: all in a whole sweep in the lab; otherwise all but the last three]
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = Kinds::parse)]
    kind: Vec<String>,
    /// The time given to generated sequences and races. Shrinking what they find may take half as long again, and a minute [default: 8]
    #[arg(long, value_name = "N", value_parser = parse_minutes)]
    minutes: Option<f64>,
    /// Use only these workloads [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_workload)]
    workload: Vec<String>,
    /// Make only the faults that are in this function, or in what it calls
    #[arg(long, value_name = "FUNCTION", value_parser = rdmalab_devices::parse_site)]
    site: Vec<Site>,
    /// Try only the functions that have changed since this git revision, and their error paths
    #[arg(long, value_name = "REV", conflicts_with_all = ["site", "command"])]
    since: Option<String>,
    /// Sweep this program in place of the built-in workloads
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["workload", "core"])]
    command: Vec<String>,
    /// Fail every function of the RDMA core too, and not only those that the driver calls
    #[arg(long)]
    core: bool,
    /// Also fail on findings that show only when a whole function is skipped
    #[arg(long)]
    strict: bool,
    /// Leave out the pass under the tracer, which gives origins and sees dropped errors
    #[arg(long, conflicts_with = "tracer")]
    no_tracer: bool,
    /// A file of known findings that are accepted, each with a reason
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    /// How many guests run at once [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    #[command(flatten)]
    common: Common,
}

fn parse_workload(name: &str) -> Result<String, String> {
    check_workload(name).map(|()| name.into())
}

fn parse_minutes(text: &str) -> Result<f64, &'static str> {
    let minutes = text
        .trim()
        .parse()
        .ok()
        .filter(|&minutes| minutes > 0.0 && minutes <= 10_080.0);
    minutes.ok_or("the minutes are a number above 0 and at most 10080, which is a week")
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let (common, kinds) = (&self.common, self.kinds()?);
        let waivers = waiver::read(self.waivers.as_deref())?;
        let changes = self
            .since
            .as_ref()
            .map(|revision| since::changes(revision, &driver_source(common)?))
            .transpose()?;
        let step =
            "failing each of the driver's allocations and functions in turn, and killing its users";
        if !common.go_ahead([(step.into(), Permission::Wedge)])? {
            return Ok(0);
        }
        let setting = common.setting()?;
        let starting = Progress::stages("starting the target, and reading the driver's code");
        let (sweeper, mut runner) =
            Sweeper::assess(&setting, common.is_lab() && self.command.is_empty())?;
        drop(starting);
        let mut start = self.start(sweeper.start.clone(), kinds, waivers);
        start.identity.changed = changes.as_ref().map(|changes| changes.functions.clone());
        let empty = Journal::new(start.clone());
        let (folder, journal) = match self.unfinished(&start)? {
            Some(path) => {
                let (folder, journal) = rdmalab_lab::Journal::resume(path, empty)?;
                eprintln!(
                    "rdmalab: going on after {} cases",
                    journal.observer().tried.len()
                );
                (folder, journal)
            }
            None => {
                let folder = common.folder("sweep")?;
                let journal = rdmalab_lab::Journal::open(&folder, empty)?;
                (folder, journal)
            }
        };
        journal.record(Entry::Started(Box::new(start)))?;
        runner.record_in(&journal);

        let cores = || thread::available_parallelism().map_or(1, NonZero::get);
        let size = if common.is_lab() {
            self.jobs.map_or_else(cores, usize::from)
        } else {
            1
        };
        let ending = strategy::run(&sweeper, runner, &journal, changes.as_ref(), size);
        let journal = journal.observer();
        let code = summary::conclude(&journal, &ending, &folder)?;
        if ending.is_err() {
            println!(
                "To go on, repeat the command with --out {}",
                folder.path().display()
            );
        }
        ending.and_then(|()| self.check_sites(&journal))?;
        Ok(code)
    }

    /// The kinds that were named, or else all that suit the other options.
    fn kinds(&self) -> Result<Kinds> {
        let is_narrowed = !self.site.is_empty() || self.since.is_some() || !self.command.is_empty();
        let wants_lifecycle = self.workload.iter().find(|name| is_lifecycle(name));
        let kinds: Kinds = match &self.kind[..] {
            [] if self.common.is_lab() && !is_narrowed && self.workload.is_empty() => Kinds::all(),
            [] => Kinds::default()
                .names()
                .chain(wants_lifecycle.map(|_| LIFECYCLE))
                .collect(),
            named => named.iter().collect(),
        };
        let generates = FaultKind::GENERATED.iter().any(|kind| kinds.has(kind));
        match (kinds.lab_only(), wants_lifecycle) {
            (Some(kind), _) if !self.common.is_lab() => {
                bad_input!("the kind {kind} needs a guest of the lab")
            }
            (_, Some(name)) if !kinds.has(LIFECYCLE) => {
                bad_input!("the workload {name} needs --kind lifecycle")
            }
            _ if generates && is_narrowed => bad_input!(
                "sequences and races are generated for the whole driver, so they take no --site, --since or command"
            ),
            _ if !generates && self.minutes.is_some() => bad_input!(
                "--minutes is for sequences and races, and these options choose neither: add --kind"
            ),
            _ => Ok(kinds),
        }
    }

    fn start(&self, mut start: Start, kinds: Kinds, waivers: Vec<Waiver>) -> Start {
        let is_needed = |name: &str| match is_lifecycle(name) {
            _ if Spec::new(name).has(Quirk::InKernel) && !self.common.is_lab() => false,
            true => kinds.has(LIFECYCLE),
            false => {
                kinds.has_single_faults()
                    || name == PLAINEST
                    || (kinds.has(LIFECYCLE) && Spec::new(name).has(Quirk::Flows))
            }
        };
        let is_chosen = |name: &String| {
            self.workload.contains(name) || (self.workload.is_empty() && is_needed(name))
        };
        let identity = &mut start.identity;
        identity.workloads = workloads().map(String::from).filter(is_chosen).collect();
        identity.kinds = kinds;
        identity.sites = self.site.iter().map(|site| site.function.clone()).collect();
        identity.core = self.core;
        identity
            .tracer
            .take_if(|_| self.no_tracer || !self.command.is_empty());
        if !self.command.is_empty() {
            (identity.workloads, identity.command) = (vec![COMMAND.into()], self.command.clone());
            // The user typed this command, so its findings replay as it ran.
            start.options.retain(|option| option != ALLOW_COMMANDS);
            start.options.push(ALLOW_COMMANDS.into());
        }
        Start {
            minutes: self.minutes.unwrap_or(DEFAULT_MINUTES),
            shard: self.shard,
            strict: self.strict,
            waivers,
            ..start
        }
    }

    /// The `--out` folder, if it holds a part of a sweep. That must be of this very sweep.
    fn unfinished(&self, start: &Start) -> Result<Option<&Path>> {
        let Some(path) = self.common.out.as_deref() else {
            return Ok(None);
        };
        // The last case can be in the journal before the result is written.
        let has_result = Report::read(path).is_ok_and(|report| report.stopped.is_none());
        let saved = Journal::read(path).ok();
        let is_unfinished = |saved: &Journal| !saved.is_complete() || !has_result;

        let is_sweep = |saved: &Journal| !saved.start.is_replay();
        let Some(saved) = saved.filter(is_sweep).filter(is_unfinished) else {
            return Ok(None);
        };
        let factors = |start: &Start| start.factors().with("shard", &start.shard);
        match &factors(start).differences(&factors(&saved.start))[..] {
            [] => Ok(Some(path)),
            differences => bad_input!(
                "the unfinished sweep in {} cannot go on: {}; give its options, or another --out",
                path.display(),
                printable(&differences.join("; "))
            ),
        }
    }

    fn check_sites(&self, journal: &Journal) -> Result<()> {
        let reached = || {
            journal
                .plan
                .iter()
                .flat_map(|plan| &plan.cases)
                .flat_map(|p| &p.chain)
        };
        let unreachable = journal.plan.iter().flat_map(|plan| &plan.unreachable);
        match self
            .site
            .iter()
            .find(|site| !reached().any(|name| *name == site.function))
        {
            Some(site) => bad_input!(
                "--site {site}: the workloads reach no fault there{}",
                did_you_mean(
                    &site.function,
                    unreachable.filter(|name| **name != site.function)
                )
            ),
            None => Ok(()),
        }
    }
}

/// The folder that `--since` compares with a revision.
fn driver_source(common: &Common) -> Result<PathBuf> {
    let tree = common
        .kernel
        .kernel
        .as_ref()
        .map(|tree| tree.join("drivers/infiniband"));
    common
        .driver_src
        .clone()
        .or(tree.filter(|folder| folder.is_dir()))
        .or_bad_input(
            "--since needs source in git: give --driver-src, or --kernel with a source tree",
        )
}
