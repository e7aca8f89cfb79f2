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
use rdmalab_protocol::{Error, Mechanism, Result};
use serde::{Deserialize, Serialize};

use super::{
    code::Code,
    files::KernelFiles,
    module::{KPROBE, Loaded, OPT_IN},
};

const SECTION: &str = "_error_injection_whitelist";

/// The injector's modules, built for one kernel.
#[derive(Clone, Serialize, Deserialize)]
pub struct OptIn {
    list_module: Option<Vec<u8>>,
    kprobe_module: Option<Vec<u8>>,
    /// The first choice comes first. There is at least one.
    pub mechanisms: Vec<Mechanism>,
    /// What the RDMA modules' machine code says.
    pub code: Code,
}

impl OptIn {
    /// Builds the modules on first use. Says why if this kernel cannot inject.
    pub fn prepare(kernel: &KernelFiles, driver: &str) -> Result<Self> {
        let module = Self::without_code(kernel)?;
        let code = Code::of(&kernel.stack(driver)?);
        Ok(Self { code, ..module })
    }

    /// Builds the injector's modules, and reads none of the RDMA modules.
    pub fn without_code(kernel: &KernelFiles) -> Result<Self> {
        let cannot = |why| Error::CannotRun(format!("no fault can be injected: {why}"));
        let has = |option| kernel.require(&[option]).is_ok();
        kernel.require(&["KPROBES", "MODULES"]).map_err(cannot)?;
        let lacking = || {
            cannot(format!(
                "there are no headers for kernel {}",
                kernel.release
            ))
        };
        let tree = kernel.headers.as_ref().ok_or_else(lacking)?;
        let list_module = has("FUNCTION_ERROR_INJECTION").then(|| OPT_IN.image(kernel, tree));
        let list_module = list_module.transpose()?;
        let kprobe_module = match KPROBE.image(kernel, tree) {
            Err(error) if list_module.is_none() => return Err(error),
            built => built.ok(),
        };
        let offered = [
            (list_module.is_some() && has("BPF_KPROBE_OVERRIDE")).then_some(Mechanism::Override),
            list_module.as_ref().map(|_| Mechanism::FmodRet),
            kprobe_module.as_ref().map(|_| Mechanism::Kprobe),
        ];
        Ok(Self {
            list_module,
            kprobe_module,
            mechanisms: offered.into_iter().flatten().collect(),
            code: Code::default(),
        })
    }

    /// Puts these functions on the kernel's error-injection list, if it has one. The kernel
    /// consults the list only when a program attaches.
    pub(crate) fn list(&self, addresses: &[u64]) -> Result<Option<Loaded>> {
        let load = |image: &Vec<u8>| {
            let lacking = || Error::CannotRun(format!("the opt-in module has no {SECTION}"));
            OPT_IN.load(&with_entries(image, addresses).ok_or_else(lacking)?)
        };
        self.list_module.as_ref().map(load).transpose()
    }

    pub(crate) fn load_kprobe_module(&self) -> Result<Loaded> {
        let lacking =
            || Error::CannotRun("the kprobe module does not build for this kernel".into());
        KPROBE.load(self.kprobe_module.as_ref().ok_or_else(lacking)?)
    }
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
