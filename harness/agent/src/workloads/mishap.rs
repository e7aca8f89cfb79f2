//! Transfers and connections that fail in a completion or an event, though every call succeeds.

use std::{
    collections::HashSet,
    net::SocketAddr,
    rc::Rc,
    time::{Duration, Instant},
};

use rdmalab_protocol::workload::{Mistake, Spec, Wire};
use rdmalab_verbs as verbs;
use rdmalab_verbs::{
    Access, Buffer, CmChannel, CmEvent, CmId, Cq, Mr, Operation, Path, Pd, Qp, QpShape, Transition,
};
use rdmatrace_model::completion as names;

use super::{
    link::{Connection, End, Link},
    session::{Outcome, PATIENCE, Session, Stop, require},
};

/// Soft-RoCE takes 7, which most programs give, to mean for ever.
const RETRIES: u8 = 3;
const BURST: u32 = 8;
/// Far more than it takes for a link to count as busy.
const STREAM: u32 = 128;
const LONGEST_STREAM: Duration = Duration::from_secs(30);
/// The kernel passes a lost carrier on up to a second late.
const EVENT_PATIENCE: Duration = Duration::from_secs(3);
/// An event can trail the completion, or the other end's event, that it goes with.
const EVENT_DELAY: Duration = Duration::from_millis(500);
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
    let pd = Rc::new(Pd::new(&context)?);
    let cq = Rc::new(Cq::new(&context, 16, None)?);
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
        let pd = session.pd()?;
        let cq = Rc::new(Cq::new(&session.context, entries, None)?);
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
    let mistake = spec.request.mistake.unwrap_or(Mistake::None);
    let rights = if mistake == Mistake::NoRemoteAccess {
        Access::LOCAL_WRITE
    } else {
        Access::READ_WRITE
    };
    if session.limits.is_iwarp {
        require(
            !matches!(mistake, Mistake::SmallCq | Mistake::NoQpAccess),
            "QPs that a program sets up by itself",
        )?;
        let connection = Connection::new(session, &QpShape::default())?;
        let Link {
            client, server, pd, ..
        } = &connection.link;
        let source = session.mr(pd, Access::LOCAL_WRITE)?;
        let target = session.mr(pd, rights)?;
        let moved = stream((client, &source), (server, &target), spec);
        return conclude(moved, server, &[pd.context()], spec).and_then(|()| verify(&target));
    }
    let opened = spec
        .wiring
        .far
        .as_ref()
        .map(|port| Session::open(port, session.size))
        .transpose()?;
    let far = opened.as_ref().unwrap_or(session);
    let client = Party::new(session, 64, Access::LOCAL_WRITE)?;
    let server = Party::new(
        far,
        if mistake == Mistake::SmallCq { 1 } else { 64 },
        rights,
    )?;
    let granted = if mistake == Mistake::NoQpAccess {
        Access::LOCAL_WRITE
    } else {
        Access::READ_WRITE
    };
    let moved = (client.connect(session, &server, far, Access::READ_WRITE))
        .and_then(|()| server.connect(far, &client, session, granted))
        .and_then(|()| stream((&client.end, &client.mr), (&server.end, &server.mr), spec));
    conclude(moved, &server.end, &[&session.context, &far.context], spec)?;
    verify(&server.mr)
}

const PATTERN: u8 = 0x5a;

fn verify(target: &Mr) -> Outcome {
    super::transfer::verify(target, 0, &vec![PATTERN; target.buffer().size()])
}

/// Makes the mistake, and sends until a request fails.
fn stream((client, source): (&End, &Mr), (server, target): (&End, &Mr), spec: &Spec) -> Outcome {
    let mistake = spec.request.mistake.unwrap_or(Mistake::None);
    let size = source.buffer().size();
    source.buffer().write(0, &vec![PATTERN; size]);
    let (local, remote, is_send) = (source.slice(0, size), target.remote(0), spec.name == "send");
    let room = if mistake == Mistake::ShortReceive {
        size / 2
    } else {
        size
    };
    for _ in (0..BURST).filter(|_| is_send && mistake != Mistake::NoReceive) {
        server.qp.post_recv(0, target.slice(0, room))?;
    }
    match mistake {
        Mistake::PeerGone => server.qp.destroy()?,
        Mistake::StaleLocalKey => source.destroy()?,
        Mistake::StaleReceiveKey | Mistake::StaleRemoteKey => target.destroy()?,
        _ => {}
    }
    let began = Instant::now();
    let goes_on = |done: &u32| match spec.conditions.link {
        None => *done < BURST,
        Some(Wire::Up) => *done < STREAM,
        Some(Wire::Flapping) => began.elapsed() < EVENT_PATIENCE,
        Some(Wire::Lost | Wire::Dropping) => began.elapsed() < LONGEST_STREAM,
    };
    let operation = match mistake {
        // Soft-RoCE reports a request that fails before it is sent as flushed. A read's key is
        // checked when the answer comes.
        Mistake::StaleLocalKey => Operation::Read(remote),
        _ if is_send => Operation::Send,
        _ => Operation::Write(remote),
    };
    (0..).take_while(goes_on).try_for_each(|_| {
        client.qp.post_send(0, operation, local, true)?;
        client.await_completion().map(drop)
    })
}

/// Reports all that either end can learn: a tracer that says more has invented it.
fn conclude(
    moved: Outcome,
    server: &End,
    contexts: &[&Rc<verbs::Context>],
    spec: &Spec,
) -> Outcome {
    let (status, link) = (named(moved), spec.conditions.link);
    let is_mistaken = spec
        .request
        .mistake
        .is_some_and(|mistake| mistake != Mistake::None);
    let mut patience = match link {
        Some(Wire::Lost | Wire::Flapping) => EVENT_PATIENCE,
        _ if is_mistaken || !matches!(status, Ok(None)) => EVENT_DELAY,
        _ => Duration::ZERO,
    };
    let mut seen = Vec::new();
    for context in contexts {
        // A dead device gives its last event, and then an error.
        while let Ok(Some(event)) = context.next_event(patience) {
            let notice = names::notice(event).filter(|_| link == Some(Wire::Flapping));
            seen.extend(names::event(event.into()).or(notice));
            if seen.last() == Some(&"DEVICE_FATAL") {
                break;
            } else if link != Some(Wire::Flapping) && !seen.is_empty() {
                patience = EVENT_DELAY;
            }
        }
        patience = Duration::ZERO;
    }
    seen.extend(status.as_ref().ok().copied().flatten());
    let arrived = (0..BURST)
        .filter_map(|_| named(server.cq.poll(1, drop).map(drop).map_err(Stop::from)).ok()?);
    seen.extend(arrived.filter(|&name| name != names::FLUSH));
    let mut known = HashSet::new();
    seen.retain(|name| known.insert(*name));
    report(seen).and(status.map(drop))
}
