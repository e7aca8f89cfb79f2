//! Says what one line reports.

mod call;
pub mod context;
pub mod errno;
pub mod mlx5;
mod phrase;
pub mod record;
mod report;
pub mod request;

pub use self::call::verb_named;
use crate::{Details, Software, Symptom, Trace, line::Line, pattern::pattern};

/// How much a line is worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    #[default]
    Real,
    /// Printed at a level, or about a thing, that healthy systems have too. It comes after the real.
    Minor,
    /// An upper layer's words for a failure. It counts only if nothing else does.
    Echo,
}

/// What the next lines may add.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sequel {
    #[default]
    None,
    /// The rest of a wrapped line, an `errno:` line, or the kind of memory.
    Short,
    /// Open MPI's `Name: value` lines, up to a rule.
    Block,
    /// The rows of an mlx5 completion entry.
    Dump,
}

#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub symptom: Symptom,
    pub weight: Weight,
    /// The words that said it, if not the verb's name. Layers repeat one failure in different words.
    pub wording: String,
    pub details: Details,
    pub trace: Option<Trace>,
    pub sequel: Sequel,
    /// Absent where the line's own prefix has to say.
    pub software: Option<Software>,
    pub count: Option<u64>,
}

impl From<Symptom> for Sighting {
    fn from(symptom: Symptom) -> Self {
        Self {
            symptom,
            ..Self::default()
        }
    }
}

/// A quick test of a raw line. Most errors in a job's log have nothing to do with RDMA.
pub fn may_matter(raw: &[u8]) -> bool {
    pattern!(
        r"(?i)ibv|rdma|verbs|mlx|nccl|ucx|infiniband|fabric|gloo|qp|cq|srq|mrs?\b|_mr|pd\b|ah\b|\bib\b|gid|queue|",
        r"complet|regist|domain|handle|post|event|retry|status|synd|flushed|remote|local|peer|lock|cuda|cumem|link|",
        r"linux|slice|_err|transition|device|port|incident|mismatch|bundle|process|lost|addr_error"
    )
    .is_in(raw)
}

pub fn sighting(line: &Line) -> Option<Sighting> {
    if is_quoted_code(&line.lower) {
        return None;
    }
    (record::from_text(line))
        .or_else(|| mlx5::command(line))
        .or_else(|| report::event(line))
        .or_else(|| report::completion(line))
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

/// What a line says of a failure elsewhere, if that is all it does.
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
