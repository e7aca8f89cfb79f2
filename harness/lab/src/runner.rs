//! The one runner of trials. It boots a target when a job needs one, equips it, holds each job to
//! its deadline, and replaces a target that is lost or spoilt.

use std::{net::Ipv4Addr, sync::Arc};

use rdmalab_protocol::{
    Loss, Machine, Observation, Observer, Probes, Result, Wait,
    job::{Equip, Injection, Introduce, Job, Run},
};

use crate::{
    journal::{AnyJournal, Journal},
    snapshots::{Saved, Snapshots},
    source::Targets,
    target::Target,
};

/// Runs jobs on one target at a time.
pub struct Runner {
    targets: Targets,
    machine: Machine,
    silence: Wait,
    journal: Option<Arc<dyn AnyJournal>>,
    equipment: Equip,
    peer: Option<Ipv4Addr>,
    current: Option<Booted>,
    snapshots: Snapshots,
    /// The last target's kernel cannot be trusted, so the next job needs a reboot.
    is_spoilt: bool,
}

struct Booted {
    target: Target,
    is_used: bool,
    has_tracer: bool,
    has_probes: bool,
    injection: Option<Arc<Injection>>,
    knows_peer: bool,
}

impl Runner {
    /// Boots nothing yet.
    pub fn new(targets: Targets, machine: Machine) -> Self {
        Self {
            targets,
            machine,
            silence: Wait::Silence,
            journal: None,
            equipment: Equip::default(),
            peer: None,
            current: None,
            snapshots: Snapshots::default(),
            is_spoilt: false,
        }
    }

    /// A runner with the same settings and journal, for a guest of its own.
    pub(crate) fn sibling(&self) -> Self {
        let mut sibling = Self::new(self.targets.clone(), self.machine);
        (sibling.silence, sibling.journal) = (self.silence, self.journal.clone());
        sibling.snapshots = self.snapshots.clone();
        sibling
    }

    /// From now on, saves consoles and what happens in trials in `journal`.
    pub fn record_in(&mut self, journal: &Arc<Journal<impl Observer>>) {
        self.journal = Some(journal.clone());
    }

    /// Sets the tracer and the injector that later jobs run under, on this target and the next.
    pub fn equip(&mut self, equipment: Equip) {
        self.equipment = equipment;
    }

    /// Gives every target the address of the other host's device.
    pub fn introduce(&mut self, peer: Ipv4Addr) {
        self.peer = Some(peer);
    }

    /// Sets how long a target that boots from now on may be silent.
    pub fn set_silence(&mut self, silence: Wait) {
        self.silence = silence;
    }

    /// Makes later guests such a machine, and lets go of the target if it is another.
    pub fn set_machine(&mut self, machine: Machine) {
        if std::mem::replace(&mut self.machine, machine) != machine {
            self.release();
        }
    }

    /// The target that the next job will run on, booted now if need be.
    pub fn target(&mut self) -> Result<&mut Target> {
        Ok(&mut self.booted()?.target)
    }

    /// Whether a lost target can be replaced.
    pub fn can_reboot(&self) -> bool {
        self.targets.can_reboot()
    }

    /// Whether the next job will be the first on its target.
    pub fn is_fresh(&self) -> bool {
        self.is_spoilt || self.current.as_ref().is_none_or(|booted| !booted.is_used)
    }

    /// Runs a job within its own deadline. A lost target is the outcome, and no error.
    pub fn attempt<J: Job>(
        &mut self,
        job: J,
        on_event: impl FnMut(J::Event) -> Result<()>,
    ) -> Result<Option<Loss>> {
        let outcome = self.prepare().and_then(|booted| {
            booted.is_used = true;
            booted.target.run(job, on_event)
        });
        self.settle(outcome)
    }

    /// Runs a job that has to end, and gives its events.
    pub fn collect<J: Job>(&mut self, job: J) -> Result<Vec<J::Event>> {
        let mut events = Vec::new();
        let loss = self.attempt(job, |event| {
            events.push(event);
            Ok(())
        });
        survived(loss?).map(|()| events)
    }

    /// Runs a job that has one event. It leaves a fresh target fresh.
    pub fn ask<J: Job>(&mut self, job: J) -> Result<J::Event> {
        let mut answer = None;
        let outcome = self.prepare().and_then(|booted| {
            booted.target.run(job, |event| {
                answer = Some(event);
                Ok(())
            })
        });
        survived(self.settle(outcome)?)?;
        answer.ok_or_else(crate::session::no_answer::<J>)
    }

    /// Boots and equips the target now. One that is lost meanwhile would be lost again, which is an
    /// error.
    pub fn get_ready(&mut self) -> Result<()> {
        let outcome = self.prepare().map(drop);
        survived(self.settle(outcome)?)
    }

    /// Runs a trial, and shows each observation to `see` and to the journal. The target is replaced
    /// before the next job if a scenario's trial may have damaged its kernel.
    pub fn trial(
        &mut self,
        run: Run,
        mut see: impl FnMut(&Observation) -> Result<()>,
    ) -> Result<Option<Loss>> {
        let (trial, journal) = (&run.trial, self.journal.clone());
        log::debug!(
            "running {} under {} faults",
            trial.workload.name,
            trial.faults.len()
        );
        let (is_scenario, discovered) = (trial.probes == Probes::Usual, trial.discovered);
        let (mut spoils, is_client) = (trial.dirties(), trial.workload.client.is_some());
        if is_scenario {
            self.get_ready()?;
        }
        let loss = self.attempt(run, |observation| {
            if let Observation::End(ending) = &observation {
                // Jobs hang on a lost peer, and one that could be killed is not stuck in the kernel.
                let may_be_stuck = ending.timed_out && !(is_client && ending.exit_code.is_some());
                // A campaign meets too many warnings to boot after each.
                spoils |= may_be_stuck || !(discovered || ending.warnings.is_empty());
            }
            see(&observation)?;
            note(&journal, observation)
        })?;
        self.is_spoilt |= spoils && is_scenario;
        Ok(loss)
    }

    /// Stops the tracer, keeps its last records, and lets go of the target.
    pub fn finish(&mut self) -> Result<()> {
        let stopped = match &mut self.current {
            Some(booted) if booted.has_tracer => booted.equip(Equip::default(), &self.journal),
            _ => Ok(()),
        };
        let was_spoilt = self.is_spoilt;
        let loss = self.settle(stopped)?;
        self.release();
        // The trial that spoilt it has said so.
        survived(loss.filter(|_| !was_spoilt))
    }

    /// Lets go of the target at once. An idle guest on the instruction clock keeps a core busy.
    pub fn release(&mut self) {
        if let (Some(booted), Some(journal)) = (self.current.take(), &self.journal) {
            // A full disk shows when the result is written.
            let _ = journal.add_console(&booted.target.console());
        }
    }

    /// Lets go of a target whose kernel can no longer be trusted.
    pub fn condemn(&mut self) {
        self.release();
        self.is_spoilt = true;
    }

    /// Gives the next job a fresh target. A real host that cannot be reset only gets a new agent.
    pub fn start_afresh(&mut self) {
        self.release();
        self.is_spoilt |= self.can_reboot();
    }

    fn booted(&mut self) -> Result<&mut Booted> {
        if self.is_spoilt {
            self.finish()?;
        }
        let booted = match self.current.take() {
            Some(booted) => booted,
            None => self.boot()?,
        };
        Ok(self.current.insert(booted))
    }

    fn boot(&mut self) -> Result<Booted> {
        let saved = self
            .snapshots
            .nearest(self.machine, self.equipment.injection.as_ref());
        let mut target = match &saved {
            Some(saved) => saved.snapshot.restore()?,
            None if self.is_spoilt => self.targets.reboot(self.machine)?,
            None => self.targets.boot(self.machine)?,
        };
        self.is_spoilt = false;
        target.set_silence(target.limits().of(self.silence));
        Ok(Booted {
            target,
            is_used: false,
            has_tracer: false,
            has_probes: saved.is_some(),
            injection: saved.and_then(|saved| saved.injection),
            knows_peer: false,
        })
    }

    fn prepare(&mut self) -> Result<&mut Booted> {
        let (mut wanted, peer, journal) = (self.equipment.clone(), self.peer, self.journal.clone());
        let (machine, snapshots) = (self.machine, self.snapshots.clone());
        let booted = self.booted()?;
        if let Some(peer) = peer.filter(|_| !booted.knows_peer) {
            booted.target.run(Introduce(peer), |()| Ok(()))?;
            booted.knows_peer = true;
        }
        let open = booted.injection.as_ref();
        wanted
            .injection
            .take_if(|new| open.is_some_and(|open| Arc::ptr_eq(new, open)));
        wanted.probes.take_if(|_| booted.has_probes);
        if wanted.probes.is_some()
            || wanted.injection.is_some()
            || wanted.tracer.is_some() != booted.has_tracer
        {
            booted.equip(wanted, &journal)?;
            booted.save(machine, &snapshots)?;
        }
        Ok(booted)
    }

    /// Tells a lost target from a job's own error.
    fn settle(&mut self, outcome: Result<()>) -> Result<Option<Loss>> {
        let Some(loss) = self
            .current
            .as_ref()
            .and_then(|booted| booted.target.loss())
        else {
            return outcome.map(|()| None);
        };
        self.condemn();
        note(&self.journal, (&loss).into())?;
        Ok(Some(loss))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.release();
    }
}

impl Booted {
    /// Saves a guest that is ready for its first trial, unless one like it has been saved.
    fn save(&mut self, machine: Machine, snapshots: &Snapshots) -> Result<()> {
        let injection = self.injection.clone();
        let nearest = snapshots.nearest(machine, injection.as_ref());
        let is_new = nearest.is_none_or(|saved| !saved.has(injection.as_ref()));
        if is_new
            && self.has_probes
            && !self.has_tracer
            && !self.is_used
            && let Some(snapshot) = self.target.save()?
        {
            snapshots.add(Saved {
                machine,
                injection,
                snapshot: snapshot.into(),
            });
        }
        Ok(())
    }

    fn equip(&mut self, job: Equip, journal: &Option<Arc<dyn AnyJournal>>) -> Result<()> {
        self.has_tracer = job.tracer.is_some();
        self.has_probes |= job.probes.is_some();
        self.injection = job.injection.clone().or(self.injection.take());
        self.target.run(job, |seen| note(journal, seen))
    }
}

fn note(journal: &Option<Arc<dyn AnyJournal>>, observation: Observation) -> Result<()> {
    journal
        .as_ref()
        .map_or(Ok(()), |kept| kept.note(observation))
}

/// Makes an error of a loss.
pub fn survived(loss: Option<Loss>) -> Result<()> {
    loss.map_or(Ok(()), |loss| Err(loss.into()))
}
