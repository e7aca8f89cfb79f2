//! Kernel modules as code: their functions, and what each does when a call inside it fails.

mod arm64;
pub mod body;
pub mod built_in;
mod explore;
pub mod failures;
pub mod file;
mod image;
mod instruction;
mod layout;
pub mod lines;
pub mod module;
pub mod offline;
pub mod stack;
pub mod survey;
mod x86;

pub use rdmatrace_model::symbol::plain_name;
