//! Applies and checks the recognisers that are data.

use std::sync::LazyLock;

use rdmatrace_input::{
    clean,
    pattern::{Pattern, number},
};
use rdmatrace_model::cause::Cause;

use super::{Continuation, Report, call::verb_named, errno};
use crate::{
    Details, Kind, Symptom,
    details::is_key,
    line::Line,
    recogniser::{File, Recogniser},
};

const OTHER_KINDS: [Kind; 3] = [Kind::NoDevice, Kind::Timeout, Kind::Kernel];
/// A shorter word is in too many lines to search for.
const SHORTEST_WORD: usize = 3;

pub fn built_in() -> &'static [Recogniser] {
    static ALL: LazyLock<File<Recogniser>> = LazyLock::new(|| {
        toml::from_str(include_str!("../../recognisers.toml")).expect("a test reads it")
    });
    &ALL.lines
}

fn symptom(rule: &Recogniser) -> Result<Symptom, String> {
    let given = [&rule.kind, &rule.verb, &rule.wc_status, &rule.event];
    if given.iter().filter(|key| key.is_some()).count() > 1 {
        return Err("give only one of `kind`, `verb`, `wc_status` and `event`".into());
    }
    let plain = match given {
        [Some(name), ..] => {
            let kind = OTHER_KINDS
                .into_iter()
                .find(|kind| kind.name() == Some(name));
            Symptom {
                other: Some(kind.ok_or(format!(
                    "`kind` is no_device, timeout or kernel, not `{name}`"
                ))?),
                ..Symptom::default()
            }
        }
        [_, Some(verb), ..] => Symptom::call(
            Some(verb_named(verb).ok_or(format!("unknown verb `{verb}`"))?),
            None,
        ),
        [.., Some(name), _] | [.., Some(name)] => {
            Symptom::named(name).ok_or(format!("unknown status or event `{name}`"))?
        }
        _ => Symptom::default(),
    };
    Ok(Symptom {
        errno: rule.errno,
        ..plain
    })
}

/// Adds the values that a matching recogniser gives: its fixed ones, and its pattern's named groups.
pub fn details(rule: &Recogniser, line: &Line, details: &mut Details) {
    let pattern = rule.compiled();
    rule.details
        .iter()
        .for_each(|(key, value)| details.set(key, value));
    for (key, value) in pattern
        .names()
        .filter_map(|key| Some((key, pattern.named(key, &line.text)?)))
    {
        details.set(key, value);
    }
}

/// The failure that a matching recogniser reports, if it is about one.
pub fn report(rule: &'static Recogniser, line: &Line) -> Option<Report> {
    let mut symptom = symptom(rule)
        .ok()
        .filter(|symptom| *symptom != Symptom::default())?;
    let (pattern, is_call) = (rule.compiled(), symptom.kind() == Kind::Call);
    let captured = pattern
        .named("errno", &line.text)
        .and_then(number)
        .and_then(errno::numbered);
    let stated = || errno::around(line, pattern.span(&line.text).filter(|_| is_call)?);
    symptom.errno = symptom.errno.or(captured).or_else(stated);
    let mut report = Report {
        severity: rule.weight,
        wording: rule.pattern.clone(),
        continuation: match symptom.kind() {
            Kind::Call => Continuation::Short,
            Kind::Kernel => Continuation::Stack,
            _ => Continuation::None,
        },
        clue: Some(rule),
        ..symptom.into()
    };
    details(rule, line, &mut report.details);
    Some(report)
}

/// Says what is wrong with a recogniser, and tries it on its examples.
pub fn check(rule: &Recogniser) -> Result<(), String> {
    let pattern =
        Pattern::parse(&format!("(?i){}", rule.pattern)).map_err(|error| error.to_string())?;
    let is_failure = symptom(rule)? != Symptom::default();
    let has_effect = is_failure
        || rule.causes().next().is_some()
        || !rule.details.is_empty()
        || pattern.names().next().is_some()
        || rule.consequence.is_some()
        || rule.note.is_some();
    let is_plain = |text: &String| {
        text.chars()
            .all(|letter| letter == ' ' || letter.is_ascii_graphic())
    };
    let mut keys = pattern
        .names()
        .filter(|&name| name != "errno")
        .chain(rule.details.keys().map(String::as_str));
    let is_matched =
        |example: &&String| rule.matches(Line::new(clean(example.as_bytes())).text.as_str());
    let complaint = if rule.pattern.is_empty() || rule.words.is_empty() || rule.examples.is_empty()
    {
        "a recogniser needs `words`, a `pattern` and `examples`".into()
    } else if rule
        .words
        .iter()
        .any(|word| word.len() < SHORTEST_WORD || !is_plain(word))
    {
        format!("each of `words` needs at least {SHORTEST_WORD} characters, in plain ASCII")
    } else if !has_effect {
        "it says nothing of its line: give a `verb`, a `kind`, `suggests` or the like".into()
    } else if let Some(name) = rule.causes().find(|name| Cause::named(name).is_none()) {
        format!("unknown cause `{name}`")
    } else if rule.causes().next().is_some() && rule.why.is_none() {
        "one that bears on causes needs a `why`".into()
    } else if ![&rule.why, &rule.consequence, &rule.note]
        .into_iter()
        .flatten()
        .all(is_plain)
    {
        "`why`, `consequence` and `note` are one line of plain ASCII".into()
    } else if let Some(key) = keys.find(|key| !is_key(key)) {
        format!("unknown detail `{key}`")
    } else if let Some(example) = rule.examples.iter().find(|example| !is_matched(example)) {
        format!(
            "its example lacks all of its `words`, or does not match its `pattern`: {example:?}"
        )
    } else if let Some(example) = rule.not.iter().find(is_matched) {
        format!("it matches a line in `not`: {example:?}")
    } else {
        return Ok(());
    };
    Err(complaint)
}
