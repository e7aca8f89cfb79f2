//! The workload that two hosts run together. The one with the lower address listens, and the other
//! writes to its memory and reads it back.

use std::{
    net::{Ipv4Addr, SocketAddr},
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

use rdmalab_verbs as verbs;
use rdmalab_verbs::{
    Access, Buffer, CmChannel, CmEvent, CmId, Context, Mr, Operation, Pd, QpShape, Remote,
};

use super::{
    link::End,
    session::{Outcome, Session, Stop, require},
    transfer::verify,
};

const PORT: u16 = 18_515;
/// How long to wait for the other host, and for lost packets to be sent again.
const PATIENCE: Duration = Duration::from_secs(60);
/// Lets the listener get there first: on iWARP, too early a call fails a verb.
const HEAD_START: Duration = Duration::from_secs(1);
const ROUNDS: u8 = 32;

pub(crate) fn pair(session: &Session) -> Outcome {
    let Some(peer) = session.port.peer_ipv4 else {
        return require(false, "a peer: give --peer-target");
    };
    session.require_ip()?;
    match session.port.ipv4 < peer {
        true => listen(session),
        false => call(session, peer),
    }
}

/// One side of the connection, with room for the two messages that it gets and the one that it sends.
struct Side {
    end: End,
    mail: Mr,
    pd: Rc<Pd>,
    id: Rc<CmId>,
}

impl Side {
    const LETTER: usize = Remote::BYTES;

    fn new(id: Rc<CmId>) -> Outcome<Self> {
        let pd = Rc::new(Pd::new(&Rc::new(Context::of(&id)?))?);
        let end = End::new(&pd, Some(&id), &QpShape::default())?;
        let side = Self {
            end,
            mail: region(&pd, 2 * Self::LETTER)?,
            pd,
            id,
        };
        (0..2).try_for_each(|_| side.end.qp.post_recv(0, side.mail.slice(0, Self::LETTER)))?;
        Ok(side)
    }

    fn post(&self, letter: [u8; Self::LETTER]) -> Outcome {
        self.mail.buffer().write(Self::LETTER, &letter);
        let slice = self.mail.slice(Self::LETTER, Self::LETTER);
        Ok(self.end.qp.post_send(0, Operation::Send, slice, true)?)
    }

    fn letter(&self) -> [u8; Self::LETTER] {
        let mut letter = [0; Self::LETTER];
        self.mail.buffer().read(0, &mut letter);
        letter
    }

    fn await_completions(&self, count: usize) -> Outcome {
        let (began, mut left) = (Instant::now(), count);
        while left > 0 {
            left -= self.end.cq.poll(left, drop)?;
            if began.elapsed() > PATIENCE {
                return Err(verbs::Error::Timeout("completion").into());
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn transfer(&self, operation: Operation, local: &Mr) -> Outcome {
        let whole = local.slice(0, local.buffer().size());
        self.end.qp.post_send(0, operation, whole, true)?;
        self.await_completions(1)
    }
}

fn region(pd: &Rc<Pd>, size: usize) -> Outcome<Mr> {
    Ok(Mr::new(
        pd,
        &Rc::new(Buffer::new(size)?),
        Access::READ_WRITE,
    )?)
}

/// Round 0 is memory that nobody has written.
fn pattern(round: u8, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    if round > 0 {
        fastrand::Rng::with_seed(round.into()).fill(&mut bytes);
    }
    bytes
}

fn listen(session: &Session) -> Outcome {
    let events = Rc::new(CmChannel::new()?);
    let listener = CmId::new(&events)?;
    listener.bind(SocketAddr::new(session.port.ipv4.into(), PORT))?;
    listener.listen()?;
    let request = events.expect(CmEvent::ConnectRequest, PATIENCE)?;
    let side = Side::new(Rc::new(request.ok_or(verbs::Error::Destroyed)?))?;
    let target = region(&side.pd, session.size)?;
    side.id.accept(session.limits.reads_in_flight)?;
    events.expect(CmEvent::Established, PATIENCE)?;
    // On iWARP the caller must speak first.
    side.await_completions(1)?;
    side.post(target.remote(0).to_bytes())?;
    side.await_completions(2)?;
    verify(&target, 0, &pattern(side.letter()[0], session.size))?;
    events.expect(CmEvent::Disconnected, PATIENCE)?;
    Ok(side.id.disconnect()?)
}

fn call(session: &Session, peer: Ipv4Addr) -> Outcome {
    let began = Instant::now();
    let (side, events) = loop {
        thread::sleep(HEAD_START);
        match connect(session, peer) {
            Err(Stop::Verbs(verbs::Error::Event { .. })) if began.elapsed() < PATIENCE => {}
            outcome => break outcome?,
        }
    };
    side.post([0; Side::LETTER])?;
    side.await_completions(2)?;
    let (target, mut last) = (Remote::from_bytes(side.letter()), 0);
    for round in 1..=ROUNDS {
        // A registration that fails has been recorded, and costs only its round.
        let Ok(local) = region(&side.pd, session.size) else {
            continue;
        };
        let sent = pattern(round, session.size);
        local.buffer().write(0, &sent);
        side.transfer(Operation::Write(target), &local)?;
        local.buffer().write(0, &pattern(0, session.size));
        side.transfer(Operation::Read(target), &local)?;
        verify(&local, 0, &sent)?;
        last = round;
    }
    side.post([last; Side::LETTER])?;
    side.await_completions(1)?;
    side.id.disconnect()?;
    Ok(events.expect(CmEvent::Disconnected, PATIENCE).map(drop)?)
}

fn connect(session: &Session, peer: Ipv4Addr) -> Outcome<(Side, Rc<CmChannel>)> {
    let events = Rc::new(CmChannel::new()?);
    let id = Rc::new(CmId::new(&events)?);
    id.resolve_address(session.port.ipv4.into(), SocketAddr::new(peer.into(), PORT))?;
    events.expect(CmEvent::AddressResolved, PATIENCE)?;
    id.resolve_route()?;
    events.expect(CmEvent::RouteResolved, PATIENCE)?;
    let side = Side::new(id)?;
    side.id.connect(session.limits.reads_in_flight)?;
    events.expect(CmEvent::Established, PATIENCE)?;
    Ok((side, events))
}
