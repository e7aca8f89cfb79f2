//! Workloads for the verbs that only mlx5 has.

use std::os::fd::AsFd;

use rdmalab_verbs::{Access, Buffer, DeviceMemory, Devx, Wq};

use super::session::{Outcome, Session, require};

fn require_connectx(session: &Session) -> Outcome {
    require(session.limits.is_connectx, "mlx5's verbs")
}

pub(crate) fn rereg(session: &Session) -> Outcome {
    require_connectx(session)?;
    let mut mr = session.mr(&session.pd()?, Access::LOCAL_WRITE)?;
    Ok(mr.register_again(Access::READ_WRITE)?)
}

pub(crate) fn wq(session: &Session) -> Outcome {
    require_connectx(session)?;
    require(session.info.is_ethernet, "work queues")?;
    Wq::new(&session.pd()?, &session.cq()?)?.make_ready()?;
    Ok(())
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
