//! Workloads for the verbs that only mlx5 has.

use std::os::fd::AsFd;

use rdmalab_verbs::{Access, Buffer, DeviceMemory, Devx, Wq, flow, refusal};

use super::{
    lifecycle::new_raw_qp,
    session::{Outcome, Session, require},
};

fn require_connectx(session: &Session) -> Outcome {
    require(session.limits.is_connectx, "mlx5's verbs")
}

pub(crate) fn rereg(session: &Session) -> Outcome {
    require_connectx(session)?;
    let mut mr = session.mr(&session.pd()?, Access::LOCAL_WRITE)?;
    Ok(mr.register_again(Access::READ_WRITE)?)
}

/// The driver's cache has no key for such a region, so the driver makes one, and another when the rights change.
pub(crate) fn uncached_mr(session: &Session) -> Outcome {
    require_connectx(session)?;
    let mut mr = session.mr(
        &session.pd()?,
        Access::LOCAL_WRITE.and(Access::RELAXED_ORDERING),
    )?;
    Ok(mr.register_again(Access::READ_WRITE)?)
}

pub(crate) fn cq_moderation(session: &Session) -> Outcome {
    require_connectx(session)?;
    Ok(session.cq()?.moderate()?)
}

fn ready_wq(session: &Session) -> Outcome<Wq> {
    require_connectx(session)?;
    require(session.info.is_ethernet, "work queues")?;
    let wq = Wq::new(&session.pd()?, &session.cq()?)?;
    wq.make_ready()?;
    Ok(wq)
}

pub(crate) fn wq(session: &Session) -> Outcome {
    ready_wq(session).map(drop)
}

pub(crate) fn rss(session: &Session) -> Outcome {
    Ok(ready_wq(session)?.spread_frames(false)?)
}

pub(crate) fn flow(session: &Session) -> Outcome {
    Ok(flow::steer(&new_raw_qp(session)?, session.port.number)?)
}

pub(crate) fn direct_flow(session: &Session) -> Outcome {
    Ok(flow::steer_directly(&new_raw_qp(session)?)?)
}

pub(crate) fn steering_anchor(session: &Session) -> Outcome {
    require_connectx(session)?;
    require(session.info.is_ethernet, "flow steering")?;
    Ok(flow::anchor(&session.context)?)
}

pub(crate) fn devx_commands(session: &Session) -> Outcome {
    require_connectx(session)?;
    Ok(Devx::open(&session.port.device)?.send_each_kind_of_command()?)
}

pub(crate) fn ask_for_options(session: &Session) -> Outcome {
    require_connectx(session)?;
    if session.info.is_ethernet {
        flow::ask_for_odd_rules(&new_raw_qp(session)?, session.port.number)?;
        ready_wq(session)?.spread_frames(true)?;
    }
    let mr = session.mr(&session.pd()?, Access::LOCAL_WRITE)?;
    Ok(refusal::ask_for_options_of_mlx5(
        &mr,
        &*session.cq()?,
        session.port.number,
    )?)
}

pub(crate) fn device_memory(session: &Session) -> Outcome {
    require_connectx(session)?;
    Ok(DeviceMemory::new(&session.pd()?).map(drop)?)
}

pub(crate) fn devx(session: &Session) -> Outcome {
    require_connectx(session)?;
    let devx = Devx::open(&session.port.device)?;
    let (object, _memory) = (devx.object()?, devx.memory(Buffer::new(session.size)?)?);
    let what = "make an eventfd";
    let eventfd = nix::sys::eventfd::EventFd::new();
    let eventfd = eventfd.map_err(|errno| rdmalab_verbs::Error::Host { what, errno })?;
    devx.channel()?.subscribe(&object, eventfd.as_fd())?;
    Ok(())
}

pub(crate) fn older_mlx5(session: &Session) -> Outcome {
    require_connectx(session)?;
    Ok(rdmalab_verbs::older_mlx5::map_doorbells(&session.context)?)
}
