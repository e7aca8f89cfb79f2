//! The guest's initramfs: busybox, the init script, and the modules that reach the host's files.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rdmalab_kernel::{BOOT_MODULES, Kernel, search_path};
use rdmalab_protocol::{Context, Result};

use crate::{shares::Shares, userland::Userland};

const INIT: &str = include_str!("init.sh");
/// Where the init script puts the programs that come in the initramfs.
const PROGRAMS: &str = "/run/rdmalab/programs";
const PROGRAM: u32 = 0o100755;
const FOLDER: u32 = 0o040755;
const LINK: u32 = 0o120777;
/// A guest with copies of its files gets the modules that start so, beside the driver's own.
const COPIED_MODULES: [&str; 9] = [
    "nvme-rdma",
    "nvmet-rdma",
    "brd",
    "ib_uverbs",
    "rdma_ucm",
    "ib_ipoib",
    "veth",
    "crc32",
    "libcrc32",
];

/// A name in the archive, its mode and its contents.
type Entry = (PathBuf, u32, Vec<u8>);

/// What a guest gets in place of the host's folders.
pub(crate) struct Copies {
    pub files: BTreeSet<PathBuf>,
    /// The driver's module.
    pub driver: &'static str,
}

/// Returns a file without a name, so that nothing is left behind.
pub(crate) fn build(
    kernel: &Kernel,
    mut userland: Userland,
    shares: &Shares,
    copies: Option<Copies>,
) -> Result<File> {
    let mut entries = vec![
        ("init".into(), PROGRAM, INIT.into()),
        ("modules".into(), FOLDER, Vec::new()),
        ("programs".into(), FOLDER, Vec::new()),
        ("copies".into(), FOLDER, Vec::new()),
    ];
    // These may lie in the home folder, or beside the user's other files.
    for (name, path) in [
        ("rdmalab", &mut userland.agent),
        ("rdmatrace", &mut userland.tracer),
    ] {
        // A guest with copies runs no tracer.
        let is_needed = copies.is_none() || name == "rdmalab";
        if is_needed && userland.root.is_none() && !shares.holds(path) {
            let program = fs::read(&path).or_cannot_run(path.display())?;
            entries.push((format!("programs/{name}").into(), PROGRAM, program));
            *path = Path::new(PROGRAMS).join(name);
        }
    }
    entries.push((
        "settings".into(),
        PROGRAM,
        settings(kernel, &userland, shares)?,
    ));
    entries.push(("busybox".into(), PROGRAM, userland.busybox));
    let index = kernel.modules().join("modules.dep");
    let index = fs::read_to_string(&index).or_cannot_run(index.display())?;
    if let Some(copies) = copies {
        entries.extend(copied(copies, kernel, &index)?);
    }
    for (position, module) in load_order(&index, is_for_booting).into_iter().enumerate() {
        let path = kernel.modules().join(module);
        let contents = fs::read(&path).or_cannot_run(path.display())?;
        // busybox unpacks a compressed module by itself.
        let name = module.rsplit('/').next().unwrap_or(module);
        entries.push((
            format!("modules/{position:02}-{name}").into(),
            PROGRAM,
            contents,
        ));
    }
    write_archive(entries).or_cannot_run("cannot write the initramfs")
}

fn is_for_booting(module: &str) -> bool {
    BOOT_MODULES.contains(&module)
}

/// Each copy lies under `copies` at the path that it has on the host, after its folders.
fn copied(Copies { files, driver }: Copies, kernel: &Kernel, index: &str) -> Result<Vec<Entry>> {
    let read = |path: &Path| fs::read(path).or_cannot_run(path.display());
    let mut all = BTreeMap::new();
    // rdma-core's version is in the real name of its library.
    for path in files {
        let real = path.canonicalize().or_cannot_run(path.display())?;
        all.insert(path, (LINK, real.as_os_str().as_bytes().to_vec()));
        all.insert(real.clone(), (PROGRAM, read(&real)?));
    }
    let is_copied =
        |name: &str| name == driver || COPIED_MODULES.iter().any(|start| name.starts_with(start));
    let modules = load_order(index, is_copied)
        .into_iter()
        .map(|module| kernel.modules().join(module));
    for path in modules.chain(crate::copies::children(&kernel.modules())) {
        all.insert(path.clone(), (PROGRAM, read(&path)?));
    }
    let folders = Vec::from_iter(
        all.keys()
            .flat_map(|path| path.ancestors().skip(1))
            .map(PathBuf::from),
    );
    all.extend(
        folders
            .into_iter()
            .map(|folder| (folder, (FOLDER, Vec::new()))),
    );
    let entry = |(path, (mode, contents)): (PathBuf, _)| {
        Some((
            Path::new("copies").join(path.strip_prefix("/").ok()?),
            mode,
            contents,
        ))
    };
    Ok(all.into_iter().skip(1).filter_map(entry).collect())
}

fn write_archive(entries: Vec<Entry>) -> io::Result<File> {
    let mut archive = BufWriter::new(tempfile::tempfile()?);
    for (name, mode, contents) in entries {
        let header = cpio::NewcBuilder::new(&name.to_string_lossy()).mode(mode);
        let mut entry = header.write(archive, contents.len() as u32);
        entry.write_all(&contents)?;
        archive = entry.finish()?;
    }
    Ok(cpio::newc::trailer(archive)?.into_inner()?)
}

/// The paths of the wanted modules and of what they need, from `modules.dep`, each after its dependencies.
fn load_order(index: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<&str> {
    let mut order = Vec::new();
    for (module, needs) in index.lines().filter_map(|line| line.split_once(':')) {
        let name = module.rsplit('/').next().and_then(|f| f.split('.').next());
        if name.is_some_and(&is_wanted) {
            for path in needs.split_whitespace().rev().chain([module]) {
                if !order.contains(&path) {
                    order.push(path);
                }
            }
        }
    }
    order
}

/// Shell text for the init script.
fn settings(kernel: &Kernel, userland: &Userland, shares: &Shares) -> Result<Vec<u8>> {
    let folder = env::current_dir().or_cannot_run("cannot find the working directory")?;
    let mut text = Vec::new();
    for (name, path) in [
        (
            "lab_root",
            userland.root.as_deref().unwrap_or(Path::new("")),
        ),
        ("lab_agent", &userland.agent),
        ("lab_tracer", &userland.tracer),
        ("lab_image", &kernel.image()),
        ("lab_modules", &kernel.modules()),
        ("lab_folder", &folder),
    ] {
        text.extend(assignment(name, path.as_os_str()));
    }
    text.extend(b"each_share() {\n:\n");
    for (place, folder) in shares.folders.iter().enumerate() {
        text.extend(
            [
                format!("$1 host{place} ").as_bytes(),
                &quoted(folder.as_ref()),
                b"\n",
            ]
            .concat(),
        );
    }
    text.extend(b"}\neach_link() {\n:\n");
    for (link, target) in &shares.links {
        text.extend(
            [
                b"$1 ",
                &*quoted(target.as_ref()),
                b" ",
                &quoted(link.as_ref()),
                b"\n",
            ]
            .concat(),
        );
    }
    text.extend(b"}\nexport_host_environment() {\n");
    let variables = match shares.is_sealed {
        true => clean_environment(shares),
        false => guest_environment().collect(),
    };
    for (name, value) in variables {
        text.extend(b"export ");
        text.extend(assignment(&name, &value));
    }
    text.extend(b"}\n");
    Ok(text)
}

/// The PATH keeps only the folders that the guest has.
fn clean_environment(shares: &Shares) -> Vec<(String, OsString)> {
    let path = search_path();
    let folders = env::split_paths(&path).filter(|folder| shares.holds(folder));
    vec![
        ("PATH".into(), env::join_paths(folders).unwrap_or_default()),
        ("HOME".into(), "/tmp".into()),
    ]
}

fn guest_environment() -> impl Iterator<Item = (String, OsString)> {
    let is_passed = |name: &String| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            // The host's temporary folder may be read-only in the guest.
            && !["TMPDIR", "PATH", "PWD"].contains(&name.as_str())
            && !name.starts_with("lab_")
    };
    env::vars_os()
        .filter_map(move |(name, value)| Some((name.into_string().ok().filter(is_passed)?, value)))
        .chain([("PATH".into(), search_path())])
}

fn assignment(name: &str, value: &OsStr) -> Vec<u8> {
    [name.as_bytes(), b"=", &quoted(value), b"\n"].concat()
}

/// Paths and variables need not be UTF-8, so this quotes bytes.
fn quoted(value: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = value.as_bytes().split(|byte| *byte == b'\'').collect();
    [b"'", &*pieces.join(&b"'\\''"[..]), b"'"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_load_after_what_they_need() {
        let index = "fs/9p.ko.xz: net/9pnet.ko.xz fs/netfs.ko.xz\nx/other.ko:\n\
                     net/9pnet_virtio.ko.xz: net/9pnet.ko.xz\n";
        assert_eq!(
            load_order(index, is_for_booting).join(" "),
            "fs/netfs.ko.xz net/9pnet.ko.xz fs/9p.ko.xz net/9pnet_virtio.ko.xz"
        );
    }
}
