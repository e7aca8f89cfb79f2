//! Runs scenarios on a target, and boots a fresh one after a crash or a lie.

use std::{collections::VecDeque, time::Duration};

use rdmalab_agent::{
    job::Job,
    setup::Introduce,
    trial::{Run, Start, Stop},
};
use rdmalab_analysis::accuracy::Scorer;
use rdmalab_kernel::Progress;
use rdmalab_lab::Target;
use rdmalab_protocol::{Error, Folder, Log, Machine, Observation, Result, TracerCommand, Trial};

use super::{
    meeting::Meeting,
    prepare::{PATIENCE, Plan},
};
use crate::options::Common;

pub const OBSERVATIONS: &str = "observations.jsonl";

pub struct Conductor<'a> {
    common: &'a Common,
    machine: Machine,
    tracer: TracerCommand,
    observations: Log,
    incidents: Log,
    console: Log,
    pub scorer: Scorer,
}

impl<'a> Conductor<'a> {
    pub fn new(
        common: &'a Common,
        machine: Machine,
        tracer: TracerCommand,
        folder: &Folder,
    ) -> Result<Self> {
        Ok(Self {
            common,
            machine,
            tracer,
            observations: folder.observations(OBSERVATIONS)?,
            incidents: folder.log("incidents.jsonl")?,
            console: folder.log("console.log")?,
            scorer: Scorer::default(),
        })
    }

    fn observe(&mut self, observation: Observation) -> Result<()> {
        self.observations.append(&observation)?;
        if let Observation::Line { text, .. } = &observation
            && text.starts_with('{')
        {
            self.incidents.append_line(text)?;
        }
        self.scorer.add(observation);
        Ok(())
    }

    pub fn run(&mut self, target: Target, plan: Plan, meeting: Option<Meeting>) -> Result<()> {
        for note in plan.notes {
            self.observe(note)?;
        }
        let bar = Progress::counting("trials", plan.trials.len());
        let mut queue = VecDeque::from(plan.trials);
        let mut target = Some(target);
        while !queue.is_empty() {
            let mut target = match target.take() {
                Some(first) => first,
                None => self.common.reboot(self.machine)?,
            };
            if let Some(meeting) = &meeting {
                target.collect(Introduce(meeting.peer), PATIENCE)?;
            }
            let start = Start {
                tracer: self.tracer.clone(),
                optin: plan.optin.clone(),
                faults: queue
                    .iter()
                    .flat_map(|trial| trial.faults.clone())
                    .collect(),
            };
            let started = self.job(&mut target, start, PATIENCE);
            let stuck = started.is_err();
            let outcome = started
                .and_then(|()| self.session(&mut target, &mut queue, meeting.as_ref(), &bar));
            self.console.append_line(&target.console())?;
            match outcome {
                Err(Error::TargetLost { what, console }) => {
                    self.observe(Observation::Crashed { what, console })?;
                }
                other => other?,
            }
            // A target that cannot even start its tracer would do the same next time.
            if stuck {
                break;
            }
        }
        Ok(())
    }

    /// Runs trials until they are done, or the kernel can no longer be trusted.
    fn session(
        &mut self,
        target: &mut Target,
        queue: &mut VecDeque<Trial>,
        meeting: Option<&Meeting>,
        bar: &Progress,
    ) -> Result<()> {
        let (mut clean, seed) = (true, self.common.seed);
        while clean && let Some(trial) = queue.pop_front() {
            bar.advance();
            if trial.workload.name == "pair" {
                meeting.inspect(|meeting| meeting.await_peer());
            }
            clean = !trial.dirties();
            let discovered = trial.discovered;
            let deadline = PATIENCE + Duration::from_secs(trial.timeout_s.into());
            target.run(Run { trial, seed }, deadline, |observation| {
                if let Observation::End(ending) = &observation {
                    // A campaign meets too many warnings to boot after each.
                    clean &= !ending.timed_out && (discovered || ending.warnings.is_empty());
                }
                self.observe(observation)
            })?;
        }
        self.job(target, Stop, PATIENCE)
    }

    fn job(
        &mut self,
        target: &mut Target,
        job: impl Job<Event = Observation>,
        deadline: Duration,
    ) -> Result<()> {
        target.run(job, deadline, |observation| self.observe(observation))
    }
}
