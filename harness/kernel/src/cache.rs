//! The cache of kernels. An entry appears whole, by one rename, or not at all.

use std::{
    env,
    fs::{self, File, TryLockError},
    path::{self, Path, PathBuf},
};

use crate::{
    build, deb, digest,
    driver::Driver,
    error::{At, Error, Result},
    fetch,
    flavour::Flavour,
    kernel::Kernel,
    source::Source,
    step::Steps,
};

pub struct Cache {
    pub folder: PathBuf,
}

impl Cache {
    /// `RDMALAB_CACHE`, or else `rdmalab` in the user's cache folder.
    pub fn from_environment() -> Result<Self> {
        let variable = |name| {
            env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let folder = variable("RDMALAB_CACHE")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("rdmalab")))
            .or_else(|| Some(env::home_dir()?.join(".cache/rdmalab")))
            .ok_or_else(|| Error::CannotRun("no home folder: set RDMALAB_CACHE".into()))?;
        Ok(Self {
            folder: path::absolute(&folder).at(&folder)?,
        })
    }

    /// Depends on the source's contents and the config's options, and on nothing else.
    pub fn key(&self, source: &Source, flavour: Flavour) -> Result<String> {
        let built_from = |source: &str| {
            let parts = flavour.options().chain([source]);
            format!("{}-{}", flavour.name(), digest::short(parts))
        };
        Ok(match source {
            Source::Built(_) | Source::Deb(_) if flavour != Flavour::Lab => {
                return Err(Error::BadInput(
                    "--flavour needs a kernel's source, and this kernel is built already".into(),
                ));
            }
            Source::Built(kernel) => kernel.key.clone(),
            Source::Tree(path) | Source::Tarball(path) => built_from(&self.digest(path)?),
            Source::Release => built_from(fetch::SHA256),
            Source::Deb(path) => format!("deb-{}", digest::short([self.digest(path)?])),
        })
    }

    /// The kernel of `source`, made now unless it is cached.
    pub fn kernel(&self, source: &Source, flavour: Flavour) -> Result<Kernel> {
        let key = self.key(source, flavour)?;
        match source {
            Source::Built(kernel) => Ok(kernel.clone()),
            Source::Deb(path) => self.entry(key, |steps, out| deb::unpack(steps, path, out)),
            Source::Tree(path) => {
                self.entry(key, |steps, out| build::tree(steps, path, flavour, out))
            }
            Source::Tarball(path) => {
                self.entry(key, |steps, out| build::tarball(steps, path, flavour, out))
            }
            Source::Release => self.entry(key, |steps, out| {
                build::tarball(steps, &fetch::release(steps)?, flavour, out)
            }),
        }
    }

    /// `base`, with `driver` in place of its own module.
    pub fn with_driver(&self, base: &Kernel, driver: &Driver) -> Result<Kernel> {
        let parts = [&base.key, &driver.module, &self.digest(&driver.path)?];
        let key = format!("driver-{}", digest::short(parts));
        self.entry(key, |steps, out| driver.install(steps, base, out))
    }

    pub fn holds(&self, key: &str) -> bool {
        self.folder.join("kernels").join(key).exists()
    }

    fn digest(&self, path: &Path) -> Result<String> {
        digest::of_contents(path, &self.folder.join("digests"))
    }

    /// `make` fills a folder and returns the kernel's release.
    fn entry(
        &self,
        key: String,
        make: impl FnOnce(&Steps, &Path) -> Result<String>,
    ) -> Result<Kernel> {
        let kernels = self.folder.join("kernels");
        let entry = kernels.join(&key);
        if entry.exists() {
            return Kernel::open(&entry);
        }
        fs::create_dir_all(&kernels).map_err(|error| {
            Error::CannotRun(format!(
                "cannot make the cache {}: {error}; set RDMALAB_CACHE to a writable folder",
                kernels.display()
            ))
        })?;
        let lock = lock(&entry.with_extension("lock"))?;
        if entry.exists() {
            return Kernel::open(&entry);
        }

        // The work folder outlives an interruption, so that the next run carries on from there.
        let work = entry.with_extension("partial");
        let folder = work.join("out");
        make_empty(&folder)?;
        let steps = Steps::new(&work, &entry.with_extension("log"), lock)?;
        let release = make(&steps, &folder).inspect_err(|error| {
            if matches!(error, Error::BadInput(_)) {
                let _ = fs::remove_dir_all(&work);
            }
        })?;
        let made = Kernel {
            folder,
            release,
            key,
        };
        made.write_manifest()?;
        let written = File::open(&made.folder).at(&made.folder)?;
        nix::unistd::syncfs(&written)
            .map_err(Into::into)
            .at(&made.folder)?;
        fs::rename(&made.folder, &entry).at(&entry)?;
        fs::remove_dir_all(&work).at(&work)?;
        Kernel::open(&entry)
    }
}

pub(crate) fn make_empty(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).at(folder)?;
    }
    fs::create_dir_all(folder).at(folder)
}

fn lock(path: &Path) -> Result<File> {
    let mut options = File::options();
    let file = options.read(true).append(true).create(true).open(path);
    let file = file.at(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            eprintln!("Waiting for another run that is making this kernel");
            file.lock().at(path)?;
        }
        Err(TryLockError::Error(error)) => return Err(error).at(path),
    }
    Ok(file)
}
