//! The gate's judge and its reports, on made-up observations.

use rdmalab_protocol::{
    Verdict,
    overhead::{Attachment, Case, Footprint, Hooks, Observation, Sample, Usage},
};
use rdmalab_suites::{
    gate::{
        explain,
        judge::{Against, BASELINE, CANDIDATE, Gate},
        levels::Levels,
        thresholds::Thresholds,
        update::Update,
    },
    overhead::summary::Observed,
    result::{Ability, GateReport, Measure, Unit},
};

const UNTRACED: u64 = 20_000;
const MIB: u64 = 1 << 20;

/// What a tracer costs on `write_lat`, and by itself.
#[derive(Clone, Copy)]
struct Tracer {
    added: u64,
    /// More, on one call in a hundred.
    rare: u64,
    bpf: f64,
    cpu_per_call: u64,
    firmware_per_call: u64,
    idle_cpu: u64,
    idle_firmware: u64,
    start_cpu: u64,
    memory: u64,
}

const USUAL: Tracer = Tracer {
    added: 150,
    rare: 0,
    bpf: 80.0,
    cpu_per_call: 0,
    firmware_per_call: 0,
    idle_cpu: 800_000,
    idle_firmware: 1,
    start_cpu: 5_000_000_000,
    memory: 30 * MIB,
};

fn case() -> Case {
    "write_lat".parse().unwrap()
}

fn second(cpu: u64, commands: u64) -> Usage {
    Usage {
        nanoseconds: 1_000_000_000,
        cpu,
        firmware_commands: Some(commands),
    }
}

fn sample(
    round: usize,
    tracer: Option<&str>,
    [usual, rare]: [u64; 2],
    usage: Usage,
) -> Observation {
    Observation::Sample {
        round,
        tracer: tracer.map(String::from),
        workload: case(),
        sample: Sample {
            steps: vec![(usual, 594), (usual + rare, 6)],
            operations_per_step: 1,
            ..Sample::default()
        },
        usage: vec![usage],
    }
}

impl Tracer {
    /// Its turns, each with an untraced one.
    fn rounds(self, name: &str, count: usize) -> Vec<Observation> {
        let round = |round| {
            let used = second(
                self.idle_cpu + 600 * self.cpu_per_call,
                self.idle_firmware + 600 * self.firmware_per_call,
            );
            let footprint = Footprint {
                startup_cpu: Some(self.start_cpu),
                memory_bytes: Some(self.memory),
                idle: (round == 0).then(|| second(self.idle_cpu, self.idle_firmware)),
                usual_idle_cpu: (round == 0).then_some(self.idle_cpu),
                ..Footprint::default()
            };
            let hooks = Hooks {
                programs: [("write_exit".into(), self.bpf)].into(),
                ..Hooks::default()
            };
            [
                sample(round, None, [UNTRACED, 0], second(0, 0)),
                sample(round, Some(name), [UNTRACED + self.added, self.rare], used),
                Observation::Bpf {
                    round,
                    tracer: name.into(),
                    workload: case(),
                    cost: None,
                    hooks,
                },
                Observation::Attachment(Attachment {
                    proof: Ok("seen".into()),
                    footprint,
                    ..Attachment::unstarted(round, name)
                }),
            ]
        };
        (0..count).flat_map(round).collect()
    }

    fn levels(self) -> Levels {
        Levels::measured(Observed(&self.rounds(CANDIDATE, 3)), CANDIDATE, &[case()])
    }
}

fn gate(against: Against) -> Gate {
    Gate {
        against,
        cases: vec![case()],
        thresholds: Thresholds::default(),
        unit: Unit::Instructions,
    }
}

fn judged(against: Against, seen: &[Observation]) -> GateReport {
    gate(against).report(Observed(seen), ["budget.toml".into(), "tracer".into()])
}

/// Against the usual tracer's budget.
fn budgeted(candidate: Tracer) -> GateReport {
    judged(
        Against::Budget(USUAL.levels()),
        &candidate.rounds(CANDIDATE, 3),
    )
}

fn failed(report: &GateReport) -> Vec<Measure> {
    let checks = report.rows[0].checks.iter().chain(&report.tracer);
    checks
        .filter(|check| check.verdict == Verdict::Fail)
        .map(|check| check.measure)
        .collect()
}

#[test]
fn each_regression_fails_its_own_checks_against_a_budget_and_against_a_baseline() {
    use Measure::*;
    for (candidate, measures) in [
        (USUAL, &[][..]),
        (
            Tracer {
                added: 160,
                memory: 33 * MIB,
                ..USUAL
            },
            &[],
        ),
        (
            Tracer {
                added: 400,
                ..USUAL
            },
            &[Median, Mean, OwnCost],
        ),
        (
            Tracer {
                added: 300,
                ..USUAL
            },
            &[OwnCost],
        ),
        (
            Tracer {
                rare: 6_000,
                ..USUAL
            },
            &[Tail],
        ),
        (
            Tracer {
                rare: 60_000,
                ..USUAL
            },
            &[Mean, Tail],
        ),
        (
            Tracer {
                bpf: 120.0,
                ..USUAL
            },
            &[Bpf],
        ),
        (
            Tracer {
                cpu_per_call: 5_000,
                ..USUAL
            },
            &[LoadCpu],
        ),
        (
            Tracer {
                firmware_per_call: 1,
                ..USUAL
            },
            &[LoadFirmware],
        ),
        (
            Tracer {
                idle_cpu: 2_000_000,
                ..USUAL
            },
            &[IdleCpu],
        ),
        (
            Tracer {
                idle_firmware: 2,
                ..USUAL
            },
            &[IdleFirmware],
        ),
        (
            Tracer {
                start_cpu: 7_000_000_000,
                ..USUAL
            },
            &[StartCpu],
        ),
        (
            Tracer {
                memory: 330 * MIB,
                ..USUAL
            },
            &[Memory],
        ),
    ] {
        let both = [USUAL.rounds(BASELINE, 3), candidate.rounds(CANDIDATE, 3)].concat();
        for report in [budgeted(candidate), judged(Against::Baseline, &both)] {
            assert_eq!(failed(&report), measures);
            assert_eq!(
                report.verdict == Verdict::Pass,
                measures.is_empty(),
                "{measures:?}"
            );
        }
    }
}

#[test]
fn a_budget_of_medians_judges_only_those_and_says_so() {
    let report = |candidate: Tracer| {
        let levels = Levels {
            added: [((Measure::Median, case()), 150.0)].into(),
            ..Levels::default()
        };
        judged(Against::Budget(levels), &candidate.rounds(CANDIDATE, 3))
    };
    let unjudged = report(Tracer {
        rare: 60_000,
        memory: 330 * MIB,
        ..USUAL
    });
    assert_eq!(unjudged.verdict, Verdict::Pass);
    assert!(rdmalab_report::gate::text(&unjudged).contains("no level for CPU, memory or accuracy"));
    assert_eq!(
        failed(&report(Tracer {
            added: 300,
            ..USUAL
        })),
        [Measure::OwnCost]
    );
}

#[test]
fn work_may_move_into_bpf_if_the_operation_gets_cheaper() {
    assert_eq!(
        budgeted(Tracer {
            added: 140,
            bpf: 130.0,
            ..USUAL
        })
        .verdict,
        Verdict::Pass
    );
}

#[test]
fn two_rounds_decide_no_timing_and_a_decided_workload_is_not_measured_again() {
    let gate = gate(Against::Budget(USUAL.levels()));
    let open = |rounds| gate.open(Observed(&USUAL.rounds(CANDIDATE, rounds)));
    let timed = vec![
        Measure::Median,
        Measure::Mean,
        Measure::Tail,
        Measure::OwnCost,
    ];
    assert_eq!((open(2), open(3)), (vec![(case(), timed)], vec![]));
}

#[test]
fn a_gate_that_has_failed_goes_on_only_with_what_looks_worse() {
    let gate = gate(Against::Budget(USUAL.levels()));
    let open = |rare| {
        gate.open(Observed(
            &Tracer {
                rare,
                memory: 330 * MIB,
                ..USUAL
            }
            .rounds(CANDIDATE, 1),
        ))
    };
    assert_eq!(
        (open(0), open(6_000)),
        (vec![], vec![(case(), vec![Measure::Tail])])
    );
}

#[test]
fn a_budget_allows_for_where_the_kernel_put_its_probes_and_a_baseline_need_not() {
    let [usual, moved] = [10_000, 10_400].map(|added| Tracer { added, ..USUAL });
    let seen = [usual.rounds(BASELINE, 3), moved.rounds(CANDIDATE, 3)].concat();
    let verdicts = [Against::Budget(usual.levels()), Against::Baseline]
        .map(|against| judged(against, &seen).verdict);
    assert_eq!(verdicts, [Verdict::Pass, Verdict::Fail]);
}

#[test]
fn a_scenario_that_did_not_run_is_no_pass() {
    let mut levels = USUAL.levels();
    levels
        .abilities
        .insert("natural/storm".into(), [Ability::Origin].into());
    let report = judged(Against::Budget(levels), &USUAL.rounds(CANDIDATE, 3));
    assert_eq!(
        (report.verdict, explain::outcome(&report).as_str()),
        (Verdict::Inconclusive, "undecided: accuracy")
    );
}

#[test]
fn the_report_leads_with_what_got_worse_where_and_what_to_do() {
    let text = rdmalab_report::gate::text(&budgeted(Tracer {
        rare: 60_000,
        bpf: 680.0,
        ..USUAL
    }));
    let lead = "What got worse
  write_lat
    mean from 20150 to 20750 instructions (+2.98%, throughput -2.89%, limit 20352)
    p99.5 from 20150 to 80150 instructions (+297.77%, limit 24180)
    BPF time from 80 to 680 instructions (+750.00%, limit 105)
    in BPF program write_exit, from 80 to 680 instructions

What to do
";
    assert!(
        text.starts_with(lead) && text.contains("--update-budget, and commit budget.toml"),
        "{text}"
    );
}

#[test]
fn a_cost_far_below_its_budget_passes_and_asks_for_a_new_one() {
    assert!(explain::notes(&budgeted(USUAL)).is_empty());
    let report = budgeted(Tracer {
        added: 10,
        memory: 10 * MIB,
        ..USUAL
    });
    assert_eq!(report.verdict, Verdict::Pass);
    assert!(
        explain::notes(&report)[0]
            .starts_with("Far below the budget: memory with maps, write_lat.")
    );
}

#[test]
fn an_update_lists_what_it_changes_and_a_dropped_ability_first() {
    let mut old = USUAL.levels();
    old.abilities
        .insert("natural/storm".into(), [Ability::Origin].into());
    let new = Tracer {
        memory: 60 * MIB,
        bpf: 81.0,
        ..USUAL
    }
    .levels();
    let update = Update::between(&old, &new, Unit::Instructions);
    assert_eq!(
        update.rows,
        [
            [
                "exact origins",
                "1",
                "0",
                "scenarios; no longer held in natural/storm"
            ],
            ["memory with maps", "30.0", "60.0", "MiB"]
        ]
    );
    assert_eq!(update.slight, 1);
}
