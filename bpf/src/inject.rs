//! The injector's programs and maps. Nothing is pinned, so no fault outlives its process.

use crate::{Program, kprobe_module};
use std::{fs::File, os::fd::AsFd};

use aya::{
    Ebpf,
    maps::{Array, HashMap, Map, MapData, RingBuf},
    programs::{KProbe, kprobe::KProbeLink},
};
use bytemuck::Zeroable;

pub use self::records::{inject_firing as Firing, inject_rule as Rule};
use self::records::{inject_scope, inject_site};
use crate::{Error, Link, Object, Result, Trampoline, btf, embedded, maps::Plain};

#[allow(non_camel_case_types, dead_code, reason = "generated from C")]
mod records {
    include!(concat!(env!("OUT_DIR"), "/inject_records.rs"));

    // SAFETY: it derives `bytemuck::Pod`, which promises the same and more.
    unsafe impl aya::Pod for inject_rule {}
}

/// The most rules that an injector holds.
pub const MAX_RULES: usize = records::INJECT_MAX_RULES as usize;
/// The most rules that one function can have.
pub const RULES_PER_SITE: usize = records::INJECT_RULES_PER_SITE as usize;
/// The most return values that one rule can choose from.
pub const MAX_VALUES: usize = records::INJECT_MAX_VALUES as usize;

const OVERRIDE: &str = "inject_override";
const FMOD_RET: &str = "inject_fmod_ret";

impl Rule {
    /// Makes a rule that fires on every hit, with from 1 to [`MAX_VALUES`] values.
    pub fn new(values: &[i64], seed: u64) -> Self {
        let mut rule = Self {
            every: 1,
            threshold: u64::MAX,
            times: u64::MAX,
            seed,
            value_count: values.len() as u32,
            ..Self::zeroed()
        };
        rule.values[..values.len()].copy_from_slice(values);
        rule
    }

    /// Returns the rule as the kernel's map stores it.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

/// Makes kernel functions return chosen values to the processes of one cgroup.
pub struct Injector {
    ebpf: Ebpf,
    firings: RingBuf<MapData>,
    /// A second handle on each map, for the programs that aya cannot load.
    descriptors: Vec<(String, std::os::fd::OwnedFd)>,
    trampolines: Option<Object>,
    for_module: Option<Program>,
    module_probes: Vec<File>,
    kprobes: Vec<KProbeLink>,
    links: Vec<Link>,
}

impl Injector {
    /// Loads an injector whose faults reach the cgroup `cgroup_id` and those below it.
    pub fn load(cgroup_id: u64) -> Result<Self> {
        let mut ebpf = Ebpf::load(image()).map_err(Error::invalid("load the injector"))?;
        let mut descriptors = Vec::new();
        for (name, map) in ebpf.maps() {
            if let Map::Array(data) | Map::HashMap(data) | Map::RingBuf(data) = map {
                let copy = data.fd().as_fd().try_clone_to_owned();
                descriptors.push((name.to_owned(), copy.map_err(Error::io("share a map"))?));
            }
        }
        let firings = ebpf
            .take_map("inject_firings")
            .expect("the map is declared");
        let mut injector = Self {
            firings: RingBuf::try_from(firings).map_err(Error::invalid("map the firings"))?,
            ebpf,
            descriptors,
            trampolines: None,
            for_module: None,
            module_probes: Vec::new(),
            kprobes: Vec::new(),
            links: Vec::new(),
        };
        let scope = inject_scope {
            cgroup_id,
            teardown_calls: [
                libc::SYS_close,
                libc::SYS_close_range,
                libc::SYS_execve,
                // A mapped queue keeps its device's file open.
                libc::SYS_munmap,
            ],
            dropped: 0,
        };
        let set = injector.scope().set(0, Plain(scope), 0);
        set.map_err(Error::invalid("set the injector's scope"))?;
        Ok(injector)
    }

    fn map<'a, M>(&'a mut self, name: &str) -> M
    where
        M: TryFrom<&'a mut Map, Error: std::fmt::Debug>,
    {
        let map = self.ebpf.map_mut(name).expect("the map is declared");
        map.try_into().expect("its layout is generated")
    }

    fn scope(&mut self) -> Array<&mut MapData, Plain<inject_scope>> {
        self.map("inject_scope")
    }

    fn rules(&mut self) -> Array<&mut MapData, Rule> {
        self.map("inject_rules")
    }

    fn sites(&mut self) -> HashMap<&mut MapData, u64, Plain<inject_site>> {
        self.map("inject_sites")
    }

    /// Stores a rule at `index`.
    pub fn set_rule(&mut self, index: u32, rule: Rule) -> Result<()> {
        let set = self.rules().set(index, rule, 0);
        set.map_err(Error::invalid("set a fault's rule"))
    }

    /// Reads the rule at `index`, with its current counts.
    pub fn rule(&mut self, index: u32) -> Result<Rule> {
        let rule = self.rules().get(&index, 0);
        rule.map_err(Error::invalid("read a fault's rule"))
    }

    /// Gives the function at `address` up to [`RULES_PER_SITE`] rules.
    pub fn set_site(&mut self, address: u64, rules: &[u32]) -> Result<()> {
        let mut site = inject_site::zeroed();
        site.count = rules.len() as u32;
        site.rules[..rules.len()].copy_from_slice(rules);
        let set = self.sites().insert(address, Plain(site), 0);
        set.map_err(Error::invalid("arm a site"))
    }

    /// Injects at `symbol` through `bpf_override_return`. Needs `CONFIG_BPF_KPROBE_OVERRIDE`, and
    /// the function in the kernel's error-injection list.
    pub fn attach_override(&mut self, symbol: &str, offset: u64) -> Result<()> {
        let program = self.ebpf.program_mut(OVERRIDE).expect("the program exists");
        let program: &mut KProbe = program.try_into().expect("it is a kprobe");
        if program.fd().is_err() {
            let loaded = program.load();
            loaded.map_err(Error::invalid(
                "load a program that uses bpf_override_return",
            ))?;
        }
        let link = program.attach(symbol, offset);
        let link = link.and_then(|id| program.take_link(id));
        self.kprobes
            .push(link.map_err(Error::invalid("attach a kprobe"))?);
        Ok(())
    }

    /// Injects at `function` through `fmod_ret`. Needs the function in the kernel's error-injection
    /// list.
    pub fn attach_fmod_ret(&mut self, kernel: &btf::Types, function: &btf::Function) -> Result<()> {
        let object = self
            .trampolines
            .take()
            .map_or_else(|| self.sharing_maps(image(), kernel), Ok)?;
        let object = self.trampolines.insert(object);
        self.links
            .push(object.attach(FMOD_RET, Trampoline::FmodRet, function)?);
        Ok(())
    }

    /// Injects at `address` through the kprobe module, which must be loaded. Its values have 32 bits.
    pub fn attach_module(&mut self, kernel: &btf::Types, address: u64) -> Result<()> {
        let load = |injector: &Self| {
            injector
                .sharing_maps(embedded!("inject_module"), kernel)?
                .load_kprobe("inject_module")
        };
        let program = self.for_module.take().map_or_else(|| load(self), Ok)?;
        let program = self.for_module.insert(program).descriptor();
        self.module_probes
            .push(kprobe_module::probe(program, address, None)?);
        Ok(())
    }

    fn sharing_maps(&self, image: &[u8], kernel: &btf::Types) -> Result<Object> {
        let mut object = Object::parse(image)?;
        object.relocate(&kernel.for_relocation(None)?, |name| {
            let found = self.descriptors.iter().find(|(known, _)| known == name);
            found.map(|(_, descriptor)| descriptor.as_fd())
        })?;
        Ok(object)
    }

    /// Stops every fault at once. Rules keep their counts.
    pub fn disarm(&mut self) {
        let mut sites = self.sites();
        for address in sites.keys().flatten().collect::<Vec<_>>() {
            // If this fails, `detach` still ends the fault.
            let _ = sites.remove(&address);
        }
    }

    /// Removes every probe, which is slow: the kernel waits for every CPU, once for each.
    pub fn detach(&mut self) {
        self.disarm();
        self.kprobes.clear();
        self.links.clear();
        self.module_probes.clear();
    }

    /// Takes the oldest unread record of a fault that fired.
    pub fn next_firing(&mut self) -> Option<Firing> {
        let item = self.firings.next()?;
        Some(bytemuck::pod_read_unaligned(&item))
    }

    /// Counts the firings that were dropped because the ring buffer was full.
    pub fn dropped(&mut self) -> Result<u64> {
        let scope = self.scope().get(&0, 0);
        let scope = scope.map_err(Error::invalid("read the injector's counts"))?;
        Ok(scope.0.dropped)
    }
}

fn image() -> &'static [u8] {
    embedded!("inject")
}
