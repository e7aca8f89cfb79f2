//! The running kernel's functions, from kallsyms.

use std::{fs, ops::Range, sync::Arc};

use rdmalab_protocol::{Context, Result, cannot_run};
use rdmatrace_model::symbol::plain_name;

/// The name that stands for the kernel proper where a module's is expected.
pub(crate) const VMLINUX: &str = "vmlinux";

/// Nothing says where a module's last function ends.
const LAST_FUNCTION_BYTES: u64 = 0x1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Symbol {
    pub address: u64,
    /// The symbol's name, with any suffix that the compiler added.
    pub name: Box<str>,
    pub module: Arc<str>,
}

pub(crate) struct Symbols {
    /// Every symbol, in order of address.
    all: Vec<Symbol>,
    /// A hash of each plain name with its index, sorted. Numbers sort far faster than names.
    by_name: Vec<(u64, usize)>,
}

fn hash(symbol: &str) -> u64 {
    let stir = |hash: u64, byte| hash.wrapping_mul(131).wrapping_add(u64::from(byte));
    symbol
        .bytes()
        .take_while(|&byte| byte != b'.')
        .fold(0, stir)
}

impl Symbols {
    pub(crate) fn read() -> Result<Self> {
        let text =
            fs::read_to_string("/proc/kallsyms").or_cannot_run("cannot read /proc/kallsyms")?;
        let symbols = Self::parse(&text);
        if symbols.all.last().is_none_or(|last| last.address == 0) {
            return cannot_run!(
                "/proc/kallsyms hides its addresses: run as root, with kernel.kptr_restrict below 2"
            );
        }
        Ok(symbols)
    }

    fn parse(text: &str) -> Self {
        let mut current: Arc<str> = VMLINUX.into();
        let parse = |line: &str| {
            let (address, rest) = line.split_at_checked(16)?;
            let (" t " | " T " | " w " | " W ", rest) = rest.split_at_checked(3)? else {
                return None;
            };
            // These mark the padding before each function, and on arm64 where code or data starts.
            if rest.starts_with("__pfx_") || rest.starts_with('$') {
                return None;
            }
            let (name, module) = rest.split_once('\t').unwrap_or((rest, VMLINUX));
            let module = module.trim_matches(['[', ']']);
            if *current != *module {
                current = module.into();
            }
            Some(Symbol {
                address: u64::from_str_radix(address, 16).ok()?,
                name: name.into(),
                module: current.clone(),
            })
        };
        let mut symbols: Vec<_> = text.lines().filter_map(parse).collect();
        symbols.sort_by_key(|symbol| symbol.address);
        let mut by_name: Vec<_> = symbols
            .iter()
            .map(|symbol| hash(&symbol.name))
            .zip(0..)
            .collect();
        by_name.sort_unstable();
        Self {
            all: symbols,
            by_name,
        }
    }

    /// Every symbol of this name, with any suffix, and perhaps some others.
    fn like(&self, name: &str) -> impl Iterator<Item = &Symbol> + use<'_> {
        let wanted = hash(name);
        let start = self.by_name.partition_point(|&(hash, _)| hash < wanted);
        let alike = self.by_name[start..]
            .iter()
            .take_while(move |&&(hash, _)| hash == wanted);
        alike.map(|&(_, index)| &self.all[index])
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|symbol| plain_name(&symbol.name))
    }

    /// Every entry into the function: a compiler can make several copies of one.
    pub(crate) fn entries<'a>(&'a self, function: &'a str) -> impl Iterator<Item = &'a Symbol> {
        self.like(function).filter(move |symbol| {
            let suffix = symbol.name.strip_prefix(function);
            // Cold blocks are jumped to, and a `.part` is a body without its first checks.
            let is_copy =
                |s: &str| s.starts_with('.') && !s.contains(".cold") && !s.contains(".part");
            suffix.is_some_and(|suffix| suffix.is_empty() || is_copy(suffix))
        })
    }

    /// The symbol of exactly this name in a module.
    pub(crate) fn named(&self, module: &str, name: &str) -> Option<&Symbol> {
        self.like(name)
            .find(|symbol| *symbol.name == *name && *symbol.module == *module)
    }

    /// The code of the function, and of each part that the compiler split from it.
    pub(crate) fn extents(&self, function: &str) -> Vec<Range<u64>> {
        let parts = self
            .like(function)
            .filter(|s| plain_name(&s.name) == function);
        let extent = |symbol: &Symbol| symbol.address..self.end_of(symbol);
        parts.map(extent).collect()
    }

    /// Each stretch of a module's code, up to the start of its last function. If ftrace was on as the
    /// module loaded, its freed `__init` functions are listed too, far from the rest.
    pub(crate) fn stretches(&self, module: &str) -> impl Iterator<Item = Range<u64>> {
        let runs = self.all.chunk_by(|a, b| a.module == b.module);
        runs.filter(move |run| *run[0].module == *module)
            .map(|run| run[0].address..run[run.len() - 1].address)
    }

    /// The stretch that stays loaded.
    pub(crate) fn span(&self, module: &str) -> Option<Range<u64>> {
        self.stretches(module)
            .max_by_key(|stretch| stretch.end - stretch.start)
    }

    /// The function that holds `address`. Code that was generated since kallsyms was read, such as
    /// a BPF trampoline, has none.
    pub(crate) fn at(&self, address: u64) -> Option<&Symbol> {
        let after = self.all.partition_point(|symbol| symbol.address <= address);
        let symbol = &self.all[after.checked_sub(1)?];
        let bounded = self
            .all
            .get(after)
            .is_some_and(|next| next.module == symbol.module);
        let generated = &*symbol.module == "bpf" || symbol.module.starts_with("__builtin__");
        (!generated && (bounded || address - symbol.address < LAST_FUNCTION_BYTES))
            .then_some(symbol)
    }

    /// Where the next function starts.
    pub(crate) fn end_of(&self, symbol: &Symbol) -> u64 {
        let after = self
            .all
            .partition_point(|other| other.address <= symbol.address);
        let next = self
            .all
            .get(after)
            .filter(|next| next.module == symbol.module);
        next.map_or(symbol.address + LAST_FUNCTION_BYTES, |next| next.address)
    }

    /// A name and an offset that lead to `symbol`. Kprobes refuse a name that two functions share.
    pub(crate) fn landmark(&self, symbol: &Symbol) -> (&str, u64) {
        let upto = self
            .all
            .partition_point(|other| other.address <= symbol.address);
        let is_unique =
            |one: &&Symbol| self.like(&one.name).filter(|s| s.name == one.name).count() == 1;
        let found = self.all[..upto]
            .iter()
            .rev()
            .find(is_unique)
            .unwrap_or(&self.all[0]);
        (&found.name, symbol.address - found.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "\
ffffffff81000000 T _stext
ffffffff81000100 t lookup
ffffffff82000000 D table
ffffffffa0000000 t __pfx_drv_init\t[drv]
ffffffffa0000010 t drv_init\t[drv]
ffffffffa0000080 t lookup\t[drv]
ffffffffa0000100 t check.isra.0\t[drv]
ffffffffa0000200 t check.isra.0.cold\t[drv]
ffffffffa0000300 t check.part.0\t[drv]
ffffffffa0000400 t checker\t[drv]
ffffffffa0000408 t $x\t[drv]
ffffffffa0100000 t bpf_trampoline_1\t[bpf]
";

    #[test]
    fn a_function_is_entered_at_its_copies_only() {
        let symbols = Symbols::parse(KALLSYMS);
        let entries: Vec<_> = symbols.entries("check").map(|s| &*s.name).collect();
        assert_eq!(entries, ["check.isra.0"]);
        assert_eq!(symbols.entries("table").count(), 0);
    }

    #[test]
    fn a_shared_name_is_reached_from_a_neighbour() {
        let symbols = Symbols::parse(KALLSYMS);
        let landmarks: Vec<_> = symbols
            .entries("lookup")
            .map(|s| symbols.landmark(s))
            .collect();
        assert_eq!(landmarks, [("_stext", 0x100), ("drv_init", 0x70)]);
    }

    #[test]
    fn a_module_does_not_span_the_code_before_its_freed_functions() {
        let symbols = Symbols::parse(&format!("{KALLSYMS}ffffffffa0200000 t drv_start\t[drv]\n"));
        assert_eq!(
            symbols.span("drv"),
            Some(0xffff_ffff_a000_0010..0xffff_ffff_a000_0400)
        );
        assert_eq!(symbols.stretches("drv").count(), 2);
    }

    #[test]
    fn generated_code_has_no_name() {
        let symbols = Symbols::parse(KALLSYMS);
        let name = |address| symbols.at(address).map(|symbol| &*symbol.name);
        assert_eq!(name(0xffff_ffff_a000_0410), Some("checker"));
        assert_eq!(name(0xffff_ffff_a005_0000), None);
        assert_eq!(name(0xffff_ffff_a010_0008), None);
    }
}
