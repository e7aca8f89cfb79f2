//! From the kernel's ring and maps to the output.

use std::{hash::Hash, io::Stdout, net::IpAddr, sync::Arc};

use rdmalab_bpf::trace::{
    Devices, Maps, OpenSeries, Raw,
    records::{self, device_facts, series},
};
use rustc_hash::FxHashMap;

use crate::{
    errno::Errno,
    error::Result,
    export::{Output, metrics::Shared},
    host::{self, cgroup, gid},
    incident::{
        Assembler, Surroundings,
        atlas::Atlas,
        benign,
        fold::{Folder, Retries},
    },
    record::{Incident, Mismatch, Record, Stats},
};

struct Live {
    devices: Devices,
    known: FxHashMap<u32, Option<Arc<device_facts>>>,
    cgroups: cgroup::Paths,
    /// When the call that is being explained failed.
    failed_ns: u64,
    gids: Readings<(String, u8, u32, u32), gid::Gid>,
    roce: Readings<(String, u8), bool>,
}

/// A reading serves every failure that came before it, so a backlog costs one reading and not many.
struct Readings<K, V>(FxHashMap<K, (u64, V)>);

impl<K: Hash + Eq, V: Clone> Readings<K, V> {
    fn since(&mut self, failed_ns: u64, key: K, read: impl FnOnce() -> V) -> V {
        self.0.retain(|_, (read_ns, _)| *read_ns >= failed_ns);
        let reading = self
            .0
            .entry(key)
            .or_insert_with(|| (host::now_ns(), read()));
        reading.1.clone()
    }
}

impl Surroundings for Live {
    fn device(&mut self, index: u32) -> Option<Arc<device_facts>> {
        self.known
            .entry(index)
            .or_insert_with(|| self.devices.get(index).map(Arc::new))
            .clone()
    }

    fn gid(&mut self, device: &str, port: u8, index: u32, pid: u32) -> gid::Gid {
        let key = (device.into(), port, index, pid);
        self.gids
            .since(self.failed_ns, key, || gid::read(device, port, index, pid))
    }

    fn is_roce(&mut self, device: &str, port: u8) -> bool {
        self.roce.since(self.failed_ns, (device.into(), port), || {
            gid::is_roce(device, port)
        })
    }

    fn lacks_route(&mut self, device: &str, port: u8, index: u32, peer: IpAddr) -> bool {
        gid::lacks_route(device, port, index, peer)
    }

    fn is_rdma_address(&mut self, address: IpAddr) -> bool {
        gid::is_rdma_address(address)
    }

    fn cgroup(&mut self, id: u64, pid: u32) -> Option<Arc<str>> {
        self.cgroups.get(id, pid)
    }
}

impl Retries for OpenSeries {
    fn get(&self, id: u64) -> Option<series> {
        self.get(id)
    }

    fn remove(&mut self, id: u64) {
        self.remove(id);
    }
}

pub struct Reporter {
    assembler: Assembler<Live>,
    folder: Folder,
    retries: OpenSeries,
    sink: Sink,
    page_bytes: u64,
    lost_failures: u64,
    lost_successes: u64,
}

struct Sink {
    output: Output<Stdout>,
    shared: Arc<Shared>,
}

impl Sink {
    fn incident(&mut self, incident: Incident) {
        if !incident.benign {
            *self
                .shared
                .tally()
                .causes
                .entry(incident.cause.clone())
                .or_default() += incident.count;
        }
        self.output.write(&Record::Incident(Box::new(incident)));
    }

    fn mismatch(&mut self, mismatch: Mismatch) {
        let kind = serde_json::to_value(mismatch.kind).unwrap_or_default();
        *self
            .shared
            .tally()
            .mismatches
            .entry(kind.as_str().unwrap_or("").to_owned().into())
            .or_default() += 1;
        self.output.write(&Record::Mismatch(Box::new(mismatch)));
    }
}

impl Reporter {
    pub fn new(maps: &Maps, shared: Arc<Shared>, output: Output<Stdout>) -> Result<Self> {
        let page_bytes = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)
            .ok()
            .flatten()
            .unwrap_or(4096) as u64;
        let live = Live {
            devices: maps.devices()?,
            known: FxHashMap::default(),
            cgroups: cgroup::Paths::default(),
            failed_ns: 0,
            gids: Readings(FxHashMap::default()),
            roce: Readings(FxHashMap::default()),
        };
        Ok(Self {
            assembler: Assembler::new(Arc::default(), live, page_bytes),
            folder: Folder::default(),
            retries: maps.series()?,
            sink: Sink { output, shared },
            page_bytes,
            lost_failures: 0,
            lost_successes: 0,
        })
    }

    pub fn use_atlas(&mut self, atlas: Atlas) {
        self.assembler.atlas = Arc::new(atlas);
        self.assembler.surroundings.known.clear();
        self.sink.shared.tally().atlas = self.assembler.atlas.clone();
    }

    pub fn forget_module(&mut self, name: &str) {
        Arc::make_mut(&mut self.assembler.atlas).forget(name);
    }

    pub fn is_idle(&self) -> bool {
        self.folder.is_idle()
    }

    pub fn take(&mut self, raw: Raw<'_>) {
        match raw {
            Raw::Call(call, steps) => {
                self.assembler.surroundings.failed_ns = call.time_ns;
                let (incident, mismatch) = self.assembler.assemble(call, steps);
                let entry = self
                    .sink
                    .shared
                    .tally()
                    .ledger
                    .enter(call, self.page_bytes, || self.assembler.caller(call));
                mismatch
                    .into_iter()
                    .chain(entry)
                    .for_each(|mismatch| self.sink.mismatch(mismatch));
                self.folder
                    .add(call, incident, &mut |incident| self.sink.incident(incident));
            }
            Raw::Return(returned) => {
                let function = self
                    .assembler
                    .atlas
                    .function_at(returned.ip)
                    .map(|function| function.name.clone());
                let function = function.unwrap_or_else(|| format!("{:#x}", returned.ip).into());
                let records::function_return {
                    time_ns,
                    value,
                    pid,
                    tid,
                    ..
                } = *returned;
                self.sink.output.write(&Record::Return {
                    function,
                    value,
                    time_ns,
                    pid,
                    tid,
                });
            }
        }
    }

    /// Writes out what is due by `now_ns`.
    pub fn flush(&mut self, now_ns: u64) -> Result<()> {
        self.folder
            .flush(now_ns, &mut self.retries, &mut |incident| {
                self.sink.incident(incident)
            });
        Ok(self.sink.output.flush()?)
    }

    pub fn report_losses(&mut self) {
        let counters = &self.sink.shared.counters;
        let (failures, successes) = (
            counters.lost(records::LOSS_FAILURE),
            counters.lost(records::LOSS_SUCCESS),
        );
        if std::mem::replace(&mut self.lost_successes, successes) != successes {
            self.sink.shared.tally().ledger.forget();
        }
        if let count @ 1.. = failures - std::mem::replace(&mut self.lost_failures, failures) {
            self.sink.output.write(&Record::Lost { count });
        }
    }

    pub fn reconcile(&mut self) {
        let found = self
            .sink
            .shared
            .tally()
            .ledger
            .reconcile(host::now_ns(), |device| host::restrack::counts(device).ok());
        found
            .into_iter()
            .for_each(|mismatch| self.sink.mismatch(mismatch));
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        self.sink.output.write(record);
        Ok(self.sink.output.flush()?)
    }

    pub fn stats(&self) -> Stats {
        let counters = &self.sink.shared.counters;
        let mut stats = Stats {
            schema: crate::record::SCHEMA,
            failures: counters.lost(records::LOSS_UNLABELLED),
            lost: self.lost_failures,
            lost_returns: counters.lost(records::LOSS_RETURN),
            ..Stats::default()
        };
        for (key, count) in counters.failures() {
            stats.failures += count;
            let errno = Errno::from_return(key.result.into());
            stats.benign += errno
                .and_then(|errno| benign::probe(&key.command, errno))
                .map_or(0, |_| count);
        }
        stats
    }
}
