//! Writes a sweep's result folder.

use rdmalab_protocol::{Folder, Result, kernel_log::Kind};

use crate::{
    result::{Report, sweep::Finding},
    scenario::{VERSION, finding::File},
};

/// Writes the result, and each finding's scenario.
pub fn save(report: &Report, folder: &Folder) -> Result<()> {
    for finding in &report.findings {
        folder.write(&finding.scenario, scenario(finding))?;
    }
    folder.finish(report)
}

/// The file that replays a finding.
pub fn scenario(finding: &Finding) -> String {
    let file = File {
        version: VERSION,
        verb: finding.verb.clone(),
        traced: finding.place.is_some() && matches!(finding.kind, Kind::Swallowed | Kind::Changed),
        sweep: finding.case.clone().into(),
    };
    let headline = finding.headline().replace(char::is_control, " ");
    let text = toml::to_string(&file).expect("a case is plain data");
    format!("# {}: {headline}\n{text}", finding.kind)
}
