//! Plays the rounds of a benchmark.

use std::{num::NonZero, thread};

use rdmalab_lab::stale_code;
use rdmalab_protocol::{
    Accelerator, Clock, Error, Folder, Machine, Result, Verdict,
    overhead::{Case, Inspection, Subject},
};

use super::{cross_check, measured::Measured, rounds::Rounds, selection, summary::Observed};
use crate::{Setting, result::TracerRow};

/// What to measure, under which tracers, and how often.
#[derive(Clone)]
pub struct Benchmark {
    pub cases: Vec<Case>,
    pub iterations: Option<u32>,
    pub clock: Clock,
    /// The tracer under test, then its peers.
    pub subjects: Vec<Subject>,
    pub rounds: usize,
    /// Each round has a fresh target, so that the intervals cover what varies between boots.
    pub reboots: bool,
    pub profile: bool,
    pub perftest: bool,
}

/// How many CPUs this machine lets the harness use.
pub fn host_cpus() -> u32 {
    thread::available_parallelism().map_or(1, NonZero::get) as u32
}

impl Benchmark {
    /// On the wall clock each thread gets a CPU of its own, as far as the host has them.
    fn machine(&self) -> Machine {
        let machine = selection::machine(self.clock, &self.cases);
        match self.cases.iter().map(|case| case.threads).max() {
            Some(threads @ 2..) if self.clock == Clock::Wall => Machine {
                cpus: threads.min(host_cpus()),
                is_parallel: true,
                ..machine
            },
            _ => machine,
        }
    }

    /// The instruction clock has one CPU, so `cases` run again in a guest on the wall clock.
    pub fn add_scaling(
        &self,
        mut cases: Vec<Case>,
        setting: &Setting,
        folder: &Folder,
        measured: &mut Measured,
    ) -> Result<()> {
        let skipped = &measured.details.skipped_workloads;
        cases.retain(|case| skipped.iter().all(|row| row.workload != case.to_string()));
        if cases.is_empty() {
            return Ok(());
        }
        let is_attached = |subject: &&Subject| {
            measured
                .details
                .tracers
                .iter()
                .any(|row| row.tracer == subject.name && row.attached)
        };
        let plan = Self {
            cases,
            clock: Clock::Wall,
            subjects: self.subjects.iter().filter(is_attached).cloned().collect(),
            reboots: false,
            profile: false,
            perftest: false,
            ..self.clone()
        };
        let (scaled, ending) =
            plan.measure(setting, &Folder::open(&folder.path().join("scaling"))?)?;
        measured.details.scaling = scaled.details.scaling;
        let detached = scaled.details.tracers.into_iter().find(|row| !row.attached);
        let complaint = |row: TracerRow| {
            Error::CannotRun(format!("on several CPUs, {}: {}", row.tracer, row.evidence))
        };
        ending.and(detached.map(complaint).map_or(Ok(()), Err))
    }

    /// Gives what was measured even if the run was cut short, with the error that cut it.
    pub fn measure(&self, setting: &Setting, folder: &Folder) -> Result<(Measured, Result<()>)> {
        let runner = setting.runner(self.machine());
        let mut rounds = Rounds::new(runner, folder, &self.cases, self.iterations)?;
        let mut ending = self.play(&mut rounds);
        let mut measured = rounds.measured(&self.subjects[0].name, folder)?;
        let observations = rounds.journal.observer().clone();
        measured.details.rounds_rebooted = self.reboots && rounds.runner.can_reboot();
        if self.perftest && ending.is_ok() {
            let checks = &mut measured.details.perftest;
            ending = self.cases.iter().try_for_each(|&case| {
                checks.extend(cross_check::check(
                    &mut rounds.runner,
                    case,
                    self.iterations,
                    Observed(&observations),
                )?);
                Ok(())
            });
            let verdicts = checks.iter().map(|check| check.verdict);
            measured.verdict = verdicts.fold(measured.verdict, Verdict::max);
        }
        Ok((measured, ending))
    }

    fn play(&self, rounds: &mut Rounds) -> Result<()> {
        // The untraced turn is always next to the tracer under test, whose cost is the smallest.
        let mut order: Vec<_> = self.subjects.iter().map(Some).collect();
        order.insert(1, None);
        let may_race =
            self.machine().is_parallel && rounds.environment.accelerator == Accelerator::Tcg;
        // A round that is played again gets a new number, so that no pair spans two guests.
        let mut next_number = 0;
        for round in 0..self.rounds {
            if round > 0 && self.reboots {
                rounds.runner.start_afresh();
            }
            let profiles = self.profile && round + 1 == self.rounds;
            let mut play_round =
                || {
                    if rounds.runner.is_fresh() {
                        rounds.warm_up()?;
                    }
                    let inspection = Inspection {
                        profiled: if profiles { rounds.cases() } else { Vec::new() },
                        ..Inspection::default()
                    };
                    let number = next_number;
                    next_number += 1;
                    Ok(rounds.has_cases()
                        && rounds.round(number, &order, |_, _| inspection.clone())?)
                };
            let goes_on = match may_race {
                true => stale_code::retry(play_round),
                false => play_round(),
            };
            if !goes_on? {
                break;
            }
        }
        Ok(())
    }
}

pub use super::cross_check::has_twin;
