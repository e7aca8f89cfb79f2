//! The programs that list, fail and follow the RDMA modules' allocations. Nothing is pinned.

use std::{fs::File, ops::Range};

use aya::maps::{Array, HashMap, MapData, RingBuf};
use bytemuck::Zeroable;

use self::records::{allocation_extent, allocation_fault, allocation_state};
use crate::{
    Error, Link, Object, Result, Trampoline,
    btf::Types,
    embedded,
    inject::Rule,
    maps::{MapSet, Plain},
};

pub use self::records::allocation_record as Allocation;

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

/// The most faults that can be armed together.
pub const MAX_FAULTS: usize = records::ALLOCATION_MAX_FAULTS as usize;

/// What happens at a request for memory when a fault fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Effect {
    FailOnce = records::ALLOCATION_FAIL_ONCE,
    FailOnwards = records::ALLOCATION_FAIL_ONWARDS,
    Kill = records::ALLOCATION_KILL,
    /// The request is a copy to or from user space.
    FailCopy = records::ALLOCATION_FAIL_COPY,
}

/// A fault at the requests that `site` makes by calling `callee`, or any function if that is empty.
pub struct MemoryFault {
    pub site: Vec<Range<u64>>,
    pub callee: Vec<Range<u64>>,
    pub effect: Effect,
    pub trigger: Rule,
}

/// Tracks the allocations of one cgroup inside the RDMA modules, and can fail them.
pub struct Allocations {
    object: Object,
    /// What user space last wrote to `state`.
    written: allocation_state,
    state: Array<MapData, Plain<allocation_state>>,
    faults: Array<MapData, Plain<allocation_fault>>,
    triggers: Array<MapData, Rule>,
    requests: RingBuf<MapData>,
    live: HashMap<MapData, u64, Plain<Allocation>>,
    links: Vec<Link>,
    module_probes: Vec<File>,
    /// The programs refer to these descriptors until they are loaded.
    maps: MapSet,
}

impl Allocations {
    /// Watches what the cgroup allocates while `code` is on its stack. If it `follows` that memory,
    /// [`Self::live`] gives what has not been freed.
    pub fn watch(
        kernel: &Types,
        cgroup_id: u64,
        code: &[Range<u64>],
        follows: bool,
    ) -> Result<Self> {
        let mut object = Object::parse(embedded!("allocation"))?;
        let maps = MapSet(object.create_maps()?);
        // The state gives the one offset that the programs need, which saves parsing the types again.
        object.relocate(&aya::Btf::new(), |name| maps.descriptor(name))?;
        let mut watcher = Self {
            object,
            written: allocation_state {
                cgroup_id,
                follows: follows.into(),
                task_flags_offset: (kernel.offset("task_struct.flags"))
                    .ok_or_else(|| Error::NoBtf("task_struct".into()))?
                    as u64,
                ..allocation_state::zeroed()
            },
            state: maps.open("alloc_state")?,
            faults: maps.open("alloc_faults")?,
            triggers: maps.open("alloc_triggers")?,
            requests: maps.open("alloc_requests")?,
            live: maps.open("alloc_live")?,
            links: Vec::new(),
            module_probes: Vec::new(),
            maps,
        };
        watcher.note_code(code)?;
        // Frees come first, or an object that is freed in between would look leaked.
        for (program, at, name) in [
            ("on_free", Trampoline::Tracepoint, "kfree"),
            ("on_free", Trampoline::Tracepoint, "kmem_cache_free"),
            ("on_free_rcu", Trampoline::Fentry, "kvfree_call_rcu"),
            ("on_kmalloc", Trampoline::Tracepoint, "kmalloc"),
            ("on_cache_alloc", Trampoline::Tracepoint, "kmem_cache_alloc"),
        ] {
            if follows || !program.starts_with("on_free") {
                watcher.attach(kernel, program, at, name)?;
            }
        }
        watcher.arm(&[])?;
        Ok(watcher)
    }

    /// Watches this code too, as after a module has been loaded again.
    pub fn note_code(&mut self, code: &[Range<u64>]) -> Result<()> {
        let mut pages: HashMap<_, u64, u8> = self.maps.open("alloc_pages")?;
        let page = |address: u64| address >> records::ALLOCATION_PAGE_SHIFT;
        for number in code.iter().flat_map(|c| page(c.start)..=page(c.end)) {
            let noted = pages.insert(number, 1, 0);
            noted.map_err(Error::invalid("note the modules' code"))?;
        }
        Ok(())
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

    /// Replaces the armed faults, and ends any listing.
    pub fn arm(&mut self, faults: &[MemoryFault]) -> Result<()> {
        let extents = |ranges: &[Range<u64>]| {
            std::array::from_fn(|index| {
                let Range { start, end } = ranges.get(index).cloned().unwrap_or_default();
                allocation_extent { start, end }
            })
        };
        for (index, fault) in (0..).zip(faults) {
            let place = allocation_fault {
                site: extents(&fault.site),
                callee: extents(&fault.callee),
                effect: fault.effect as u64,
            };
            let set = (self.faults.set(index, Plain(place), 0))
                .and_then(|()| self.triggers.set(index, fault.trigger, 0));
            set.map_err(Error::invalid("arm a fault of memory"))?;
        }
        self.write(faults.len(), false)
    }

    /// Makes the faults, the listing and the following of memory reach every task or only the cgroup.
    pub fn reach_everywhere(&mut self, is_everywhere: bool) -> Result<()> {
        self.written.is_everywhere = is_everywhere.into();
        self.write(self.written.faults as usize, self.written.lists != 0)
    }

    /// Reports every request from now on, until faults are next armed.
    pub fn list(&mut self) -> Result<()> {
        self.write(self.written.faults as usize, true)
    }

    fn write(&mut self, faults: usize, lists: bool) -> Result<()> {
        self.written = allocation_state {
            faults: faults as u64,
            lists: lists.into(),
            generation: self.written.generation + 1,
            dropped: self.dropped()?,
            ..self.written
        };
        let set = self.state.set(0, Plain(self.written), 0);
        set.map_err(Error::invalid("set what happens to allocations"))
    }

    /// How many requests the fault of this index has seen.
    pub fn hits(&self, index: u32) -> Result<u64> {
        let trigger = self.triggers.get(&index, 0);
        Ok(trigger.map_err(Error::invalid("count allocations"))?.hits)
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
        let state = self.state.get(&0, 0);
        Ok(state
            .map_err(Error::invalid("count allocations"))?
            .0
            .dropped)
    }
}
