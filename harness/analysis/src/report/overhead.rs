//! The sections on what a tracer costs.

use std::collections::BTreeMap;

use rdmalab_protocol::Size;

use super::{
    chart::{Bar, Chart, Series},
    section::{Section, or_blank, percent, row},
};
use crate::result::{Distribution, GateReport, Report, Row, Unit};

const UNTRACED: &str = "untraced";
const PERCENTILES: [&str; 5] = ["p50", "p90", "p99", "p99.9", "p99.99"];

pub(crate) fn sections(report: &Report) -> Vec<Section> {
    let (details, unit) = (
        &report.overhead_details,
        Unit::from(report.environment.clock),
    );
    let tracers = details.tracers.iter().map(|tracer| {
        let resident = tracer.footprint.resident_bytes.map(|bytes| bytes >> 10);
        row![
            tracer.tracer,
            tracer.attached,
            or_blank(resident),
            tracer.evidence
        ]
    });
    let checks = details.perftest.iter().map(|check| {
        row![
            check.workload,
            check.ours.round(),
            or_blank(check.perftest.map(f64::round)),
            check.verdict,
            check.note
        ]
    });
    let skipped = details
        .skipped_workloads
        .iter()
        .map(|skipped| row![skipped.workload, skipped.why]);
    let mut sections = Vec::from_iter(details.gate.as_ref().map(gate));
    sections.extend([
        added(&report.overhead, unit),
        latency(&report.overhead, unit),
        throughput(&report.overhead, unit),
        Section::table(
            "tracers",
            "Tracers",
            ["tracer", "attached", "resident KiB", "evidence"],
            tracers,
        ),
        Section::table(
            "perftest",
            "Against perftest",
            ["workload", "rdmalab", "perftest", "verdict", "note"],
            checks,
        )
        .noting(format!("Untraced, in {unit} per operation.")),
        Section::table(
            "skipped-workloads",
            "Skipped workloads",
            ["workload", "why"],
            skipped,
        ),
    ]);
    sections
}

/// In the order in which each key first comes.
fn grouped<'a>(
    rows: impl IntoIterator<Item = &'a Row>,
    key: impl Fn(&Row) -> String,
) -> Vec<(String, Vec<&'a Row>)> {
    let mut groups: Vec<(String, Vec<&Row>)> = Vec::new();
    for row in rows {
        match groups.iter_mut().find(|(name, _)| *name == key(row)) {
            Some((_, members)) => members.push(row),
            None => groups.push((key(row), vec![row])),
        }
    }
    groups
}

fn gate(gate: &GateReport) -> Section {
    let measured = || gate.rows.iter().filter_map(|row| Some((row, row.change?)));
    let bars = measured().map(|(row, change)| Bar {
        label: row.workload.clone(),
        value: change.share * 100.0,
        interval: Some(change.interval.map(|share| share * 100.0)),
    });
    let rows = gate.rows.iter().map(|row| {
        let of = |part: fn(crate::result::Change) -> String| or_blank(row.change.map(part));
        row![
            row.workload,
            row.verdict,
            of(|change| change.baseline_p50.round().to_string()),
            of(|change| change.candidate_p50.round().to_string()),
            of(|change| percent(change.share)),
            of(|change| percent(change.interval[0])),
            of(|change| percent(change.interval[1])),
        ]
    });
    let header = [
        "workload",
        "verdict",
        "baseline",
        "candidate",
        "change %",
        "low %",
        "high %",
    ];
    let chart = Chart::bars("Change, and the threshold", "%", bars).marking(gate.threshold * 100.0);
    Section::table("gate", "The gate", header, rows)
        .showing([chart])
        .noting(format!(
            "{} against {}, in {} over {} paired rounds. The threshold is {}%. The canary: {}.",
            gate.candidate,
            gate.against,
            gate.unit,
            gate.rounds,
            percent(gate.threshold),
            gate.canary_evidence
        ))
}

fn added(rows: &[Row], unit: Unit) -> Section {
    let bar = |label: &str, row: &Row| Bar {
        label: label.into(),
        value: (row.ratio - 1.0) * 100.0,
        interval: Some(row.ci95.map(|ratio| (ratio - 1.0) * 100.0)),
    };
    let mut charts = Vec::new();
    for (workload, peers) in grouped(rows, |row| row.workload.clone()) {
        charts.extend((peers.len() > 1).then(|| {
            Chart::bars(
                &workload,
                "%",
                peers.iter().map(|row| bar(&row.tracer, row)),
            )
        }));
    }
    if charts.is_empty() {
        charts.push(Chart::bars(
            "Added cost",
            "%",
            rows.iter().map(|row| bar(&row.workload, row)),
        ));
    }
    let cells = rows.iter().map(|row| {
        let [low, high] = row.ci95.map(|ratio| percent(ratio - 1.0));
        let [baseline, traced, added] =
            [row.baseline_p50, row.traced_p50, row.added].map(f64::round);
        row![
            row.workload,
            row.tracer,
            baseline,
            traced,
            added,
            percent(row.ratio - 1.0),
            low,
            high
        ]
    });
    let header = [
        "workload", "tracer", UNTRACED, "traced", "added", "change %", "low %", "high %",
    ];
    Section::table("overhead", "Overhead", header, cells)
        .showing(charts)
        .noting(format!(
            "Median {unit} per operation, with 95% intervals over paired rounds."
        ))
}

/// The untraced distribution, then each tracer's.
fn sides<'a>(peers: &[&'a Row]) -> impl Iterator<Item = (&'a str, &'a Distribution)> {
    let baseline = peers.first().map(|row| (UNTRACED, &row.baseline));
    baseline
        .into_iter()
        .chain(peers.iter().map(|row| (row.tracer.as_str(), &row.traced)))
}

fn latency(rows: &[Row], unit: Unit) -> Section {
    let (mut charts, mut cells) = (Vec::new(), Vec::new());
    for (workload, peers) in grouped(rows, |row| row.workload.clone()) {
        let mut series = Vec::new();
        for (name, side) in sides(&peers) {
            let Some(at) = side.latency else { continue };
            let points = [at.p50, at.p90, at.p99, at.p99_9, at.p99_99];
            series.push(Series {
                name: name.into(),
                points: points.map(|cost| Some(cost as f64)).into(),
            });
            cells.push(row![
                workload,
                name,
                side.operations,
                at.p50,
                at.p90,
                at.p99,
                at.p99_9,
                at.p99_99
            ]);
        }
        let steps = PERCENTILES.map(String::from).into();
        charts.extend((!series.is_empty()).then(|| Chart::lines(&workload, steps, series)));
    }
    let header = [
        "workload",
        "tracer",
        "operations",
        "p50",
        "p90",
        "p99",
        "p99.9",
        "p99.99",
    ];
    Section::table("latency", "Latency", header, cells).showing(charts).noting(format!(
        "In {unit}. Where there are too few operations for a percentile, it is the slowest of them."
    ))
}

fn throughput(rows: &[Row], unit: Unit) -> Section {
    let without_size = |row: &Row| {
        let parts = row
            .workload
            .split('/')
            .filter(|part| part.parse::<Size>().is_err());
        parts.collect::<Vec<_>>().join("/")
    };
    let size = |row: &Row| {
        (row.baseline.bytes_per_giga_unit / row.baseline.operations_per_giga_unit).round() as usize
    };
    let mib = |side: &Distribution| side.bytes_per_giga_unit / f64::from(1 << 20);
    let (mut charts, mut cells) = (Vec::new(), Vec::new());
    for (family, members) in grouped(
        rows.iter().filter(|row| row.traced.latency.is_none()),
        without_size,
    ) {
        let mut by_size: BTreeMap<usize, Vec<&Row>> = BTreeMap::new();
        members
            .iter()
            .for_each(|row| by_size.entry(size(row)).or_default().push(row));
        let mut series: Vec<Series> = Vec::new();
        for (step, (bytes, peers)) in by_size.iter().enumerate() {
            for (name, side) in sides(peers) {
                cells.push(row![
                    family,
                    name,
                    bytes,
                    side.operations_per_giga_unit.round(),
                    format!("{:.2}", mib(side))
                ]);
                Series::named(&mut series, name, by_size.len()).points[step] = Some(mib(side));
            }
        }
        let steps = by_size
            .keys()
            .map(|&bytes| Size(bytes).to_string())
            .collect();
        charts.extend((by_size.len() > 1).then(|| Chart::lines(&family, steps, series)));
    }
    let per = if unit == Unit::Instructions {
        "10^9 instructions"
    } else {
        "second"
    };
    let header = ["workload", "tracer", "message bytes", "messages", "MiB"];
    Section::table("throughput", "Throughput by message size", header, cells)
        .showing(charts)
        .noting(format!("Per {per}. The charts show MiB."))
}
