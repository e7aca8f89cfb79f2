//! Arms faults in the model, and reads their firings.

use rdmalab_firmware::{Answer, Request, Rule, made_up_syndrome};
use rdmalab_protocol::{
    Error, Fault, Firing, Layer, Mechanism, Misbehaviour, NEEDS_MODEL, Result, Value,
};
use rdmatrace_model::firmware::Opcode;

use crate::model::{
    key_cache,
    process::{Running, model},
};

/// Faults that hit the commands of every process, and the driver's own.
pub(crate) struct Armed {
    model: &'static Running,
    rules: Vec<Rule>,
    /// How many commands each fault has seen, as of the last firings.
    pub hits: Vec<u64>,
}

impl Armed {
    /// Absent if there are no faults.
    pub(crate) fn new(faults: &[Fault], seed: u64) -> Result<Option<Self>> {
        let Some(first) = faults.first() else {
            return Ok(None);
        };
        let model =
            model().ok_or_else(|| Error::BadInput(format!("{}: {}", first.source, NEEDS_MODEL)))?;
        let rules = Vec::from_iter(
            (0..)
                .zip(faults)
                .filter_map(|(index, fault)| rule(fault, seed.wrapping_add(index))),
        );
        if rules
            .iter()
            .any(|rule| rule.opcode.name() == Some("CREATE_MKEY"))
        {
            // A region that gets a key from the cache sends no command.
            key_cache::empty();
        }
        model.ask(Request::Arm(rules.clone()))?;
        Ok(Some(Self {
            model,
            rules,
            hits: Vec::new(),
        }))
    }

    pub(crate) fn disarm(&self) {
        // A dead model shows in the audit.
        let _ = self.model.ask(Request::Disarm);
    }

    /// The firings since the last call.
    pub(crate) fn firings(&mut self) -> Vec<Firing> {
        let reply = self.model.ask(Request::Firings).unwrap_or_default();
        self.hits = reply.hits;
        let firing = |fired: rdmalab_firmware::Firing| Firing {
            fault: fired.rule,
            mechanism: Mechanism::Firmware,
            layer: Layer::Firmware,
            tid: 0,
            time_ns: fired.time_ns,
            value: match self.rules[fired.rule].answers[fired.answer] {
                Answer::Refuse { status, syndrome } => {
                    i64::from(status.0) << 32 | i64::from(syndrome)
                }
                _ => 0,
            },
            callers: Vec::new(),
        };
        reply.firings.into_iter().map(firing).collect()
    }
}

fn rule(fault: &Fault, seed: u64) -> Option<Rule> {
    let (opcode, trigger) = (fault.site.opcode()?, fault.trigger);
    Some(Rule {
        opcode,
        after_objects: trigger.after_objects.into(),
        after_bytes: trigger.after_bytes,
        after: trigger.after,
        every: trigger.every,
        probability: trigger.probability,
        times: trigger.times.unwrap_or(u64::MAX),
        answers: fault
            .values
            .iter()
            .filter_map(|&value| answer(opcode, value))
            .collect(),
        seed: fault.site.seed(seed),
    })
}

fn answer(opcode: Opcode, value: Value) -> Option<Answer> {
    let Value::Firmware(misbehaviour) = value else {
        return None;
    };
    Some(match misbehaviour {
        Misbehaviour::Refusal(status, syndrome) => Answer::Refuse {
            status,
            syndrome: syndrome.unwrap_or(made_up_syndrome(opcode)),
        },
        Misbehaviour::Timeout => Answer::Timeout,
        Misbehaviour::Undelivered | Misbehaviour::Error => Answer::Undelivered,
        Misbehaviour::Fatal => Answer::Fatal,
        Misbehaviour::PortDown => Answer::PortDown,
    })
}
