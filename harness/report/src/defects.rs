//! Defects, under a heading for each standing.

use rdmalab_protocol::sweep::Need;
use rdmalab_suites::{
    result::sweep::Finding,
    sweep::defects::{self, Group, Standing},
};

use crate::section::{Section, or_blank, row};

/// Each standing, with its section's name and its heading.
pub const HEADINGS: [(Standing, &str, &str); 3] = [
    (Standing::Real, "defects", "Defects"),
    (
        Standing::PossibleArtefact,
        "artefacts",
        "Possible artefacts, seen only when a whole function is skipped",
    ),
    (Standing::Waived, "waived", "Waived"),
];

/// What it takes to bring a finding about, in a few words.
pub fn needs(finding: &Finding) -> &'static str {
    match finding.case.need() {
        Need::NoInjection => "no injection",
        Need::OneFault => "one real fault",
        Need::ExhaustedMemory => "exhausted memory",
        Need::SkippedFunction => "a skipped function",
    }
}

/// A finding's kind, verb and headline.
pub fn title(finding: &Finding) -> String {
    let verb = finding.verb.as_ref().map(|verb| format!(" in {verb}"));
    format!(
        "{}{}: {}",
        finding.kind,
        verb.unwrap_or_default(),
        finding.headline()
    )
}

pub(crate) fn sections(findings: &[Finding]) -> [Section; 3] {
    let groups = defects::group(findings);
    HEADINGS.map(|(standing, name, heading)| {
        section(
            name,
            heading,
            groups.iter().filter(|it| it.standing() == standing),
        )
    })
}

pub(crate) fn section<'a>(
    name: &str,
    heading: &str,
    groups: impl Iterator<Item = &'a Group<'a>> + Clone,
) -> Section {
    let rows = groups.clone().map(|group| {
        let lead = group.lead();
        row![
            lead.kind,
            lead.headline(),
            needs(lead),
            lead.case,
            group.cases(),
            or_blank(lead.waived.as_ref())
        ]
    });
    let details = groups.map(|group| {
        let lead = group.lead();
        let others = String::from_iter(
            group
                .others()
                .map(|other| format!("\nalso seen as {} [{}]", title(other), other.case)),
        );
        let text = format!(
            "fault: {}\ncall chain: {}\n\n{}\n{others}",
            lead.case,
            lead.chain.join(" < "),
            lead.text
        );
        (title(lead), text)
    });
    Section {
        details: details.collect(),
        ..Section::table(
            name,
            heading,
            ["kind", "what", "needs", "smallest fault", "cases", "waived"],
            rows,
        )
    }
}
