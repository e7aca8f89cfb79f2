//! What a report says, apart from how it is written. All of it is plain text.

use rdmalab_protocol::Verdict;
use serde::Serialize;
use serde_json::Value;

use crate::chart::Chart;

pub struct Document {
    pub title: String,
    pub verdict: Verdict,
    pub warnings: Vec<String>,
    pub sections: Vec<Section>,
}

#[derive(Default)]
pub struct Section {
    /// The name that anchors and files get.
    pub name: String,
    pub title: String,
    pub note: String,
    pub charts: Vec<Chart>,
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    /// A heading each, and text whose lines matter.
    pub details: Vec<(String, String)>,
}

impl Section {
    pub fn table<const N: usize>(
        name: &str,
        title: &str,
        header: [&'static str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        Self {
            name: name.into(),
            title: title.into(),
            header: header.into(),
            rows: rows.into_iter().map(Vec::from).collect(),
            ..Self::default()
        }
    }

    /// A row for each field of `value` that is set.
    pub fn fields(name: &str, title: &str, value: &impl Serialize) -> Self {
        let fields = serde_json::json!(value)
            .as_object()
            .cloned()
            .unwrap_or_default();
        let row = |(key, value): (String, Value)| match value {
            Value::Null => None,
            Value::String(text) => (!text.is_empty()).then_some([key, text]),
            other => Some([key, other.to_string()]),
        };
        Self::table(
            name,
            title,
            ["field", "value"],
            fields.into_iter().filter_map(row),
        )
    }

    pub(crate) fn noting(self, note: impl Into<String>) -> Self {
        let note = note.into();
        Self { note, ..self }
    }

    pub(crate) fn showing(self, charts: impl IntoIterator<Item = Chart>) -> Self {
        let charts = charts.into_iter().collect();
        Self { charts, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.details.is_empty()
    }

    /// Whether every cell of a column that says anything is a number.
    pub(crate) fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().all(|row| {
            matches!(&*row[column], "" | "-") || is_number(row[column].trim_end_matches('%'))
        })
    }
}

pub(crate) fn is_number(cell: &str) -> bool {
    cell.parse::<f64>().is_ok_and(f64::is_finite)
}

/// `row![a, b]` is the text of each.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { [$($cell.to_string()),*] };
}
pub(super) use row;

pub(crate) fn percent(share: f64) -> String {
    format!("{:.2}", share * 100.0)
}

pub(crate) fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
