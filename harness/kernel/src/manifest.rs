//! The file that names a kernel and records the digests of its files.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::{
    damage::{Damage, Flaw, with_file},
    digest,
    error::{At, Result},
    folder,
};

/// The manifest's name in a kernel's folder.
pub const MANIFEST: &str = "rdmalab-kernel.json";
const SCHEMA: u32 = 1;

/// A kernel's identity and contents. Version 0.1.0 neither writes nor reads the last three fields.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    schema: u32,
    #[serde(default)]
    pub release: String,
    #[serde(default)]
    pub key: String,
    /// The digest of the other fields.
    checksum: Option<String>,
    /// The SHA-256 of each file. Links to files are followed, which covers a driver entry's base.
    #[serde(default)]
    files: BTreeMap<String, String>,
    /// The target of each link that leads to no file.
    #[serde(default)]
    links: BTreeMap<String, String>,
}

impl Manifest {
    /// Reads the manifest of `folder`.
    pub fn read(folder: &Path) -> Result<Self, Damage> {
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        let path = folder.join(MANIFEST);
        with_file(&path, |_| {
            let text = fs::read(&path)?;
            let (found, known) = (serde_json::from_slice::<Version>(&text)?.schema, SCHEMA);
            if found > known {
                return Err(Flaw::Newer { found, known });
            }
            let mut manifest: Self = serde_json::from_slice(&text)?;
            let is_bare = manifest.checksum.is_none() && manifest.files.is_empty();
            if !is_bare && manifest.checksum != Some(manifest.digest()) {
                return Err(Flaw::Changed);
            }
            // `cp -rs` makes a variant of a kernel, to which the original's digests do not apply.
            if path.is_symlink() {
                manifest.checksum = None;
            }
            Ok(manifest)
        })
    }

    /// Writes a manifest with the digests of all that `folder` holds now. Needs the entry's lock.
    pub fn record(folder: &Path, release: &str, key: &str) -> Result<()> {
        let (path, draft) = (folder.join(MANIFEST), folder.join(".manifest"));
        // Created first, so that a read-only folder fails before its files are read.
        let mut output = File::create(&draft).at(&draft)?;
        let mut manifest = Self {
            schema: SCHEMA,
            release: release.into(),
            key: key.into(),
            ..Self::default()
        };
        // Each child is a root of its own, so that a driver entry's `build` link is followed.
        for child in folder::children(folder)? {
            for file in folder::files(&child)? {
                let name = file.strip_prefix(folder).ok().and_then(Path::to_str);
                let Some(name) = name.filter(|_| file != path && file != draft) else {
                    continue;
                };
                if file.is_file() {
                    manifest.files.insert(name.into(), digest::of_file(&file)?);
                } else if let Ok(target) = link_target(&file) {
                    manifest.links.insert(name.into(), target);
                }
            }
        }
        manifest.checksum = Some(manifest.digest());
        let text = serde_json::to_vec_pretty(&manifest).map_err(io::Error::from);
        text.and_then(|text| output.write_all(&text)).at(&draft)?;
        output.sync_all().at(&draft)?;
        fs::rename(&draft, &path).at(&path)
    }

    /// Says whether [`Self::verify`] has digests to compare the files with.
    pub fn has_digests(&self) -> bool {
        self.checksum.is_some()
    }

    /// Compares the files with their digests. A pass is kept in `memos` until any file changes.
    pub fn verify(&self, folder: &Path, memos: &Path) -> Result<(), Damage> {
        for (name, target) in &self.links {
            let path = folder.join(name);
            if link_target(&path).map_err(|error| Flaw::from(error).of(&path))? != *target {
                return Err(Flaw::Changed.of(&path));
            }
        }
        let files = || {
            self.files
                .iter()
                .map(|(name, sum)| (folder.join(name), sum))
        };
        let mut stamps = Vec::from_iter(self.checksum.clone());
        for (path, _) in files() {
            stamps.push(with_file(&path, |stat| Ok(digest::stamp(&path, &stat)))?);
        }
        let read = || {
            for (path, sum) in files() {
                with_file(&path, |_| {
                    (digest::sha256(&path)? == *sum)
                        .then_some(())
                        .ok_or(Flaw::Changed)
                })?;
            }
            Ok("intact".into())
        };
        digest::memoised(memos, &stamps, read).map(drop)
    }

    fn digest(&self) -> String {
        let contents = self.files.iter().chain(&self.links);
        let contents = contents.flat_map(|(name, value)| [name, value]);
        digest::short([&self.release, &self.key].into_iter().chain(contents))
    }
}

fn link_target(path: &Path) -> io::Result<String> {
    Ok(fs::read_link(path)?.to_string_lossy().into_owned())
}
