//! Inside every crate, modules import one way. Cargo sees to that between crates.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{Item, UseTree, Visibility, visit::Visit};

/// A path from a crate's root.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// What `use` brings in, by the name that it has here.
    aliases: BTreeMap<String, Name>,
    /// Every path that the module imports for itself or spells out. A re-export is not one.
    paths: Vec<Name>,
}

impl Module {
    fn import(&mut self, mut path: Name, tree: &UseTree, is_public: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, is_public);
            }
            UseTree::Group(group) => {
                return (group.items.iter()).for_each(|t| self.import(path.clone(), t, is_public));
            }
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(name) => (name.ident.to_string(), Some(name.rename.to_string())),
            UseTree::Glob(_) => ("self".into(), Some("*".into())),
        };
        path.extend((last != "self").then_some(last));
        let alias = alias.or(path.last().cloned()).unwrap();
        self.paths.extend((!is_public).then(|| path.clone()));
        self.aliases.insert(alias, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_public = !matches!(item.vis, Visibility::Inherited);
        self.import(Name::new(), &item.tree, is_public);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|part| part.ident.to_string());
        self.paths.push(names.collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(&mut self, name: Name, items: &[Item], folder: &Path) {
        let mut module = Module::default();
        for item in items {
            module.visit_item(item);
            let Item::Mod(child) = item else { continue };
            let stem = child.ident.to_string();
            let (name, folder) = (
                [&name[..], std::slice::from_ref(&stem)].concat(),
                folder.join(&stem),
            );
            match &child.content {
                _ if stem == "tests" => {}
                Some((_, items)) => self.read(name, items, &folder),
                None => {
                    let text = fs::read_to_string(folder.with_extension("rs"))
                        .or_else(|_| fs::read_to_string(folder.join("mod.rs")));
                    self.read(name, &parse(&text.unwrap()), &folder);
                }
            }
        }
        self.0.insert(name, module);
    }

    /// The module that defines what `path` names, unless that is in another crate.
    fn owner(&self, from: &Name, path: &[String]) -> Option<Name> {
        let mut at = from.clone();
        for (index, step) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(step)].concat();
            let aliases = &self.0[&at].aliases;
            match (step.as_str(), aliases.get(step)) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if self.0.contains_key(&child) => at = child,
                (_, Some(alias)) if alias[0] != *step => {
                    return self.owner(&at, &[alias, &path[index + 1..]].concat());
                }
                (_, None) if index > 0 => {
                    let globbed = aliases.get("*").and_then(|all| self.owner(&at, all));
                    return globbed.or(Some(at));
                }
                _ => return None,
            }
        }
        Some(at)
    }

    /// The imports that lie on a cycle. Each counts between the two siblings that hold its ends,
    /// and a parent's own code is a sibling of its children.
    fn cycles(&self) -> Vec<String> {
        let mut edges = BTreeMap::new();
        for (from, module) in &self.0 {
            for path in &module.paths {
                let Some(to) = self.owner(from, path).filter(|to| to != from) else {
                    continue;
                };
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let sibling = |name: &Name| name[..name.len().min(shared + 1)].join("::");
                let parent = from[..shared].join("::");
                let example = format!("`{}` uses {}", from.join("::"), path.join("::"));
                edges.insert((parent, sibling(from), sibling(&to)), example);
            }
        }
        let leads_back = |(parent, from, to): &(String, String, String)| {
            let (mut seen, mut queue) = (BTreeSet::new(), vec![to]);
            while let Some(at) = queue.pop() {
                let next = edges.keys().filter(|e| e.0 == *parent && e.1 == *at);
                queue.extend(next.map(|edge| &edge.2).filter(|next| seen.insert(*next)));
            }
            seen.contains(from)
        };
        let cyclic = edges.iter().filter(|(edge, _)| leads_back(edge));
        cyclic.map(|(_, example)| example.clone()).collect()
    }
}

fn parse(text: &str) -> Vec<Item> {
    syn::parse_file(text).unwrap().items
}

fn cycles(root: &str, folder: &Path) -> Vec<String> {
    let mut modules = Crate::default();
    modules.read(Name::new(), &parse(root), folder);
    modules.cycles()
}

fn source_folders() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let tops = ["bpf", "harness", "tracer"].map(|name| root.join(name));
    let nested = tops.iter().flat_map(|top| fs::read_dir(top).unwrap());
    let folders = nested
        .map(|entry| entry.unwrap().path())
        .chain(tops.clone());
    let sources = folders.map(|folder| folder.join("src"));
    sources.filter(|src| src.join("lib.rs").exists()).collect()
}

#[test]
fn no_module_is_in_an_import_cycle() {
    let (folders, mut found) = (source_folders(), Vec::new());
    assert!(folders.len() >= 14, "{folders:?}");
    for folder in folders {
        let root = fs::read_to_string(folder.join("lib.rs")).unwrap();
        let place = |import| format!("{}: {import}", folder.display());
        found.extend(cycles(&root, &folder).into_iter().map(place));
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_cycle_is_seen_through_re_exports_parents_and_plain_paths() {
    for (root, imports) in [
        ("mod a { use crate::b::B; } mod b { struct B; }", 0),
        (
            "mod a { use crate::B; } mod b { struct B; } pub use b::B;",
            0,
        ),
        (
            "mod a { use crate::B; } mod b { use super::a::A; } pub use b::B;",
            2,
        ),
        (
            "mod a { use super::Shared; } struct Shared; fn f() { a::g() }",
            2,
        ),
        (
            "mod a { mod x { fn f() { crate::b::g() } } mod y {} } mod b { use crate::a::y::Y; }",
            2,
        ),
    ] {
        assert_eq!(cycles(root, Path::new("")).len(), imports, "{root}");
    }
}
