//! The section on one tracer's scores on several kinds of host.

use itertools::Itertools;
use rdmalab_suites::result::Report;

use crate::section::{Section, row};

/// Absent unless the results score a tracer on at least two kinds of host.
pub(crate) fn section(results: &[(String, Report)]) -> Option<Section> {
    let rows = results.iter().filter_map(|(name, report)| {
        let (host, score) = (&report.environment, report.accuracy.as_ref()?);
        let mechanisms = score.by_mechanism.named().into_iter();
        let mut used = mechanisms
            .filter(|(_, faults)| **faults > 0)
            .map(|(name, _)| name);
        let model = if host.hardware.device_model {
            ", on the firmware model"
        } else {
            ""
        };
        Some(row![
            name,
            [&host.kernel]
                .into_iter()
                .chain(&host.hardware.kernel_args)
                .join(" "),
            host.arch,
            format!("{}{model}", host.provider),
            used.join(", "),
            score.total.faults,
            score.total.detected,
            score.false_alarms,
            format!("{} of {}", score.exact.count, score.exact.of),
            score.total.origin_wrong,
            report.verdict
        ])
    });
    let rows = Vec::from_iter(rows);
    let header = [
        "result",
        "kernel",
        "arch",
        "provider",
        "faults by",
        "faults",
        "detected",
        "false alarms",
        "exact origins",
        "wrong",
        "verdict",
    ];
    (!rows.iter().map(|row| &row[1..4]).all_equal())
        .then(|| Section::table("hosts", "Hosts", header, rows))
}
