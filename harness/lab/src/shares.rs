//! Which of the host's folders a guest can read.
//!
//! QEMU exports each one apart, so not even root in the guest can read outside them.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

use rdmalab_kernel::Kernel;
use rdmalab_protocol::{Result, cannot_run};

const SYSTEM: [&str; 9] = [
    "/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
];
/// Each takes a slot of the guest's PCI bus.
const MOST_FOLDERS: usize = 24;

/// How much of the host a guest gets.
#[derive(Clone, Debug, Default)]
pub enum HostAccess {
    /// All of its files, and the user's variables.
    #[default]
    Whole,
    /// For a command that came in a file: the system's files, the working directory and the folders
    /// of these programs. The guest gets none of the user's variables, and not the home folder.
    Sealed { programs: Vec<PathBuf> },
}

/// The folders that a guest reads, each at the path that it has on the host.
pub(crate) struct Shares {
    pub folders: Vec<PathBuf>,
    /// The links at the top of the host's files, such as `/bin`, each with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub is_sealed: bool,
}

impl Shares {
    /// `needed` are the folders that the guest cannot start without, beside the kernel's.
    pub(crate) fn of(access: &HostAccess, kernel: &Kernel, needed: &[&Path]) -> Result<Self> {
        let HostAccess::Sealed { programs } = access else {
            return Ok(Self {
                folders: vec!["/".into()],
                links: Vec::new(),
                is_sealed: false,
            });
        };
        let real = |path: &Path| path.canonicalize().ok();
        let home = env::home_dir().and_then(|home| real(&home));
        let home = home.filter(|home| home.parent().is_some());
        let link = |path: &&str| Some((path.into(), fs::read_link(path).ok()?));
        let mut folders = BTreeSet::new();
        for folder in SYSTEM.iter().filter_map(|path| real(Path::new(path))) {
            folders.extend(around(folder, home.as_deref()));
        }
        let files = kernel.files().into_iter().chain(programs.clone());
        let beside = files.filter_map(|file| Some(real(&file)?.parent()?.to_owned()));
        let own = (needed.iter().filter_map(|path| real(path)))
            .chain([kernel.folder.clone()])
            .chain(env::current_dir().ok())
            .chain(kernel.bases())
            .chain(beside);
        folders.extend(own.filter(|folder| !holds_home(folder, home.as_deref())));
        let mut folders = Vec::from_iter(folders);
        folders.dedup_by(|later, outer| later.starts_with(outer));
        if folders.len() > MOST_FOLDERS {
            return cannot_run!(
                "the guest would need {} of this host's folders, and can take {MOST_FOLDERS}: \
                 copy the kernel's files into one, or give --allow-commands",
                folders.len()
            );
        }
        Ok(Self {
            folders,
            links: SYSTEM.iter().filter_map(link).collect(),
            is_sealed: true,
        })
    }

    /// No folder at all, for a guest that has copies of its files.
    pub(crate) fn none(access: &HostAccess) -> Self {
        Self {
            folders: Vec::new(),
            links: Vec::new(),
            is_sealed: matches!(access, HostAccess::Sealed { .. }),
        }
    }

    /// Whether the guest can read this path.
    pub(crate) fn holds(&self, path: &Path) -> bool {
        let links = self.links.iter().map(|(link, _)| link);
        (self.folders.iter().chain(links)).any(|folder| path.starts_with(folder))
    }
}

fn holds_home(folder: &Path, home: Option<&Path>) -> bool {
    folder.parent().is_none() || home.is_some_and(|home| home.starts_with(folder))
}

/// A system's folder or, if the home folder is inside it, the folders that are all the rest of it.
fn around(folder: PathBuf, home: Option<&Path>) -> Vec<PathBuf> {
    if !holds_home(&folder, home) {
        return vec![folder];
    }
    let entries = fs::read_dir(&folder).ok().filter(|_| home != Some(&folder));
    (entries.into_iter().flatten().flatten())
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .flat_map(|entry| around(entry.path(), home))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_home_inside_a_system_folder_is_left_out_of_it() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name: &str| scratch.path().join(name);
        for name in ["usr/bin", "usr/src/linux", "usr/src/app/keys"] {
            fs::create_dir_all(at(name)).unwrap();
        }
        let mut shared = around(at("usr"), Some(&at("usr/src/app")));
        shared.sort();
        assert_eq!(shared, [at("usr/bin"), at("usr/src/linux")]);
    }
}
