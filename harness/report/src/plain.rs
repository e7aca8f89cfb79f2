//! Reports as Markdown and as CSV.

use std::borrow::Cow;

use rdmalab_protocol::{Context, Result};

use crate::section::{Document, Section, is_number};

/// Text that no Markdown reader takes for markup, on one line.
fn literal(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_ascii_punctuation() && !",;%/'\"?.+-=".contains(character) {
            escaped.push('\\');
        }
        escaped.push(if character.is_control() {
            ' '
        } else {
            character
        });
    }
    // GitHub would make links of addresses and mentions, and an escape does not stop the second.
    escaped.replace("www.", "www\\.").replace('@', "@<!-- -->")
}

/// The report as Markdown.
pub fn markdown(document: &Document) -> String {
    let mut blocks = vec![format!(
        "# {}: {}",
        document.verdict,
        literal(&document.title)
    )];
    blocks.extend(
        document
            .warnings
            .iter()
            .map(|warning| format!("**{}**", literal(warning.trim()))),
    );
    blocks.join("\n\n") + "\n\n" + &sections(&document.sections)
}

/// Sections as Markdown, with no title or verdict above them.
pub fn sections(sections: &[Section]) -> String {
    let mut blocks = Vec::new();
    for section in sections {
        blocks.push(format!("## {}", literal(&section.title)));
        blocks.extend((!section.note.is_empty()).then(|| literal(&section.note)));
        blocks.push(table(section));
        for (heading, text) in &section.details {
            blocks.push(format!("### {}", literal(heading)));
            // An indented block has no fence for the text to close.
            let lines = text.split(['\n', '\r']).map(|line| format!("    {line}"));
            blocks.push(lines.collect::<Vec<_>>().join("\n"));
        }
    }
    blocks.join("\n\n") + "\n"
}

fn table(section: &Section) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let cell = |text: &String| {
        if is_number(text) {
            text.clone()
        } else {
            literal(text)
        }
    };
    let rule = |column| {
        if section.is_numeric(column) {
            "--:"
        } else {
            "---"
        }
        .to_owned()
    };
    let head = [
        section.header.iter().map(|name| literal(name)).collect(),
        (0..section.header.len()).map(rule).collect(),
    ];
    let rows = section
        .rows
        .iter()
        .map(|row| row.iter().map(cell).collect());
    head.into_iter()
        .chain(rows)
        .map(line)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Each table, with its file's name.
pub fn csv(document: &Document) -> Result<Vec<(String, String)>> {
    let file = |section: &Section| -> Result<_, Box<dyn std::error::Error>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(
            section
                .header
                .iter()
                .map(|name| if name.is_empty() { "name" } else { name }),
        )?;
        for row in &section.rows {
            writer.write_record(row.iter().map(|cell| inert(cell).into_owned()))?;
        }
        Ok((
            format!("report-{}.csv", section.name),
            String::from_utf8(writer.into_inner()?)?,
        ))
    };
    document
        .sections
        .iter()
        .map(|section| file(section).or_cannot_run("cannot write CSV"))
        .collect()
}

/// A spreadsheet runs a cell that starts as a formula does, unless a quote comes first.
fn inert(cell: &str) -> Cow<'_, str> {
    match cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_number(cell) {
        true => format!("'{cell}").into(),
        false => cell.into(),
    }
}
