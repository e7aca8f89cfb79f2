//! The files of a kernel that injecting into it needs.

use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
use rdmalab_kernel::Kernel;
use rdmalab_protocol::{Context, Result};
use rdmatrace_kmod::{offline, stack::Stack};

/// Where a kernel's config, headers and modules are.
pub struct KernelFiles {
    pub release: String,
    pub config: String,
    /// The tree that external modules are built against.
    pub headers: Option<PathBuf>,
    modules: PathBuf,
    /// Holds the kernel's BTF.
    types: Option<PathBuf>,
}

impl KernelFiles {
    /// The files of a kernel that the lab boots.
    pub fn of(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            release: kernel.release.clone(),
            config: fs::read_to_string(kernel.config())
                .or_cannot_run("cannot read the kernel's config")?,
            // Kbuild refuses a tree that is made of links to another.
            headers: kernel
                .build_tree()
                .and_then(|tree| Some(tree.join("Makefile").canonicalize().ok()?.parent()?.into())),
            modules: kernel.modules(),
            types: kernel.vmlinux(),
        })
    }

    /// The config is empty if the host does not show it.
    pub fn running() -> Result<Self> {
        let names = nix::sys::utsname::uname().or_cannot_run("uname")?;
        let release = names.release().to_string_lossy().into_owned();
        let modules = Path::new("/lib/modules").join(&release);
        let headers = env::var_os("RDMALAB_HEADERS").map_or(modules.join("build"), PathBuf::from);
        let config = File::open("/proc/config.gz")
            .and_then(|file| io::read_to_string(GzDecoder::new(file)))
            .or_else(|_| fs::read_to_string(format!("/boot/config-{release}")))
            .or_else(|_| fs::read_to_string(headers.join(".config")));
        Ok(Self {
            release,
            config: config.unwrap_or_default(),
            headers: Some(headers).filter(|tree| tree.join("Makefile").exists()),
            modules,
            types: Some("/sys/kernel/btf/vmlinux".into()),
        })
    }

    /// Says which of these options the kernel lacks, if any.
    pub fn require(&self, options: &[&str]) -> Result<(), String> {
        let has = |name: &&&str| {
            self.config
                .lines()
                .any(|line| line == format!("CONFIG_{name}=y"))
        };
        match options.iter().find(|name| !has(name)) {
            None => Ok(()),
            Some(_) if self.config.is_empty() => {
                Err(format!("kernel {} does not show its config", self.release))
            }
            Some(name) => Err(format!("kernel {} lacks CONFIG_{name}", self.release)),
        }
    }

    /// The RDMA core and one driver.
    pub fn stack(&self, driver: &str) -> Result<Stack> {
        let types = self.types.as_ref();
        let types = types.or_cannot_run("the kernel has no vmlinux")?;
        let types = offline::read_types(types).or_cannot_run("cannot read the kernel's types")?;
        offline::read_stack(std::slice::from_ref(&self.modules), types, &[driver.into()])
            .or_cannot_run("cannot read the RDMA modules")
    }
}
