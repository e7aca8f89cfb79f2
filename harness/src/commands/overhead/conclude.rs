//! The end of a benchmark or a gate.

use rdmalab_protocol::{Folder, Result, Verdict};
use rdmalab_suites::result::Report;

use crate::ending;

/// Saves the result, which is no pass if `ended` cut the run short.
pub fn conclude(folder: &Folder, mut report: Report, what: &str, ended: Result<()>) -> Result<u8> {
    ended.as_ref().err().inspect(|error| report.stop(error));
    if report.overhead_details.gate.is_some() {
        crate::commands::report::write_for_ci(&report, folder)?;
    }
    folder.finish(&report)?;
    ended?;
    println!();
    if report.verdict != Verdict::Pass {
        println!("replay: {}", ending::same_command());
    }
    ending::print_result(&report, what, folder.path());
    Ok(report.verdict.exit_code())
}
