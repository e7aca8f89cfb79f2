//! The sections on what a tracer costs.

use std::collections::BTreeMap;

use itertools::Itertools;
use rdmalab_protocol::Size;
use rdmalab_suites::{
    result::{Distribution, Percentiles, Report, Row, Scaling, Unit},
    text::printable,
};

use crate::{
    chart::{Bar, Chart, Series},
    section::{Section, or_blank, percent, row},
    terminal,
};

const UNTRACED: &str = "untraced";

/// What a benchmark prints. Only the costs are printed beside a run's score.
pub fn text(report: &Report, is_whole: bool) -> String {
    let details = &report.overhead_details;
    let names = [
        "overhead",
        "skipped-workloads",
        "latency",
        "throughput",
        "scaling",
        "tracers",
        "perftest",
    ];
    let mut text = terminal::sections(
        &sections(report),
        &names[..if is_whole { names.len() } else { 2 }],
    );
    for row in details.tracers.iter().filter(|row| !row.attached) {
        text += &format!(
            "not measured: {}: {}\n",
            row.tracer,
            printable(&row.evidence)
        );
    }
    text.extend(
        details
            .overhead_warning
            .iter()
            .map(|why| format!("warning: {why}\n")),
    );
    text
}

pub(crate) fn sections(report: &Report) -> Vec<Section> {
    let details = &report.overhead_details;
    let unit = Unit::from(report.environment.clock);
    let tracers = details.tracers.iter().map(|tracer| {
        let kib = |bytes: Option<u64>| or_blank(bytes.map(|bytes| bytes >> 10));
        row![
            tracer.tracer,
            tracer.attached,
            kib(tracer.footprint.resident_bytes),
            kib(tracer.footprint.bpf_map_bytes),
            tracer.evidence,
            or_blank(tracer.footprint.startup_cpu),
            or_blank(tracer.footprint.running_cpu),
            format!("{:.1}", tracer.start_seconds)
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
    let mut sections = Vec::from_iter(details.gate.iter().flat_map(super::gate::sections));
    sections.extend([
        added(&report.overhead, unit, details.rounds_rebooted),
        latency(&report.overhead, unit),
        throughput(&report.overhead, unit),
        details.scaling.as_ref().map(scaling).unwrap_or_default(),
        Section::table(
            "tracers",
            "Tracers",
            [
                "tracer",
                "attached",
                "resident KiB",
                "maps KiB",
                "evidence",
                "CPU to start",
                "CPU running",
                "host s to start",
            ],
            tracers,
        )
        .noting(format!(
            "All of each tracer's processes, with CPU in {unit}."
        )),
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

/// Groups the rows by key, in the order in which each key first comes.
fn grouped<'a>(
    rows: impl IntoIterator<Item = &'a Row>,
    key: impl Fn(&Row) -> String,
) -> Vec<(String, Vec<&'a Row>)> {
    let rows = Vec::from_iter(rows);
    let members = |name: &String| {
        rows.iter()
            .copied()
            .filter(|row| key(row) == *name)
            .collect()
    };
    let names = rows.iter().map(|row| key(row)).unique();
    names.map(|name| (name.clone(), members(&name))).collect()
}

fn added(rows: &[Row], unit: Unit, has_rebooted: bool) -> Section {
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
            high,
            or_blank(row.bpf.map(|bpf| format!("{:.1}", bpf.runs))),
            or_blank(row.bpf.map(|bpf| bpf.cost.round()))
        ]
    });
    let header = [
        "workload", "tracer", UNTRACED, "traced", "added", "change %", "low %", "high %",
        "BPF runs", "BPF cost",
    ];
    let scope = if has_rebooted {
        ""
    } else {
        ", within one boot"
    };
    Section::table("overhead", "Overhead", header, cells)
        .showing(charts)
        .noting(format!(
            "Median {unit} per operation, with 95% intervals over paired rounds{scope}."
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
        let mut shown = Vec::new();
        for (name, side) in sides(&peers) {
            let Some(at) = side.latency else { continue };
            // Release 0.1.0 saved every percentile, however few the calls.
            let costs = at.supported_by(side.operations).listed();
            let [p50, p90, p99, p99_5, p99_9, p99_99] = costs.map(or_blank);
            cells.push(row![
                workload,
                name,
                side.operations,
                p50,
                p90,
                p99,
                p99_5,
                p99_9,
                p99_99
            ]);
            shown.push((name, costs));
        }
        let steps = (0..Percentiles::NAMES.len())
            .filter(|&step| shown.iter().any(|(_, costs)| costs[step].is_some()));
        let series = shown.iter().map(|(name, costs)| Series {
            name: name.to_string(),
            points: steps
                .clone()
                .map(|step| costs[step].map(|cost| cost as f64))
                .collect(),
        });
        let names = steps
            .clone()
            .map(|step| Percentiles::NAMES[step].into())
            .collect();
        charts
            .extend((!shown.is_empty()).then(|| Chart::lines(&workload, names, series.collect())));
    }
    let [p50, p90, p99, p99_5, p99_9, p99_99] = Percentiles::NAMES;
    let header = [
        "workload",
        "tracer",
        "operations",
        p50,
        p90,
        p99,
        p99_5,
        p99_9,
        p99_99,
    ];
    Section::table("latency", "Latency by percentile", header, cells)
        .showing(charts)
        .noting(format!(
            "In {unit}. A percentile is shown only if five calls lie beyond it."
        ))
}

fn scaling(scaling: &Scaling) -> Section {
    let chart = |workload: &String| {
        let rows = scaling.rows.iter().filter(|row| row.workload == *workload);
        let threads = Vec::from_iter(rows.clone().map(|row| row.threads).unique());
        let mut series = Vec::new();
        for (step, &count) in threads.iter().enumerate() {
            for row in rows.clone().filter(|row| row.threads == count) {
                for (name, rate) in [
                    (UNTRACED, row.untraced_per_second),
                    (&row.tracer, row.traced_per_second),
                ] {
                    Series::named(&mut series, name, threads.len()).points[step] = Some(rate);
                }
            }
        }
        let label = |count: &u32| format!("{count} thread{}", if *count == 1 { "" } else { "s" });
        Chart::lines(workload, threads.iter().map(label).collect(), series)
    };
    let cells = scaling.rows.iter().map(|row| {
        let [low, high] = [0, 1].map(|end| or_blank(row.ci95.map(|ends| percent(ends[end]))));
        let kept = or_blank(row.speedup_kept.map(percent));
        row![
            row.workload,
            row.tracer,
            row.threads,
            row.untraced_per_second.round(),
            row.traced_per_second.round(),
            kept,
            low,
            high
        ]
    });
    let header = [
        "workload",
        "tracer",
        "threads",
        UNTRACED,
        "traced",
        "speed-up kept %",
        "low %",
        "high %",
    ];
    Section::table("scaling", "Throughput by threads", header, cells)
        .showing(
            scaling
                .rows
                .iter()
                .map(|row| &row.workload)
                .unique()
                .map(chart),
        )
        .noting(scaling.caveat())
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
