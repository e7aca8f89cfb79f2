//! Says what one line reports.

mod call;
pub mod context;
pub mod errno;
pub mod mlx5;
mod phrase;
pub mod record;
mod report;
pub mod request;
mod status;

pub use self::{
    call::verb_named,
    report::{Continuation, Report, Severity},
};
use crate::{line::Line, pattern::pattern};

/// Says quickly whether a raw line could be about RDMA, which most errors in a job's log are not.
pub fn may_matter(raw: &[u8]) -> bool {
    pattern!(
        r"(?i)ibv|rdma|verbs|mlx|nccl|ucx|infiniband|fabric|gloo|qp|cq|srq|mrs?\b|_mr|pd\b|ah\b|\bib\b|gid|queue|",
        r"complet|regist|domain|handle|post|event|retry|status|synd|flushed|remote|local|peer|lock|cuda|cumem|link|",
        r"linux|slice|_err|transition|device|port|incident|mismatch|bundle|process|lost|addr_error"
    )
    .is_in(raw)
}

/// Returns the failure that a line reports.
pub fn report(line: &Line) -> Option<Report> {
    if is_quoted_code(&line.lower) {
        return None;
    }
    (record::from_text(line))
        .or_else(|| mlx5::command(line))
        .or_else(|| status::event(line))
        .or_else(|| status::completion(line))
        .or_else(|| call::failed(line))
}

/// Backtraces, source listings and build logs name verbs and errors without reporting any.
fn is_quoted_code(lower: &str) -> bool {
    pattern!(
        r"dlv?sym|undefined (?:symbol|reference)|%[smd]\b|\w\+0x[0-9a-f]+|\bif ?\(|\); ?$|^ ?case \w+:|",
        r"checking (?:for|whether)|implicit declaration|\bgrep "
    )
    .is_in(lower)
}

/// Describes a line that only reports the effect of a failure elsewhere.
pub fn consequence(line: &Line) -> Option<&'static str> {
    let lower = &line.lower;
    if pattern!(r"connection (?:closed|reset) by (?:remote )?peer|broken pipe").is_in(lower) {
        return Some("a peer closed its connection");
    }
    pattern!(
        r"nccl(?:system|remote|internal)error|nccl (?:error|failure)|collective operation timeout"
    )
    .is_in(lower)
    .then_some("NCCL gave up")
}
