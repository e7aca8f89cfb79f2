//! Answers the agent's requests for measurements.

use std::sync::{Arc, Barrier, mpsc};

use rdmalab_protocol::{
    overhead::{Case, Sample},
    workload::Operation,
};
use rdmalab_verbs as verbs;
use rdmatrace_model::errno::Errno;

use super::{
    control, data,
    message::{Canary, MeterOrder, MeterReply, MeterSetup},
    stopwatch::Stopwatch,
    worker::{Timings, Worker},
};
use crate::workloads::session::{Outcome, Stop, require};

type Order = (Case, u32, Arc<Barrier>, mpsc::Sender<Outcome<Timings>>);

/// The measuring threads of a worker.
pub(crate) struct Meter {
    setup: MeterSetup,
    stopwatch: Stopwatch,
    first: Worker,
    others: Vec<mpsc::Sender<Order>>,
}

impl Meter {
    /// Carries out an order. The first one opens the meter.
    pub(crate) fn obey(meter: &mut Option<Self>, order: MeterOrder) -> MeterReply {
        let outcome = match (order, &mut *meter) {
            (order, Some(meter)) => meter.answer(order),
            (MeterOrder::Open(setup), None) => Self::open(setup).map(|opened| {
                *meter = Some(opened);
                MeterReply::Done
            }),
            (_, None) => Ok(MeterReply::Broken("the device is not open".into())),
        };
        outcome.unwrap_or_else(|stop| match stop {
            Stop::Verbs(verbs::Error::Unsupported(_)) => MeterReply::Unsupported(stop.to_string()),
            _ => MeterReply::Broken(stop.to_string()),
        })
    }

    fn open(setup: MeterSetup) -> Outcome<Self> {
        let stopwatch = Stopwatch::new(setup.clock, setup.model)?;
        Ok(Self {
            first: Worker::new(&setup.port, stopwatch, setup.is_software)?,
            others: Vec::new(),
            setup,
            stopwatch,
        })
    }

    fn answer(&mut self, request: MeterOrder) -> Outcome<MeterReply> {
        let refused = match request {
            MeterOrder::Open(_) => return Ok(MeterReply::Done),
            MeterOrder::Measure { case, iterations } => {
                return self.measure(case, iterations).map(MeterReply::Measured);
            }
            MeterOrder::Prepare { case, iterations } => {
                return self.prepare(case, iterations).map(|()| MeterReply::Done);
            }
            MeterOrder::Settle => return self.first.settle().map(|()| MeterReply::Done),
            MeterOrder::Fail(Canary::PdInUse) => control::refused_dealloc,
            MeterOrder::Fail(Canary::CqBeyondLimit) => control::refused_cq,
        };
        Ok(MeterReply::Failed(Errno(refused(&self.first.session)?)))
    }

    fn prepare(&mut self, case: Case, iterations: u32) -> Outcome {
        let is_control = matches!(case.operation, Operation::Control(_));
        require(
            is_control || !self.stopwatch.has_model(),
            "bandwidth or latency of its own, as it is a model",
        )?;
        match case.threads {
            1 => self.first.prepare(case, iterations),
            // Each thread makes its objects as it first measures.
            _ => self
                .measure(case, if case.is_bandwidth() { iterations } else { 1 })
                .map(drop),
        }
    }

    fn measure(&mut self, case: Case, iterations: u32) -> Outcome<Sample> {
        let threads = case.threads as usize;
        while self.others.len() + 1 < threads {
            self.others.push(spawn(self.setup.clone(), self.stopwatch)?);
        }
        let (start, (reply, replies)) = (Arc::new(Barrier::new(threads)), mpsc::channel());
        for other in &self.others[..threads - 1] {
            let order = (case, iterations, start.clone(), reply.clone());
            other
                .send(order)
                .expect("a worker lasts as long as the process");
        }
        drop(reply);
        let mut outcomes = vec![self.first.measure(case, iterations, &start)];
        outcomes.extend(replies);
        let timings = outcomes.into_iter().collect::<Outcome<Vec<_>>>()?;
        Ok(self.combine(&case, iterations, timings))
    }

    fn combine(&self, case: &Case, iterations: u32, timings: Vec<Timings>) -> Sample {
        let start = timings.iter().map(|thread| thread.start).min();
        let end = timings.iter().map(|thread| thread.end).max();
        let elapsed = end.unwrap_or(0) - start.unwrap_or(0);
        let warm_up_steps: usize = timings.iter().map(|thread| thread.warm_up_steps).sum();
        let costs = timings
            .into_iter()
            .flat_map(|thread| thread.costs)
            .collect();
        let bytes = data::message_size(&self.first.session, case) as u64;
        let messages = u64::from(iterations) * u64::from(case.qps * case.threads);
        let (costs, operations_per_step, bytes) = match case.operation {
            Operation::Control(_) => (costs, 1, 0),
            // Half of a wait in the queue would mean nothing, so a paced ping-pong stays whole.
            Operation::Latency(verb) if data::is_ping_pong(verb) && case.rate.is_none() => {
                (costs, 2, bytes)
            }
            Operation::Latency(_) => (costs, 1, bytes),
            Operation::Bandwidth(_) if case.threads == 1 => (costs, messages, bytes),
            Operation::Bandwidth(_) => (vec![elapsed], messages, bytes),
        };
        Sample {
            steps: Sample::tally(costs),
            operations_per_step,
            warm_up_operations: warm_up_steps as u64 * operations_per_step,
            elapsed,
            bytes,
        }
    }
}

/// Starts a thread with a device context of its own.
fn spawn(setup: MeterSetup, stopwatch: Stopwatch) -> Outcome<mpsc::Sender<Order>> {
    let ((orders, inbox), (opened, outcome)) = (mpsc::channel::<Order>(), mpsc::channel());
    std::thread::spawn(
        move || match Worker::new(&setup.port, stopwatch, setup.is_software) {
            Err(stop) => drop(opened.send(Err(stop))),
            Ok(mut worker) => {
                drop(opened.send(Ok(())));
                for (case, iterations, start, reply) in inbox {
                    drop(reply.send(worker.measure(case, iterations, &start)));
                }
            }
        },
    );
    outcome.recv().expect("the thread reports first")?;
    Ok(orders)
}
