//! Results as HTML, Markdown, CSV and JUnit XML.

pub(crate) mod accuracy;
pub(crate) mod chart;
pub mod document;
pub mod html;
pub mod junit;
pub(crate) mod overhead;
pub mod plain;
pub(crate) mod section;
pub(crate) mod sweep;
pub(crate) mod trend;
