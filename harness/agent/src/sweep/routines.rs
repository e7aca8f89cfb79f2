//! The workloads that only a sweep runs.

use std::{
    mem::forget,
    net::{Ipv4Addr, SocketAddr},
    os::fd::AsFd,
    rc::Rc,
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rdmalab_protocol::sweep::{EXIT, HELD, REFUSALS, TRAFFIC, TWO_DEVICES};
use rdmalab_verbs::{
    Access, Ah, Buffer, CmChannel, CmId, Cq, DeviceMemory, Devx, Mr, Mw, Operation, Pd, Qp,
    QpShape, Srq, Transition, Transport, Wq, older_mlx5, refusal,
};

use super::message::{Reply, Traffic, reply};
use crate::workload::{
    lifecycle::GROUP,
    link::{Connection, Link},
    session::{Outcome, Session, require},
};

const IN_FLIGHT: usize = 8;
/// More QPs than a software driver lets join one group.
const CROWD: usize = 64;

pub(crate) fn run(name: &str, session: &Session, traffic: Traffic) -> Outcome {
    let shape = QpShape::default();
    let flow = |link: &Link| flow(link, session.size, traffic);
    match name {
        EXIT => Objects::new(session).map(forget),
        HELD => hold(session, traffic),
        REFUSALS => ask_too_much(session),
        TWO_DEVICES => listen_everywhere(session),
        "rereg" | "wq" | "device_memory" | "devx" | "older_mlx5" => on_connectx(name, session),
        _ if name == TRAFFIC[0] => flow(&Link::new(session, &shape)?),
        _ if name == TRAFFIC[1] => flow(&Connection::new(session, &shape)?.link),
        _ => crate::workload::passes::pass(name, session),
    }
}

/// One object of each kind, in the order in which they are destroyed.
struct Objects {
    srq: Option<Srq>,
    _mw: Option<Mw>,
    _ah: Option<Ah>,
    mr: Rc<Mr>,
    connection: Connection,
}

impl Objects {
    fn new(session: &Session) -> Outcome<Self> {
        let connection = Connection::new(session, &QpShape::default())?;
        let pd = session.pd()?;
        let mr = Rc::new(session.mr(&pd, Access::READ_WRITE)?);
        let limits = session.limits;
        let srq = (limits.srq_requests > 0).then(|| Srq::new(&pd, 16));
        let mw = limits.has_memory_windows.then(|| Mw::new(&mr));
        let ah = (!limits.is_iwarp).then(|| Ah::new(&pd, &session.loopback()));
        Ok(Self {
            srq: srq.transpose()?,
            _mw: mw.transpose()?,
            _ah: ah.transpose()?,
            mr,
            connection,
        })
    }
}

/// Every use is tried, whatever became of the one before.
fn hold(session: &Session, traffic: Traffic) -> Outcome {
    let held = Objects::new(session)?;
    if traffic == Traffic::UntilStopped {
        reply(&Reply::Flowing);
        has_order(PollTimeout::NONE);
    }
    let (link, slice) = (&held.connection.link, held.mr.slice(0, 1));
    let uses = [
        link.client.qp.query().map(drop),
        link.client.cq.request_event(),
        held.srq
            .iter()
            .try_for_each(|srq| srq.post_recv(0, slice).and(srq.set_low_mark(1))),
        link.server.qp.modify(Transition::Error),
        session.context.query_port(session.port.number).map(drop),
    ];
    let made = session.qp(&QpShape::default()).map(drop);
    uses.into_iter().try_for_each(|outcome| outcome)?;
    made
}

/// The kernel makes a listener of its own on each device.
fn listen_everywhere(session: &Session) -> Outcome {
    let devices = std::fs::read_dir(crate::system::SYSFS).map_or(0, Iterator::count);
    require(devices > 1, "a second device beside it")?;
    session.require_ip()?;
    let id = CmId::new(&Rc::new(CmChannel::new()?))?;
    id.bind(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0))?;
    Ok(id.listen()?)
}

fn ask_too_much(session: &Session) -> Outcome {
    let pd = session.pd()?;
    refusal::map_no_queue(&session.context)?;
    refusal::register_again(&session.mr(&pd, Access::REMOTE_READ)?)?;
    if session.limits.srq_requests > 0 {
        let (mr, srq) = (session.mr(&pd, Access::LOCAL_WRITE)?, Srq::new(&pd, 16)?);
        (0..8).try_for_each(|id| srq.post_recv(id, mr.slice(0, 1)))?;
        refusal::shrink(&srq)?;
    }
    let cq = session.cq()?;
    refusal::ask_for_extensions(&Qp::new(&pd, &cq, &QpShape::default())?, &cq)?;
    overflow_by_flushing(session, &pd)?;
    if session.limits.is_iwarp || !session.info.is_ethernet {
        return Ok(());
    }
    let datagrams = QpShape {
        transport: Transport::Ud,
        ..QpShape::default()
    };
    let qps = (0..CROWD).map(|_| Qp::new(&pd, &cq, &datagrams));
    Ok(refusal::crowd(&qps.collect::<Result<Vec<_>, _>>()?, GROUP)?)
}

/// Flushes more receives than their CQ holds.
fn overflow_by_flushing(session: &Session, pd: &Rc<Pd>) -> Outcome {
    let cq = Rc::new(Cq::new(&session.context, 1, None)?);
    let (qp, mr) = (
        Qp::new(pd, &cq, &QpShape::default())?,
        session.mr(pd, Access::LOCAL_WRITE)?,
    );
    qp.modify(Transition::Init {
        port: session.port.number,
        access: Access::LOCAL_WRITE,
    })?;
    (0..8).try_for_each(|id| qp.post_recv(id, mr.slice(0, 1)))?;
    Ok(qp.modify(Transition::Error)?)
}

fn on_connectx(name: &str, session: &Session) -> Outcome {
    require(session.limits.is_connectx, "mlx5's verbs")?;
    match name {
        "rereg" => session
            .mr(&session.pd()?, Access::LOCAL_WRITE)?
            .register_again(Access::READ_WRITE)?,
        "wq" => {
            require(session.info.is_ethernet, "work queues")?;
            Wq::new(&session.pd()?, &session.cq()?)?.make_ready()?;
        }
        "device_memory" => drop(DeviceMemory::new(&session.pd()?)?),
        "devx" => {
            let devx = Devx::open(&session.port.device)?;
            let (object, _memory) = (devx.object()?, devx.memory(Buffer::new(session.size)?)?);
            let what = "make an eventfd";
            let eventfd = nix::sys::eventfd::EventFd::new();
            let eventfd = eventfd.map_err(|errno| rdmalab_verbs::Error::Host { what, errno })?;
            devx.channel()?.subscribe(&object, eventfd.as_fd())?;
        }
        _ => older_mlx5::map_doorbells(&session.context)?,
    }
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
        while !has_order(PollTimeout::ZERO) {
            link.client.await_completion()?;
            post()?;
        }
    }
    (0..IN_FLIGHT).try_for_each(|_| link.client.await_completion().map(drop))
}

fn has_order(limit: PollTimeout) -> bool {
    let input = std::io::stdin();
    let mut waiting = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
    poll(&mut waiting, limit) != Ok(0)
}
