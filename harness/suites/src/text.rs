//! Text for the terminal.

use rdmalab_protocol::Verdict;

/// A verdict in capitals.
pub fn word(verdict: Verdict) -> String {
    verdict.to_string().to_uppercase()
}

/// Words from a tracer, a kernel or a file must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A change, with its sign.
pub fn signed_percent(share: f64) -> String {
    format!("{:+.2}%", share * 100.0)
}
