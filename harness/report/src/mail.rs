//! Defects as bug reports for a kernel mailing list.

use itertools::Itertools;
use rdmalab_protocol::FaultKind;
use rdmalab_suites::{
    result::Report,
    sweep::defects::{self, Group, Standing},
    text::printable,
};

use crate::reproducer;

/// What mailing lists ask for. The kernel's own text is never wrapped.
const COLUMNS: usize = 72;

/// One report for each real defect that is not waived, with a line of `=` between them.
pub fn text(report: &Report) -> String {
    let mut real = defects::group(&report.findings);
    real.retain(|defect| defect.standing() == Standing::Real);
    let mails = Vec::from_iter(real.iter().map(|defect| mail(report, defect)));
    match mails.is_empty() {
        true => "This result has no defect to report.\n".into(),
        false => mails.join(&format!("\n{}\n\n", "=".repeat(COLUMNS))),
    }
}

fn mail(report: &Report, defect: &Group) -> String {
    let finding = defect.lead();
    let (environment, case) = (&report.environment, &finding.case);
    let scripted = case.script.as_ref().map(|script| {
        if script.is_race() {
            "a race"
        } else {
            "a sequence"
        }
    });
    let verb = finding
        .verb
        .as_deref()
        .or(scripted)
        .unwrap_or(&case.workload);
    let driver = environment.provider;
    let site = case.function().unwrap_or_default();
    let cause = match case.fault {
        FaultKind::None => "No fault was injected.".into(),
        FaultKind::Sequence | FaultKind::Race => {
            "No fault was injected. It follows the calls below.".into()
        }
        FaultKind::Allocation => {
            format!("It follows one failed allocation in {site}(), during {verb}.")
        }
        fault if fault.is_under_traffic() => format!(
            "No fault was injected. While the workload {} moves data, {}.",
            case.workload,
            fault.describe()
        ),
        _ => format!("It follows this fault in the workload {case}."),
    };
    let subject = format!(
        "Subject: [BUG] RDMA/{driver}: {verb}: {}",
        finding.headline()
    );
    let mut parts = vec![
        printable(&subject),
        wrap(&format!(
            "Fault injection on {driver}, in Linux {} on {}, showed this: {}. {cause} {}",
            environment.kernel,
            environment.arch,
            finding.headline(),
            environment.caveat().unwrap_or_default()
        )),
    ];
    if let Some(script) = &case.script {
        for (heading, steps) in [
            ("The calls, in order:", &script.calls),
            (
                "Then these, with one CPU held in the kernel's work for them:",
                &script.held,
            ),
            ("And meanwhile, on the other CPU:", &script.against),
        ] {
            parts.extend(
                [heading.into(), indent(&steps.iter().join("\n"))]
                    .into_iter()
                    .filter(|_| !steps.is_empty()),
            );
        }
    }
    if finding.chain.len() > 1 {
        parts.extend([
            "The call chain of the fault, innermost first:".into(),
            indent(&finding.chain.join("\n")),
        ]);
    }
    if !finding.text.is_empty() {
        parts.extend(["What was seen:".into(), indent(&finding.text)]);
    }
    let others = Vec::from_iter(defect.others().map(crate::defects::title).unique());
    if !others.is_empty() {
        parts.extend([
            "These seem to be the same defect:".into(),
            indent(&others.join("\n")),
        ]);
    }
    let words = ["rdmalab", "run", &finding.scenario]
        .into_iter()
        .chain(report.options.iter().map(String::as_str));
    parts.extend([
        format!(
            "It was found by rdmalab {}, which replays it:",
            report.rdmalab
        ),
        indent(&shell_words::join(words)),
    ]);
    if let Some(program) = reproducer::of(finding) {
        let note = "This program fails each allocation of the same verb in turn. It was made from a template, so run it before you send this.";
        parts.extend([wrap(note), program.trim_end().into()]);
    }
    parts.join("\n\n") + "\n"
}

fn indent(text: &str) -> String {
    Vec::from_iter(
        text.lines()
            .map(|line| format!("  {}", printable(line.trim_end()))),
    )
    .join("\n")
}

fn wrap(text: &str) -> String {
    let mut lines = Vec::<String>::new();
    for word in printable(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + 1 + word.len() <= COLUMNS => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines.join("\n")
}
