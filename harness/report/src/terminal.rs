//! Sections as text for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use rdmalab_suites::text::printable;

use crate::section::Section;

/// A section's table alone. Columns of numbers are set to the right.
pub fn table(section: &Section) -> String {
    let rows = section
        .rows
        .iter()
        .map(|row| row.iter().map(|cell| printable(cell)));
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(&section.header)
        .add_rows(rows);
    for column in table
        .column_iter_mut()
        .filter(|column| section.is_numeric(column.index))
    {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}

/// The sections that have these names and any rows, each under its title and note.
pub fn sections(all: &[Section], names: &[&str]) -> String {
    let shown = all
        .iter()
        .filter(|it| names.contains(&&*it.name) && !it.rows.is_empty());
    let heading = |it: &Section| printable(format!("{}. {}", it.title, it.note).trim_end());
    shown
        .map(|it| format!("{}\n{}\n\n", heading(it), table(it)))
        .collect()
}
