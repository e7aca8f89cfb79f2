//! Text for the terminal.

use comfy_table::{CellAlignment, Table, presets};
use rdmalab_protocol::Verdict;

/// Columns from `first_number` on are set to the right, up to one named "note".
pub fn table<const N: usize>(
    header: [&str; N],
    first_number: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows);
    let columns = table.column_iter_mut().zip(header).skip(first_number);
    for (column, _) in columns.take_while(|(_, name)| *name != "note") {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}

/// A verdict in capitals.
pub fn word(verdict: Verdict) -> String {
    verdict.to_string().to_uppercase()
}

/// Words from a tracer, a kernel or a file must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
