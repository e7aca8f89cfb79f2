//! Which of the calls that reach a site fail.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{error::Result, size::Size, words::did_you_mean};

const WORDS: [&str; 8] = [
    "always",
    "nth",
    "every",
    "after",
    "after_objects",
    "after_bytes",
    "probability",
    "times",
];

/// The conditions apply in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Trigger {
    /// Calls pass while fewer than so many of the site's objects exist.
    pub after_objects: u32,
    /// Calls pass while their process has fewer than so many bytes registered.
    pub after_bytes: u64,
    /// How many calls succeed before the first that may fail.
    pub after: u64,
    /// Of the rest, the last of every so many is a candidate.
    pub every: u64,
    /// A candidate fails with this probability.
    pub probability: f64,
    /// No more than so many fail.
    pub times: Option<u64>,
}

impl Default for Trigger {
    fn default() -> Self {
        Self {
            after_objects: 0,
            after_bytes: 0,
            after: 0,
            every: 1,
            probability: 1.0,
            times: None,
        }
    }
}

impl FromStr for Trigger {
    type Err = String;

    /// Takes `always`, `nth=3`, or conditions such as `after=10,every=2,times=5`.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut trigger = Self::default();
        let mut seen = Vec::new();
        for part in text.split(',') {
            let (word, number) = part.split_once('=').unwrap_or((part, ""));
            let (word, number) = (word.trim(), number.trim());
            match word {
                "always" if number.is_empty() => {}
                "always" => return Err("`always` takes no number".into()),
                "nth" => (trigger.after, trigger.times) = (whole(word, number, 1)? - 1, Some(1)),
                "every" => trigger.every = whole(word, number, 1)?,
                "after" => trigger.after = whole(word, number, 0)?,
                "after_objects" => {
                    trigger.after_objects = whole(word, number, 1)?
                        .try_into()
                        .map_err(|_| "too many objects")?;
                }
                "after_bytes" => match number.parse()? {
                    Size(0) => return Err("`after_bytes` needs a size above 0".into()),
                    Size(bytes) => trigger.after_bytes = bytes as u64,
                },
                "times" => trigger.times = Some(whole(word, number, 1)?),
                "probability" => trigger.probability = probability(number)?,
                _ => {
                    return Err(format!(
                        "unknown trigger `{word}` (there are {}){}",
                        WORDS.join(", "),
                        did_you_mean(word, WORDS)
                    ));
                }
            }
            if seen.contains(&word) {
                return Err(format!("the trigger gives `{word}` twice"));
            }
            seen.push(word);
        }
        if seen.len() > 1 && seen.contains(&"nth") {
            return Err("`nth` names one call, so it takes no other condition".into());
        }
        if seen.contains(&"always") && (trigger.every > 1 || trigger.probability < 1.0) {
            return Err("`always` contradicts `every` and `probability`".into());
        }
        Ok(trigger)
    }
}

fn whole(word: &str, number: &str, least: u64) -> Result<u64, String> {
    let parsed = number.parse().ok().filter(|&number| number >= least);
    parsed.ok_or_else(|| format!("`{word}` needs a whole number from {least} up, as in `{word}=3`"))
}

fn probability(number: &str) -> Result<f64, String> {
    let parsed = match number.strip_suffix('%') {
        Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
        None => number.parse(),
    };
    let parsed = parsed.ok().filter(|&share| share > 0.0 && share <= 1.0);
    parsed.ok_or_else(|| {
        "`probability` must be above 0 and at most 1, as in `probability=0.25`".into()
    })
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = [
            (self.after_objects > 0).then(|| format!("after_objects={}", self.after_objects)),
            (self.after_bytes > 0)
                .then(|| format!("after_bytes={}", Size(self.after_bytes as usize))),
            (self.after > 0).then(|| format!("after={}", self.after)),
            (self.every > 1).then(|| format!("every={}", self.every)),
            (self.probability < 1.0).then(|| format!("probability={}", self.probability)),
            self.times.map(|times| format!("times={times}")),
        ];
        match conditions.into_iter().flatten().collect::<Vec<_>>() {
            none if none.is_empty() => f.write_str("always"),
            some => f.write_str(&some.join(",")),
        }
    }
}

crate::text::stored_as_text!(Trigger);

/// Applies a trigger in user space, as the BPF programs do in the kernel.
pub struct TriggerCount {
    trigger: Trigger,
    random: fastrand::Rng,
    /// The calls that came at or beyond the trigger's limits.
    eligible: u64,
    fired: u64,
}

impl TriggerCount {
    pub(crate) fn new(trigger: Trigger, seed: u64) -> Self {
        Self {
            trigger,
            random: fastrand::Rng::with_seed(seed),
            eligible: 0,
            fired: 0,
        }
    }

    /// Counts a call that is made while so many objects and bytes are held. If the call is to
    /// fail, draws one of the choices.
    pub fn draw<'a, T>(&mut self, (objects, bytes): (u64, u64), choices: &'a [T]) -> Option<&'a T> {
        let Trigger { after, every, .. } = self.trigger;
        if objects < self.trigger.after_objects.into() || bytes < self.trigger.after_bytes {
            return None;
        }
        self.eligible += 1;
        let is_candidate = self.eligible > after && (self.eligible - after).is_multiple_of(every);
        if !is_candidate
            || self.random.f64() >= self.trigger.probability
            || self.trigger.times == Some(self.fired)
        {
            return None;
        }
        self.fired += 1;
        self.random.choice(choices)
    }
}
