//! The module that puts sites on the kernel's error-injection list.

use std::{
    ffi::CStr,
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::Write,
    mem::offset_of,
    path::Path,
    process::Command,
};

use nix::kmod::{DeleteModuleFlags, delete_module, init_module};
use object::{
    Endianness, Object, ObjectSection,
    elf::SectionHeader64,
    read::elf::{ElfFile64, FileHeader},
};
use rdmalab_kernel::Cache;
use rdmalab_protocol::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::{code::Code, files::KernelFiles};

pub(crate) const NAME: &CStr = c"rdmalab_optin";
const FILE: &str = "rdmalab_optin.ko";
const SECTION: &str = "_error_injection_whitelist";
const SOURCES: [(&str, &str); 2] = [
    ("Kbuild", include_str!("../../optin/Kbuild")),
    (
        "rdmalab_optin.c",
        include_str!("../../optin/rdmalab_optin.c"),
    ),
];

/// What injecting into one kernel takes from the host.
#[derive(Clone, Serialize, Deserialize)]
pub struct OptIn {
    image: Vec<u8>,
    /// Some kernels have `fmod_ret` alone.
    pub can_override: bool,
    pub code: Code,
}

impl OptIn {
    /// Builds the module on first use. Says why if this kernel cannot inject.
    pub fn prepare(kernel: &KernelFiles, driver: &str) -> Result<Self> {
        let module = Self::without_code(kernel)?;
        let code = Code::of(&kernel.stack(driver)?);
        Ok(Self { code, ..module })
    }

    /// Builds the module, and reads none of the RDMA modules.
    pub fn without_code(kernel: &KernelFiles) -> Result<Self> {
        let cannot = |why| Error::CannotRun(format!("no fault can be injected: {why}"));
        kernel
            .require(&["FUNCTION_ERROR_INJECTION"])
            .map_err(cannot)?;
        let lacking = || {
            cannot(format!(
                "there are no headers for kernel {}",
                kernel.release
            ))
        };
        let tree = kernel.headers.as_ref().ok_or_else(lacking)?;
        let identity = (
            SOURCES,
            &kernel.release,
            &kernel.config,
            tree.canonicalize().ok(),
        );
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(identity);
        let cache = Cache::from_environment().or_cannot_run("find the cache")?;
        let folder = cache.folder.join("optin");
        let cached = folder.join(format!("{key:016x}.ko"));
        let image = match fs::read(&cached) {
            Ok(image) if with_entries(&image, &[]).is_some() => image,
            _ => {
                let image = build(tree)?;
                // A read-only cache costs only a build each run.
                let _ = store(&folder, &cached, &image);
                image
            }
        };
        Ok(Self {
            image,
            can_override: kernel.require(&["BPF_KPROBE_OVERRIDE"]).is_ok(),
            code: Code::default(),
        })
    }

    /// The kernel consults its list only when a program attaches.
    pub fn load(&self, addresses: &[u64]) -> Result<Loaded> {
        let image = with_entries(&self.image, addresses)
            .ok_or_else(|| Error::CannotRun(format!("{FILE} has no section {SECTION}")))?;
        // One is left over if an earlier agent was killed.
        unload();
        init_module(&image, c"").or_cannot_run(format_args!("load {FILE}"))?;
        Ok(Loaded)
    }
}

pub struct Loaded;

impl Drop for Loaded {
    fn drop(&mut self) {
        unload();
    }
}

pub(crate) fn unload() {
    // It has no code, so nothing is lost if it is already gone or has to stay.
    let _ = delete_module(NAME, DeleteModuleFlags::O_NONBLOCK);
}

fn store(folder: &Path, path: &Path, image: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(image)?;
    file.persist(path)?;
    Ok(())
}

fn build(tree: &Path) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().or_cannot_run("make a folder to build a module in")?;
    for (name, text) in SOURCES {
        fs::write(folder.path().join(name), text).or_cannot_run(format_args!("write {name}"))?;
    }
    let mut make = Command::new("make");
    make.arg("-C")
        .arg(tree)
        .arg(format!("M={}", folder.path().display()));
    make.args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"]);
    let mut strip = Command::new("strip");
    strip.arg("--strip-debug").arg(folder.path().join(FILE));
    for mut step in [make, strip] {
        let program = step.get_program().display().to_string();
        let output = step
            .output()
            .or_cannot_run(format_args!("run {program} to build {FILE}"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Error::CannotRun(format!(
                "{program} could not build {FILE}:\n{said}"
            )));
        }
    }
    fs::read(folder.path().join(FILE)).or_cannot_run(format_args!("read {FILE}"))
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
