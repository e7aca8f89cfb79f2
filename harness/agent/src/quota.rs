//! Bounds on what a tracer or a workload can send.

use std::{
    io::{BufRead, BufReader, Read},
    iter,
    sync::{
        OnceLock,
        atomic::{AtomicI64, Ordering},
    },
};

use rdmalab_protocol::{Flood, Size};

/// Keeping a line costs about so much, however short it is.
const LEAST_CHARGE: usize = 256;
/// A tracer may say so much more for each call that fails.
const PER_FAILURE: i64 = 4096;

/// How much a sender may still send.
pub(crate) struct Quota {
    sender: &'static str,
    limit: Size,
    left: AtomicI64,
    flood: OnceLock<Flood>,
}

impl Quota {
    pub(crate) fn new(sender: &'static str, limit: Size) -> Self {
        Self {
            sender,
            limit,
            left: AtomicI64::new(whole(limit)),
            flood: OnceLock::new(),
        }
    }

    /// Counts one line or one write.
    pub(crate) fn charge(&self, bytes: usize) -> Result<(), Flood> {
        let cost = bytes.max(LEAST_CHARGE) as i64;
        if self.left.fetch_sub(cost, Ordering::Relaxed) < cost {
            self.exceed(Flood::Total(self.sender, self.limit));
        }
        self.check()
    }

    /// Gives back room for the records of so many failed calls. It cannot be saved up, or a storm
    /// that was folded into a few records would pay for a later flood.
    pub(crate) fn allow(&self, failures: u32) {
        let (room, most) = (i64::from(failures) * PER_FAILURE, whole(self.limit));
        let refill = |left: i64| Some(most.min(left + room));
        let _ = (self.left).fetch_update(Ordering::Relaxed, Ordering::Relaxed, refill);
    }

    pub(crate) fn exceed(&self, flood: Flood) {
        self.flood.get_or_init(|| flood);
    }

    /// Fails from the moment that the sender passes a limit.
    pub(crate) fn check(&self) -> Result<(), Flood> {
        self.flood.get().map_or(Ok(()), |&flood| Err(flood))
    }
}

fn whole(limit: Size) -> i64 {
    limit.0.min(1 << 60) as i64
}

/// A stream's lines. They end with the first that is too long.
pub(crate) fn lines(
    stream: impl Read,
    sender: &'static str,
    longest: Size,
) -> impl Iterator<Item = Result<String, Flood>> {
    let (mut reader, mut is_flooded) = (BufReader::new(stream), false);
    iter::from_fn(move || {
        if is_flooded {
            return None;
        }
        let (mut bounded, mut bytes) = ((&mut reader).take(longest.0 as u64 + 1), Vec::new());
        bounded
            .read_until(b'\n', &mut bytes)
            .ok()
            .filter(|&length| length > 0)?;
        if bytes.len() > longest.0 && !bytes.ends_with(b"\n") {
            is_flooded = true;
            return Some(Err(Flood::Line(sender, longest)));
        }
        Some(Ok(String::from_utf8_lossy(bytes.trim_ascii_end()).into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_may_reach_the_limit_and_not_pass_it() {
        let read = Vec::from_iter(lines(&b"four\nfive!\nx\n"[..], "it", Size(4)));
        assert_eq!(read, [Ok("four".into()), Err(Flood::Line("it", Size(4)))]);
    }

    #[test]
    fn short_lines_count_and_failures_make_room_that_is_not_saved_up() {
        let quota = Quota::new("it", Size(1024));
        for _ in 0..100 {
            quota.charge(1000).unwrap();
            quota.allow(1_000_000);
        }
        let taken = iter::repeat(0).take_while(|&bytes| quota.charge(bytes).is_ok());
        assert_eq!(taken.count(), 4);
        quota.allow(1);
        assert_eq!(quota.check(), Err(Flood::Total("it", Size(1024))));
    }
}
