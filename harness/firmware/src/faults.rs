//! Rules that make the model misbehave.

use rdmatrace_model::firmware::{Opcode, Status};
use serde::{Deserialize, Serialize};

/// What firmware does in place of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Refuse {
        status: Status,
        syndrome: u32,
    },
    /// No answer comes until the driver has given up.
    Timeout,
    /// The command interface reports that the command never reached firmware.
    Undelivered,
    /// Firmware crashes, and comes back with no objects.
    Fatal,
    /// The command succeeds, and the port goes down.
    PortDown,
}

/// Picks commands of one opcode. The conditions apply in the order of the fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    pub opcode: Opcode,
    /// Commands pass until so many more of their kind of object exist than when it was armed.
    pub after_objects: u64,
    /// Commands pass until so many more bytes are registered or allocated.
    pub after_bytes: u64,
    pub after: u64,
    pub every: u64,
    pub probability: f64,
    pub times: u64,
    /// Each firing draws one.
    pub answers: Vec<Answer>,
    pub seed: u64,
}

/// A rule took effect.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Firing {
    pub rule: usize,
    /// An index into the rule's answers.
    pub answer: usize,
    /// CLOCK_MONOTONIC.
    pub time_ns: u64,
}

/// Real syndromes are opaque and unpublished. The model's own are this, which no NIC need give.
pub fn made_up_syndrome(opcode: Opcode) -> u32 {
    0x6d_0000 | u32::from(opcode.0)
}

/// How many objects of a command's kind exist, and how many bytes all objects hold.
pub(crate) type Usage = (u64, u64);

struct Armed {
    rule: Rule,
    baseline: Usage,
    random: fastrand::Rng,
    hits: u64,
    /// The hits that came at or beyond its limits.
    eligible: u64,
}

#[derive(Default)]
pub(crate) struct Faults {
    armed: Vec<Armed>,
    is_live: bool,
    pub firings: Vec<Firing>,
    /// The time and opcode of each command, while they are being listed.
    pub listed: Option<Vec<(u64, Opcode)>>,
}

impl Faults {
    pub(crate) fn new(rules: Vec<Rule>, usage: impl Fn(Opcode) -> Usage) -> Self {
        let arm = |rule: Rule| Armed {
            baseline: usage(rule.opcode),
            random: fastrand::Rng::with_seed(rule.seed),
            hits: 0,
            eligible: 0,
            rule,
        };
        Self {
            armed: rules.into_iter().map(arm).collect(),
            is_live: true,
            ..Self::default()
        }
    }

    pub(crate) fn disarm(&mut self) {
        self.is_live = false;
    }

    pub(crate) fn hits(&self) -> Vec<u64> {
        self.armed.iter().map(|armed| armed.hits).collect()
    }

    /// The answer of the first rule that picks this command.
    pub(crate) fn decide(
        &mut self,
        opcode: Opcode,
        time_ns: u64,
        usage: impl Fn() -> Usage,
    ) -> Option<Answer> {
        self.listed
            .iter_mut()
            .for_each(|list| list.push((time_ns, opcode)));
        let armed = self.armed.iter_mut().enumerate();
        let mut watching = armed.filter(|(_, armed)| self.is_live && armed.rule.opcode == opcode);
        watching.find_map(|(rule, armed)| {
            let answer = armed.picks(usage())?;
            self.firings.push(Firing {
                rule,
                answer,
                time_ns,
            });
            Some(armed.rule.answers[answer])
        })
    }
}

impl Armed {
    fn picks(&mut self, (objects, bytes): Usage) -> Option<usize> {
        let rule = &mut self.rule;
        self.hits += 1;
        if objects.saturating_sub(self.baseline.0) < rule.after_objects
            || bytes.saturating_sub(self.baseline.1) < rule.after_bytes
        {
            return None;
        }
        self.eligible += 1;
        let is_candidate =
            self.eligible > rule.after && (self.eligible - rule.after).is_multiple_of(rule.every);
        if !is_candidate || self.random.f64() >= rule.probability {
            return None;
        }
        rule.times = rule.times.checked_sub(1)?;
        self.random.choice(0..rule.answers.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of eight commands fail, if each that passes makes an object of 100 bytes.
    fn refused(change: impl FnOnce(&mut Rule)) -> Vec<u64> {
        let mut rule = Rule {
            opcode: Opcode(0x500),
            after_objects: 0,
            after_bytes: 0,
            after: 0,
            every: 1,
            probability: 1.0,
            times: u64::MAX,
            answers: vec![Answer::Timeout],
            seed: 1,
        };
        change(&mut rule);
        let (mut faults, mut objects) = (Faults::new(vec![rule], |_| (50, 5000)), 50);
        for turn in 1..=8 {
            assert_eq!(faults.decide(Opcode(0x501), turn, || (0, 0)), None);
            let answer = faults.decide(Opcode(0x500), turn, || (objects, objects * 100));
            objects += u64::from(answer.is_none());
        }
        faults.disarm();
        assert_eq!(faults.decide(Opcode(0x500), 9, || (99, 9900)), None);
        assert_eq!(faults.hits(), [8]);
        faults.firings.iter().map(|firing| firing.time_ns).collect()
    }

    #[test]
    fn each_condition_picks_its_commands() {
        assert_eq!(refused(|rule| (rule.after, rule.times) = (2, 1)), [3]);
        assert_eq!(refused(|rule| (rule.after, rule.every) = (1, 3)), [4, 7]);
        assert_eq!(refused(|rule| rule.after_objects = 6), [7, 8]);
        assert_eq!(refused(|rule| rule.after_bytes = 450), [6, 7, 8]);
        assert!((1..8).contains(&refused(|rule| rule.probability = 0.5).len()));
    }
}
