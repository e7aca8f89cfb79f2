//! Type information of the kernel and its modules.

use std::{collections::HashSet, ffi::CStr, fs, io, ops::Range, path::Path};

use btf_rs::{BtfType, Type};

use crate::{Error, Result};

const FOLDER: &str = "/sys/kernel/btf";
const VMLINUX: &str = "vmlinux";

/// What a function returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Void,
    Bool,
    /// `int`, `long`, `ssize_t` and the like.
    Signed {
        bytes: usize,
    },
    Unsigned {
        bytes: usize,
    },
    Enum,
    Pointer,
    /// A structure or a float.
    Other,
}

/// A function that a trampoline can attach to.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// `None` for the kernel proper.
    pub module: Option<String>,
    pub id: u32,
    pub returns: Returns,
    pub parameters: usize,
}

/// The types of the kernel proper, or those of one module on top of them.
pub struct Types {
    module: Option<String>,
    bytes: Vec<u8>,
    parsed: btf_rs::Btf,
}

fn read(name: &str) -> Result<Vec<u8>> {
    let path = Path::new(FOLDER).join(name);
    fs::read(&path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::NoBtf(name.to_owned()),
        _ => Error::io(format_args!("read {}", path.display()))(error),
    })
}

impl Types {
    /// Reads the running kernel's types.
    pub fn kernel() -> Result<Self> {
        Self::kernel_from(read(VMLINUX)?)
    }

    /// Parses a kernel's raw BTF.
    pub fn kernel_from(bytes: Vec<u8>) -> Result<Self> {
        let parsed =
            btf_rs::Btf::from_bytes(&bytes).map_err(Error::invalid("parse the kernel's BTF"))?;
        Ok(Self {
            module: None,
            bytes,
            parsed,
        })
    }

    /// Reads a loaded module's types on top of the kernel's (`self`), or fails with
    /// [`Error::NoBtf`].
    pub fn module(&self, name: &str) -> Result<Self> {
        self.module_from(name, read(name)?)
    }

    /// Parses a module's raw BTF on top of the kernel's (`self`).
    pub fn module_from(&self, name: &str, bytes: Vec<u8>) -> Result<Self> {
        let parsed = btf_rs::Btf::from_split_bytes(&bytes, &self.parsed)
            .map_err(Error::invalid(format_args!("parse the BTF of {name}")))?;
        Ok(Self {
            module: Some(name.to_owned()),
            bytes,
            parsed,
        })
    }

    /// The types named `name` that this module, or the kernel proper, defines itself.
    fn own(&self, name: &str) -> impl Iterator<Item = (u32, Type)> {
        let section = self.parsed.split().unwrap_or(self.parsed.base());
        let ids = section.resolve_ids_by_name(name).unwrap_or_default();
        ids.into_iter()
            .filter_map(|id| Some((id, self.parsed.resolve_type_by_id(id).ok()?)))
    }

    /// Finds a function that this module, or the kernel proper, defines.
    pub fn function(&self, name: &str) -> Option<Function> {
        self.own(name).find_map(|(id, found)| {
            let Type::Func(function) = found else {
                return None;
            };
            let Ok(Type::FuncProto(prototype)) = self.parsed.resolve_chained_type(&function) else {
                return None;
            };
            let returns = match self.underlying(prototype.return_type_id())? {
                Type::Void => Returns::Void,
                Type::Int(int) if int.is_bool() => Returns::Bool,
                Type::Int(int) if int.is_signed() => Returns::Signed { bytes: int.size() },
                Type::Int(int) => Returns::Unsigned { bytes: int.size() },
                Type::Enum(_) | Type::Enum64(_) => Returns::Enum,
                Type::Ptr(_) => Returns::Pointer,
                _ => Returns::Other,
            };
            let (module, parameters) = (self.module.clone(), prototype.parameters.len());
            Some(Function {
                name: name.to_owned(),
                module,
                id,
                returns,
                parameters,
            })
        })
    }

    /// The position of the function's first parameter whose type has this name.
    pub(crate) fn parameter(&self, function: &str, type_name: &str) -> Option<u16> {
        let (wanted, _) = self.own(type_name).next()?;
        self.own(function).find_map(|(_, found)| {
            let Type::Func(function) = found else {
                return None;
            };
            let Ok(Type::FuncProto(prototype)) = self.parsed.resolve_chained_type(&function) else {
                return None;
            };
            let mut types = prototype.parameters.iter().map(BtfType::get_type_id);
            Some(types.position(|id| id == Some(wanted))? as u16)
        })
    }

    /// Finds a tracepoint, as a target for [`crate::Trampoline::Tracepoint`].
    pub fn tracepoint(&self, name: &str) -> Option<Function> {
        let (id, _) = self.own(&format!("btf_trace_{name}")).next()?;
        Some(Function {
            name: name.to_owned(),
            module: self.module.clone(),
            id,
            returns: Returns::Void,
            parameters: 0,
        })
    }

    /// Lists a structure's members with their byte offsets, or nothing if it is not defined.
    pub fn members(&self, structure: &str) -> Vec<(String, u32)> {
        let members = self.definition(structure);
        let named = |member| Some((self.parsed.resolve_name(&member).ok()?, member));
        let members = members.into_iter().flatten().filter_map(named);
        members
            .map(|(name, member): (_, btf_rs::Member)| (name, member.bit_offset() / 8))
            .collect()
    }

    fn definition(&self, structure: &str) -> Option<Vec<btf_rs::Member>> {
        // A module that was built against other headers has its own definition.
        let own = self.own(structure).map(|(_, found)| found);
        let all = self.parsed.resolve_types_by_name(structure);
        own.chain(all.unwrap_or_default())
            .find_map(|found| match found {
                Type::Struct(structure) => Some(structure.members),
                _ => None,
            })
    }

    /// The byte offset of a path such as `ib_qp.res.task`, which starts with a structure's name.
    pub fn offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let (mut members, mut total) = (self.definition(names.next()?)?, 0);
        for name in names {
            let (offset, inner) = self.member(&members, name)?;
            (members, total) = (inner, total + offset);
        }
        Some(total)
    }

    /// A member's offset and its own members. It may be inside a member that has no name.
    fn member(
        &self,
        members: &[btf_rs::Member],
        wanted: &str,
    ) -> Option<(u32, Vec<btf_rs::Member>)> {
        members.iter().find_map(|member| {
            let inner = || match member.get_type_id().and_then(|id| self.underlying(id)) {
                Some(Type::Struct(inner) | Type::Union(inner)) => inner.members,
                _ => Vec::new(),
            };
            let (offset, inner) = match &*self.parsed.resolve_name(member).unwrap_or_default() {
                "" => self.member(&inner(), wanted)?,
                name => (name == wanted).then(|| (0, inner()))?,
            };
            Some((member.bit_offset() / 8 + offset, inner))
        })
    }

    /// The path and byte offset of each `atomic_t` in a structure, and in those that it embeds.
    /// Its first member, and locks, are left out.
    pub(crate) fn atomics(&self, structure: &str) -> Vec<(String, u32)> {
        let members = self.definition(structure).unwrap_or_default();
        let mut queue = Vec::from_iter(
            members
                .into_iter()
                .skip(1)
                .map(|m| (structure.to_owned(), 0, m)),
        );
        let mut found = Vec::new();
        while let Some((parent, base, member)) = queue.pop() {
            let name = self.parsed.resolve_name(&member).unwrap_or_default();
            let (path, offset) = (format!("{parent}.{name}"), base + member.bit_offset() / 8);
            let declared = member
                .get_type_id()
                .and_then(|id| self.parsed.resolve_type_by_id(id).ok());
            match declared {
                Some(Type::Typedef(alias)) => {
                    let alias = self.parsed.resolve_name(&alias).unwrap_or_default();
                    found.extend(
                        matches!(&*alias, "atomic_t" | "refcount_t").then_some((path, offset)),
                    );
                }
                Some(Type::Struct(inner)) => {
                    queue.extend(inner.members.into_iter().map(|m| (path.clone(), offset, m)));
                }
                _ => {}
            }
        }
        found
    }

    fn underlying(&self, mut id: u32) -> Option<Type> {
        loop {
            id = match self.parsed.resolve_type_by_id(id).ok()? {
                Type::Typedef(alias) => alias.get_type_id()?,
                Type::Const(inner) | Type::Volatile(inner) | Type::Restrict(inner) => {
                    inner.get_type_id()?
                }
                Type::TypeTag(tagged) => tagged.get_type_id()?,
                plain => return Some(plain),
            };
        }
    }

    /// Joins the kernel's types (`self`) and a module's, since aya relocates against one BTF only.
    /// A module's ids and string offsets continue the kernel's, so nothing is renumbered. Where
    /// both define a type, as with an out-of-tree RDMA core, only the module's keeps its name.
    pub fn for_relocation(&self, module: Option<&Self>) -> Result<aya::Btf> {
        let parts: Vec<_> = [Some(self), module]
            .into_iter()
            .flatten()
            .map(|t| &t.bytes)
            .collect();
        let section = |field| -> Vec<u8> {
            let of = |bytes: &&Vec<u8>| bytes.get(section_range(bytes, field)).map(<[u8]>::to_vec);
            parts.iter().filter_map(of).collect::<Vec<_>>().concat()
        };
        let (mut types, strings) = (section(TYPES_FIELD), section(STRINGS_FIELD));
        if module.is_some() {
            let kernel_bytes = section_range(&self.bytes, TYPES_FIELD).len();
            hide_redefined(&mut types, kernel_bytes, &strings);
        }
        let lengths = [HEADER_BYTES, 0, types.len(), types.len(), strings.len()];
        let lengths = lengths.map(|length| (length as u32).to_ne_bytes()).concat();
        let whole = [&self.bytes[..4], &lengths, &types, &strings].concat();
        aya::Btf::parse(&whole, aya::Endianness::default()).map_err(Error::invalid("join BTF"))
    }
}

/// Takes the name from each definition in the first `kernel_bytes` of `types` that is repeated later.
fn hide_redefined(types: &mut [u8], kernel_bytes: usize, strings: &[u8]) {
    let (mut at, mut definitions) = (0, Vec::new());
    while let Some(head) = types.get(at..at + 12) {
        let [name, info, _]: [u32; 3] = bytemuck::pod_read_unaligned(head);
        let (kind, members) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
        // Structures, unions and enumerations, which C names alike.
        if matches!(kind, 4..=6 | 19) && name != 0 {
            let name = strings.get(name as usize..).map(CStr::from_bytes_until_nul);
            definitions.extend(name.and_then(Result::ok).map(|name| (at, name)));
        }
        at += 12
            + match kind {
                1 | 14 | 17 => 4,
                3 => 12,
                4 | 5 | 15 | 19 => 12 * members,
                6 | 13 => 8 * members,
                _ => 0,
            };
    }
    let (kernel, module) =
        definitions.split_at(definitions.partition_point(|it| it.0 < kernel_bytes));
    let redefined: HashSet<_> = module.iter().map(|(_, name)| name).collect();
    for (at, _) in kernel.iter().filter(|(_, name)| redefined.contains(name)) {
        types[*at..][..4].fill(0);
    }
}

// A header is six words: magic and version, its own length, then each section's offset and length.
const HEADER_BYTES: usize = 24;
const TYPES_FIELD: usize = 2;
const STRINGS_FIELD: usize = 4;

fn section_range(bytes: &[u8], field: usize) -> Range<usize> {
    let word =
        |index: usize| bytemuck::pod_read_unaligned::<u32>(&bytes[index * 4..][..4]) as usize;
    let start = word(1) + word(field);
    start..start + word(field + 1)
}

#[cfg(test)]
mod tests {
    use aya_obj::btf::BtfKind;

    use super::*;

    fn btf(types: &[u32], strings: &str) -> Vec<u8> {
        let bytes = 4 * types.len() as u32;
        let header = [0x0001_eb9f, 24, 0, bytes, bytes, strings.len() as u32];
        let words = [&header, types].concat();
        [bytemuck::cast_slice(&words), strings.as_bytes()].concat()
    }

    #[test]
    fn a_modules_definition_wins_over_the_kernels() {
        let int = [1, 1 << 24, 4, 32];
        let with_ops_at = |name, bits| [name, 4 << 24 | 1, 16, 15, 1, bits];
        let (device, other) = (5, 19);
        let kernel = [&int[..], &with_ops_at(device, 0), &with_ops_at(other, 0)].concat();
        let kernel = Types::kernel_from(btf(&kernel, "\0int\0ib_device\0ops\0other\0")).unwrap();
        let module = btf(&with_ops_at(device, 64), "\0");
        let module = kernel.module_from("ib_core", module).unwrap();

        assert_eq!(module.members("ib_device"), [("ops".into(), 8)]);
        assert_eq!(module.members("other"), [("ops".into(), 0)]);
        let joined = kernel.for_relocation(Some(&module)).unwrap();
        let id = |name| joined.id_by_type_name_kind(name, BtfKind::Struct).unwrap();
        assert_eq!([id("ib_device"), id("other")], [4, 3]);
    }
}
