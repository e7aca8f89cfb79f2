//! Results as text for a terminal, and as HTML, Markdown, CSV, JUnit XML and mail.

mod accuracy;
mod chart;
pub mod document;
pub mod gate;
mod gate_tables;
mod hosts;
pub mod html;
pub mod junit;
pub mod mail;
pub mod overhead;
pub mod plain;
mod reproducer;
mod section;
pub mod summary;
pub mod sweep;
pub mod terminal;
mod trend;
