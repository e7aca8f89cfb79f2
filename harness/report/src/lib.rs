//! Results as HTML, Markdown, CSV, JUnit XML and mail.

pub(crate) mod accuracy;
pub(crate) mod chart;
pub mod document;
pub mod gate;
pub(crate) mod hosts;
pub mod html;
pub mod junit;
pub mod mail;
pub(crate) mod overhead;
pub mod plain;
pub(crate) mod reproducer;
pub(crate) mod section;
pub(crate) mod sweep;
pub(crate) mod trend;
