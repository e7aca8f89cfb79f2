//! The errno that a message states: as text, by name, or as a number that is labelled as one.

use std::{collections::HashMap, io, ops::Range, sync::LazyLock};

use rdmatrace_input::{pattern, pattern::Pattern};
use rdmatrace_model::errno::Errno;

use crate::line::Line;

/// Each errno's text in lower case, and a pattern that finds the longest.
static TEXTS: LazyLock<(HashMap<String, Errno>, Pattern)> = LazyLock::new(|| {
    let text = |errno: Errno| {
        let message = io::Error::from_raw_os_error(errno.0).to_string();
        let text = message.split(" (os error").next().unwrap_or_default();
        (text.to_ascii_lowercase(), errno)
    };
    let texts: HashMap<_, _> = Errno::named().map(text).collect();
    let mut longest_first: Vec<_> = texts.keys().map(|text| regex::escape(text)).collect();
    longest_first.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
    let pattern = Pattern::new(&format!(r"(?:{})\b", longest_first.join("|")));
    (texts, pattern)
});

/// Finds an errno's `strerror` text.
pub fn text_in(lower: &str) -> Option<(Range<usize>, Errno)> {
    let (texts, pattern) = &*TEXTS;
    let span = pattern.span(lower)?;
    Some((span.clone(), *texts.get(&lower[span])?))
}

/// Returns the errno with this number, if Linux has one.
pub fn numbered(number: u64) -> Option<Errno> {
    static NAMED: LazyLock<Vec<Errno>> = LazyLock::new(|| Errno::named().collect());
    let errno = Errno(i32::try_from(number).ok()?);
    NAMED.contains(&errno).then_some(errno)
}

/// Finds an errno's name, such as `ENOMEM`.
pub fn name_in(text: &str) -> Option<Errno> {
    static BY_NAME: LazyLock<HashMap<String, Errno>> = LazyLock::new(|| {
        let aliases =
            ["ENOTSUP", "EWOULDBLOCK"].map(|name| Some((name.into(), name.parse().ok()?)));
        (Errno::named()
            .map(|errno| (errno.to_string(), errno))
            .chain(aliases.into_iter().flatten()))
        .collect()
    });
    let mut words = pattern!(r"\bE[A-Z2]{2,15}\b").spans(text);
    words.find_map(|span| BY_NAME.get(&text[span]).copied())
}

/// Finds a number that is labelled as an errno, or as a status, which is NVSHMEM's word.
pub fn labelled(lower: &str) -> Option<Errno> {
    numbered(
        pattern!(r"\b(?:errno(?: is| says)?|unknown error|non-zero status)[ =:(\[-]*(\d{1,4})\b")
            .number(lower)?,
    )
}

/// Finds an errno in any form in the `text` after a verb. `lower` is that text in lower case.
pub fn stated(text: &str, lower: &str) -> Option<Errno> {
    // 1 and -1 only say that the call failed.
    let code = |pattern: &Pattern| numbered(pattern.number(lower).filter(|&number| number > 1)?);
    // A verb that returns its error need not set errno, so the text beside it can be an old one.
    let returned = || code(pattern!(r"\breturned -?(\d{1,4})\b"));
    let bare = || {
        code(pattern!(
            r"\b(?:err(?:or)?(?:[ _]?(?:code|no|number))?|ret(?:urn)?(?:[ _]?(?:val|value|code))?|rc|rv|res|status)",
            r"[ =:(\[]+-?([1-9]\d{0,3})(?:$|[^\w.:]|[.:](?:$|\D))|failed(?: with|:|,)? [(\[]?-?(\d{1,4})(?:$|[)\],;]|\.$| \()|",
            r"\bwith -?(\d{1,4})$|\b(\d{1,4}) vs 0\b|^(?:\(\))?: (?:-|\(-?)(\d{1,4})\)?$"
        ))
    };
    (lower.contains("returned").then(returned).flatten())
        .or_else(|| Some(text_in(lower)?.1))
        .or_else(|| name_in(text))
        .or_else(|| labelled(lower))
        // perftest's label for errno, so 1 is one too.
        .or_else(|| numbered(pattern!(r"\berror=(\d{1,4})\b").number(lower)?))
        .or_else(bare)
}

/// Returns the errno that a line states from the offset `at` on.
pub fn after(line: &Line, at: usize) -> Option<Errno> {
    stated(&line.text[at..], &line.lower[at..])
}

/// Returns the errno that a line states after `span`, or else just before it or with a label.
pub fn around(line: &Line, span: Range<usize>) -> Option<Errno> {
    /// As in `Bad address in ibv_reg_mr`. One from further back is about something else.
    const NEAR: usize = 24;
    let before = &line.lower[..span.start];
    let is_meant = |found: &Range<usize>| {
        span.start - found.end < NEAR || pattern!(r"\berrno\W{1,3}$").is_in(&before[..found.start])
    };
    let named = || {
        name_in(
            pattern!(r"\b(?:errno|err|error)\W{1,3}-?E[A-Z2]+\b").find(&line.text[..span.start])?,
        )
    };
    after(line, span.end)
        .or_else(|| labelled(before))
        .or_else(|| Some(text_in(before).filter(|(found, _)| is_meant(found))?.1))
        .or_else(named)
}

/// Says whether the line ends in an errno's text that is the start of another's, as
/// `No such device` is.
pub fn may_go_on(lower: &str) -> bool {
    let last = text_in(lower).filter(|(span, _)| span.end == lower.len());
    last.is_some_and(|(span, _)| {
        TEXTS
            .0
            .keys()
            .any(|text| text.len() > span.len() && text.starts_with(&lower[span.clone()]))
    })
}
