//! Where `struct ib_device` keeps each operation, from BTF or from the modules' code.

use std::{collections::BTreeMap, sync::Arc};

use rdmalab_bpf::btf::Types;

use crate::{
    body::{Body, Target},
    failures,
    module::{Module, Reference, Symbol},
};

/// A module is a driver if it imports this function.
pub(crate) const REGISTERS_OPERATIONS: &str = "ib_set_device_ops";
/// The operations follow one pointer, `dma_device`.
const USUAL_TABLE_OFFSET: u32 = 8;
const POINTER_BYTES: usize = 8;

/// Where `struct ib_device` keeps each operation.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub(crate) table_offset: u32,
    /// By offset in `struct ib_device`.
    pub operations: BTreeMap<u32, Arc<str>>,
}

impl Layout {
    /// Reads the layout from `ib_core`'s types.
    pub fn read(ib_core: &Types) -> Option<Self> {
        let (_, table_offset) = ib_core
            .members("ib_device")
            .into_iter()
            .find(|(name, _)| name == "ops")?;
        Some(Self::new(table_offset, ib_core.members("ib_device_ops")))
    }

    /// Builds a layout from the members of `struct ib_device_ops`, which is at `table_offset`.
    pub fn new(table_offset: u32, members: Vec<(String, u32)>) -> Self {
        let operations = members
            .into_iter()
            .map(|(name, offset)| (table_offset + offset, name.into()))
            .collect();
        Self {
            table_offset,
            operations,
        }
    }

    /// Works the layout out from the tables that drivers register, for a core without BTF.
    /// Operations are named after the drivers' functions. It fails if the core's code disagrees.
    pub fn infer(modules: &[Module]) -> Option<Self> {
        let size = |table: &Symbol| table.range.end.0 - table.range.start.0;
        let tables: Vec<_> = modules.iter().flat_map(registered_tables).collect();
        let sizes = || tables.iter().map(|(_, table)| size(table));
        let bytes = sizes().max_by_key(|&one| sizes().filter(|&other| other == one).count())?;
        let mut names = BTreeMap::<u32, &str>::new();
        for (module, table) in tables.iter().filter(|(_, table)| size(table) == bytes) {
            for (at, reference) in module.references(&table.range) {
                if let Reference::Local(to) = reference
                    && let Some(function) = module.function_at(*to)
                {
                    let name = without_driver_prefix(module, &module.functions[function].name);
                    let known = names
                        .entry((at.0 - table.range.start.0) as u32)
                        .or_insert(name);
                    *known = std::cmp::min_by_key(*known, name, |name| name.len());
                }
            }
        }
        let name = |offset| {
            names
                .get(&offset)
                .map_or(format!("{offset:#x}"), |&name| name.into())
        };
        let offsets = (0..u16::try_from(bytes).ok()?.into()).step_by(POINTER_BYTES);
        let layout = Self::new(
            USUAL_TABLE_OFFSET,
            offsets.map(|offset| (name(offset), offset)).collect(),
        );
        modules
            .iter()
            .all(|module| layout.fits(module))
            .then_some(layout)
    }

    /// Whether the core's function that allocates a PD, if it is in `module`, calls that operation.
    fn fits(&self, module: &Module) -> bool {
        let Some(index) = module
            .functions
            .iter()
            .position(|f| &*f.name == "__ib_alloc_pd")
        else {
            return true;
        };
        let calls = failures::find(&Body::of(module, index), false, |_| false).calls;
        calls.iter().any(|call| match call.target {
            Target::Member { offset, .. } => (self.operations.get(&offset.into()))
                .is_some_and(|name| name.ends_with("alloc_pd") && !name.ends_with("dealloc_pd")),
            _ => false,
        })
    }

    pub(crate) fn table_bytes(&self) -> u64 {
        self.operations
            .keys()
            .last()
            .map_or(0, |last| u64::from(last - self.table_offset) + 8)
    }
}

/// For each call that registers operations, the last object whose address was taken before it.
fn registered_tables(module: &Module) -> Vec<(&Module, &Symbol)> {
    let mut tables = Vec::new();
    for function in &module.functions {
        let mut last = None;
        for (_, reference) in module.references(&function.range) {
            match reference {
                Reference::Import(name) if &**name == REGISTERS_OPERATIONS => {
                    tables.extend(last.take())
                }
                Reference::Import(_) => {}
                Reference::Local(to) => {
                    let object = module.object_at(*to).map(|index| &module.objects[index]);
                    last = object
                        .filter(|object| object.range.start == *to)
                        .map(|object| (module, object))
                        .or(last);
                }
            }
        }
    }
    tables
}

/// `mlx5_ib_alloc_pd` in `mlx5_ib`, and `rxe_alloc_pd` in `rdma_rxe`, both give `alloc_pd`.
fn without_driver_prefix<'a>(module: &Module, mut name: &'a str) -> &'a str {
    while let Some((word, rest)) = name.split_once('_')
        && (word == "ib" || module.name.split('_').any(|part| part == word))
    {
        name = rest;
    }
    name
}
