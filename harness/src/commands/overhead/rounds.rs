//! Runs paired rounds on a target, and keeps what they show.

use std::time::{Duration, Instant};

use rdmalab_agent::overhead::turn::{Event, Turn};
use rdmalab_kernel::Progress;
use rdmalab_lab::Target;
use rdmalab_protocol::{
    Clock, Error, Folder, Log, Result,
    overhead::{Attachment, Case, Footprint, Observation, Subject},
};

/// A tracer's start and stop, and each case, may take this long before the target counts as hung.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Rounds<'a> {
    target: &'a mut Target,
    cases: Vec<(Case, u32)>,
    keep_probes: bool,
    log: Log,
    progress: Progress,
    pub observations: Vec<Observation>,
}

impl<'a> Rounds<'a> {
    pub fn new(
        target: &'a mut Target,
        folder: &Folder,
        cases: &[Case],
        iterations: Option<u32>,
    ) -> Result<Self> {
        let clock = target.environment().clock;
        let count = |case: &Case| iterations.unwrap_or(case.default_iterations(clock));
        Ok(Self {
            cases: cases.iter().map(|case| (*case, count(case))).collect(),
            keep_probes: clock == Clock::Instructions,
            log: folder.observations("overhead.jsonl")?,
            progress: Progress::stages("warming up"),
            observations: Vec::new(),
            target,
        })
    }

    /// Makes every case's objects before any tracer runs, and drops the cases that the device lacks.
    pub fn warm_up(&mut self) -> Result<()> {
        let job = self.job(None, false);
        for event in self.target.collect(job, self.deadline())? {
            if let Event::Skipped(workload, why) = event {
                self.cases.retain(|(case, _)| *case != workload);
                let skipped = Observation::Skipped { workload, why };
                self.log.append(&skipped)?;
                self.observations.push(skipped);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Vec<Observation> {
        self.observations
    }

    pub fn has_cases(&self) -> bool {
        !self.cases.is_empty()
    }

    /// Gives each a turn, `None` meaning no tracer. Odd rounds run backwards, so that drift
    /// favours nobody. One that has failed to prove itself attached gets no more turns, and
    /// unless it is a peer the round ends there and this returns false.
    pub fn round(
        &mut self,
        round: usize,
        order: &[Option<&Subject>],
        profile: bool,
    ) -> Result<bool> {
        let mut order = order.to_vec();
        if round % 2 == 1 {
            order.reverse();
        }
        // Probes left defined would lengthen the kernel's search for a peer's own.
        self.keep_probes &= !order.iter().flatten().any(|subject| subject.is_peer);
        for subject in order {
            if !subject.is_some_and(|subject| self.is_discredited(subject)) {
                self.turn(round, subject, profile)?;
            }
            if subject.is_some_and(|subject| !subject.is_peer && self.is_discredited(subject)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_discredited(&self, subject: &Subject) -> bool {
        self.observations.iter().any(|observation| {
            matches!(observation, Observation::Attachment(turn)
                if turn.tracer == subject.name && turn.proof.is_err())
        })
    }

    fn job(&self, subject: Option<&Subject>, profile: bool) -> Turn {
        Turn {
            clock: self.target.environment().clock,
            subject: subject.cloned(),
            cases: self.cases.clone(),
            keep_probes: self.keep_probes,
            profile,
        }
    }

    fn deadline(&self) -> Duration {
        PATIENCE * (self.cases.len() as u32 + 4)
    }

    fn turn(&mut self, round: usize, subject: Option<&Subject>, profile: bool) -> Result<()> {
        let tracer = subject.map(|subject| subject.name.clone());
        let label = format!(
            "round {}, {}",
            round + 1,
            tracer.as_deref().unwrap_or("untraced")
        );
        self.progress.stage(&label);
        let mut turn = Attachment {
            round,
            tracer: tracer.clone().unwrap_or_default(),
            proof: Err("it did not start".into()),
            footprint: Footprint::default(),
            start_seconds: 0.0,
            stop_seconds: 0.0,
        };
        let (job, deadline, mut since) =
            (self.job(subject, profile), self.deadline(), Instant::now());
        let mut keep = |observation: Observation| {
            self.log.append(&observation)?;
            self.observations.push(observation);
            Ok(())
        };
        let outcome = self.target.run(job, deadline, |event| {
            match event {
                Event::Ready => turn.start_seconds = since.elapsed().as_secs_f64(),
                Event::Measured(workload, sample) => {
                    let tracer = tracer.clone();
                    keep(Observation::Sample {
                        round,
                        tracer,
                        workload,
                        sample,
                    })?;
                }
                Event::Skipped(workload, why) => keep(Observation::Skipped { workload, why })?,
                Event::Profiled(workload, cost) => {
                    let tracer = turn.tracer.clone();
                    keep(Observation::Bpf {
                        tracer,
                        workload,
                        cost,
                    })?;
                }
                Event::Stopping(footprint) => (turn.footprint, since) = (footprint, Instant::now()),
                Event::Stopped(proof) => {
                    (turn.proof, turn.stop_seconds) = (proof, since.elapsed().as_secs_f64());
                }
            }
            Ok(())
        });
        match (outcome, subject) {
            (outcome, None) => return outcome,
            (Err(Error::BadInput(why) | Error::CannotRun(why)), Some(peer)) if peer.is_peer => {
                turn.proof = Err(why);
            }
            (outcome, Some(_)) => outcome?,
        }
        keep(Observation::Attachment(turn))
    }
}
