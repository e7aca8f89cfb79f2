//! Kernel modules as code: their functions, and what each does when a call inside it fails.

mod arm64;
pub mod body;
mod explore;
pub mod failures;
pub mod file;
pub mod module;
mod x86;

/// A function's name without the compiler's suffix, such as `.isra.0` or `.cold`.
pub fn plain_name(symbol: &str) -> &str {
    symbol.split('.').next().unwrap_or(symbol)
}
