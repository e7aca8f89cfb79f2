//! The workloads that only a sweep runs.

use std::{mem::forget, os::fd::AsFd, rc::Rc};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rdmalab_protocol::sweep::{EXIT, TRAFFIC};
use rdmalab_verbs::{Access, Ah, Buffer, Mr, Mw, Operation, QpShape, Srq};

use super::message::{Reply, Traffic, reply};
use crate::workload::{
    link::{Connection, Link},
    session::{Outcome, Session},
};

const IN_FLIGHT: usize = 8;

pub(crate) fn run(name: &str, session: &Session, traffic: Traffic) -> Outcome {
    let shape = QpShape::default();
    let flow = |link: &Link| flow(link, session.size, traffic);
    match name {
        EXIT => abandon(session),
        _ if name == TRAFFIC[0] => flow(&Link::new(session, &shape)?),
        _ if name == TRAFFIC[1] => flow(&Connection::new(session, &shape)?.link),
        _ => crate::workload::passes::pass(name, session),
    }
}

fn abandon(session: &Session) -> Outcome {
    let connection = Connection::new(session, &QpShape::default())?;
    let pd = session.pd()?;
    let mr = Rc::new(session.mr(&pd, Access::READ_WRITE)?);
    let limits = session.limits;
    let srq = (limits.srq_requests > 0).then(|| Srq::new(&pd, 16));
    let mw = limits.has_memory_windows.then(|| Mw::new(&mr));
    let ah = (!limits.is_iwarp).then(|| Ah::new(&pd, &session.loopback()));
    forget((
        srq.transpose()?,
        mw.transpose()?,
        ah.transpose()?,
        mr,
        connection,
    ));
    Ok(())
}

/// Keeps writes in flight until one fails or `traffic` is over.
fn flow(link: &Link, size: usize, traffic: Traffic) -> Outcome {
    let region = || Mr::new(&link.pd, &Rc::new(Buffer::new(size)?), Access::READ_WRITE);
    let (source, target) = (region()?, region()?);
    let write = Operation::Write(target.remote(0));
    let post = || {
        link.client
            .qp
            .post_send(0, write, source.slice(0, size), true)
    };
    (0..IN_FLIGHT).try_for_each(|_| post())?;
    if traffic == Traffic::UntilStopped {
        reply(&Reply::Flowing);
        while !has_order() {
            link.client.await_completion()?;
            post()?;
        }
    }
    (0..IN_FLIGHT).try_for_each(|_| link.client.await_completion().map(drop))
}

fn has_order() -> bool {
    let input = std::io::stdin();
    let mut waiting = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
    poll(&mut waiting, PollTimeout::ZERO) != Ok(0)
}
