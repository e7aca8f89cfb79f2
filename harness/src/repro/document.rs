//! What `rdmalab repro` found and did: the contents of `repro.json`.

use rdmalab_logs::{
    Bundle, Candidate, Consequence, Diagnosis, Failure, Order, Standing, candidates,
};
use rdmatrace::{bundle::format::Limit, record::MismatchKind};
use serde::Serialize;

use super::{
    draft::{Draft, Provoked},
    natural,
    outcome::Outcome,
    simulated,
};
use crate::target::Provider;

/// The version of this format.
pub const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct Document {
    pub schema: u32,
    pub failures: Vec<Case>,
    pub order: Order,
    pub consequences: Vec<Consequence>,
    /// The customer's release, which is the one to boot.
    pub kernel: Option<String>,
    pub notes: Vec<String>,
    pub files: u64,
    pub lines: u64,
}

#[derive(Serialize)]
pub struct Case {
    #[serde(flatten)]
    pub failure: Failure,
    pub candidates: Vec<Suspect>,
    pub ruled_out: Vec<Candidate>,
}

/// A candidate cause, and how the lab can try it.
#[derive(Serialize)]
pub struct Suspect {
    #[serde(flatten)]
    pub candidate: Candidate,
    pub provoked: Option<Provoked>,
    /// The file, once it is written.
    pub scenario: Option<String>,
    /// Where the scenario departs from the input, or why there is none.
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Outcome>,
    /// The file with what the user's program printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program_output: Option<String>,
    /// The first is the scenario. A run tries the others in turn if it does not reproduce.
    #[serde(skip)]
    pub drafts: Vec<Draft>,
}

impl Document {
    /// `command` is the user's own program, or empty.
    pub fn new(diagnosis: Diagnosis, provider: Provider, command: &[String]) -> Self {
        let bundle = diagnosis.bundle.as_ref();
        let case = |failure: Failure| {
            let all = candidates(&failure, bundle).into_iter();
            let (ruled_out, open): (Vec<_>, Vec<_>) =
                all.partition(|one| one.standing == Standing::RuledOut);
            let staged = with_limits_of(bundle, failure.clone());
            let suspect = |candidate: Candidate| {
                let drafts = stage(candidate.cause, &staged, bundle, provider, command);
                let mut suspect = Suspect {
                    candidate,
                    provoked: None,
                    scenario: None,
                    notes: drafts.as_ref().err().cloned().into_iter().collect(),
                    run: None,
                    program_output: None,
                    drafts: drafts.unwrap_or_default(),
                };
                suspect.choose(0);
                suspect
            };
            Case {
                candidates: open.into_iter().map(suspect).collect(),
                ruled_out,
                failure,
            }
        };
        Self {
            schema: SCHEMA,
            failures: diagnosis.failures.into_iter().map(case).collect(),
            order: diagnosis.order,
            consequences: diagnosis.consequences,
            kernel: diagnosis.kernel,
            notes: diagnosis.notes,
            files: diagnosis.files,
            lines: diagnosis.lines,
        }
    }
}

impl Suspect {
    /// Makes one of the drafts the scenario.
    pub fn choose(&mut self, index: usize) {
        self.drafts.drain(..index);
        if let Some(draft) = self.drafts.first() {
            (self.provoked, self.notes) = (Some(draft.provoked()), draft.notes.clone());
        }
    }
}

/// A log seldom gives the limits that a bundle has.
fn with_limits_of(bundle: Option<&Bundle>, mut failure: Failure) -> Failure {
    let Some(bundle) = bundle else { return failure };
    let limit = match failure.plain_verb() {
        Some("create_comp_channel") => bundle.process.open_files_limit,
        _ => bundle
            .devices(&failure.details)
            .first()
            .and_then(|device| device.cgroup_objects),
    };
    for (key, limit) in [
        ("limit_bytes", bundle.process.memlock_bytes),
        ("limit", limit),
    ] {
        if let Some(Limit::Of(number)) = limit {
            failure.details.set_number(key, Some(number));
        }
    }
    failure
        .details
        .set_number("pinned_bytes", bundle.process.pinned_bytes);
    failure
}

fn stage(
    cause: &'static str,
    failure: &Failure,
    bundle: Option<&Bundle>,
    provider: Provider,
    command: &[String],
) -> Result<Vec<Draft>, String> {
    if let Some(kind) = failure.symptom.mismatch {
        let example = match kind {
            MismatchKind::BadStatus => "lies/bad_status",
            MismatchKind::Swallowed => "lies/swallowed",
            MismatchKind::OutlivedDestroy => "lies/outlived_destroy",
            MismatchKind::OutlivedProcess => "lies/outlived_process",
            MismatchKind::FailedCreateKept => "ledger/failed_create_kept",
            MismatchKind::CountsDiffer => "ledger/counts_differ",
        };
        return Err(format!(
            "a mismatch does not say which function lied; the built-in scenario {example} gives one of its kind"
        ));
    }
    let suits = |draft: &Draft| draft.providers.is_empty() || draft.providers.contains(&provider);
    let drafts = match natural::draft(cause, failure).filter(suits) {
        Some(draft) => vec![draft],
        None => simulated::drafts(cause, failure, bundle, provider)?,
    };
    if command.is_empty() {
        return Ok(drafts);
    }
    // Where the cause lies in what a program asks for, only the built-in workload can show it.
    let adapt = |draft: Draft| {
        draft.clone().for_program(command).unwrap_or_else(|| {
            let mut draft = draft;
            draft.notes.push(
                "This cause lies in a program's own requests, so a built-in workload makes them."
                    .into(),
            );
            draft
        })
    };
    Ok(drafts.into_iter().map(adapt).collect())
}
