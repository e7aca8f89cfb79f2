//! What injecting into one kernel takes: its modules, and the mechanisms that they give.
//!
//! BPF can override only the functions on the kernel's error-injection list, and no RDMA function is
//! on it. A module's own list may name any address, so the sites' are written into its image.

use std::mem::offset_of;

use object::{
    Endianness, Object, ObjectSection,
    elf::SectionHeader64,
    read::elf::{ElfFile64, FileHeader},
};
use rdmalab_modules::{KPROBE, OPT_IN};
use rdmalab_protocol::{Error, InjectorModules, Result};

use super::module::{self, Loaded};

const SECTION: &str = "_error_injection_whitelist";

/// Puts these functions on the kernel's error-injection list, if it has one. The kernel
/// consults the list only when a program attaches.
pub(crate) fn list(injector: &InjectorModules, addresses: &[u64]) -> Result<Option<Loaded>> {
    let load_listing = |image: &Vec<u8>| {
        let lacking = || Error::CannotRun(format!("the opt-in module has no {SECTION}"));
        module::load(OPT_IN, &with_entries(image, addresses).ok_or_else(lacking)?)
    };
    injector.list_module.as_ref().map(load_listing).transpose()
}

pub(crate) fn load_kprobe_module(injector: &InjectorModules) -> Result<Loaded> {
    let lacking = || Error::CannotRun("the kprobe module does not build for this kernel".into());
    module::load(KPROBE, injector.kprobe_module.as_ref().ok_or_else(lacking)?)
}

/// Appends a copy of the module's one entry for each address, and points its section at them.
fn with_entries(image: &[u8], addresses: &[u64]) -> Option<Vec<u8>> {
    type Header = SectionHeader64<Endianness>;
    let elf = ElfFile64::<Endianness>::parse(image).ok()?;
    let section = elf.section_by_name(SECTION)?;
    let after_address = section.data().ok()?.get(size_of::<u64>()..)?;
    let headers = elf.elf_header().e_shoff(elf.endian()) as usize;
    let header = headers + section.index().0 * size_of::<Header>();

    let mut patched = image.to_vec();
    let start = image.len().next_multiple_of(size_of::<u64>());
    patched.resize(start, 0);
    for address in addresses {
        patched.extend(address.to_ne_bytes());
        patched.extend(after_address);
    }
    for (field, value) in [
        (offset_of!(Header, sh_offset), start),
        (offset_of!(Header, sh_size), patched.len() - start),
    ] {
        let bytes = (value as u64).to_ne_bytes();
        patched[header + field..][..bytes.len()].copy_from_slice(&bytes);
    }
    Some(patched)
}
