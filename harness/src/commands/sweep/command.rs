//! `rdmalab sweep`.

use std::{num::NonZero, path::PathBuf, thread};

use rdmalab_analysis::{
    result::{Report, sweep::Shard},
    sweep::{
        journal,
        journal::{Identity, Journal, Observation, Start},
        judge, waiver,
    },
};
use rdmalab_protocol::{
    Error, Folder, Licence, Result, Site, did_you_mean,
    sweep::{WORKLOADS, check_workload},
};

use super::{crew::Crew, save, station::Equipment, summary};
use crate::options::Common;

const EXAMPLES: &str = "Examples:
  rdmalab sweep --out old
  rdmalab sweep --driver-src ./rxe --out new && rdmalab compare old new
  rdmalab sweep --shard 2/4 --out shard-2

Given the --out folder of a sweep that was cut short, it goes on from there.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Try only this part of the cases; `rdmalab merge` joins the parts
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Use only these workloads [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_workload)]
    workload: Vec<String>,
    /// Make only the faults that are in this function, or in what it calls
    #[arg(long, value_name = "FUNCTION")]
    site: Vec<Site>,
    /// Fail every function of the RDMA core too, and not only those that the driver calls
    #[arg(long)]
    core: bool,
    /// Findings that come of skipping a function fail the verdict too
    #[arg(long)]
    strict: bool,
    /// Leave out the pass under the tracer, which gives origins and sees dropped errors
    #[arg(long, conflicts_with = "tracer")]
    no_tracer: bool,
    /// Known findings, each with a reason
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

impl Args {
    pub fn run(self) -> Result<u8> {
        let common = &self.common;
        let waivers = waiver::read(self.waivers.as_deref())?;
        let step =
            "failing each of the driver's allocations and functions in turn, and killing its users";
        if !common.go_ahead([(step.into(), Licence::Wedge)])? {
            return Ok(0);
        }
        let (equipment, first) = Equipment::new(common)?;
        let identity = self.identity(&equipment)?;
        let unfinished = self.unfinished(&identity)?;
        let start = Start {
            identity,
            shard: self.shard,
            environment: first.environment().clone(),
            seed: common.seed,
            strict: self.strict,
            waivers,
            options: common.replay_options(),
        };
        let (folder, mut journal) = match unfinished {
            Some(both) => both,
            None => (common.folder("sweep")?, Journal::new(start.clone())),
        };
        let mut log = folder.observations(journal::FILE)?;
        let started = Observation::Started(Box::new(start));
        log.append(&started)?;
        journal.add(started);

        let cores = || thread::available_parallelism().map_or(1, NonZero::get);
        let size = if common.is_lab() {
            self.jobs.map_or_else(cores, usize::from)
        } else {
            1
        };
        let (journal, ending) = Crew::new(&equipment, first, size, journal, log).sweep();
        let mut report = judge::report(&journal);
        report.stopped = ending.as_ref().err().map(Error::to_string);
        save::save(&report, &folder)?;
        summary::print(&report, &journal.start, folder.path());
        if ending.is_err() {
            println!(
                "To go on, repeat the command with --out {}",
                folder.path().display()
            );
        }
        ending.and_then(|()| self.check_sites(&journal))?;
        Ok(report.verdict.exit_code())
    }

    fn identity(&self, equipment: &Equipment) -> Result<Identity> {
        let is_chosen =
            |name: &&str| self.workload.is_empty() || self.workload.iter().any(|w| w == name);
        let whole = equipment.identity()?;
        Ok(Identity {
            workloads: WORKLOADS
                .into_iter()
                .filter(is_chosen)
                .map(String::from)
                .collect(),
            sites: self.site.iter().map(|site| site.function.clone()).collect(),
            core: self.core,
            tracer: whole.tracer.filter(|_| !self.no_tracer),
            ..whole
        })
    }

    /// This very sweep, if `--out` holds a part of it.
    fn unfinished(&self, identity: &Identity) -> Result<Option<(Folder, Journal)>> {
        let Some(path) = &self.common.out else {
            return Ok(None);
        };
        // The last case can be in the journal before the result is written.
        let has_result = Report::read(path).is_ok_and(|report| report.stopped.is_none());
        let Some(journal) = Journal::read(path)
            .ok()
            .filter(|journal| !journal.is_complete() || !has_result)
        else {
            return Ok(None);
        };
        let other_shard = (journal.start.shard != self.shard).then(|| "it is another shard".into());
        if let Some(why) = journal::difference(identity, &journal.start.identity).or(other_shard) {
            eprintln!(
                "rdmalab: the unfinished sweep in {} cannot go on: {why}",
                path.display()
            );
            return Ok(None);
        }
        let folder = Folder::resume(path, journal::FILE)?;
        // Until the folder was locked, another run could have added to it.
        let journal = Journal::read(path)?;
        eprintln!("rdmalab: going on after {} cases", journal.tried.len());
        Ok(Some((folder, journal)))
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
            Some(site) => Err(Error::BadInput(format!(
                "--site {site}: the workloads reach no fault there{}",
                did_you_mean(
                    &site.function,
                    unreachable.filter(|name| **name != site.function)
                )
            ))),
            None => Ok(()),
        }
    }
}
