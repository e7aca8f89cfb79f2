//! Runs paired rounds on a target, and keeps what they show.

use std::{sync::Arc, time::Instant};

use rdmalab_kernel::Progress;
use rdmalab_lab::{Journal, Place, Runner, survived};
use rdmalab_protocol::{
    Environment, Error, Folder, Result,
    overhead::{Attachment, Case, Inspection, Observation, Subject, Turn, TurnEvent, WarmUp},
};

use super::{measured::Measured, summary::Observed};

pub struct Rounds {
    pub runner: Runner,
    pub environment: Environment,
    pub journal: Arc<Journal<Vec<Observation>>>,
    cases: Vec<(Case, u32)>,
    keep_probes: bool,
    progress: Progress,
}

impl Rounds {
    pub fn new(
        mut runner: Runner,
        folder: &Folder,
        cases: &[Case],
        iterations: Option<u32>,
    ) -> Result<Self> {
        let environment = runner.target()?.environment().clone();
        let count = |case: &Case| iterations.unwrap_or(case.default_iterations(environment.clock));
        let journal = Journal::open(folder, Vec::new())?;
        runner.record_in(&journal);
        Ok(Self {
            cases: cases.iter().map(|case| (*case, count(case))).collect(),
            keep_probes: environment.target == Place::Lab.to_string(),
            progress: Progress::stages("warming up"),
            runner,
            environment,
            journal,
        })
    }

    /// Makes every case's objects before any tracer runs, and drops the cases that the device lacks.
    pub fn warm_up(&mut self) -> Result<()> {
        let (clock, cases) = (self.environment.clock, self.cases.clone());
        for (workload, why) in self.runner.collect(WarmUp { clock, cases })? {
            self.cases.retain(|(case, _)| *case != workload);
            self.journal
                .record(Observation::Skipped { workload, why })?;
        }
        Ok(())
    }

    /// The cases that the next round will measure.
    pub fn cases(&self) -> Vec<Case> {
        self.cases.iter().map(|(case, _)| *case).collect()
    }

    /// Leaves the other cases out of later rounds.
    pub fn keep_cases(&mut self, is_wanted: impl Fn(Case) -> bool) {
        self.cases.retain(|(case, _)| is_wanted(*case));
    }

    /// Judges the rounds so far, and saves their histograms.
    pub fn measured(&self, under_test: &str, folder: &Folder) -> Result<Measured> {
        let (observations, unit) = (self.journal.observer(), self.environment.clock.into());
        folder.write("latency.hlog", Observed(&observations).histogram_log(unit)?)?;
        Ok(Measured::new(&observations, under_test, &self.environment))
    }

    fn is_discredited(&self, subject: &Subject) -> bool {
        self.journal.observer().iter().any(|observation| {
            matches!(observation, Observation::Attachment(turn)
                if turn.tracer == subject.name && turn.proof.is_err())
        })
    }

    pub fn has_cases(&self) -> bool {
        !self.cases.is_empty()
    }

    /// Gives each a turn, `None` meaning no tracer. Odd rounds run backwards, so that drift
    /// favours nobody. One that has failed to prove itself attached gets no more turns, and
    /// unless it is a peer the round ends there and this returns false. `inspect` says, from the
    /// observations so far, what else a subject's turn is to find out.
    pub fn round(
        &mut self,
        round: usize,
        order: &[Option<&Subject>],
        inspect: impl Fn(&Subject, Observed) -> Inspection,
    ) -> Result<bool> {
        let mut order = order.to_vec();
        if round % 2 == 1 {
            order.reverse();
        }
        // Probes left defined would lengthen the kernel's search for a peer's own.
        self.keep_probes &= !order.iter().flatten().any(|subject| subject.is_peer);
        for subject in order {
            if !subject.is_some_and(|subject| self.is_discredited(subject)) {
                let inspection =
                    subject.map(|subject| inspect(subject, Observed(&self.journal.observer())));
                self.turn(round, subject, inspection.unwrap_or_default())?;
            }
            if subject.is_some_and(|subject| !subject.is_peer && self.is_discredited(subject)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn turn(
        &mut self,
        round: usize,
        subject: Option<&Subject>,
        inspection: Inspection,
    ) -> Result<()> {
        let tracer = subject.map(|subject| subject.name.clone());
        let label = format!(
            "round {}, {}",
            round + 1,
            tracer.as_deref().unwrap_or("untraced")
        );
        self.progress.stage(&label);
        let mut turn = Attachment::unstarted(round, tracer.as_deref().unwrap_or_default());
        let job = Turn {
            clock: self.environment.clock,
            subject: subject.cloned(),
            cases: self.cases.clone(),
            keep_probes: self.keep_probes,
            inspection,
        };
        let mut since = Instant::now();
        let keep = |observation| self.journal.record(observation);
        let outcome = self.runner.attempt(job, |event| {
            match event {
                TurnEvent::Ready => turn.start_seconds = since.elapsed().as_secs_f64(),
                TurnEvent::Measured(workload, sample, usage) => {
                    let tracer = tracer.clone();
                    keep(Observation::Sample {
                        round,
                        tracer,
                        workload,
                        sample,
                        usage,
                    })?;
                }
                TurnEvent::Trial(seen) => keep(Observation::Trial {
                    tracer: turn.tracer.clone(),
                    seen,
                })?,
                TurnEvent::Profiled(workload, cost, hooks) => {
                    let tracer = turn.tracer.clone();
                    keep(Observation::Bpf {
                        tracer,
                        workload,
                        cost,
                        round,
                        hooks,
                    })?;
                }
                TurnEvent::Stopping(footprint) => {
                    (turn.footprint, since) = (footprint, Instant::now())
                }
                TurnEvent::Stopped(proof) => {
                    (turn.proof, turn.stop_seconds) = (proof, since.elapsed().as_secs_f64());
                }
            }
            Ok(())
        });
        match outcome {
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) if subject.is_some_and(|subject| subject.is_peer) => {
                turn.proof = Err(error.to_string().trim_end().into())
            }
            outcome => survived(outcome?)?,
        }
        if subject.is_none() {
            return Ok(());
        }
        keep(Observation::Attachment(turn))
    }
}
