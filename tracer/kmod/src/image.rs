//! The kernel proper as linked code: its file, and the symbols that divide it into functions.

use std::{fs, ops::Range, path::Path};

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind, read::elf::ElfFile64};

use crate::file;

/// The symbol at the start of the kernel's code.
pub const TEXT_START: &str = "_stext";

/// A symbol of the kernel proper.
pub(crate) struct KernelSymbol<'a> {
    pub address: u64,
    pub name: &'a str,
    pub global: bool,
}

/// Lists the kernel's own symbols in the text of /proc/kallsyms.
fn parse_kallsyms(text: &str) -> Vec<KernelSymbol<'_>> {
    let own = text.lines().filter(|line| !line.ends_with(']'));
    own.filter_map(|line| {
        let (address, rest) = line.split_once(' ')?;
        let (kind, name) = rest.split_once(' ')?;
        Some(KernelSymbol {
            address: u64::from_str_radix(address, 16).ok()?,
            name,
            global: kind != "t",
        })
    })
    .collect()
}

/// Reads a vmlinux, or unpacks the one in a bzImage.
pub(crate) fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let stored = fs::read(path)?;
    file::decompress(payload(&stored).map(<[u8]>::to_vec).unwrap_or(stored))
}

/// The compressed kernel in a bzImage, by the x86 boot protocol.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    if image.get(0x202..0x206)? != b"HdrS" {
        return None;
    }
    let start = (usize::from(image[0x1f1]) + 1) * 512 + word(0x248)?;
    image.get(start..start + word(0x24c)?)
}

/// An x86-64 vmlinux. Addresses are those that it was linked at.
pub(crate) struct Image<'a> {
    elf: ElfFile64<'a, object::Endianness>,
    pub(crate) text: Range<u64>,
    /// In address order, and the usual name first among those of one address.
    symbols: Vec<KernelSymbol<'a>>,
}

impl<'a> Image<'a> {
    /// Parses the file. Its symbols are those of the `running` kernel, or else its own.
    pub(crate) fn parse(bytes: &'a [u8], running: Option<&'a str>) -> Result<Self, String> {
        let elf = ElfFile64::parse(bytes).ok();
        let elf = elf
            .filter(|elf| elf.architecture() == object::Architecture::X86_64)
            .ok_or("not an x86-64 kernel that is plain, or compressed by gzip, xz or zstd")?;
        let text = elf.section_by_name(".text").ok_or("it has no code")?;
        let text = text.address()..text.address().saturating_add(text.size());
        let own = || {
            let symbols = elf.symbols().filter(|it| it.kind() != SymbolKind::File);
            let symbols = symbols.filter_map(|symbol| {
                Some(KernelSymbol {
                    address: symbol.address(),
                    // The assembler's labels do not start functions.
                    name: (symbol.name().ok())
                        .filter(|it| !it.is_empty() && !it.starts_with('.'))?,
                    global: symbol.is_global(),
                })
            });
            symbols.collect()
        };
        let mut symbols: Vec<_> = running.map_or_else(own, parse_kallsyms);
        let start = symbols.iter().find(|symbol| symbol.name == TEXT_START);
        let start = start.map(|start| start.address).filter(|&at| at != 0);
        let slide = start
            .ok_or("its symbols are hidden")?
            .wrapping_sub(text.start);
        for symbol in &mut symbols {
            symbol.address = symbol.address.wrapping_sub(slide);
        }
        symbols.sort_by_key(|symbol| (symbol.address, is_alias(symbol.name)));
        Ok(Self { elf, text, symbols })
    }

    /// Whether this is the kernel whose /sys/kernel/notes holds `notes`.
    pub(crate) fn has_notes(&self, notes: &[u8]) -> bool {
        let id = self
            .elf
            .build_id()
            .ok()
            .flatten()
            .filter(|id| !id.is_empty());
        id.is_some_and(|id| notes.windows(id.len()).any(|bytes| bytes == id))
    }

    /// Lists the functions with their code, which includes any padding after it.
    pub(crate) fn functions(&self) -> Vec<(&KernelSymbol<'a>, Range<u64>)> {
        let mut starts: Vec<_> = self.symbols.iter().collect();
        starts.retain(|symbol| self.text.contains(&symbol.address));
        starts.dedup_by_key(|symbol| symbol.address);
        let ends = starts.iter().skip(1).map(|next| next.address);
        std::iter::zip(&starts, ends.chain([self.text.end]))
            .filter(|(symbol, _)| !symbol.name.starts_with("__pfx_"))
            .map(|(&symbol, end)| (symbol, symbol.address..end))
            .collect()
    }

    /// Returns the bytes in `range`, or none if the file does not hold them.
    pub(crate) fn bytes(&self, range: &Range<u64>) -> &'a [u8] {
        let size = range.end.saturating_sub(range.start);
        let within = |section: object::read::elf::ElfSection64<'a, '_>| {
            section.data_range(range.start, size).ok()?
        };
        self.elf.sections().find_map(within).unwrap_or(&[])
    }

    /// Returns the address and the contents of a section.
    pub(crate) fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let section = self.elf.section_by_name(name)?;
        Some((section.address(), section.data().ok()?))
    }

    /// Returns the same for a table that the linker has merged into another section.
    pub(crate) fn table(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let bound = |edge| {
            let wanted = format!("__{edge}_{name}");
            let symbol = self.symbols.iter().find(|symbol| symbol.name == wanted)?;
            Some(symbol.address)
        };
        let range = bound("start")?..bound("stop")?;
        Some((range.start, self.bytes(&range)))
    }
}

/// Whether a module would call the code at this symbol by another name.
fn is_alias(name: &str) -> bool {
    let is_marker = ["_start", "_end", "_array"]
        .iter()
        .any(|end| name.ends_with(end));
    is_marker || name.starts_with("__pi_") || name.starts_with("__pfx_")
}
