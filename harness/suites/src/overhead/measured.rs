//! The outcome of a benchmark, and its tables.

use rdmalab_protocol::{Accelerator, Clock, Environment, Verdict, overhead::Observation};

use super::{scaling::scaling, summary::Observed};
use crate::{
    result::{CrossCheck, Details, Distribution, Report, Row, ScalingRow, TracerRow, Unit},
    text::{printable, table},
};

/// Why wall time in an emulated guest is refused.
pub const TCG_WARNING: &str =
    "wall time under TCG emulation cannot be trusted: use the instruction clock, or KVM";

/// Whether the environment's clock says nothing of cost.
pub fn is_untrustworthy(environment: &Environment) -> bool {
    environment.clock == Clock::Wall && environment.accelerator == Accelerator::Tcg
}

/// What a benchmark came to.
pub struct Measured {
    /// Fails if the tracer under test missed a canary. Inconclusive if anything went unmeasured.
    pub verdict: Verdict,
    pub environment: Environment,
    pub rows: Vec<Row>,
    pub details: Details,
}

impl Measured {
    /// Judges the observations of a benchmark.
    pub fn new(observations: &[Observation], under_test: &str, environment: &Environment) -> Self {
        let (observed, unit) = (Observed(observations), environment.clock.into());

        let rows = observed.rows(unit);
        let details = Details {
            tracers: observed.tracers(),
            skipped_workloads: observed.skipped(),
            overhead_warning: is_untrustworthy(environment).then(|| TCG_WARNING.into()),
            scaling: scaling(observed, environment),
            ..Details::default()
        };
        let mut detached = details.tracers.iter().filter(|row| !row.attached);
        let verdict = if detached.clone().any(|row| row.tracer == under_test) {
            Verdict::Fail
        } else if detached.next().is_some()
            || rows.is_empty()
            || !details.skipped_workloads.is_empty()
            || details.overhead_warning.is_some()
        {
            Verdict::Inconclusive
        } else {
            Verdict::Pass
        };
        Self {
            verdict,
            environment: environment.clone(),
            rows,
            details,
        }
    }

    /// The report's verdict becomes the worse of the two, and its clock that of the rows.
    pub fn add_to(self, report: &mut Report) {
        report.verdict = report.verdict.max(self.verdict);
        report.environment.clock = self.environment.clock;
        report.overhead = self.rows;
        report.overhead_details = self.details;
    }

    /// Prints the costs, and what went unmeasured.
    pub fn print(&self) {
        let unit = Unit::from(self.environment.clock);
        if !self.rows.is_empty() {
            let scope = if self.details.rounds_rebooted {
                ""
            } else {
                ", within one boot"
            };
            println!(
                "Overhead, in {unit} per operation{scope}\n{}",
                cost_table(&self.rows)
            );
        }
        for row in self.details.tracers.iter().filter(|row| !row.attached) {
            println!("not measured: {}: {}", row.tracer, printable(&row.evidence));
        }
        for skipped in &self.details.skipped_workloads {
            println!("skipped: {}: {}", skipped.workload, skipped.why);
        }
        if let Some(warning) = &self.details.overhead_warning {
            println!("warning: {warning}");
        }
    }

    /// The reasons for the verdict, in words.
    pub fn outcome(&self) -> String {
        let details = &self.details;
        let tracers = details.tracers.iter().filter(|row| !row.attached);
        let checks = (details.perftest.iter()).filter(|check| check.verdict != Verdict::Pass);
        let mut parts = vec![format!("{} rows measured", self.rows.len())];
        parts.extend(tracers.map(|row| format!("{} was not attached", row.tracer)));
        parts.extend(
            (details.skipped_workloads.iter()).map(|row| format!("{} was skipped", row.workload)),
        );
        parts.extend(checks.map(|check| format!("{} does not match perftest", check.workload)));
        parts.extend(
            (details.overhead_warning.iter()).map(|_| "the clock cannot be trusted".into()),
        );
        parts.join(", ")
    }

    /// Prints the percentiles, the tracers' own use and the checks against perftest.
    pub fn print_details(&self) {
        let unit = Unit::from(self.environment.clock);
        if !self.rows.is_empty() {
            let per = match unit {
                Unit::Instructions => "10^9 instructions",
                Unit::Nanoseconds => "second",
            };
            let table = distribution_table(&self.rows);
            println!("\nTraced latency in {unit}, and throughput per {per}\n{table}");
            let table = tracer_table(&self.details.tracers);
            println!("\nAll of each tracer's processes, with CPU in {unit}\n{table}");
        }
        if let Some(scaling) = &self.details.scaling {
            println!("\n{}\n{}", scaling.caveat(), scaling_table(&scaling.rows));
        }
        if !self.details.perftest.is_empty() {
            let table = perftest_table(&self.details.perftest);
            println!("\nUntraced, against perftest, in {unit} per operation\n{table}");
        }
    }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:+.2}%", share * 100.0)
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn cost_table(rows: &[Row]) -> String {
    let header = [
        "workload",
        "tracer",
        "untraced",
        "traced",
        "added",
        "change",
        "95% interval",
    ];
    let cells = |row: &Row| {
        [
            row.workload.clone(),
            row.tracer.clone(),
            format!("{:.0}", row.baseline_p50),
            format!("{:.0}", row.traced_p50),
            format!("{:.0}", row.added),
            percent(row.ratio - 1.0),
            row.ci95.map(|ratio| percent(ratio - 1.0)).join(" to "),
        ]
    };
    table(header, 2, rows.iter().map(cells))
}

fn distribution_table(rows: &[Row]) -> String {
    let header = [
        "workload",
        "tracer",
        "p50",
        "p99",
        "p99.5",
        "operations",
        "MiB",
        "BPF runs",
        "BPF cost",
    ];
    let cells = |row: &Row| {
        let Distribution {
            latency,
            bytes_per_giga_unit: bytes,
            ..
        } = row.traced;
        [
            row.workload.clone(),
            row.tracer.clone(),
            or_dash(latency.map(|latency| latency.p50)),
            or_dash(latency.and_then(|latency| latency.p99)),
            or_dash(latency.and_then(|latency| latency.p99_5)),
            format!("{:.0}", row.traced.operations_per_giga_unit),
            or_dash((bytes > 0.0).then(|| format!("{:.2}", bytes / f64::from(1 << 20)))),
            or_dash(row.bpf.map(|bpf| format!("{:.1}", bpf.runs))),
            or_dash(row.bpf.map(|bpf| format!("{:.0}", bpf.cost))),
        ]
    };
    table(header, 2, rows.iter().map(cells))
}

fn tracer_table(rows: &[TracerRow]) -> String {
    let header = [
        "tracer",
        "CPU to start",
        "CPU running",
        "resident KiB",
        "maps KiB",
        "host s to start",
        "to stop",
        "note",
    ];
    let cells = |row: &TracerRow| {
        [
            row.tracer.clone(),
            or_dash(row.footprint.startup_cpu),
            or_dash(row.footprint.running_cpu),
            or_dash(row.footprint.resident_bytes.map(|bytes| bytes >> 10)),
            or_dash(row.footprint.bpf_map_bytes.map(|bytes| bytes >> 10)),
            format!("{:.1}", row.start_seconds),
            format!("{:.1}", row.stop_seconds),
            row.evidence.clone(),
        ]
    };
    table(header, 1, rows.iter().filter(|row| row.attached).map(cells))
}

fn scaling_table(rows: &[ScalingRow]) -> String {
    let share = |share: f64| format!("{:.0}%", share * 100.0);
    let cells = |row: &ScalingRow| {
        [
            row.workload.clone(),
            row.tracer.clone(),
            row.threads.to_string(),
            format!("{:.0}", row.untraced_per_second),
            format!("{:.0}", row.traced_per_second),
            or_dash(row.speedup_kept.map(share)),
            or_dash(row.ci95.map(|ends| ends.map(share).join(" to "))),
        ]
    };
    let header = [
        "workload",
        "tracer",
        "threads",
        "untraced",
        "traced",
        "speed-up kept",
        "95% interval",
    ];
    table(header, 2, rows.iter().map(cells))
}

fn perftest_table(rows: &[CrossCheck]) -> String {
    let cells = |row: &CrossCheck| {
        [
            row.workload.clone(),
            format!("{:.0}", row.ours),
            or_dash(row.perftest.map(f64::round)),
            or_dash(row.perftest.map(|theirs| percent(row.ours / theirs - 1.0))),
            row.note.clone(),
        ]
    };
    let header = ["workload", "rdmalab", "perftest", "difference", "note"];
    table(header, 1, rows.iter().map(cells))
}
