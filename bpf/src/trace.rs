//! The tracer's programs and maps.

use std::os::fd::{AsRawFd, RawFd};

use aya::maps::{Array, HashMap, MapData, PerCpuArray, RingBuf};

use crate::{
    Error, Object, Result,
    btf::Types,
    embedded,
    maps::{MapSet, Plain},
};

/// The layouts that the programs share with user space, generated from `c/trace_records.h`.
#[allow(non_camel_case_types, reason = "generated from C")]
pub mod records {
    include!(concat!(env!("OUT_DIR"), "/trace_records.rs"));
}
use records::{call, counter_key, device_facts, filters, function_return, series, step};

/// The maps that every program of one tracer shares.
pub struct Maps(MapSet);

impl Maps {
    /// Creates the maps, and stores the filters in them.
    pub fn create(wanted: &filters) -> Result<Self> {
        let maps = Self(MapSet(
            Object::parse(embedded!("trace_uverbs"))?.create_maps()?,
        ));
        let mut array: Array<_, Plain<filters>> = maps.0.open("wanted")?;
        array
            .set(0, Plain(*wanted), 0)
            .map_err(Error::invalid("set the filters"))?;
        Ok(maps)
    }

    /// Relocates the programs for `module`, which is `ib_uverbs` or `rdma_ucm`.
    pub fn programs(&self, kernel: &Types, module: &Types) -> Result<Object> {
        let is_cm = module.function("ucma_write").is_some();
        let mut object = Object::parse(if is_cm {
            embedded!("trace_cm")
        } else {
            embedded!("trace_uverbs")
        })?;
        object.relocate(&kernel.for_relocation(Some(module))?, |name| {
            self.0.descriptor(name)
        })?;
        Ok(object)
    }

    /// Opens the ring buffer of records.
    pub fn ring(&self) -> Result<Ring> {
        self.0.open("records").map(Ring)
    }

    /// Opens the counts of failures and lost records.
    pub fn counters(&self) -> Result<Counters> {
        Ok(Counters {
            failures: self.0.open("counters")?,
            losses: self.0.open("losses")?,
        })
    }

    /// Opens the counts of retries.
    pub fn series(&self) -> Result<OpenSeries> {
        self.0.open("open_series").map(OpenSeries)
    }

    /// Opens the table of device limits and operations.
    pub fn devices(&self) -> Result<Devices> {
        self.0.open("devices").map(Devices)
    }
}

/// One record, borrowed from the ring buffer.
pub enum Raw<'a> {
    /// Its steps are in ring order: see [`call`].
    Call(&'a call, &'a [step]),
    Return(&'a function_return),
}

impl<'a> Raw<'a> {
    /// Reads a record, or returns `None` if the bytes have the wrong size or alignment.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        match bytes.split_at_checked(size_of::<call>()) {
            Some((head, steps)) => Some(Self::Call(
                bytemuck::try_from_bytes(head).ok()?,
                bytemuck::try_cast_slice(steps).ok()?,
            )),
            None => bytemuck::try_from_bytes(bytes).ok().map(Self::Return),
        }
    }
}

/// The ring buffer through which the programs send records.
pub struct Ring(RingBuf<MapData>);

impl Ring {
    /// Hands over up to `most` records. Returns whether the ring is now empty.
    pub fn drain(&mut self, most: usize, mut each: impl FnMut(Raw<'_>)) -> bool {
        for _ in 0..most {
            let Some(item) = self.0.next() else {
                return true;
            };
            Raw::decode(&item).map(&mut each);
        }
        false
    }
}

impl AsRawFd for Ring {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// The kernel's counts of failures, which stay exact when records are lost.
pub struct Counters {
    failures: HashMap<MapData, Plain<counter_key>, u64>,
    losses: PerCpuArray<MapData, u64>,
}

impl Counters {
    /// Lists the count for each command, result and device.
    pub fn failures(&self) -> impl Iterator<Item = (counter_key, u64)> {
        self.failures
            .iter()
            .flatten()
            .map(|(key, count)| (key.0, count))
    }

    /// Returns how many records of one kind were lost.
    pub fn lost(&self, kind: records::loss) -> u64 {
        self.losses
            .get(&kind, 0)
            .map_or(0, |counts| counts.iter().sum())
    }
}

/// The kernel's count of retries for each failure that is still repeating.
pub struct OpenSeries(HashMap<MapData, u64, Plain<series>>);

impl OpenSeries {
    /// Reads the count of the series `id`.
    pub fn get(&self, id: u64) -> Option<series> {
        self.0.get(&id, 0).ok().map(|found| found.0)
    }

    /// Deletes the series `id`.
    pub fn remove(&mut self, id: u64) {
        let _ = self.0.remove(&id);
    }
}

/// The limits and operations of each device on which a call was reported.
pub struct Devices(HashMap<MapData, u32, Plain<device_facts>>);

impl Devices {
    /// Reads a device's facts as they were at its latest record.
    pub fn get(&self, index: u32) -> Option<device_facts> {
        let facts = self.0.get(&index, 0).ok()?.0;
        // An entry starts as zeros, and its ports are written last.
        (facts.ports != 0).then_some(facts)
    }
}
