//! Steps of the control path: each makes something and destroys it.

use std::rc::Rc;

use rdmalab_protocol::workload::Control;
use rdmalab_verbs as verbs;
use rdmalab_verbs::{
    Access, Ah, Buffer, CompChannel, Context, Cq, Mr, Mw, Pd, Qp, QpShape, Srq, Transition,
};

use super::step::{Step, step};
use crate::workloads::{
    lifecycle,
    link::Connection,
    session::{Outcome, Session, Stop, require},
};

pub(crate) fn prepare(session: &Rc<Session>, which: Control, size: usize) -> Outcome<Step> {
    let (session, context) = (session.clone(), session.context.clone());
    let (pd, shape) = (session.pd()?, QpShape::default());
    Ok(match which {
        Control::RegMr => {
            let buffer = Rc::new(Buffer::new(size)?);
            step(move || Ok(Mr::new(&pd, &buffer, Access::READ_WRITE)?.destroy()?))
        }
        Control::AllocPd => step(move || Ok(Pd::new(&context)?.destroy()?)),
        Control::CreateQp => {
            let cq = session.cq()?;
            step(move || Ok(Qp::new(&pd, &cq, &shape)?.destroy()?))
        }
        Control::CreateCq => step(move || Ok(Cq::new(&context, 64, None)?.destroy()?)),
        Control::CreateSrq => {
            require(session.limits.srq_requests > 0, "shared receive queues")?;
            step(move || Ok(Srq::new(&pd, 16)?.destroy()?))
        }
        Control::CreateAh => {
            session.require_addressing()?;
            step(move || Ok(Ah::new(&pd, &session.loopback())?.destroy()?))
        }
        Control::AllocMw => {
            require(session.limits.has_memory_windows, "memory windows")?;
            let mr = Rc::new(session.mr(&pd, Access::LOCAL_WRITE.and(Access::MW_BIND))?);
            step(move || Ok(Mw::new(&mr)?.destroy()?))
        }
        Control::CreateCompChannel => step(move || Ok(CompChannel::new(&context)?.destroy()?)),
        Control::OpenDevice => step(move || Ok(Context::open(&session.port.device)?.destroy()?)),
        Control::QpBringUp => {
            session.require_addressing()?;
            let cq = session.cq()?;
            step(move || {
                let qp = Qp::new(&pd, &cq, &shape)?;
                session.bring_up(&qp, qp.number())?;
                Ok(qp.destroy()?)
            })
        }
        Control::CmConnect => step(move || Connection::new(&session, &shape)?.disconnect()),
        // libmlx5 would clear a CQ's 256 MiB before the kernel refused it.
        Control::ErrorPath if session.limits.is_connectx => {
            let user = session.mr(&pd, Access::LOCAL_WRITE)?;
            step(move || {
                let _in_use = &user;
                refusal(pd.destroy()).map(drop)
            })
        }
        Control::ErrorPath => step(move || refused_cq(&session).map(drop)),
        Control::ModifyQp => {
            session.require_addressing()?;
            let qp = Qp::new(&pd, &session.cq()?, &shape)?;
            step(move || {
                session.bring_up(&qp, qp.number())?;
                Ok(qp.modify(Transition::Reset)?)
            })
        }
        Control::Query => {
            let qp = Qp::new(&pd, &session.cq()?, &shape)?;
            step(move || {
                context.query_device()?;
                context.query_port(session.port.number)?;
                context.query_gid(session.port.number, session.port.gid_index.into())?;
                Ok(qp.query().map(drop)?)
            })
        }
        Control::ModifySrq => {
            // Software iWARP's library has no query_srq.
            let limits = session.limits;
            require(
                limits.srq_requests > 0 && !limits.is_iwarp,
                "queries of shared receive queues",
            )?;
            let srq = Srq::new(&pd, 16)?;
            step(move || Ok(srq.set_low_mark(0).and_then(|()| srq.query()).map(drop)?))
        }
        Control::ResizeCq => {
            let cq = session.cq()?;
            step(move || {
                cq.resize(256).and_then(|()| cq.resize(64))?;
                // On mlx5 a resize takes an entry, and only a poll tells the device that it is free again.
                Ok(cq.poll(1, drop).map(drop)?)
            })
        }
        Control::ReregMr => {
            let mr = session.mr(&pd, Access::READ_WRITE)?;
            step(move || {
                Ok(mr
                    .change_access(Access::LOCAL_WRITE)
                    .and_then(|()| mr.change_access(Access::READ_WRITE))?)
            })
        }
        Control::AttachMcast => {
            let qp = lifecycle::multicast_qp(&session)?;
            step(move || Ok(qp.visit_group(lifecycle::GROUP)?))
        }
        Control::GetCqEvent => {
            let channel = Rc::new(CompChannel::new(&context)?);
            let cq = Rc::new(Cq::new(&context, 16, Some(&channel))?);
            let qp = Qp::new(&pd, &cq, &shape)?;
            let mr = session.mr(&pd, Access::LOCAL_WRITE)?;
            step(move || {
                lifecycle::flush_a_receive(&session, &qp, &mr, (&cq, &channel))?;
                // The flushed receive is an error.
                let _ = cq.poll(1, drop);
                Ok(qp.modify(Transition::Reset)?)
            })
        }
    })
}

/// Asks for a CQ beyond the device's limit, and gives the errno that refused it.
pub(crate) fn refused_cq(session: &Session) -> Outcome<i32> {
    refusal(Cq::new(&session.context, session.limits.cq_entries + 1, None).map(drop))
}

/// Frees a PD that is in use, and gives the errno that refused it.
pub(crate) fn refused_dealloc(session: &Session) -> Outcome<i32> {
    let pd = session.pd()?;
    let _user = session.mr(&pd, Access::LOCAL_WRITE)?;
    refusal(pd.destroy())
}

fn refusal(outcome: verbs::Result<()>) -> Outcome<i32> {
    match outcome {
        Err(verbs::Error::Verb { errno, .. }) => Ok(errno),
        Err(other) => Err(other.into()),
        Ok(()) => Err(Stop::Corruption("a call that must fail succeeded".into())),
    }
}
