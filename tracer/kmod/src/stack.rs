//! The modules that an RDMA system call can run through, linked to each other.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustc_hash::FxHashMap;

pub use crate::layout::Layout;
use crate::{
    body::Target,
    file::{self, Catalogue},
    layout::REGISTERS_OPERATIONS,
    module::{BUILD_ID, Module, Reference},
};

/// The module that decodes every verb, in which a probe would slow every call.
pub const DISPATCHER: &str = "ib_uverbs";
/// The modules of the RDMA core.
pub const CORE: [&str; 6] = [
    DISPATCHER, "rdma_ucm", "rdma_cm", "ib_cm", "iw_cm", "ib_core",
];
/// The part of the dispatcher that manages objects, which is a module of its own from Linux 7.3.
const DISPATCHER_SUPPORT: &str = "ib_uverbs_support";
/// Stands for a module's name among those that are unread.
const BUILT_IN_CORE: &str = "the kernel's built-in RDMA core";
/// The other tables of function pointers that the core calls through end before this offset. A call
/// at a lower one is an operation only in a function that is named after it, or if an object's first
/// member, which is its device, led to it.
const SMALL_TABLE_BYTES: u16 = 0xa0;

/// Whether the module `name` is part of the RDMA core on any kernel.
pub fn is_core_module(name: &str) -> bool {
    CORE.contains(&name) || name == DISPATCHER_SUPPORT
}

/// Whether the file at `path` holds a driver of RDMA devices.
pub fn is_driver_file(path: &Path) -> bool {
    let module = file::read(path).ok();
    let module = module.and_then(|bytes| Module::parse("", &bytes).ok());
    module.is_some_and(|module| module.imports.contains(REGISTERS_OPERATIONS))
}

/// A function, by its module's index in the [`Stack`] and its own index in that module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId {
    pub module: usize,
    pub index: usize,
}

/// What a call runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Callee {
    Function(FunctionId),
    /// The driver's function at this offset in `struct ib_device`.
    Operation(u32),
    /// A function of the kernel proper.
    Kernel(Arc<str>),
    Unknown,
}

/// The RDMA core and its drivers, with calls between them resolved.
pub struct Stack {
    pub modules: Vec<Module>,
    pub layout: Layout,
    /// Modules that could not be read, and why.
    pub unread: Vec<(String, String)>,
    /// Each driver's functions for an operation, by offset in `struct ib_device`.
    pub implementations: BTreeMap<u32, Vec<FunctionId>>,
    exports: FxHashMap<Arc<str>, FunctionId>,
}

impl Stack {
    /// Reads the core modules among `names`, the drivers among them, and what those drivers need.
    /// `build_id` gives the note of a module that is loaded, which its file must match.
    pub fn read(
        folders: &[PathBuf],
        names: &[String],
        layout: Layout,
        build_id: impl Fn(&str) -> Option<Vec<u8>>,
    ) -> Self {
        let catalogue = Catalogue::of(folders);
        let (mut modules, mut unread) = (Vec::new(), Vec::new());
        let mut queue: Vec<_> = names.iter().map(|name| (name.clone(), false)).collect();
        let mut done = 0;
        while let Some((name, is_needed)) = queue.get(done).cloned() {
            done += 1;
            match read_module(&catalogue, &name, build_id(&name)) {
                Ok(module)
                    if is_needed
                        || is_core_module(&name)
                        || module.imports.contains(REGISTERS_OPERATIONS) =>
                {
                    let is_driver = module.imports.contains(REGISTERS_OPERATIONS);
                    let mut needed = module.dependencies();
                    needed.retain(|name| {
                        (is_driver || name == DISPATCHER_SUPPORT)
                            && !queue.iter().any(|(queued, _)| queued == name)
                    });
                    queue.extend(needed.into_iter().map(|name| (name, true)));
                    modules.push(module);
                }
                Ok(_) => {}
                Err(why) => unread.push((name, why)),
            }
        }
        Self {
            unread,
            ..Self::link(modules, layout)
        }
    }

    /// Links the same modules again with another layout.
    pub fn with_layout(self, layout: Layout) -> Self {
        Self {
            unread: self.unread,
            ..Self::link(self.modules, layout)
        }
    }

    /// Adds the modules of a core that is built into the kernel, or says why they are unread.
    pub fn with_built_in(mut self, core: Result<Vec<Module>, String>) -> Self {
        match core {
            Ok(core) => self.modules.extend(core),
            Err(why) => self.unread.push((BUILT_IN_CORE.into(), why)),
        }
        let layout = self.layout.clone();
        self.with_layout(layout)
    }

    /// Resolves the modules' exports, and finds each driver's operations.
    pub fn link(modules: Vec<Module>, layout: Layout) -> Self {
        let mut exports = FxHashMap::default();
        let mut implementations: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (position, module) in modules.iter().enumerate() {
            let id = |index| FunctionId {
                module: position,
                index,
            };
            let globals = module
                .functions
                .iter()
                .enumerate()
                .filter(|(_, function)| function.global);
            exports.extend(globals.map(|(index, function)| (function.name.clone(), id(index))));
            let is_driver = module.imports.contains(REGISTERS_OPERATIONS);
            let tables = module.objects.iter().map(|object| &object.range);
            for table in tables.filter(|t| is_driver && t.end.0 - t.start.0 == layout.table_bytes())
            {
                for (at, reference) in module.references(table) {
                    if let Reference::Local(to) = reference
                        && let Some(index) = module.function_at(*to)
                    {
                        let offset = layout.table_offset + (at.0 - table.start.0) as u32;
                        implementations.entry(offset).or_default().push(id(index));
                    }
                }
            }
        }
        Self {
            modules,
            layout,
            unread: Vec::new(),
            implementations,
            exports,
        }
    }

    /// Prints a warning for each module that could not be read.
    pub fn warn_of_unread(&self) {
        for (name, why) in &self.unread {
            eprintln!(
                "rdmatrace: no origins inside {name} ({why}): give the folder of its file with --modules"
            );
        }
    }

    /// Returns a function's symbol, with any compiler suffix.
    pub fn name(&self, id: FunctionId) -> &Arc<str> {
        &self.modules[id.module].functions[id.index].name
    }

    /// Whether the module at this index belongs to the RDMA core.
    pub fn is_core(&self, module: usize) -> bool {
        is_core_module(&self.modules[module].name)
    }

    /// Whether the module at this index registers RDMA devices, as one that it only needs does not.
    pub fn is_driver(&self, module: usize) -> bool {
        self.modules[module].imports.contains(REGISTERS_OPERATIONS)
    }

    /// Whether the module at this index runs for every verb.
    pub fn is_dispatcher(&self, module: usize) -> bool {
        [DISPATCHER, DISPATCHER_SUPPORT].contains(&&*self.modules[module].name)
    }

    /// Every function, less the cold parts that belong to another.
    pub fn functions(&self) -> impl Iterator<Item = FunctionId> {
        let of = |(module, m): (usize, &Module)| {
            (0..m.functions.len()).map(move |index| FunctionId { module, index })
        };
        self.modules
            .iter()
            .enumerate()
            .flat_map(of)
            .filter(|&id| !self.name(id).contains(".cold"))
    }

    /// Resolves the target of a call in `caller`.
    pub fn callee(&self, caller: FunctionId, target: &Target) -> Callee {
        match target {
            Target::Local(index) => Callee::Function(FunctionId {
                index: *index,
                ..caller
            }),
            Target::Import(name) => self
                .exports
                .get(name)
                .map_or_else(|| Callee::Kernel(name.clone()), |&id| Callee::Function(id)),
            &Target::Member {
                offset,
                through_first,
            } if self.is_core(caller.module) => {
                let is_large = offset >= SMALL_TABLE_BYTES;
                let through_first =
                    through_first && self.implementations.contains_key(&offset.into());
                match self.layout.operations.get(&offset.into()) {
                    Some(name)
                        if is_large || through_first || self.name(caller).contains(&**name) =>
                    {
                        Callee::Operation(offset.into())
                    }
                    _ => Callee::Unknown,
                }
            }
            Target::Indirect(_) | Target::Member { .. } => Callee::Unknown,
        }
    }

    /// The functions of these modules that a call can run.
    pub fn runs<'a>(&'a self, callee: &'a Callee) -> &'a [FunctionId] {
        match callee {
            Callee::Function(id) => std::slice::from_ref(id),
            Callee::Operation(offset) => {
                self.implementations.get(offset).map_or(&[], Vec::as_slice)
            }
            Callee::Kernel(_) | Callee::Unknown => &[],
        }
    }
}

fn read_module(
    catalogue: &Catalogue,
    name: &str,
    build_id: Option<Vec<u8>>,
) -> Result<Module, String> {
    let mut why = "its file was not found".to_owned();
    for path in catalogue.files(name) {
        let bytes = file::read(path).map_err(|error| error.to_string());
        let problem =
            match bytes.and_then(|bytes| Module::parse(name, &bytes).map_err(|e| e.to_string())) {
                Ok(module)
                    if build_id
                        .as_deref()
                        .is_none_or(|id| module.section_bytes(BUILD_ID) == Some(id)) =>
                {
                    return Ok(module);
                }
                Ok(_) => "another build than the loaded one".to_owned(),
                Err(problem) => problem,
            };
        why = format!("{}: {problem}", path.display());
    }
    Err(why)
}
