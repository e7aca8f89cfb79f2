//! Results as HTML, Markdown, CSV and JUnit XML.

pub mod accuracy;
pub mod chart;
pub mod document;
pub mod html;
pub mod junit;
pub mod overhead;
pub mod plain;
pub mod section;
pub mod sweep;
pub mod trend;
