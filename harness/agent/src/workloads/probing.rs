//! Calls that libraries make to see what a device can do, expecting them to fail.

use rdmalab_verbs::{Qp, QpShape};

use super::session::{Outcome, Session};

/// Halves the inline size until a QP is created.
pub(crate) fn inline_probe(session: &Session) -> Outcome {
    let (pd, cq) = (session.pd()?, session.cq()?);
    let mut shape = QpShape {
        inline_bytes: 4096,
        ..QpShape::default()
    };
    loop {
        match Qp::new(&pd, &cq, &shape) {
            Ok(_) => return Ok(()),
            Err(error) if shape.inline_bytes == 0 => return Err(error.into()),
            Err(_) => shape.inline_bytes /= 2,
        }
    }
}

pub(crate) fn dmabuf_probe(session: &Session) -> Outcome {
    Ok(session.pd()?.probe_dmabuf()?)
}

pub(crate) fn ece_probe(session: &Session) -> Outcome {
    Ok(session.qp(&QpShape::default())?.probe_ece()?)
}
