//! Transfers and connections that fail in a completion or an event, though every call succeeds.

use std::{net::SocketAddr, rc::Rc, time::Duration};

use rdmalab_protocol::workload::{Mistake, Spec, Wire};
use rdmalab_verbs as verbs;
use rdmalab_verbs::{
    Access, Buffer, CmChannel, CmEvent, CmId, Cq, Mr, Operation, Path, Pd, Qp, QpShape, Transition,
    monotonic_ns,
};
use rdmatrace_model::completion as names;

use super::{
    link::{Connection, End},
    session::{Outcome, PATIENCE, Session, Stop},
};

/// Soft-RoCE takes 7, which most programs give, to mean for ever.
const RETRIES: u8 = 3;
const BURST: u32 = 8;
/// Far more than it takes for a link to count as busy.
const STREAM: u32 = 128;
const LONGEST_STREAM: Duration = Duration::from_secs(30);
/// The kernel passes a lost carrier on up to a second late.
const EVENT_PATIENCE: Duration = Duration::from_secs(3);
const UNUSED_PORT: u16 = 9;

/// Turns the failures that no call returns into their names.
fn named(outcome: Outcome) -> Outcome<Option<&'static str>> {
    let name = match &outcome {
        Err(Stop::Verbs(verbs::Error::Completion { status, .. })) => {
            names::status((*status).into())
        }
        Err(Stop::Verbs(verbs::Error::Event { got, .. })) => names::cm_event(got),
        _ => None,
    };
    if name.is_some() {
        Ok(name)
    } else {
        outcome.map(|()| None)
    }
}

fn report(names: impl IntoIterator<Item = &'static str>) -> Outcome {
    match Vec::from_iter(names) {
        none if none.is_empty() => Ok(()),
        names => Err(Stop::Reported(names)),
    }
}

pub(crate) fn connect(session: &Session, spec: &Spec) -> Outcome {
    if spec.request.mistake != Some(Mistake::NoListener) {
        return report(named(
            Connection::new(session, &QpShape::default()).and_then(Connection::disconnect),
        )?);
    }
    let events = Rc::new(CmChannel::new()?);
    let id = Rc::new(CmId::new(&events)?);
    id.resolve_address(
        session.port.ipv4.into(),
        SocketAddr::new(session.port.ipv4.into(), UNUSED_PORT),
    )?;
    events.expect(CmEvent::AddressResolved, PATIENCE)?;
    id.resolve_route()?;
    events.expect(CmEvent::RouteResolved, PATIENCE)?;
    let context = Rc::new(verbs::Context::of(&id)?);
    let (pd, cq) = (
        Rc::new(Pd::new(&context)?),
        Rc::new(Cq::new(&context, 16, None)?),
    );
    let _qp = Qp::managed(&id, &pd, &cq, &QpShape::default())?;
    id.connect(session.limits.reads_in_flight)?;
    let answer = events.expect(CmEvent::Established, PATIENCE);
    report(named(answer.map(drop).map_err(Stop::from))?)
}

/// One end of a connection, with a region to send from or receive into.
struct Party {
    end: End,
    mr: Mr,
}

impl Party {
    fn new(session: &Session, entries: u32, access: Access) -> Outcome<Self> {
        let (pd, cq) = (
            session.pd()?,
            Rc::new(Cq::new(&session.context, entries, None)?),
        );
        Ok(Self {
            mr: Mr::new(&pd, &Rc::new(Buffer::new(session.size)?), access)?,
            end: End {
                qp: Qp::new(&pd, &cq, &QpShape::default())?,
                cq,
            },
        })
    }

    fn connect(&self, session: &Session, peer: &Self, far: &Session, access: Access) -> Outcome {
        let near = session.loopback();
        let path = Path {
            global: near.global.map(|(index, _)| (index, far.gid)),
            ..near
        };
        let qp = &self.end.qp;
        qp.modify(Transition::Init {
            port: path.port,
            access,
        })?;
        qp.modify(session.ready_to_receive(path, peer.end.qp.number()))?;
        Ok(qp.modify(Transition::ReadyToGiveUp { retries: RETRIES })?)
    }
}

pub(crate) fn transfer(session: &Session, spec: &Spec) -> Outcome {
    session.require_addressing()?;
    let mistake = spec.request.mistake.unwrap_or(Mistake::None);
    let opened = spec
        .wiring
        .far
        .as_ref()
        .map(|port| Session::open(port, session.size))
        .transpose()?;
    let far = opened.as_ref().unwrap_or(session);
    let client = Party::new(session, 64, Access::LOCAL_WRITE)?;
    let server = match mistake {
        Mistake::SmallCq => Party::new(far, 1, Access::READ_WRITE)?,
        Mistake::NoRemoteAccess => Party::new(far, 64, Access::LOCAL_WRITE)?,
        _ => Party::new(far, 64, Access::READ_WRITE)?,
    };
    let granted = if mistake == Mistake::NoQpAccess {
        Access::LOCAL_WRITE
    } else {
        Access::READ_WRITE
    };
    client.connect(session, &server, far, Access::READ_WRITE)?;
    server.connect(far, &client, session, granted)?;

    let size = session.size;
    let sent = vec![0x5a; size];
    client.mr.buffer().write(0, &sent);
    let (source, target) = (client.mr.slice(0, size), server.mr.remote(0));
    let is_send = spec.name == "send";
    for _ in (0..BURST).filter(|_| is_send && mistake != Mistake::NoReceive) {
        server.end.qp.post_recv(0, server.mr.slice(0, size))?;
    }
    match mistake {
        Mistake::PeerGone => server.end.qp.destroy()?,
        Mistake::StaleLocalKey => client.mr.destroy()?,
        Mistake::StaleReceiveKey | Mistake::StaleRemoteKey => server.mr.destroy()?,
        _ => {}
    }

    let link = spec.conditions.link;
    let until_ns = monotonic_ns() + LONGEST_STREAM.as_nanos() as u64;
    let goes_on = |done: &u32| match link {
        None => *done < BURST,
        Some(Wire::Up) => *done < STREAM,
        Some(Wire::Lost | Wire::Dropping) => monotonic_ns() < until_ns,
    };
    let status = named((0..).take_while(goes_on).try_for_each(|_| {
        let operation = match mistake {
            // Soft-RoCE reports a request that fails before it is sent as flushed. A read's key is
            // checked when the answer comes.
            Mistake::StaleLocalKey => Operation::Read(target),
            _ if is_send => Operation::Send,
            _ => Operation::Write(target),
        };
        client.end.qp.post_send(0, operation, source, true)?;
        client.end.await_completion().map(drop)
    }))?;
    let patience = if link == Some(Wire::Lost) {
        EVENT_PATIENCE
    } else {
        Duration::ZERO
    };
    let event = session.context.next_event(patience)?;
    report(
        event
            .and_then(|event| names::event(event.into()))
            .into_iter()
            .chain(status),
    )?;
    super::transfer::verify(&server.mr, 0, &sent)
}
