//! The section on several results in a row.

use rdmalab_suites::result::{Report, Unit};

use crate::{
    chart::{Chart, Series},
    section::{Section, or_blank, row},
};

pub(crate) fn sections(results: &[(String, Report)]) -> Vec<Section> {
    let [_, .., (_, latest)] = results else {
        return Vec::new();
    };
    let rows = (1..).zip(results).map(|(number, (name, report))| {
        let faults = report
            .accuracy
            .as_ref()
            .map(|accuracy| accuracy.total.faults);
        let detected = report
            .accuracy
            .as_ref()
            .map(|accuracy| accuracy.total.detected);
        let findings = report.sweep.as_ref().map(|_| report.findings.len());
        row![
            number,
            name,
            report.verdict,
            report.environment.kernel,
            or_blank(faults),
            or_blank(detected),
            or_blank(findings)
        ]
    });
    let unit = Unit::from(latest.environment.clock);
    let (mut added, mut shares, mut findings) = (Vec::new(), Vec::new(), Vec::new());
    for (step, (_, report)) in results.iter().enumerate() {
        let set = |all: &mut Vec<Series>, name: &str, value| {
            Series::named(all, name, results.len()).points[step] = value
        };
        // The first is the tracer under test, which has no rows if it never attached.
        let under_test = report
            .overhead_details
            .tracers
            .first()
            .map(|row| &row.tracer);
        for row in report
            .overhead
            .iter()
            .filter(|row| Some(&row.tracer) == under_test && row.unit == unit)
        {
            set(&mut added, &row.workload, Some(row.added));
        }
        if let Some(accuracy) = &report.accuracy {
            set(
                &mut shares,
                "detected",
                accuracy.recall.value.map(|share| share * 100.0),
            );
            set(
                &mut shares,
                "exact origin",
                accuracy.exact.value.map(|share| share * 100.0),
            );
        }
        if report.sweep.is_some() {
            let real = report
                .findings
                .iter()
                .filter(|finding| finding.real)
                .count();
            set(&mut findings, "from real faults", Some(real as f64));
            set(&mut findings, "all", Some(report.findings.len() as f64));
        }
    }
    let charts = [
        (format!("Added {unit} per operation"), added),
        ("Accuracy, %".into(), shares),
        ("Findings".into(), findings),
    ];
    let steps = || {
        (1..=results.len())
            .map(|number| number.to_string())
            .collect()
    };
    let charts = charts.into_iter().filter(|(_, series)| !series.is_empty());
    let header = [
        "number", "result", "verdict", "kernel", "faults", "detected", "findings",
    ];
    vec![
        Section::table("trend", "Trend", header, rows)
            .showing(charts.map(|(title, series)| Chart::lines(&title, steps(), series))),
    ]
}
