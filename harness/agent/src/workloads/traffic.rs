//! Workloads that keep data flowing.

use std::{os::fd::AsFd, rc::Rc};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rdmalab_verbs::{Access, Buffer, Mr, Operation, QpShape};

use super::{
    link::{Connection, Link},
    session::{Outcome, Session},
};

pub(crate) fn between_qps(session: &Session) -> Outcome {
    flow(&Link::new(session, &QpShape::default())?, session)
}

pub(crate) fn through_cm(session: &Session) -> Outcome {
    flow(
        &Connection::new(session, &QpShape::default())?.link,
        session,
    )
}

const IN_FLIGHT: usize = 8;

/// Keeps writes in flight until one fails or the agent says to stop. Without a fault under traffic
/// every pass makes the same writes, so that the nth call of a function is always the same call.
fn flow(link: &Link, session: &Session) -> Outcome {
    let size = session.size;
    let region = || Mr::new(&link.pd, &Rc::new(Buffer::new(size)?), Access::READ_WRITE);
    let (source, target) = (region()?, region()?);
    let write = Operation::Write(target.remote(0));
    let post = || {
        link.client
            .qp
            .post_send(0, write, source.slice(0, size), true)
    };
    (0..IN_FLIGHT).try_for_each(|_| post())?;
    if let Some(announce) = session.on_flow {
        announce();
        while !is_told_to_stop(PollTimeout::ZERO) {
            link.client.await_completion()?;
            post()?;
        }
    }
    (0..IN_FLIGHT).try_for_each(|_| link.client.await_completion().map(drop))
}

/// Whether the agent has sent its next order, which ends the flow.
pub(super) fn is_told_to_stop(limit: PollTimeout) -> bool {
    let input = std::io::stdin();
    let mut waiting = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
    poll(&mut waiting, limit) != Ok(0)
}
