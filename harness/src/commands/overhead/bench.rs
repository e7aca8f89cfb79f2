//! `rdmalab bench`, and the short pass that `rdmalab run` makes.

use rdmalab_protocol::{
    Clock, Error, Folder, Permission, Result, Verdict, bad_input,
    overhead::{Case, PEERS, Subject},
};
use rdmalab_suites::{
    overhead::{
        benchmark::{Benchmark, has_twin, host_cpus},
        measured::Measured,
        selection::{self, Selection},
    },
    result::Report,
};

use crate::options::Common;

const SHORT_PASS: [&str; 4] = ["reg_mr", "alloc_pd", "create_qp", "write_lat"];
/// The workloads whose scaling a benchmark with no named workload measures.
const SCALED: [&str; 2] = ["reg_mr", "alloc_pd"];
/// The most CPUs that it gives a guest for them.
const MOST_CPUS: u32 = 8;

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Examples:\n  rdmalab bench reg_mr alloc_pd --peers\n  rdmalab bench write_bw -s 64,4KiB,64KiB --perftest\n  rdmalab bench reg_mr --threads 1,2,4 --clock wall"
)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// The number of rounds. Each boots a guest, and measures with every tracer and with none
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(2..=1000))]
    rounds: u16,
    /// Measure other tracers too: all of these, or those named
    #[arg(long, num_args = 0.., require_equals = true, value_delimiter = ',', value_parser = PEERS, value_name = "NAME")]
    peers: Option<Vec<String>>,
    /// Measure this command too; {pid} in it stands for the workload's process
    #[arg(long, value_name = "NAME=COMMAND")]
    peer: Vec<String>,
    /// The output that shows a peer to be ready, if it does not print rdmatrace's records
    #[arg(long, value_name = "NAME=REGEX")]
    peer_ready: Vec<String>,
    /// Measure rdmatrace with its optimisations switched on one by one
    #[arg(long)]
    ladder: bool,
    /// Check the untraced data workloads against perftest
    #[arg(long)]
    perftest: bool,
    #[command(flatten)]
    common: Common,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let mut plan = Benchmark {
            cases: self
                .selection
                .cases(&self.common.measurable(&["control", "data"]))?,
            iterations: self.selection.iters,
            clock: self.common.clock(&self.selection)?,
            subjects: self.subjects()?,
            rounds: self.rounds.into(),
            reboots: true,
            profile: true,
            perftest: self.perftest,
        };
        let scaled = self.scaled_cases(&plan.cases)?;
        if plan.clock == Clock::Wall {
            let further = Vec::from_iter(
                scaled
                    .iter()
                    .filter(|case| !plan.cases.contains(case))
                    .copied(),
            );
            plan.cases.extend(further);
        }
        if plan.perftest && self.common.is_modelled() {
            return bad_input!(
                "the firmware model gives no bandwidth or latency for --perftest to check"
            );
        } else if plan.perftest && !plan.cases.iter().any(has_twin) {
            let why = "--perftest needs a data workload with one thread and no fixed rate";
            return Err(Error::BadInput(why.into()));
        }
        let step = |subject: &Subject| {
            // ftrace has one tracer for the whole host.
            let needs = if subject.name == "function_graph" {
                Permission::Change
            } else {
                Permission::Observe
            };
            (
                format!(
                    "measuring {} workloads under {}",
                    plan.cases.len(),
                    subject.name
                ),
                needs,
            )
        };
        if !self.common.go_ahead(plan.subjects.iter().map(step))? {
            return Ok(0);
        }
        let folder = self.common.folder("bench")?;
        let setting = self.common.setting()?;
        let (mut measured, mut ending) = plan.measure(&setting, &folder)?;
        if plan.clock == Clock::Instructions && ending.is_ok() && measured.verdict != Verdict::Fail
        {
            ending = plan.add_scaling(scaled, &setting, &folder, &mut measured);
        }

        let mut report = Report::new(
            Verdict::Pass,
            measured.environment.clone(),
            self.common.seed,
        );
        let what = measured.outcome();
        measured.add_to(&mut report);
        print!("{}", rdmalab_report::overhead::text(&report, true));
        super::conclude::conclude(&folder, report, &what, ending)
    }

    /// The cases whose throughput is measured against threads. The model's wall time is its own.
    fn scaled_cases(&self, cases: &[Case]) -> Result<Vec<Case>> {
        let named = selection::scaling(cases);
        if self.common.is_modelled() {
            return Ok(Vec::new());
        } else if !named.is_empty() || !self.selection.names.is_empty() || !self.common.is_lab() {
            return Ok(named);
        }
        let counts = (1..=host_cpus().min(MOST_CPUS).ilog2()).map(|power| 1 << power);
        let with_threads = |case| counts.clone().map(move |threads| Case { threads, ..case });
        let usual = Vec::from_iter(
            selection::parse(&SCALED)?
                .into_iter()
                .flat_map(with_threads),
        );
        Ok(selection::scaling(&usual))
    }

    fn subjects(&self) -> Result<Vec<Subject>> {
        let mut subjects = vec![Subject::under_test(self.common.tracer()?)];
        let chosen = |name: &&str| {
            let list = self.peers.as_ref();
            list.is_some_and(|list| list.is_empty() || list.iter().any(|peer| peer == name))
        };
        for name in PEERS.into_iter().filter(chosen) {
            subjects.push(Subject::builtin_peer(name)?);
        }
        if self.ladder {
            let is_new = |rung: &Subject| subjects.iter().all(|known| known.name != rung.name);
            subjects.extend(Subject::ladder().filter(is_new).collect::<Vec<_>>());
        }
        for peer in Subject::custom_peers(&self.peer, &self.peer_ready)? {
            if subjects.iter().any(|other| other.name == peer.name) {
                return bad_input!("two tracers are named {}", peer.name);
            }
            subjects.push(peer);
        }
        Ok(subjects)
    }
}

/// Boots a guest on the instruction clock, and measures the tracer on three control workloads and
/// one data workload.
pub fn short_pass(common: &Common, folder: &Folder) -> Result<Measured> {
    let plan = Benchmark {
        cases: selection::parse(&common.measurable(&SHORT_PASS))?,
        iterations: None,
        clock: Clock::Instructions,
        subjects: vec![Subject::under_test(common.tracer()?)],
        rounds: 2,
        reboots: false,
        profile: false,
        perftest: false,
    };
    let (measured, ending) = plan.measure(&common.setting()?, folder)?;
    ending.map(|()| measured)
}
