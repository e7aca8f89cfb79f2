//! The last lines that a command prints.

use std::{env, path::Path};

use rdmalab_protocol::Verdict;
use rdmalab_suites::{result::Report, text::word};

/// Prints a command's last line.
pub fn print_verdict(verdict: Verdict, what: &str, folder: &Path) {
    let (word, folder) = (word(verdict), folder.display());
    println!("{word}: {what}; results are in {folder}");
}

/// Prints a measuring command's last lines.
pub fn print_result(report: &Report, what: &str, folder: &Path) {
    report
        .environment
        .caveat()
        .inspect(|caveat| println!("{caveat}"));
    print_verdict(report.verdict, what, folder);
}

/// This very command, less its `--out`.
pub fn same_command() -> String {
    let mut words = vec!["rdmalab".to_owned()];
    let mut typed = (env::args_os().skip(1)).map(|word| word.to_string_lossy().into_owned());
    while let Some(word) = typed.next() {
        if word == "--out" {
            typed.next();
        } else if !word.starts_with("--out=") {
            words.push(word);
        }
    }
    shell_words::join(words)
}
