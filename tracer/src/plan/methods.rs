//! The ioctl methods that a module defines, such as a vendor's DEVX, read from its tables.

use rdmatrace_kmod::module::{Address, Module, Reference};
use rustc_hash::FxHashMap;

/// Each method's object id and method id, with a name such as `mlx5_devx_obj_create`.
///
/// An object's definition starts with its id and points to an array of methods, each of which
/// starts with its id and is named after it.
pub fn defined_by(module: &Module) -> Vec<((u16, u16), String)> {
    let mut holders: FxHashMap<Address, Vec<usize>> = FxHashMap::default();
    for (index, object) in module.objects.iter().enumerate() {
        for (_, reference) in module.references(&object.range) {
            if let Reference::Local(to) = reference {
                holders.entry(*to).or_default().push(index);
            }
        }
    }
    let holders_of = |index: usize| {
        holders
            .get(&module.objects[index].range.start)
            .into_iter()
            .flatten()
            .copied()
    };
    let id = |index: usize| {
        module
            .bytes(&module.objects[index].range)
            .first_chunk()
            .copied()
            .map(u16::from_le_bytes)
    };
    let mut methods = Vec::new();
    for (index, symbol) in module.objects.iter().enumerate() {
        let Some((_, constant)) = symbol.name.split_once("_method_") else {
            continue;
        };
        let Some((vendor, action)) = constant.split_once("_METHOD_") else {
            continue;
        };
        // The same macros name a method's list of attributes, and what a driver adds to a core method.
        if vendor.starts_with("attrs_") || vendor == "UVERBS" {
            continue;
        }
        let name = format!("{}_{action}", vendor.trim_end_matches("_IB")).to_lowercase();
        let objects = holders_of(index).flat_map(holders_of);
        methods
            .extend(objects.filter_map(|object| Some(((id(object)?, id(index)?), name.clone()))));
    }
    methods
}
