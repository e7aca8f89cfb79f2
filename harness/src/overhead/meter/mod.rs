//! The measuring process. One lives through a whole run, since costs differ between processes.

mod control;
mod data;
mod handle;
mod settle;
mod worker;

use std::{
    io::{BufRead, Write},
    sync::{Arc, Barrier, mpsc},
};

pub(super) use handle::Meter;
use rdmalab_verbs as verbs;
use rdmatrace::errno::Errno;
use serde::{Deserialize, Serialize};
use worker::{Timings, Worker};

use super::{
    case::{Case, Operation},
    sample::Sample,
};
use crate::{
    error::{Context, Result},
    target::Clock,
    workload::{
        Port,
        session::{Outcome, Stop},
    },
};

/// Does the measured thing once.
type Step = Box<dyn FnMut() -> Outcome>;

fn step(step: impl FnMut() -> Outcome + 'static) -> Step {
    Box::new(step)
}

/// A call that fails on any device, with no injection, and that a tracer must notice.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Canary {
    PdInUse,
    CqBeyondLimit,
}

impl Canary {
    pub fn verb(self) -> &'static str {
        match self {
            Self::PdInUse => "dealloc_pd",
            Self::CqBeyondLimit => "create_cq",
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Request {
    Measure { case: Case, iterations: u32 },
    Settle,
    Fail(Canary),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Measured(Sample),
    Settled,
    Failed(Errno),
    Unsupported(String),
    Broken(String),
}

type Order = (Case, u32, Arc<Barrier>, mpsc::Sender<Outcome<Timings>>);

struct Crew {
    port: Port,
    clock: Clock,
    first: Worker,
    others: Vec<mpsc::Sender<Order>>,
}

/// Answers requests until its input ends.
pub(crate) fn serve(port: Port, clock: Clock) -> Result<()> {
    let mut crew = Crew {
        first: Worker::new(&port, clock).or_cannot_run(format_args!("open {}", port.device))?,
        others: Vec::new(),
        port,
        clock,
    };
    for line in std::io::stdin().lock().lines() {
        let request = serde_json::from_str(&line.or_cannot_run("read a request")?);
        let reply = match crew.answer(request.or_bad_input("a request")?) {
            Ok(reply) => reply,
            Err(Stop::Verbs(lack @ verbs::Error::Unsupported(_))) => {
                Reply::Unsupported(lack.to_string())
            }
            Err(stop) => Reply::Broken(stop.to_string()),
        };
        let text = serde_json::to_string(&reply).expect("a reply is plain data");
        writeln!(std::io::stdout(), "{text}").or_cannot_run("reply to the agent")?;
    }
    Ok(())
}

impl Crew {
    fn answer(&mut self, request: Request) -> Outcome<Reply> {
        let refused = match request {
            Request::Measure { case, iterations } => {
                return self.measure(case, iterations).map(Reply::Measured);
            }
            Request::Settle => return self.first.settle().map(|()| Reply::Settled),
            Request::Fail(Canary::PdInUse) => control::refused_dealloc,
            Request::Fail(Canary::CqBeyondLimit) => control::refused_cq,
        };
        Ok(Reply::Failed(Errno(refused(&self.first.session)?)))
    }

    fn measure(&mut self, case: Case, iterations: u32) -> Outcome<Sample> {
        let threads = case.threads as usize;
        while self.others.len() + 1 < threads {
            self.others.push(hire(self.port.clone(), self.clock)?);
        }
        let (start, (reply, replies)) = (Arc::new(Barrier::new(threads)), mpsc::channel());
        for other in &self.others[..threads - 1] {
            let order = (case, iterations, start.clone(), reply.clone());
            other
                .send(order)
                .expect("a worker lasts as long as its crew");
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
fn hire(port: Port, clock: Clock) -> Outcome<mpsc::Sender<Order>> {
    let ((orders, inbox), (opened, outcome)) = (mpsc::channel::<Order>(), mpsc::channel());
    std::thread::spawn(move || match Worker::new(&port, clock) {
        Err(stop) => drop(opened.send(Err(stop))),
        Ok(mut worker) => {
            drop(opened.send(Ok(())));
            for (case, iterations, start, reply) in inbox {
                drop(reply.send(worker.measure(case, iterations, &start)));
            }
        }
    });
    outcome.recv().expect("the thread reports first")?;
    Ok(orders)
}
