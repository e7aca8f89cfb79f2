//! The page. It has no script, and fetches nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::section::{Document, Section};

const STYLE: &str = include_str!("style.css");
/// A longer table starts folded, if a chart tells its story or it is very long.
const ROWS_BESIDE_CHARTS: usize = 12;
const ROWS_SHOWN: usize = 45;

/// The report as one HTML file.
pub fn page(document: &Document) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (document.verdict) ": " (document.title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { span class=(format!("verdict {}", document.verdict)) { (document.verdict) } " " (document.title) }
                @for warning in &document.warnings { pre.warning { (warning) } }
                nav { @for section in &document.sections { a href=(format!("#{}", section.name)) { (section.title) } } }
                @for section in &document.sections { (render(section)) }
            }
        }
    };
    page.into_string()
}

fn render(section: &Section) -> Markup {
    let most_rows = if section.charts.is_empty() {
        ROWS_SHOWN
    } else {
        ROWS_BESIDE_CHARTS
    };
    html! {
        section id=(section.name) {
            h2 { (section.title) }
            @if !section.note.is_empty() { p { (section.note) } }
            div.charts { @for chart in &section.charts { (chart.figure()) } }
            @if section.rows.len() > most_rows {
                details { summary { "All " (section.rows.len()) " rows" } (table(section)) }
            } @else {
                (table(section))
            }
            @for (heading, text) in &section.details { details { summary { (heading) } pre { (text) } } }
        }
    }
}

fn table(section: &Section) -> Markup {
    let numeric: Vec<_> = (0..section.header.len())
        .map(|column| section.is_numeric(column))
        .collect();
    html! {
        div.scroll { table {
            thead { tr { @for (name, &right) in section.header.iter().zip(&numeric) { th.number[right] { (name) } } } }
            tbody { @for row in &section.rows {
                tr { @for (cell, &right) in row.iter().zip(&numeric) { td.number[right] { (cell) } } }
            } }
        } }
    }
}
