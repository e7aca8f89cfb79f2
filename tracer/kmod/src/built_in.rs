//! Cuts an RDMA core that is built into the kernel back into modules, for the same analysis.

use std::{collections::BTreeSet, ops::Range, path::PathBuf, sync::Arc};

use rdmalab_bpf::btf::Types;
use rustc_hash::FxHashSet;

pub use crate::image::TEXT_START;
use crate::{
    image::{self, Image, KernelSymbol},
    module::{Address, Module, Reference, Section, Symbol},
    stack::DISPATCHER,
    x86,
};

/// A module, as it can be told from its neighbours in the kernel's code.
struct Part {
    module: &'static str,
    /// A function that it always has.
    anchor: &'static str,
    /// How most of its functions' names start.
    prefixes: &'static [&'static str],
    /// The name that the planner knows its table of handlers by.
    table: Option<&'static str>,
}

/// In the order of linking. The first stands for the connection managers too.
const PARTS: [Part; 3] = [
    Part {
        module: "ib_core",
        anchor: "ib_register_device",
        prefixes: &CORE_PREFIXES,
        table: None,
    },
    Part {
        module: DISPATCHER,
        anchor: "ib_uverbs_write",
        prefixes: &["ib_uverbs_", "uverbs_", "ib_umem_"],
        table: Some("uverbs_def_built_in"),
    },
    Part {
        module: "rdma_ucm",
        anchor: "ucma_write",
        prefixes: &["ucma_"],
        table: Some("ucma_cmd_table"),
    },
];
const CORE_PREFIXES: [&str; 12] = [
    "ib_",
    "rdma_",
    "roce_",
    "nldev_",
    "iwpm_",
    "cm_",
    "iw_",
    "cma_",
    "uverbs_",
    "ucma_",
    "res_",
    "trace_event_raw_event_cm",
];
/// How many functions in a row may have other names, inside a module and at its edges.
const LONGEST_GAP: usize = 200;
const LONGEST_GAP_AT_EDGE: usize = 16;

/// Each table of instructions that take no kprobe, and the size of its entries, which start with
/// the distance to the instruction.
const PATCH_TABLES: [(&str, usize); 3] = [
    ("__jump_table", 16),
    ("static_call_sites", 8),
    ("__ex_table", 12),
];
/// Where the tests of CPU features are, until the kernel has patched the jumps to them.
const FEATURE_TESTS: &str = ".altinstr_aux";
const CODE: usize = 1;
const HANDLERS: usize = 2;

type Function<'a> = (&'a KernelSymbol<'a>, Range<u64>);

/// What the running kernel says of itself.
#[derive(Clone, Copy)]
pub struct Running<'a> {
    /// The text of /proc/kallsyms.
    pub symbols: &'a str,
    /// The contents of /sys/kernel/notes, which hold the build id.
    pub notes: &'a [u8],
}

/// Whether the kernel that has these types has the RDMA core built in.
pub fn is_core_in(kernel: &Types) -> bool {
    kernel.function(PARTS[0].anchor).is_some()
}

/// Where folders of modules can hold their kernel.
pub fn images_in(folders: &[PathBuf]) -> Vec<PathBuf> {
    let names = ["vmlinux", "vmlinuz", "build/vmlinux"];
    let within = |folder: &PathBuf| names.map(|name| folder.join(name));
    folders.iter().flat_map(within).collect()
}

/// Reads the core from the first of `images` that holds the `running` kernel, or any kernel.
pub fn read(images: &[PathBuf], running: Option<Running<'_>>) -> Result<Vec<Module>, String> {
    let read = |path: &PathBuf| {
        let bytes = image::read(path).map_err(|error| error.to_string())?;
        let image = Image::parse(&bytes, running.map(|running| running.symbols))?;
        if running.is_some_and(|running| !image.has_notes(running.notes)) {
            return Err("another build than the running one".into());
        }
        let core = Some(modules(&image)).filter(|core| !core.is_empty());
        core.ok_or_else(|| "it has no RDMA core".to_owned())
    };
    let mut why = "its vmlinux or vmlinuz was not found".to_owned();
    for path in images.iter().filter(|path| path.exists()) {
        match read(path) {
            Ok(core) => return Ok(core),
            Err(problem) => why = format!("{}: {problem}", path.display()),
        }
    }
    Err(why)
}

/// Returns the modules of the RDMA core that are part of `image`. Their offsets count from its
/// first instruction.
fn modules(image: &Image<'_>) -> Vec<Module> {
    let functions = image.functions();
    let find = |part: &Part| functions.iter().position(|(it, _)| it.name == part.anchor);
    let present: Vec<_> = (PARTS.iter())
        .filter_map(|part| Some((part, find(part)?)))
        .collect();
    let Some(&(_, last)) = present.last() else {
        return Vec::new();
    };
    // The linker keeps each module's functions together, and the core's modules in a row.
    let mut end = 1 + reach(
        &functions,
        last..functions.len(),
        &CORE_PREFIXES,
        LONGEST_GAP,
    );
    let pointed_at = pointers(image);
    let mut modules = Vec::new();
    for (index, &(part, anchor)) in present.iter().enumerate().rev() {
        let (floor, gap) = match index.checked_sub(1) {
            Some(before) => (present[before].1 + 1, LONGEST_GAP_AT_EDGE),
            None => (0, LONGEST_GAP),
        };
        let start = reach(&functions, (floor..=anchor).rev(), part.prefixes, gap);
        let members = start..end.max(start);
        modules.push(cut(image, &functions, members, part, &pointed_at));
        end = start;
    }
    modules
}

/// The last function along `path` that has one of the prefixes, with no longer gap before it.
fn reach(
    functions: &[Function<'_>],
    mut path: impl Iterator<Item = usize>,
    prefixes: &[&str],
    longest_gap: usize,
) -> usize {
    let mut last = path.next().unwrap_or_default();
    for index in path {
        let name = functions[index].0.name.trim_start_matches('_');
        if index.abs_diff(last) > longest_gap {
            break;
        } else if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            last = index;
        }
    }
    last
}

/// The code that the kernel's data points at. Most kernels keep no symbols for their tables.
fn pointers(image: &Image<'_>) -> FxHashSet<u64> {
    let sections = [".rodata", ".data"].map(|name| image.section(name));
    let words = (sections.into_iter().flatten()).flat_map(|(_, bytes)| bytes.as_chunks().0);
    let words = words.map(|word| u64::from_le_bytes(*word));
    words.filter(|word| image.text.contains(word)).collect()
}

fn cut(
    image: &Image<'_>,
    functions: &[Function<'_>],
    members: Range<usize>,
    part: &Part,
    pointed_at: &FxHashSet<u64>,
) -> Module {
    let local = |at: u64| Address::new(CODE, at.wrapping_sub(image.text.start));
    let holder = |at: u64| {
        let after = functions.partition_point(|(_, code)| code.start <= at);
        (after.checked_sub(1)).filter(|&index| functions[index].1.contains(&at))
    };
    let mut kept: BTreeSet<_> = members.clone().collect();
    let (mut queue, mut references) = (Vec::from_iter(members), Vec::new());
    while let Some(index) = queue.pop() {
        let code = &functions[index].1;
        for (from, to) in x86::linked_targets(image.bytes(code), code.start) {
            let name = match to.map(holder) {
                // Only paravirtual calls go through a pointer at a fixed address.
                None => x86::PARAVIRTUAL,
                Some(Some(callee)) if functions[callee].0.name.contains(".cold") => {
                    queue.extend(kept.insert(callee).then_some(callee));
                    continue;
                }
                Some(Some(callee)) if !kept.contains(&callee) => functions[callee].0.name,
                Some(_) => continue,
            };
            references.push((local(from), Reference::Import(name.into())));
        }
    }

    let mut pieces: Vec<_> = (kept.iter().map(|&index| &functions[index].1))
        .map(|code| (code.start, image.bytes(code)))
        .collect();
    pieces.extend(image.section(FEATURE_TESTS));
    let mut sections: Vec<_> = (0..=HANDLERS).map(|_| Section::default()).collect();
    sections[CODE] = Section {
        name: ".text".into(),
        bytes: lay_out(&pieces, image.text.start),
        is_code: true,
    };

    let starts = kept.iter().map(|&index| functions[index].1.start);
    let mut next = Address::new(HANDLERS, 0);
    for handler in starts.filter(|start| part.table.is_some() && pointed_at.contains(start)) {
        references.push((next, Reference::Local(local(handler))));
        next = next.plus(8);
    }
    let table = part.table.map(|name| Symbol {
        name: name.into(),
        range: Address::new(HANDLERS, 0)..next,
        global: false,
    });
    let symbol = |&index: &usize| {
        let (symbol, code) = &functions[index];
        Symbol {
            name: Arc::from(symbol.name),
            range: local(code.start)..local(code.end),
            global: symbol.global,
        }
    };
    Module::built_in(
        part.module,
        sections,
        kept.iter().map(symbol).collect(),
        table.into_iter().collect(),
        references,
        patched(image).map(local).collect(),
    )
}

/// Puts each piece at its distance from `base`, so that relative jumps hold. The pages between
/// are never touched, and take no memory.
fn lay_out(pieces: &[(u64, &[u8])], base: u64) -> Vec<u8> {
    let place = |&(start, bytes): &(u64, &[u8])| {
        let offset = u32::try_from(start.checked_sub(base)?).ok()? as usize;
        Some(offset..offset + bytes.len())
    };
    let end = pieces.iter().filter_map(place).map(|at| at.end).max();
    let mut whole = vec![0; end.unwrap_or(0)];
    for piece in pieces {
        if let Some(at) = place(piece) {
            whole[at].copy_from_slice(piece.1);
        }
    }
    whole
}

fn patched<'a>(image: &'a Image<'_>) -> impl Iterator<Item = u64> + 'a {
    PATCH_TABLES.into_iter().flat_map(|(name, entry_bytes)| {
        let (start, bytes) = image.table(name).unwrap_or_default();
        let entries = bytes.chunks_exact(entry_bytes).enumerate();
        entries.filter_map(move |(index, entry)| {
            let distance = i32::from_le_bytes(*entry.first_chunk()?);
            Some((start + (index * entry_bytes) as u64).wrapping_add_signed(distance.into()))
        })
    })
}
