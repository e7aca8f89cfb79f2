//! Which objects exist, who owns each, and what each needs.

use std::collections::BTreeMap;

use rdmalab_protocol::Result;
use rdmatrace_model::firmware::Status;

use crate::bus::BAR_BYTES;

pub(crate) type Outcome<T = ()> = Result<T, Status>;

/// The end of the BAR is device memory, and the pages before it are UARs.
pub(crate) const DEVICE_MEMORY_BYTES: u64 = 128 << 10;
/// The owner of what the driver makes for itself, and of what all contexts share.
const PUBLIC: [u64; 2] = [0, 0xffff];

macro_rules! kinds {
    ($($kind:ident $create:literal $name:literal $numbers:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Kind {
            $($kind,)*
        }

        impl Kind {
            /// The kind that a command creates, destroys, queries or modifies.
            pub(crate) fn of(command: &str) -> Option<Self> {
                match command.split_once('_')?.1 {
                    $($create => Some(Self::$kind),)*
                    _ => None,
                }
            }

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            /// Their count is the kind's limit.
            fn numbers(self) -> std::ops::Range<u64> {
                match self {
                    $(Self::$kind => $numbers,)*
                }
            }
        }
    };
}

// The driver looks up QPs, SQs and RQs in one table, and both kinds of SRQ in another.
kinds! {
    Context "UCTX" "user context" 1..1 << 12,
    Uar "UAR" "UAR" 16..(BAR_BYTES - DEVICE_MEMORY_BYTES) >> 12,
    Pd "PD" "PD" 1..1 << 16,
    Key "MKEY" "memory key" 0x10..1 << 17,
    Umem "UMEM" "umem" 1..1 << 16,
    DeviceMemory "MEMIC" "block of device memory" 1..1 << 12,
    Eq "EQ" "EQ" 4..64,
    Cq "CQ" "CQ" 0x10..1 << 16,
    Qp "QP" "QP" 0x40..1 << 16,
    Sq "SQ" "SQ" 1 << 16..1 << 17,
    Rq "RQ" "RQ" 1 << 17..3 << 16,
    Rmp "RMP" "SRQ" 1..1 << 12,
    XrcSrq "XRC_SRQ" "XRC SRQ" 1 << 12..1 << 13,
    Xrcd "XRCD" "XRC domain" 1..1 << 12,
    Counters "Q_COUNTER" "counter set" 1..256,
    Domain "TRANSPORT_DOMAIN" "transport domain" 1..1 << 12,
    Tis "TIS" "TIS" 1..1 << 12,
    Tir "TIR" "TIR" 1..1 << 12,
    Rqt "RQT" "RQ table" 1..1 << 12,
    FlowTable "FLOW_TABLE" "flow table" 1..1 << 12,
    FlowGroup "FLOW_GROUP" "flow group" 1..1 << 12,
    FlowCounter "FLOW_COUNTER" "flow counter" 1..1 << 12,
    Rewrite "MODIFY_HEADER_CONTEXT" "header rewrite" 1..1 << 12,
    Reformat "PACKET_REFORMAT_CONTEXT" "packet reformat" 1..1 << 12,
}

pub(crate) type Id = (Kind, u64);

struct Object {
    owner: u64,
    /// Counts every object ever made.
    serial: u64,
    needs: Vec<Id>,
    users: u64,
}

#[derive(Default)]
pub(crate) struct Objects {
    all: BTreeMap<Id, Object>,
    /// How many of each kind exist, and where the search for a free number goes on.
    tallies: BTreeMap<Kind, (u64, u64)>,
    made: u64,
    mark: u64,
    /// How many objects of each kind from before the mark have been destroyed since.
    retired: BTreeMap<Kind, u64>,
}

impl Objects {
    /// Whether `owner` may use the object.
    pub(crate) fn check(&self, id: Id, owner: u64) -> Outcome {
        let may_use = |object: &&Object| {
            owner == 0 || object.owner == owner || PUBLIC.contains(&object.owner)
        };
        self.all
            .get(&id)
            .filter(may_use)
            .map(drop)
            .ok_or(Status::BAD_RESOURCE)
    }

    /// Gives the new object's number. Numbers go round, so that a stale one is seldom in use.
    pub(crate) fn create(&mut self, kind: Kind, owner: u64, needs: Vec<Id>) -> Outcome<u64> {
        if !PUBLIC.contains(&owner) {
            self.check((Kind::Context, owner), 0)?;
        }
        needs.iter().try_for_each(|&id| self.check(id, owner))?;
        let (numbers, (count, next)) = (kind.numbers(), self.tallies.entry(kind).or_default());
        let from = numbers.start.max(*next);
        let mut candidates = (from..numbers.end).chain(numbers.start..from);
        let free = candidates.find(|&number| !self.all.contains_key(&(kind, number)));
        let number = free.ok_or(Status::LIMITS_EXCEEDED)?;
        (*count, *next) = (*count + 1, number + 1);
        self.made += 1;
        let object = Object {
            owner,
            serial: self.made,
            needs: Vec::new(),
            users: 0,
        };
        self.all.insert((kind, number), object);
        self.set_needs((kind, number), needs);
        Ok(number)
    }

    pub(crate) fn destroy(&mut self, id: Id, owner: u64) -> Outcome {
        self.check(id, owner)?;
        if self.all[&id].users > 0 {
            return Err(Status::BAD_RESOURCE_STATE);
        }
        self.set_needs(id, Vec::new());
        let is_old = self
            .all
            .remove(&id)
            .is_some_and(|object| object.serial <= self.mark);
        *self.retired.entry(id.0).or_default() += u64::from(is_old);
        self.tallies.entry(id.0).or_default().0 -= 1;
        Ok(())
    }

    /// What does not exist is not needed.
    pub(crate) fn set_needs(&mut self, id: Id, mut needs: Vec<Id>) {
        needs.retain(|need| self.all.contains_key(need));
        let Some(object) = self.all.get_mut(&id) else {
            return;
        };
        let old = std::mem::replace(&mut object.needs, needs.clone());
        for (ids, change) in [(needs, 1), (old, -1)] {
            for id in ids {
                (self.all.entry(id))
                    .and_modify(|it| it.users = it.users.saturating_add_signed(change));
            }
        }
    }

    pub(crate) fn count(&self, kind: Kind) -> u64 {
        self.tallies.get(&kind).map_or(0, |tally| tally.0)
    }

    pub(crate) fn mark(&mut self) {
        (self.mark, self.retired) = (self.made, BTreeMap::new());
    }

    /// The new objects, less those that only replace old ones, as the interface's queues do when its MTU changes.
    /// A key replaces none, since the old one may have been a spare.
    pub(crate) fn since_mark(&self) -> impl Iterator<Item = Id> {
        let mut retired = self.retired.clone();
        let new = self
            .all
            .iter()
            .filter(|(_, object)| object.serial > self.mark)
            .map(|(&id, _)| id);
        new.filter(move |&(kind, _)| {
            let vacancies = retired.entry(kind).or_default();
            kind == Kind::Key || std::mem::replace(vacancies, vacancies.saturating_sub(1)) == 0
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_in_use_or_of_another_owner_is_not_destroyed() {
        let mut objects = Objects::default();
        let [one, other] = [(); 2].map(|()| objects.create(Kind::Context, 0, Vec::new()).unwrap());
        let pd = (Kind::Pd, objects.create(Kind::Pd, one, Vec::new()).unwrap());
        assert_eq!(
            objects.create(Kind::Qp, other, vec![pd]),
            Err(Status::BAD_RESOURCE)
        );
        assert_eq!(
            objects.create(Kind::Pd, 99, Vec::new()),
            Err(Status::BAD_RESOURCE)
        );
        objects.mark();
        let qp = (Kind::Qp, objects.create(Kind::Qp, one, vec![pd]).unwrap());
        assert_eq!(Vec::from_iter(objects.since_mark()), [qp]);
        assert_eq!(objects.destroy(pd, one), Err(Status::BAD_RESOURCE_STATE));
        assert_eq!(objects.destroy(qp, other), Err(Status::BAD_RESOURCE));
        assert_eq!(
            (objects.destroy(qp, one), objects.destroy(pd, one)),
            (Ok(()), Ok(()))
        );
        assert_eq!(objects.destroy(pd, one), Err(Status::BAD_RESOURCE));
    }

    #[test]
    fn an_object_that_replaces_an_old_one_is_not_new() {
        let mut objects = Objects::default();
        let old = objects.create(Kind::Rq, 0, Vec::new()).unwrap();
        objects.mark();
        objects.destroy((Kind::Rq, old), 0).unwrap();
        for (kind, new) in [(Kind::Rq, 0), (Kind::Cq, 1), (Kind::Rq, 2)] {
            objects.create(kind, 0, Vec::new()).unwrap();
            assert_eq!(objects.since_mark().count(), new);
        }
    }

    #[test]
    fn a_kind_runs_out_and_recovers() {
        let mut objects = Objects::default();
        let made = Vec::from_iter(std::iter::from_fn(|| {
            objects.create(Kind::Counters, 0, Vec::new()).ok()
        }));
        assert_eq!((made.len(), objects.count(Kind::Counters)), (255, 255));
        assert_eq!(
            objects.create(Kind::Counters, 0, Vec::new()),
            Err(Status::LIMITS_EXCEEDED)
        );
        objects.destroy((Kind::Counters, made[7]), 0).unwrap();
        assert_eq!(objects.create(Kind::Counters, 0, Vec::new()), Ok(made[7]));
    }
}
