//! `rdmalab run`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    thread,
};

use rdmalab_lab::{LinkEnd, Place};
use rdmalab_protocol::{
    Context, Error, Folder, Machine, Result, Site, Verdict, bad_input, did_you_mean, input::Source,
    workload::Client,
};
use rdmalab_report::summary;
use rdmalab_suites::{
    accuracy::host_run::HostRun,
    result::{Accuracy, Report},
    scenario::{self, Scenario, suite},
};

use crate::{commands::overhead::bench, ending, options::Common};

const EXAMPLES: &str = "Examples:
  rdmalab run                                   the default suite, and overhead
  rdmalab run --show default/mr > mine.toml     a start for a scenario of your own
  rdmalab run --check mine.toml                 read it, and boot nothing
  rdmalab run clients --client nccl             a real program, healthy and broken
  rdmalab run pair --peer-target lab            two guests
  rdmalab run operations --target ssh://node7 --allow-changes";

/// Inject faults under real workloads, and score what the tracer says of them
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Command {
    /// Scenario files, folders or built-in suites [default: the default suite, and overhead]
    #[arg(value_name = "SCENARIO|FOLDER|SUITE")]
    scenarios: Vec<String>,
    /// Run only the trials that have a fault at this function
    #[arg(long, value_name = "FUNCTION", value_parser = rdmalab_devices::parse_site)]
    site: Vec<Site>,
    /// Run only the trials of this client, such as nccl
    #[arg(long, value_name = "NAME")]
    client: Vec<Client>,
    /// List the built-in scenarios, and run nothing
    #[arg(long, conflicts_with_all = ["scenarios", "site", "check"])]
    list: bool,
    /// Print a built-in scenario's file, and run nothing
    #[arg(long, value_name = "SUITE/NAME", conflicts_with_all = ["scenarios", "site", "check", "list"])]
    show: Option<String>,
    /// Print the JSON Schema of scenario files, for editors, and run nothing
    #[arg(long, conflicts_with_all = ["scenarios", "site", "check", "list", "show"])]
    schema: bool,
    /// Read the scenarios, and run nothing; functions are checked only by a real run
    #[arg(long)]
    check: bool,
    /// A second host, or `lab` for a second guest. Both run every scenario, and `pair` joins them
    #[arg(long, value_name = "TARGET", conflicts_with = "link")]
    peer_target: Option<Place>,
    /// Stop the guest at a finding's fault, for gdb on this Unix socket
    #[arg(long, value_name = "SOCKET", conflicts_with_all = ["peer_target", "target"])]
    gdb: Option<PathBuf>,
    /// How many CPUs the guest has
    #[arg(long, default_value_t = Machine::default().cpus)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=64))]
    cpus: u32,
    #[command(flatten)]
    common: Common,
}

impl Command {
    pub fn run(mut self) -> Result<u8> {
        if self.list {
            suite::built_in()
                .iter()
                .for_each(|(name, _)| println!("{name}"));
            return Ok(0);
        }
        if let Some(wanted) = &self.show {
            let all = suite::built_in();
            let (_, text) = all.iter().find(|(name, _)| name == wanted).ok_or_else(|| {
                let hint = did_you_mean(wanted, all.iter().map(|(name, _)| name));
                Error::BadInput(format!("no built-in scenario is named `{wanted}`{hint}"))
            })?;
            print!("{}", String::from_utf8_lossy(text));
            return Ok(0);
        }
        if self.schema {
            let text = serde_json::to_string_pretty(&scenario::schema());
            println!("{}", text.expect("a schema is plain data"));
            return Ok(0);
        }
        let sources = self.sources()?;
        let findings = rdmalab_suites::scenario::finding::read(&sources)?;
        if !findings.is_empty() && self.check {
            findings
                .iter()
                .for_each(|finding| println!("{}", finding.planned.case));
            return Ok(0);
        } else if !findings.is_empty() {
            let mut common = self.common;
            common.gdb = self.gdb;
            common.runs_commands_from_files(findings.iter().map(|it| &it.planned.case.command));
            return crate::commands::sweep::replay::run(&findings, &common);
        } else if self.gdb.is_some() {
            return bad_input!("--gdb takes a sweep's finding, such as findings/1.toml");
        }
        let mut scenarios = (sources.iter().map(scenario::read)).collect::<Result<Vec<_>>>()?;
        keep_clients(&mut scenarios, &self.client)?;
        if self.check {
            scenarios
                .iter()
                .for_each(|scenario| println!("{}", scenario::outline(scenario)));
            return Ok(0);
        }
        (self.common).runs_commands_from_files(scenarios.iter().flat_map(Scenario::commands));
        self.measure(&scenarios)
    }

    fn measure(&self, scenarios: &[Scenario]) -> Result<u8> {
        let common = &self.common;
        if !common.tracer()?.prints_records() {
            return bad_input!(
                "a tracer with --tracer-ready prints no records to score: use `rdmalab bench`"
            );
        }
        let link = tempfile::tempdir().or_cannot_run("cannot make a temporary folder")?;
        let (own, peer) = self.sides(link.path())?;
        let steps = || {
            scenarios
                .iter()
                .map(|scenario| (scenario::outline(scenario), scenario.permission()))
        };
        let go = [Some(&own), peer.as_ref()]
            .into_iter()
            .flatten()
            .map(|side| side.go_ahead(steps()));
        if go.collect::<Result<Vec<_>>>()?.contains(&false) {
            return Ok(0);
        }
        let machine = Machine {
            cpus: self.cpus,
            ..Machine::default()
        };
        let prepare = || {
            let side = |common: &Common| {
                HostRun::prepare(common.setting()?, machine, scenarios, &self.site)
            };
            let (mut own, mut peer) = (side(&own)?, peer.as_ref().map(side).transpose()?);
            peer.iter_mut().try_for_each(|peer| own.meet(peer))?;
            Ok::<_, Error>((own, peer))
        };
        let whole = self.scenarios.is_empty() && self.site.is_empty();
        // The instruction clock does not notice other load, so costs are measured beside the trials.
        // They take longer and need only the kernel, so they do not wait for the preparations.
        let is_beside = whole && common.is_lab();
        let prepared = match is_beside {
            true => common.kernel().map(|_| None)?,
            false => Some(prepare()?),
        };
        let folder = common.folder("run")?;
        let peer_folder = peer
            .as_ref()
            .map(|_| Folder::open(&folder.path().join("peer")))
            .transpose()?;

        let cost = || bench::short_pass(common, &folder);
        let (own, peer, overhead) = thread::scope(|scope| {
            let beside = is_beside.then(|| scope.spawn(cost));
            let (own, peer) = prepared.map_or_else(prepare, Ok)?;
            let peer = peer
                .zip(peer_folder.as_ref())
                .map(|(peer, folder)| scope.spawn(move || peer.run(folder)));
            let own = own.run(&folder);
            let peer = peer.map(|thread| thread.join().expect("a run does not panic"));
            let beside = beside.map(|thread| thread.join().expect("measuring does not panic"));
            Ok::<_, Error>((own, peer, beside.or_else(|| whole.then(cost))))
        })?;
        let (mut report, mut ended) = own?;
        if let (Some((other, ran)), Some(folder)) = (peer.transpose()?, &peer_folder) {
            folder.finish(&other)?;
            (report.verdict, ended) = (report.verdict.max(other.verdict), ended.and(ran));
            report.peer = Some(Box::new(other));
        }
        report.options = self.replay_options();
        let mut cost_trouble = None;
        let shows = !matches!(ended, Err(Error::BadInput(_) | Error::CannotRun(_)));
        if shows {
            print_figures(&report);
        }
        match overhead {
            Some(Ok(measured)) => {
                cost_trouble = (measured.verdict != Verdict::Pass).then(|| measured.outcome());
                measured.add_to(&mut report);
                print!("{}", rdmalab_report::overhead::text(&report, false));
            }
            Some(Err(error)) => {
                cost_trouble = Some("it was cut short".into());
                report.stop(&error);
                ended = ended.and(Err(error));
            }
            None => {}
        }
        folder.finish(&report)?;
        if shows {
            conclude(&report, cost_trouble, &folder);
        }
        ended.map(|()| report.verdict.exit_code())
    }

    /// The options of this host, and of its peer. Two guests get a link in `link`.
    fn sides(&self, link: &Path) -> Result<(Common, Option<Common>)> {
        let (mut own, mut peer) = (self.common.clone(), self.common.clone());
        let Some(place) = &self.peer_target else {
            return Ok((own, None));
        };
        peer.target = place.clone();
        if own.is_lab() != peer.is_lab() {
            return bad_input!("a guest has no route to a host: give two hosts, or `lab` twice");
        }
        let end = |side| {
            self.common.is_lab().then(|| LinkEnd {
                folder: link.into(),
                side,
            })
        };
        (own.link, peer.link) = (end(1), end(2));
        Ok((own, Some(peer)))
    }

    fn sources(&self) -> Result<Vec<Source>> {
        if self.scenarios.is_empty() {
            return suite::find(suite::DEFAULT);
        }
        let (mut sources, mut names) = (Vec::new(), HashSet::new());
        for word in &self.scenarios {
            let found = suite::find(word)?.into_iter();
            sources.extend(found.filter(|source| names.insert(source.name.clone())));
        }
        Ok(sources)
    }

    fn replay_options(&self) -> Vec<String> {
        let peer = (self.peer_target.iter()).map(|place| format!("--peer-target={place}"));
        let cpus = (self.cpus != Machine::default().cpus)
            .then(|| ["--cpus".into(), self.cpus.to_string()]);
        let common = self.common.replay_options().into_iter();
        common
            .chain(peer)
            .chain(
                self.client
                    .iter()
                    .map(|client| format!("--client={client}")),
            )
            .chain(cpus.into_iter().flatten())
            .collect()
    }
}

/// Leaves only the trials of these clients, if any are named.
fn keep_clients(scenarios: &mut Vec<Scenario>, wanted: &[Client]) -> Result<()> {
    let is_absent = |client: &&Client| scenarios.iter().all(|it| !it.clients.contains(client));
    if let Some(client) = wanted.iter().find(is_absent) {
        return bad_input!("--client {client}: no scenario here runs it");
    }
    scenarios.retain_mut(|scenario| {
        (scenario.clients).retain(|client| wanted.is_empty() || wanted.contains(client));
        wanted.is_empty() || !scenario.clients.is_empty()
    });
    Ok(())
}

/// `cost_trouble` is why the overhead pass did not pass.
fn conclude(report: &Report, cost_trouble: Option<String>, folder: &Folder) {
    for (heading, score) in scores(report) {
        let failures = summary::failures(score, |name, site| replay(name, site, &report.options));
        if !failures.is_empty() {
            print!("{heading}{failures}");
        }
    }
    let mut parts = Vec::from_iter(report.accuracy.as_ref().map(summary::passed));
    let peer = report.peer.iter().flat_map(|peer| &peer.accuracy);
    parts.extend(peer.map(|score| format!("on the peer, {}", summary::passed(score))));
    if let Some(why) = cost_trouble {
        println!("replay: {}", ending::same_command());
        parts.push(format!("overhead: {why}"));
    }
    ending::print_result(report, &parts.join("; "), folder.path());
}

/// Each host's score, under its name if there are two.
fn scores(report: &Report) -> impl Iterator<Item = (String, &Accuracy)> {
    let sides = [("target", Some(report)), ("peer", report.peer.as_deref())];
    sides.into_iter().filter_map(|(role, side)| {
        let host = &side?.environment.hardware.host;
        let heading = report
            .peer
            .as_ref()
            .map(|_| format!("On the {role}, {host}:\n"));
        Some((heading.unwrap_or_default(), side?.accuracy.as_ref()?))
    })
}

fn print_figures(report: &Report) {
    scores(report).for_each(|(heading, score)| println!("{heading}{}", summary::figures(score)));
}

pub(super) fn replay(scenario: &str, site: Option<&str>, options: &[String]) -> String {
    let mut words = vec!["rdmalab".to_owned(), "run".into(), scenario.into()];
    words.extend(
        site.into_iter()
            .flat_map(|site| ["--site".into(), site.into()]),
    );
    words.extend_from_slice(options);
    shell_words::join(words)
}
