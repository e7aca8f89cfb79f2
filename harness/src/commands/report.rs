//! `rdmalab report`: result folders, as a page or for another program. It needs no target.
//!
//! result.json -> sections -> HTML, Markdown or CSV

use std::path::PathBuf;

use rdmalab_protocol::{Folder, Result, bad_input};
use rdmalab_report::{document::document, html, junit, ktap, mail, plain};
use rdmalab_suites::result::Report;

const MOST_RESULTS: usize = 200;
const EXAMPLES: &str = "Examples:
  rdmalab report rdmalab-out/run-1
  rdmalab report old new                two sweeps, side by side
  rdmalab report host-a/ host-b/        a tracer's scores on several hosts
  rdmalab report nightly/* --format html,junit";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// report.html, which needs no other file
    Html,
    /// report.md
    Markdown,
    /// report-SECTION.csv, one for each table
    Csv,
    /// report.xml
    Junit,
    /// report.ktap, as the kernel's own tests print
    Ktap,
    /// report.txt: each defect as a bug report for a mailing list
    Text,
}

/// Make a page, or files for other programs, from result folders
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Command {
    /// The result folders, oldest first. The last is reported, and the others give its trend
    #[arg(required = true, value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// The formats to write
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        default_value = "html"
    )]
    format: Vec<Format>,
    /// Where to write it [default: the last FOLDER]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

impl Command {
    /// Runs the command, and gives its exit code.
    pub fn run(self) -> Result<u8> {
        if self.folders.len() > MOST_RESULTS {
            return bad_input!("a report takes at most {MOST_RESULTS} results");
        }
        let read = |path: &PathBuf| Ok((path.display().to_string(), Report::read(path)?));
        let results = self.folders.iter().map(read).collect::<Result<Vec<_>>>()?;
        let (Some(path), Some((_, latest))) = (self.folders.last(), results.last()) else {
            return Ok(0);
        };
        let beside = if path.is_dir() {
            path
        } else {
            path.parent().unwrap_or(path)
        };
        let folder = Folder::add_to(self.out.as_deref().unwrap_or(beside))?;
        let document = document(&results, latest);
        for format in &self.format {
            let files = match format {
                Format::Html => vec![("report.html".into(), html::page(&document))],
                Format::Markdown => vec![("report.md".into(), plain::markdown(&document))],
                Format::Csv => plain::csv(&document)?,
                Format::Text => vec![("report.txt".into(), mail::text(latest))],
                Format::Ktap => vec![("report.ktap".into(), ktap::text(latest))],
                Format::Junit => vec![("report.xml".into(), junit::xml(latest)?)],
            };
            if *format == Format::Csv {
                // An earlier report may have had other sections.
                folder.retire(|name| name.starts_with("report-") && name.ends_with(".csv"))?;
            }
            for (name, text) in files {
                folder.write(&name, text)?;
                println!("{}", folder.path().join(name).display());
            }
        }
        Ok(0)
    }
}

/// What a CI server and a merge request show of a gate.
pub fn write_for_ci(report: &Report, folder: &Folder) -> Result<()> {
    let mut summary = document(&[], report);
    summary
        .sections
        .retain(|section| section.name.starts_with("gate"));
    folder.write("summary.md", plain::markdown(&summary))?;
    folder.write("junit.xml", junit::xml(report)?)
}
