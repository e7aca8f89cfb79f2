//! The source lines of a module's instructions, from its debug information.

use std::{collections::BTreeMap, fs, path::Path, rc::Rc};

use addr2line::Context;
use gimli::{Dwarf, EndianRcSlice, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

use crate::module::{Address, BUILD_ID};

type Elf<'a> = object::read::elf::ElfFile64<'a>;

/// One module's line tables.
pub struct Lines {
    context: Context<EndianRcSlice<LittleEndian>>,
    /// A stripped copy of the file numbers its sections differently, so they go by name.
    sections: BTreeMap<String, usize>,
    symbols: BTreeMap<String, Address>,
}

impl Lines {
    /// Reads an uncompressed module, if it has debug information and any `build_id` that is given.
    pub fn read(path: &Path, build_id: Option<&[u8]>) -> Option<Self> {
        Self::parse(&fs::read(path).ok()?, build_id)
    }

    /// As [`Lines::read`], from the file's bytes.
    pub fn parse(bytes: &[u8], build_id: Option<&[u8]>) -> Option<Self> {
        let elf = Elf::parse(bytes).ok()?;
        elf.section_by_name(".debug_line")?;
        if build_id.is_some() && elf.section_by_name(BUILD_ID)?.data().ok() != build_id {
            return None;
        }
        let dwarf = Dwarf::load(|id| {
            let bytes = relocated(&elf, id.name()).unwrap_or_default();
            Ok::<_, gimli::Error>(EndianRcSlice::new(Rc::from(bytes), LittleEndian))
        });
        let sections = elf
            .sections()
            .filter_map(|it| Some((it.name().ok()?.into(), it.index().0)));
        let symbols = elf.symbols().filter_map(|it| {
            Some((
                it.name().ok()?.into(),
                Address::new(it.section_index()?.0, it.address()),
            ))
        });
        Some(Self {
            context: Context::from_dwarf(dwarf.ok()?).ok()?,
            sections: sections.collect(),
            symbols: symbols.collect(),
        })
    }

    /// The line at an offset in a section, such as `rxe_mr.c:141`.
    pub fn in_section(&self, section: &str, offset: u64) -> Option<String> {
        self.at(Address::new(*self.sections.get(section)?, offset))
    }

    /// The line at an offset from a symbol.
    pub fn after_symbol(&self, symbol: &str, offset: u64) -> Option<String> {
        self.at(self.symbols.get(symbol)?.plus(offset as i64))
    }

    /// Inlined code from the kernel's headers gets the line that uses it.
    fn at(&self, address: Address) -> Option<String> {
        let mut frames = self.context.find_frames(address.0).skip_all_loads().ok()?;
        std::iter::from_fn(|| frames.next().ok()?).find_map(|frame| {
            let location = frame.location?;
            let file = location
                .file?
                .rsplit('/')
                .next()
                .filter(|file| file.ends_with(".c"))?;
            Some(format!("{file}:{}", location.line?))
        })
    }
}

/// A module is not linked: every section starts at zero, so each gets an [`Address`] of its own.
fn relocated(elf: &Elf<'_>, name: &str) -> Option<Vec<u8>> {
    let section = elf.section_by_name(name)?;
    let mut bytes = section.uncompressed_data().ok()?.into_owned();
    for (at, relocation) in section.relocations() {
        let RelocationTarget::Symbol(index) = relocation.target() else {
            continue;
        };
        let symbol = elf.symbol_by_index(index).ok()?;
        let base = symbol.section_index().map_or(0, |index| index.0);
        // An offset into another debug section has 32 bits, which leaves the section's index out.
        let value = Address::new(base, symbol.address()).plus(relocation.addend());
        let width = usize::from(relocation.size() / 8).min(8);
        let field = bytes.get_mut(at as usize..)?.get_mut(..width)?;
        field.copy_from_slice(&value.0.to_le_bytes()[..width]);
    }
    Some(bytes)
}
