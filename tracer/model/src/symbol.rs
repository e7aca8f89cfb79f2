//! Names of kernel functions.

/// A function's name without the compiler's suffix, such as `.isra.0` or `.cold`.
pub fn plain_name(symbol: &str) -> &str {
    symbol.split('.').next().unwrap_or(symbol)
}
