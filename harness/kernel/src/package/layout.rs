//! Finds a kernel's parts among extracted packages, wherever the distribution puts them.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use crate::folder::children;

const MODULE_FOLDERS: [&str; 2] = ["usr/lib/modules", "lib/modules"];
/// Where headers are, with what comes before the release in their folder's name.
const HEADER_FOLDERS: [(&str, &str); 2] = [("usr/src", "linux-headers-"), ("usr/src/kernels", "")];

/// The parts of one kernel.
pub struct Layout {
    /// The folder that the packages were extracted into.
    pub root: PathBuf,
    pub release: String,
    pub image: PathBuf,
    pub config: PathBuf,
    pub modules: PathBuf,
    /// The tree that modules are built in, relative to `root`.
    pub headers: Option<PathBuf>,
}

impl Layout {
    /// Finds the parts, or says which is missing or belongs to another kernel.
    pub fn find(root: &Path) -> Result<Self, String> {
        let root = root.canonicalize().map_err(|error| error.to_string())?;
        let no_image = "has no /boot/vmlinuz-*: it needs a linux-image-RELEASE, \
                        linux-binary-RELEASE or kernel-core package";
        let mut releases = releases(&root);
        if releases.len() > 1 {
            let releases = Vec::from_iter(releases).join(" and ");
            return Err(format!("mixes {releases}: keep the packages of one kernel"));
        }
        let release = releases.pop_first().ok_or(no_image)?;
        let homes = MODULE_FOLDERS.map(|folder| root.join(folder).join(&release));
        let file = |name: &str| {
            let in_homes = homes.iter().map(|home| home.join(name));
            let mut places = in_homes.chain([root.join(format!("boot/{name}-{release}"))]);
            places.find(|path| path.is_file() && is_unlinked(path))
        };
        let image = file("vmlinuz").ok_or(no_image)?;
        let has_modules = |home: &&PathBuf| home.join("kernel").is_dir() && is_unlinked(home);
        let modules = homes.iter().find(has_modules).ok_or(
            "has no modules: name a folder that also holds the linux-modules-RELEASE or \
             kernel-modules-core package",
        )?;
        let config = file("config").ok_or_else(|| {
            format!(
                "has no /boot/config-{release}: add the linux-base-RELEASE or \
                 linux-modules-RELEASE package"
            )
        })?;
        let headers = HEADER_FOLDERS
            .map(|(folder, prefix)| Path::new(folder).join(format!("{prefix}{release}")))
            .into_iter()
            .find(|tree| is_unlinked(&root.join(tree)));
        if let Some(tree) = &headers {
            check_headers(&root, &root.join(tree))?;
        }
        Ok(Self {
            modules: modules.clone(),
            root,
            release,
            image,
            config,
            headers,
        })
    }
}

/// Says whether a path exists with no link in it. A link could lead to this machine's own files.
fn is_unlinked(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

/// Lists the releases that any image, modules or headers belong to.
fn releases(root: &Path) -> BTreeSet<String> {
    let named = |folder: &str, prefix: &str, mark: Option<&str>| {
        let paths = children(&root.join(folder)).unwrap_or_default();
        let marked = paths
            .iter()
            .filter(|path| mark.is_none_or(|mark| path.join(mark).exists()));
        let names = marked.filter_map(|path| path.file_name()?.to_str()?.strip_prefix(prefix));
        names.map(String::from).collect::<Vec<_>>()
    };
    let mut releases = BTreeSet::from_iter(named("boot", "vmlinuz-", None));
    for folder in MODULE_FOLDERS {
        releases.extend(named(folder, "", None));
    }
    for (folder, prefix) in HEADER_FOLDERS {
        releases.extend(named(folder, prefix, Some("Module.symvers")));
    }
    releases
}

/// Debian and Ubuntu keep the headers that flavours share, and Kbuild, in packages of their own.
fn check_headers(root: &Path, tree: &Path) -> Result<(), String> {
    let makefile = fs::read_to_string(tree.join("Makefile")).unwrap_or_default();
    let mut included = makefile
        .lines()
        .filter_map(|line| line.strip_prefix("include /"));
    if makefile.is_empty() || included.any(|path| !root.join(path).is_file()) {
        return Err(
            "has only part of the headers: add the linux-headers package that all \
                    flavours share (Debian's ends in -common)"
                .into(),
        );
    }
    if !tree.join("scripts").is_dir() {
        return Err("has headers without their tools: add the linux-kbuild package".into());
    }
    Ok(())
}
