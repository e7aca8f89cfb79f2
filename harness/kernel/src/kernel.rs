//! A folder that holds a bootable kernel.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    digest,
    error::{At, Error, Result},
};

pub(crate) const MANIFEST: &str = "rdmalab-kernel.json";
/// Holds, with its debug information, a module that replaces the kernel's own.
pub(crate) const REPLACED: &str = "replaced";
const SCHEMA: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    schema: u32,
    #[serde(default)]
    release: String,
    #[serde(default)]
    key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub folder: PathBuf,
    /// As `uname -r` prints it.
    pub release: String,
    /// Identifies the source and config that it was made from.
    pub key: String,
}

impl Kernel {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let bad = |why: String| Error::BadInput(format!("{}: {why}", path.display()));
        let text = fs::read(&path).map_err(|error| bad(error.to_string()))?;
        let manifest: Manifest =
            serde_json::from_slice(&text).map_err(|error| bad(error.to_string()))?;
        if manifest.schema > SCHEMA {
            return Err(bad(format!(
                "has schema {}, and this rdmalab reads up to {SCHEMA}: upgrade rdmalab",
                manifest.schema
            )));
        }
        let kernel = Self {
            folder: folder.canonicalize().at(folder)?,
            release: manifest.release,
            key: manifest.key,
        };
        let index = kernel.modules().join("modules.dep");
        match [kernel.image(), kernel.config(), index]
            .iter()
            .find(|part| !part.is_file())
        {
            Some(part) => Err(Error::BadInput(format!(
                "{} is missing: delete {} and run `rdmalab kernel`",
                part.display(),
                folder.display()
            ))),
            None => Ok(kernel),
        }
    }

    /// Marks the folder as complete.
    pub(crate) fn write_manifest(&self) -> Result<()> {
        let manifest = Manifest {
            schema: SCHEMA,
            release: self.release.clone(),
            key: self.key.clone(),
        };
        let path = self.folder.join(MANIFEST);
        let text = serde_json::to_vec_pretty(&manifest).map_err(Into::into);
        text.and_then(|text| fs::write(&path, text)).at(&path)
    }

    pub fn image(&self) -> PathBuf {
        self.folder.join("vmlinuz")
    }

    pub fn config(&self) -> PathBuf {
        self.folder.join("config")
    }

    /// A digest of the options that are set, without the toolchain's version.
    pub fn config_digest(&self) -> Result<String> {
        let text = fs::read_to_string(self.config()).at(&self.config())?;
        let options = text
            .lines()
            .filter(|line| line.starts_with("CONFIG_") && !line.contains("_VERSION"));
        Ok(digest::short(options))
    }

    /// What a guest sees as `/lib/modules/RELEASE`.
    pub fn modules(&self) -> PathBuf {
        self.folder.join("lib/modules").join(&self.release)
    }

    /// The folder for `make -C` when building an external module. A `.deb` has none.
    pub fn build_tree(&self) -> Option<PathBuf> {
        Some(self.folder.join("build")).filter(|tree| tree.is_dir())
    }

    /// Where to look for modules that have their debug information, best first.
    pub fn debug_folders(&self) -> [PathBuf; 2] {
        [REPLACED, "build/drivers/infiniband"].map(|name| self.folder.join(name))
    }

    /// The kernel with its debug information. A `.deb` has none.
    pub fn vmlinux(&self) -> Option<PathBuf> {
        self.build_tree().map(|tree| tree.join("vmlinux"))
    }
}
