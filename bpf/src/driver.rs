//! The programs that look inside a driver for a sweep. Nothing is pinned.

use std::fs::File;

use aya::maps::{Array, HashMap, MapData};
use bytemuck::Zeroable;

use self::records::device_copy;
use crate::{
    Error, Link, Object, Result, Trampoline,
    btf::Types,
    embedded, kprobe_module,
    maps::{MapSet, Plain},
};

#[allow(non_camel_case_types, dead_code, reason = "generated from C")]
mod records {
    include!(concat!(env!("OUT_DIR"), "/driver_records.rs"));
}

fn load() -> Result<(Object, MapSet)> {
    let mut object = Object::parse(embedded!("driver"))?;
    let maps = MapSet(object.create_maps()?);
    object.link(|name| maps.descriptor(name))?;
    Ok((object, maps))
}

/// Notes which of some instructions run. The kprobe module must be loaded.
pub struct Coverage {
    ran: HashMap<MapData, u64, u8>,
    _probes: Vec<File>,
}

impl Coverage {
    /// An address that the kernel will not probe never shows as run.
    pub fn watch(addresses: impl Iterator<Item = u64>) -> Result<Self> {
        let (object, maps) = load()?;
        let program = object.load_kprobe("note_exit")?;
        let mut ran: HashMap<_, u64, u8> = maps.open("driver_exits")?;
        let mut probes = Vec::new();
        for address in addresses {
            (ran.insert(address, 0, 0)).map_err(Error::invalid("list an error exit"))?;
            probes.extend(kprobe_module::probe(program.descriptor(), address, Some(0)).ok());
        }
        Ok(Self {
            ran,
            _probes: probes,
        })
    }

    /// Takes the addresses that have run since the last call.
    pub fn take(&mut self) -> Vec<u64> {
        let marked = self.ran.iter().flatten().filter(|&(_, ran)| ran != 0);
        let mut ran = Vec::from_iter(marked.map(|(address, _)| address));
        ran.retain(|address| self.ran.remove(address).is_ok());
        ran
    }
}

/// Reads the `atomic_t` members of a driver's own device structure.
pub struct Counters {
    copy: Array<MapData, Plain<device_copy>>,
    member_offset: u32,
    /// Each one's path and offset.
    members: Vec<(String, u32)>,
    _link: Link,
}

impl Counters {
    /// `structure` is one of `driver`'s, and starts with the `ib_device` that `core` defines.
    pub fn open(core: &Types, driver: &Types, structure: &str) -> Result<Self> {
        let lacking = || Error::NoBtf("the RDMA core".into());
        let show = core.function("node_guid_show").ok_or_else(lacking)?;
        let member_offset = core.offset("ib_device.dev").ok_or_else(lacking)?;
        let mut members = driver.atomics(structure);
        members.retain(|(_, offset)| offset / 4 + 1 < records::DEVICE_WORDS);
        let (object, maps) = load()?;
        Ok(Self {
            copy: maps.open("driver_device")?,
            member_offset,
            members,
            _link: object.attach("copy_device", Trampoline::Fentry, &show)?,
        })
    }

    /// `read_guid` must read the device's `node_guid` in sysfs.
    pub fn read(&mut self, read_guid: impl FnOnce()) -> Result<Vec<(String, i64)>> {
        let ends = self.members.iter().map(|(_, offset)| offset + 4);
        let wanted = device_copy {
            wanted: ends.max().unwrap_or(0).into(),
            member_offset: self.member_offset.into(),
            ..Zeroable::zeroed()
        };
        let what = "read the driver's counters";
        self.copy
            .set(0, Plain(wanted), 0)
            .map_err(Error::invalid(what))?;
        read_guid();
        let Plain(copy) = self.copy.get(&0, 0).map_err(Error::invalid(what))?;
        if copy.wanted != 0 {
            return Err(Error::Invalid {
                what: what.into(),
                why: "the device is gone".into(),
            });
        }
        let value =
            |(name, at): &(String, u32)| (name.clone(), copy.words[*at as usize / 4].into());
        Ok(self.members.iter().map(value).collect())
    }
}
