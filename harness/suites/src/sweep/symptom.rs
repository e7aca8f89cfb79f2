//! Decides what is wrong with what a case showed.

use rdmalab_protocol::{
    Breakdown, Loss,
    kernel_log::{self, Kind},
    sweep::{ANNOUNCEMENT, Call, EXIT, Ended, FaultKind, Planned, REFUSALS, Seen, Stop},
};
use rdmatrace_model::symbol::plain_name;
use serde::{Deserialize, Serialize};

/// The answer of a case in which nothing failed.
pub(crate) const SUCCESS: &str = "success";
/// The answers of a case in which every call succeeded, and the work that they began did not.
pub(crate) const ERROR_COMPLETION: &str = "an error completion";
pub(crate) const NO_COMPLETION: &str = "no completion";
/// They may succeed in spite of a fault, which rightly shows as a completion, an event or a device
/// missing from the list, or only costs a farewell message.
const FAIL_LATER: [&str; 10] = [
    "get_device_list",
    "rdma_get_cm_event",
    "rdma_destroy_id",
    "post_send",
    "bind_mw",
    "rdma_connect",
    "rdma_accept",
    "rdma_disconnect",
    "rdma_resolve_addr",
    "rdma_resolve_route",
];

/// One thing that a case showed to be wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symptom {
    pub kind: Kind,
    pub what: String,
    /// The function that shows it, in the driver if the driver is on the stack.
    pub place: Option<String>,
    /// The verb that took what leaked.
    pub verb: Option<String>,
    /// How many allocations leaked, or how far a count is from its baseline.
    #[serde(default)]
    pub amount: u64,
    pub text: String,
}

impl Symptom {
    /// Whether both say the same of the same place.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.kind, &self.what, &self.place) == (other.kind, &other.what, &other.place)
    }

    /// Whether the kernel can no longer be trusted.
    pub fn is_fatal(&self) -> bool {
        !matches!(self.kind, Kind::Leak | Kind::Swallowed)
    }
}

/// What one case came to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub fired: bool,
    /// The site, then its callers.
    pub chain: Vec<String>,
    /// What the application got: an errno, `success`, or a few words.
    pub answer: Option<String>,
    /// The tracer's chain, from the origin outwards.
    pub origin: Vec<String>,
    pub symptoms: Vec<Symptom>,
    /// The device lacks this, which the workload needs.
    pub lacks: Option<String>,
}

impl Outcome {
    /// Whether the kernel can still be trusted.
    pub fn is_safe(&self) -> bool {
        !self.symptoms.iter().any(Symptom::is_fatal)
    }

    /// Whether the device ran the workload, and survived.
    pub fn works(&self) -> bool {
        self.lacks.is_none() && self.is_safe()
    }
}

/// Turns what was seen of one case into its outcome.
pub struct Examiner<'a> {
    pub planned: &'a Planned,
    pub driver: &'a str,
}

impl Examiner<'_> {
    /// The outcome of a case that its target survived.
    pub fn examine(&self, seen: &Seen) -> Outcome {
        let fired = !seen.firings.is_empty();
        let log = seen.kernel_log.iter().map(String::as_str);
        let mut symptoms = Vec::from_iter(self.complaint(log));
        if let Some((what, stack)) = &seen.hang {
            symptoms.push(self.symptom(Kind::Hang, what, stack.clone()));
        }
        if let Some(signal) = seen.signal {
            let what = format!("the application died of signal {signal}");
            symptoms.push(self.symptom(Kind::Crash, &what, String::new()));
        }
        symptoms.extend(
            seen.program
                .as_ref()
                .and_then(|ended| self.program(ended, fired)),
        );
        let lacks = match &seen.pass.stop {
            Some((Stop::Unsupported, what)) if !fired => Some(what.clone()),
            // What the driver does about a command that only the model refuses says nothing of it.
            _ if !seen.unknown_commands.is_empty() => Some(format!(
                "the firmware model lacks {}",
                seen.unknown_commands.join(", ")
            )),
            _ => None,
        };
        symptoms.extend(self.misbehaviour(seen).filter(|_| lacks.is_none()));
        if let Some(complaint) = &seen.recovery {
            let what = format!("once the fault was gone, {complaint}");
            symptoms.push(self.symptom(Kind::Corruption, &what, String::new()));
        }
        symptoms.extend(self.leaks(seen));
        let chain = seen
            .firings
            .first()
            .filter(|first| !first.chain.is_empty())
            .map_or(&self.planned.chain, |first| &first.chain);
        Outcome {
            fired,
            chain: chain.clone(),
            answer: (fired && seen.hang.is_none())
                .then(|| self.answer(seen))
                .flatten(),
            origin: seen.origin.clone(),
            symptoms,
            lacks,
        }
    }

    /// For a case that took its target with it.
    pub fn examine_loss(&self, loss: &Loss) -> Outcome {
        let (kind, what) = match &loss.breakdown {
            Breakdown::Silent(..) | Breakdown::Overdue(..) => {
                (Kind::Hang, "the kernel stopped answering".into())
            }
            other => (Kind::Crash, other.to_string()),
        };
        let symptom = match self.complaint(loss.console.lines()) {
            // A warning that came before a hang or a crash explains it, but is not all of it.
            Some(warning) if warning.kind == Kind::Warning => Symptom { kind, ..warning },
            Some(symptom) => symptom,
            None => self.symptom(kind, &what, String::new()),
        };
        Outcome {
            fired: self.planned.case.fault != FaultKind::None,
            chain: self.planned.chain.clone(),
            symptoms: vec![symptom],
            ..Outcome::default()
        }
    }

    fn symptom(&self, kind: Kind, what: &str, text: String) -> Symptom {
        let frames = || text.lines().filter_map(kernel_log::frame);
        let frame = frames()
            .find(|frame| frame.module == self.driver)
            .or_else(|| frames().next());
        Symptom {
            kind,
            what: what.into(),
            place: frame.map(|frame| plain_name(frame.symbol).into()),
            verb: None,
            amount: 1,
            text,
        }
    }

    fn complaint<'a>(&self, log: impl IntoIterator<Item = &'a str>) -> Option<Symptom> {
        let complaint = kernel_log::first_complaint(log)?;
        Some(self.symptom(complaint.kind, complaint.what, complaint.lines.join("\n")))
    }

    /// A program may fail with its verb. It may not crash or hang, or fail with no fault.
    fn program(&self, ended: &Ended, fired: bool) -> Option<Symptom> {
        const KILLED: u8 = 128 + libc::SIGKILL as u8;
        let (kind, what) = match ended.code {
            Some(0) => return None,
            Some(KILLED) if self.planned.case.fault.kills() => return None,
            None => (Kind::Hang, "the program did not end".into()),
            Some(code @ 129..=159) => (
                Kind::Crash,
                format!("the program died of signal {}", code - 128),
            ),
            Some(_) if fired => return None,
            Some(code) => (
                Kind::Corruption,
                format!("with no fault, the program exited with {code}"),
            ),
        };
        Some(Symptom {
            place: None,
            ..self.symptom(kind, &what, ended.output.clone())
        })
    }

    /// Timing decides what a process sees of a kill or a removal, so those have no answer.
    fn answer(&self, seen: &Seen) -> Option<String> {
        let fault = self.planned.case.fault;
        if fault.kills()
            || fault == FaultKind::Argument
            || FaultKind::UNDER_TRAFFIC.contains(&fault)
        {
            return None;
        } else if let Some(ended) = &seen.program {
            return ended.code.map(|code| {
                if code == 0 {
                    SUCCESS.into()
                } else {
                    format!("exit code {code}")
                }
            });
        }
        let is_unheard = self.planned.case.workload == REFUSALS
            && (seen.firings.first()).is_some_and(|hit| seen.pass.call_at(hit.time_ns).is_none());
        Some(match (seen.pass.first_failure(), &seen.pass.stop) {
            // Nothing records what the call that met the fault returned.
            _ if is_unheard => return None,
            (Some(call), _) => call
                .errno
                .map_or("no errno".into(), |errno| errno.to_string()),
            (None, Some((Stop::Completion, _))) => ERROR_COMPLETION.into(),
            (None, Some((Stop::Timeout, _))) => NO_COMPLETION.into(),
            (None, Some(_)) => "another failure".into(),
            (None, None) => SUCCESS.into(),
        })
    }

    /// What the application saw that it should not have.
    fn misbehaviour(&self, seen: &Seen) -> Option<Symptom> {
        let plain = |kind, what: String| Some(self.symptom(kind, &what, String::new()));
        let is_insane =
            |call: &&Call| call.failed && call.errno.is_none_or(|e| e.0 > libc::EHWPOISON);
        if let Some(call) = seen.pass.calls.iter().find(is_insane) {
            let what = format!("{} failed with no errno that a program knows", call.verb);
            return plain(Kind::Swallowed, what);
        }
        if let Some((Stop::Corruption, detail)) = &seen.pass.stop {
            return Some(self.symptom(Kind::Corruption, "data arrived damaged", detail.clone()));
        }
        let hit = |time_ns| seen.pass.call_at(time_ns);
        let explains = |call: &Call| call.failed || FAIL_LATER.contains(&call.verb.as_str());
        // After a removal anything may fail.
        if seen
            .firings
            .iter()
            .any(|firing| firing.chain.is_empty() || hit(firing.time_ns).is_some_and(explains))
        {
            return None;
        }
        if let Some(origin) = &seen.swallowed {
            let dropped = plain(Kind::Swallowed, "an error was dropped".into())?;
            let place = Some(origin.clone());
            return Some(Symptom { place, ..dropped });
        }
        let complaint = seen.pass.complaint()?;
        let Some(first) = seen.firings.first() else {
            return plain(Kind::Corruption, format!("with no fault, {complaint}"));
        };
        let verb = hit(first.time_ns).map_or(EXIT, |call| &call.verb);
        plain(
            Kind::Swallowed,
            format!("{verb} succeeded, and then {complaint}"),
        )
    }

    fn leaks(&self, seen: &Seen) -> Vec<Symptom> {
        let memory = seen.unfreed.iter().map(|unfreed| {
            let size = (unfreed.bytes > 0).then(|| format!("{} bytes ", unfreed.bytes));
            let argument = seen
                .pass
                .altered
                .iter()
                .rfind(|(time_ns, _)| *time_ns <= unfreed.time_ns);
            let argument = argument.map(|(_, what)| format!("{ANNOUNCEMENT}{what}\n"));
            let text = format!(
                "{}{}allocated at\n {}",
                argument.unwrap_or_default(),
                size.unwrap_or_default(),
                unfreed.stack.join("\n ")
            );
            Symptom {
                verb: seen
                    .pass
                    .call_at(unfreed.time_ns)
                    .map(|call| call.verb.clone()),
                ..self.symptom(Kind::Leak, "memory was never freed", text)
            }
        });
        let counts = seen.kept.iter().map(|(name, change)| {
            let what = format!("{name} did not return to the baseline");
            Symptom {
                amount: change.unsigned_abs(),
                ..self.symptom(Kind::Leak, &what, format!("{name}: {change:+}"))
            }
        });
        let mut leaks: Vec<Symptom> = Vec::new();
        for leak in memory.chain(counts) {
            match leaks.iter_mut().find(|known| known.is_like(&leak)) {
                Some(known) => known.amount += leak.amount,
                None => leaks.push(leak),
            }
        }
        leaks
    }
}
