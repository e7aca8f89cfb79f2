//! The events of ports and devices, found by place or by address, and by time.

use std::net::IpAddr;

use rustc_hash::FxHashMap;

use super::{
    failure::Failure,
    gather::{Gathered, Word},
};

/// Of a port that flaps, a job is given the last so many events. That keeps the work linear.
const MOST_FELT: usize = 8;

pub(super) struct DeviceEvents {
    /// Oldest first.
    pub all: Vec<Failure>,
    is_claimed: Vec<bool>,
    by_place: FxHashMap<(Word, Word), Vec<usize>>,
    by_address: FxHashMap<IpAddr, Vec<usize>>,
}

impl DeviceEvents {
    pub fn take_from(gathered: &mut Gathered) -> Self {
        let mut all = std::mem::take(&mut gathered.of_devices);
        all.sort_by(Failure::order);
        gathered.returns.values_mut().for_each(|times| times.sort());
        let (mut by_place, mut by_address) = (
            FxHashMap::<_, Vec<_>>::default(),
            FxHashMap::<_, Vec<_>>::default(),
        );
        for (at, event) in all.iter_mut().enumerate() {
            let returns =
                gathered
                    .returns
                    .get(&(event.host.clone(), event.device.clone(), event.port));
            event.back = returns
                .and_then(|times| times.get(times.partition_point(|&time| time < event.time)))
                .copied();
            let place = (event.host.clone(), event.device.clone().unwrap_or_default());
            by_place.entry(place).or_default().push(at);
            for &address in &event.addresses {
                by_address.entry(address).or_default().push(at);
            }
        }
        Self {
            is_claimed: vec![false; all.len()],
            all,
            by_place,
            by_address,
        }
    }

    fn between(&self, places: Option<&Vec<usize>>, since: i64, until: i64) -> Vec<usize> {
        let places = places.map_or(&[][..], Vec::as_slice);
        let before = &places[..places.partition_point(|&at| self.all[at].time <= until)];
        let latest = before.iter().rev().take(MOST_FELT).copied();
        latest
            .take_while(|&at| self.all[at].time >= since)
            .collect()
    }

    /// The places in `all` of one device's events.
    pub fn on(&self, host: &Word, device: &Word, since: i64, until: i64) -> Vec<usize> {
        self.between(
            self.by_place.get(&(host.clone(), device.clone())),
            since,
            until,
        )
    }

    /// The same for the port that has an address.
    pub fn at(&self, address: IpAddr, since: i64, until: i64) -> Vec<usize> {
        self.between(self.by_address.get(&address), since, until)
    }

    /// Gives an event to a job. Several jobs can have felt it.
    pub fn claim(&mut self, at: usize) -> Failure {
        self.is_claimed[at] = true;
        self.all[at].clone()
    }

    pub fn into_unclaimed(self) -> impl Iterator<Item = Failure> {
        let all = self.all.into_iter().zip(self.is_claimed);
        all.filter_map(|(event, is_claimed)| (!is_claimed).then_some(event))
    }
}
