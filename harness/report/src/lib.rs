//! Results as text for a terminal, and as HTML, Markdown, CSV, JUnit XML, KTAP and mail.

mod accuracy;
mod chart;
mod checks;
pub mod defects;
pub mod document;
pub mod gate;
mod gate_tables;
mod hosts;
pub mod html;
pub mod junit;
pub mod ktap;
pub mod mail;
pub mod overhead;
pub mod plain;
mod reproducer;
mod section;
pub mod summary;
pub mod sweep;
pub mod terminal;
mod trend;
