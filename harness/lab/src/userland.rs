//! The programs and libraries that a guest runs.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use object::{
    Architecture, Endianness, Object,
    elf::PT_INTERP,
    read::elf::{ElfFile64, ProgramHeader},
};
use rdmalab_kernel::{Arch, find_program};
use rdmalab_protocol::{Context, Error, Result, cannot_run};

use crate::error::kernel_error;

const VARIABLE: &str = "RDMALAB_GUEST_ROOT";
/// Where a guest root has them.
const BUSYBOX: &str = "usr/bin/busybox";
const AGENT: &str = "usr/local/bin/rdmalab";

/// The host's own programs, or those in a folder if the kernel is for another architecture.
pub(crate) struct Userland {
    /// The folder whose `usr` the guest sees in place of the host's.
    pub root: Option<PathBuf>,
    /// The agent's program, as the guest names it.
    pub agent: PathBuf,
    /// The tracer's program, as the guest names it.
    pub tracer: PathBuf,
    /// The contents of a static busybox.
    pub busybox: Vec<u8>,
}

impl Userland {
    /// `agent` is the host's `rdmalab`.
    pub(crate) fn find(arch: Arch, agent: &Path) -> Result<Self> {
        if arch == Arch::HOST {
            let busybox = find_program("busybox", "busybox-static").map_err(kernel_error)?;
            return Ok(Self {
                root: None,
                agent: agent.into(),
                tracer: agent.with_file_name(tracer_beside(agent)),
                busybox: static_busybox(&busybox)?,
            });
        }
        match env::var_os(VARIABLE).filter(|root| !root.is_empty()) {
            Some(root) => Self::in_folder(arch, root.as_ref()),
            None => cannot_run!(
                "this kernel is for {arch} and this machine is {}: set {VARIABLE} to a folder of \
                 {arch} programs. For arm64, ci/arm64 makes one",
                Arch::HOST
            ),
        }
    }

    fn in_folder(arch: Arch, typed: &Path) -> Result<Self> {
        let about = format!("{VARIABLE} {}", typed.display());
        let root = typed.canonicalize().or_bad_input(&about)?;
        for name in [BUSYBOX, AGENT] {
            let program = fs::read(root.join(name));
            if arch_of(&program.or_bad_input(format_args!("{about}: {name}"))?) != Some(arch) {
                let why = format!("{about}: {name} is not an {arch} program");
                return Err(Error::BadInput(why));
            }
        }
        let agent = Path::new("/").join(AGENT);
        Ok(Self {
            tracer: agent.with_file_name(tracer_beside(&root.join(AGENT))),
            agent,
            busybox: static_busybox(&root.join(BUSYBOX))?,
            root: Some(root),
        })
    }
}

/// The tracer's file name. Under the name rdmatrace, the agent's own program is the tracer.
fn tracer_beside(agent: &Path) -> &Path {
    match agent.with_file_name("rdmatrace").is_file() {
        true => Path::new("rdmatrace"),
        false => Path::new(agent.file_name().unwrap_or_default()),
    }
}

fn arch_of(program: &[u8]) -> Option<Arch> {
    match ElfFile64::<Endianness>::parse(program).ok()?.architecture() {
        Architecture::X86_64 => Some(Arch::Amd64),
        Architecture::Aarch64 => Some(Arch::Arm64),
        _ => None,
    }
}

fn static_busybox(path: &Path) -> Result<Vec<u8>> {
    let contents = fs::read(path).or_cannot_run(path.display())?;
    let elf = ElfFile64::<Endianness>::parse(&*contents).or_cannot_run(path.display())?;
    let mut segments = elf.elf_program_headers().iter();
    if segments.any(|segment| segment.p_type(elf.endian()) == PT_INTERP) {
        return cannot_run!(
            "{} is not static: apt-get install busybox-static",
            path.display()
        );
    }
    Ok(contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_refused_by_the_program_that_is_missing_or_foreign() {
        let root = tempfile::tempdir().unwrap();
        let other = match Arch::HOST {
            Arch::Amd64 => Arch::Arm64,
            Arch::Arm64 => Arch::Amd64,
        };
        let refusal = |arch| match Userland::in_folder(arch, root.path()) {
            Err(Error::BadInput(why)) => why,
            _ => panic!("it must be bad input"),
        };
        assert!(refusal(other).contains("usr/bin/busybox: No such file"));
        fs::create_dir_all(root.path().join("usr/bin")).unwrap();
        fs::copy("/bin/sh", root.path().join(BUSYBOX)).unwrap();
        assert!(refusal(other).ends_with(&format!("busybox is not an {other} program")));
        assert!(refusal(Arch::HOST).contains("bin/rdmalab: No such file"));
    }
}
