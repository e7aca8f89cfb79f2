//! The sections on a gate, which are also its `summary.md`.

use rdmalab_protocol::Verdict;
use rdmalab_suites::{
    gate::{explain, update},
    result::{GateReport, GateRow},
    text::printable,
};

use crate::{
    chart::{Bar, Chart},
    gate_tables,
    section::Section,
    terminal,
};

/// What got worse and what to do come first. Empty ones are left out.
pub fn sections(gate: &GateReport) -> Vec<Section> {
    let worse = explain::regressions(gate).into_iter();
    let worse = worse.map(|found| {
        [
            found.subject,
            found.changes.join("; "),
            found.places.join("; "),
        ]
    });
    let lines = |lines: Vec<String>| lines.into_iter().map(|line| [line]);
    let measured = gate.rows.iter().filter_map(|row| Some((row, row.change?)));
    let bars = measured.map(|(row, change)| Bar {
        label: row.workload.clone(),
        value: change.share * 100.0,
        interval: Some(change.interval.map(|share| share * 100.0)),
    });
    let chart = Chart::bars("Change of the median, and the threshold", "%", bars)
        .marking(gate.threshold * 100.0);
    let mut sections = vec![
        Section::table(
            "gate-worse",
            "What got worse",
            ["what", "by how much", "where"],
            worse,
        ),
        Section::table(
            "gate-advice",
            "What to do",
            ["step"],
            lines(explain::advice(gate)),
        ),
        Section::table("gate-notes", "Notes", ["note"], lines(explain::notes(gate))),
        Section::table(
            "gate",
            "The gate",
            gate_tables::WORKLOAD_COLUMNS,
            gate_tables::workloads(gate),
        )
        .showing([chart])
        .noting(format!(
            "{} against {}. {}",
            gate.candidate,
            gate.against,
            gate_tables::caption(gate)
        )),
        Section::table(
            "gate-tracer",
            "The whole tracer",
            gate_tables::TRACER_COLUMNS,
            gate_tables::whole_tracer(gate),
        ),
    ];
    sections.retain(|section| !section.is_empty());
    sections
}

/// The section on a new budget, which has no verdict.
pub fn update(update: &update::Update, file: &str) -> Section {
    Section::table(
        "budget",
        &format!("A new budget in {file}"),
        update::COLUMNS,
        update.rows.iter().cloned(),
    )
    .noting(update.summary())
}

/// A name, a verdict and the reason, for each workload and each side of the whole tracer.
pub(super) fn checks(gate: &GateReport) -> impl Iterator<Item = (String, Verdict, String)> {
    let canary = ("canary".into(), gate.canary, gate.canary_evidence.clone());
    let abilities = gate
        .accuracy
        .iter()
        .flat_map(|accuracy| &accuracy.abilities);
    let abilities = abilities.map(|check| {
        (
            check.ability.label().into(),
            check.verdict(),
            explain::describe_ability(check),
        )
    });
    let footprint = (gate.tracer.iter()).map(|check| {
        (
            check.measure.label().into(),
            check.verdict,
            check.describe(gate.unit),
        )
    });
    // A gate that has failed leaves workloads undecided, and those are no errors of their own.
    let is_listed =
        |row: &&GateRow| (gate.verdict, row.verdict) != (Verdict::Fail, Verdict::Inconclusive);
    let rows = gate.rows.iter().filter(is_listed).map(|row| {
        let lines = explain::describe_row(row, gate.unit);
        let message = if lines.is_empty() {
            "not measured".into()
        } else {
            lines.join("\n")
        };
        (row.workload.clone(), row.verdict, message)
    });
    [canary]
        .into_iter()
        .chain(abilities)
        .chain(footprint)
        .chain(rows)
}

/// What got worse and what to do, and then every figure.
pub fn text(gate: &GateReport) -> String {
    let mut worse = Vec::new();
    for regression in explain::regressions(gate) {
        let places = regression.places.iter().map(|place| format!("in {place}"));
        worse.push(regression.subject);
        worse.extend(
            regression
                .changes
                .into_iter()
                .chain(places)
                .map(|line| format!("  {line}")),
        );
    }
    let lists = [
        ("What got worse", worse),
        ("What to do", explain::advice(gate)),
        ("Notes", explain::notes(gate)),
    ];
    let mut text = String::new();
    for (heading, lines) in lists.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        let lines = String::from_iter(lines.iter().map(|line| format!("  {}\n", printable(line))));
        text += &format!("{heading}\n{lines}\n");
    }
    text + &terminal::sections(&sections(gate), &["gate", "gate-tracer"])
}
