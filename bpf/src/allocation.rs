//! The programs that list, fail and follow the RDMA modules' allocations. Nothing is pinned.

use std::{fs::File, ops::Range};

use aya::maps::{Array, HashMap, MapData, RingBuf};
use bytemuck::Zeroable;

pub use self::records::allocation_record as Allocation;
use self::records::{allocation_extent, allocation_rule};
use crate::{
    Error, Link, Object, Result, Trampoline,
    btf::Types,
    embedded,
    maps::{MapSet, Plain},
};

#[allow(non_camel_case_types, dead_code, reason = "generated from C")]
mod records {
    include!(concat!(env!("OUT_DIR"), "/allocation_records.rs"));
}

/// Every way into the slab and page allocators, in any release. Each fails by returning zero.
const ALLOCATORS: [&str; 19] = [
    "__kmalloc",
    "__kmalloc_node",
    "__kmalloc_track_caller",
    "__kmalloc_node_track_caller",
    "__kmalloc_cache",
    "__kmalloc_cache_node",
    "__kvmalloc_node",
    "kmalloc_trace",
    "kmalloc_node_trace",
    "kmem_cache_alloc_trace",
    "kmem_cache_alloc_node_trace",
    "kmem_cache_alloc",
    "kmem_cache_alloc_lru",
    "kmem_cache_alloc_node",
    "kmem_cache_alloc_bulk",
    "__alloc_pages",
    "__alloc_frozen_pages",
    "__alloc_pages_bulk",
    "alloc_pages_bulk",
];

/// What happens at the chosen request for memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Mode {
    Ignore = records::ALLOCATION_IGNORE,
    /// Every request is reported, and none is chosen.
    List = records::ALLOCATION_LIST,
    FailOnce = records::ALLOCATION_FAIL_ONCE,
    FailOnwards = records::ALLOCATION_FAIL_ONWARDS,
    Kill = records::ALLOCATION_KILL,
    /// The chosen request is a copy to or from user space.
    FailCopy = records::ALLOCATION_FAIL_COPY,
}

/// Selects one allocation: the `nth` time that `site` gets memory by calling `callee`.
#[derive(Default)]
pub struct Choice {
    pub site: Vec<Range<u64>>,
    pub callee: Vec<Range<u64>>,
    pub nth: u64,
}

/// Tracks the allocations of one cgroup inside the RDMA modules, and can fail them.
pub struct Allocations {
    object: Object,
    cgroup_id: u64,
    task_flags_offset: u64,
    rule: Array<MapData, Plain<allocation_rule>>,
    requests: RingBuf<MapData>,
    live: HashMap<MapData, u64, Plain<Allocation>>,
    links: Vec<Link>,
    module_probes: Vec<File>,
    /// The programs refer to these descriptors until they are loaded.
    _maps: MapSet,
}

impl Allocations {
    /// Follows what the cgroup allocates while `code` is on its stack.
    pub fn follow(kernel: &Types, cgroup_id: u64, code: &[Range<u64>]) -> Result<Self> {
        let mut object = Object::parse(embedded!("allocation"))?;
        let maps = MapSet(object.create_maps()?);
        // The rule gives the one offset that the programs need, which saves parsing the types again.
        object.relocate(&aya::Btf::new(), |name| maps.descriptor(name))?;
        let mut pages: HashMap<_, u64, u8> = maps.open("alloc_pages")?;
        let page = |address: u64| address >> records::ALLOCATION_PAGE_SHIFT;
        for number in code.iter().flat_map(|c| page(c.start)..=page(c.end)) {
            let noted = pages.insert(number, 1, 0);
            noted.map_err(Error::invalid("note the modules' code"))?;
        }
        let mut watcher = Self {
            object,
            cgroup_id,
            task_flags_offset: (kernel.offset("task_struct.flags"))
                .ok_or_else(|| Error::NoBtf("task_struct".into()))?
                as u64,
            rule: maps.open("alloc_rule")?,
            requests: maps.open("alloc_requests")?,
            live: maps.open("alloc_live")?,
            links: Vec::new(),
            module_probes: Vec::new(),
            _maps: maps,
        };
        // Frees come first, or an object that is freed in between would look leaked.
        for (program, at, name) in [
            ("on_free", Trampoline::Tracepoint, "kfree"),
            ("on_free", Trampoline::Tracepoint, "kmem_cache_free"),
            ("on_free_rcu", Trampoline::Fentry, "kvfree_call_rcu"),
            ("on_kmalloc", Trampoline::Tracepoint, "kmalloc"),
            ("on_cache_alloc", Trampoline::Tracepoint, "kmem_cache_alloc"),
        ] {
            watcher.attach(kernel, program, at, name)?;
        }
        watcher.set(Mode::Ignore, &Choice::default())?;
        Ok(watcher)
    }

    /// Attaches the programs that make allocations fail. Needs `CONFIG_FAILSLAB`,
    /// `CONFIG_FAIL_PAGE_ALLOC` and `CONFIG_FUNCTION_ERROR_INJECTION`.
    pub fn enable_faults(&mut self, kernel: &Types) -> Result<()> {
        let at = Trampoline::FmodRet;
        self.attach(kernel, "fail_slab", at, "should_failslab")?;
        self.attach(kernel, "fail_page", at, "should_fail_alloc_page")
    }

    /// The same through the kprobe module, which must be loaded. `address_of` finds a function.
    pub fn enable_faults_by_module(
        &mut self,
        kernel: &Types,
        address_of: impl Fn(&str) -> Option<u64>,
    ) -> Result<()> {
        let program = self.object.load_kprobe("fail_allocator")?;
        // Since Linux 6.10 an allocator's real name has this ending.
        let names = ALLOCATORS
            .iter()
            .flat_map(|name| [name.to_string(), format!("{name}_noprof")]);
        for name in names {
            if let Some((flags, address)) = kernel.parameter(&name, "gfp_t").zip(address_of(&name))
            {
                let probe = crate::kprobe_module::probe(program.descriptor(), address, Some(flags));
                self.module_probes.push(probe?);
            }
        }
        match self.module_probes.is_empty() {
            true => Err(Error::NoBtf("the kernel's allocator".into())),
            false => Ok(()),
        }
    }

    /// Lets copies to and from user space be listed and failed. The kprobe module must be loaded.
    /// A kernel that inlines them has none to fail.
    pub fn enable_copies(&mut self, address_of: impl Fn(&str) -> Option<u64>) -> Result<()> {
        let program = self.object.load_kprobe("fail_copy")?;
        for address in ["_copy_to_user", "_copy_from_user"]
            .into_iter()
            .filter_map(address_of)
        {
            let probe = crate::kprobe_module::probe(program.descriptor(), address, Some(0));
            self.module_probes.push(probe?);
        }
        Ok(())
    }

    fn attach(&mut self, kernel: &Types, program: &str, at: Trampoline, name: &str) -> Result<()> {
        let place = match at {
            Trampoline::Tracepoint => kernel.tracepoint(name),
            _ => kernel.function(name),
        };
        let place = place.ok_or_else(|| Error::NoBtf(name.into()))?;
        self.links.push(self.object.attach(program, at, &place)?);
        Ok(())
    }

    /// Chooses an allocation and what happens to it, and restarts the count.
    pub fn set(&mut self, mode: Mode, choice: &Choice) -> Result<()> {
        let extents = |ranges: &[Range<u64>]| {
            std::array::from_fn(|index| {
                let Range { start, end } = ranges.get(index).cloned().unwrap_or_default();
                allocation_extent { start, end }
            })
        };
        let rule = allocation_rule {
            cgroup_id: self.cgroup_id,
            task_flags_offset: self.task_flags_offset,
            mode: mode as u64,
            site: extents(&choice.site),
            callee: extents(&choice.callee),
            nth: choice.nth,
            dropped: self.dropped()?,
            ..allocation_rule::zeroed()
        };
        let set = self.rule.set(0, Plain(rule), 0);
        set.map_err(Error::invalid("set the allocations' rule"))
    }

    /// Takes the requests that were listed, chosen or failed since the last call.
    pub fn requests(&mut self) -> Vec<Allocation> {
        let next = || Some(bytemuck::pod_read_unaligned(&self.requests.next()?));
        std::iter::from_fn(next).collect()
    }

    /// Lists the allocations that have not been freed, oldest first.
    pub fn live(&self) -> Vec<Allocation> {
        let mut live: Vec<_> = self.live.iter().flatten().map(|(_, item)| item.0).collect();
        live.sort_by_key(|allocation| allocation.time_ns);
        live
    }

    /// Stops tracking the allocations made so far.
    pub fn forget_live(&mut self) {
        for address in self.live.keys().flatten().collect::<Vec<_>>() {
            // It has just been freed, if this fails.
            let _ = self.live.remove(&address);
        }
    }

    /// Counts the records that were dropped for lack of room.
    pub fn dropped(&self) -> Result<u64> {
        let rule = self.rule.get(&0, 0);
        Ok(rule.map_err(Error::invalid("count allocations"))?.0.dropped)
    }
}
