//! The result folder. Nothing in it is ever overwritten: an earlier run's files move aside.

use std::{
    collections::HashSet,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Read, Write},
    path::{Component, Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use serde::Serialize;

use super::{
    Report, SCHEMA,
    log::{Header, Log},
};
use crate::error::{Context, Error, Result};

/// Lists the files of the latest run, and is locked while that run lasts.
const INDEX: &str = ".rdmalab";

pub struct Folder {
    path: PathBuf,
    /// Made only if something has to move there.
    earlier: PathBuf,
    index: File,
    written: Mutex<HashSet<String>>,
}

impl Folder {
    /// The folder that the user named, or else a new one.
    pub fn choose(out: Option<&Path>, command: &str) -> Result<Self> {
        match out {
            Some(path) => Self::open(path),
            None => Self::numbered(Path::new("rdmalab-out"), command),
        }
    }

    /// The first of `parent/name-1`, `parent/name-2`, ... that does not exist yet.
    pub fn numbered(parent: &Path, name: &str) -> Result<Self> {
        let what = || format!("cannot make {}; choose --out", parent.display());
        fs::create_dir_all(parent).or_bad_input(what())?;
        loop {
            let path = first_free(parent, name);
            match fs::create_dir(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.or_bad_input(what()).and_then(|()| Self::open(&path)),
            }
        }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let folder = Self::lock(path)?;
        let what = format!("cannot use {} for results", path.display());
        folder.retire_last_run().or_bad_input(what)?;
        Ok(folder)
    }

    /// Adds to the last run's files, and may write them again.
    pub fn amend(path: &Path) -> Result<Self> {
        let mut folder = Self::lock(path)?;
        let names = folder.last_run().or_bad_input(path.display())?;
        folder.written = Mutex::new(names.into_iter().collect());
        Ok(folder)
    }

    /// Goes on with the last run. Its log `name` loses a last line that was cut short.
    pub fn resume(path: &Path, name: &str) -> Result<Self> {
        let (mut folder, log) = (Self::amend(path)?, path.join(name));
        // A copy of the folder may lack its hidden index.
        folder
            .written
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.into());
        let trim = || {
            let end = fs::read(&log)?.iter().rposition(|&byte| byte == b'\n');
            File::options()
                .write(true)
                .open(&log)?
                .set_len(end.map_or(0, |end| end as u64 + 1))
        };
        trim().or_bad_input(log.display())?;
        Ok(folder)
    }

    fn lock(path: &Path) -> Result<Self> {
        let what = format!("cannot use {} for results", path.display());
        fs::create_dir_all(path).or_bad_input(&what)?;
        let mut options = File::options();
        options.read(true).append(true).create(true);
        let index = options.open(path.join(INDEX)).or_bad_input(&what)?;
        // Some network file systems have no locks, which is no reason to refuse them.
        if let Err(TryLockError::WouldBlock) = index.try_lock() {
            return Err(Error::BadInput(format!("{what}: another run is using it")));
        }
        Ok(Self {
            path: path.into(),
            earlier: first_free(path, "earlier"),
            index,
            written: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A reader sees the whole file or none of it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let write = || {
            let path = self.claim(name)?;
            let draft = self.claim(&format!("{name}.partial"))?;
            let written = File::create(&draft).and_then(|mut file| {
                file.write_all(contents.as_ref())?;
                file.sync_all()?;
                fs::rename(&draft, path)
            });
            // On a full disk, half a file would only keep it full.
            written.inspect_err(|_| drop(fs::remove_file(&draft)))
        };
        write().or_cannot_run(self.path.join(name).display())
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string_pretty(value).or_cannot_run(name)?;
        self.write(name, text + "\n")
    }

    /// Opens a file of lines. Opened again in the same run, it goes on.
    pub fn log(&self, name: &str) -> Result<Log> {
        let open = |path| File::options().append(true).create(true).open(path);
        let path = self.path.join(name);
        let file = self.claim(name).and_then(open);
        Ok(Log {
            file: file.or_cannot_run(path.display())?,
            path,
        })
    }

    /// A log that starts with its version, for `read_observations`.
    pub fn observations(&self, name: &str) -> Result<Log> {
        let mut log = self.log(name)?;
        if log.file.metadata().or_cannot_run(name)?.len() == 0 {
            log.append(&Header { schema: SCHEMA })?;
        }
        Ok(log)
    }

    pub fn finish(&self, report: &Report) -> Result<()> {
        self.write_json("result.json", report)
    }

    fn last_run(&self) -> io::Result<Vec<String>> {
        let mut names = String::new();
        (&self.index).read_to_string(&mut names)?;
        let is_inside = |name: &&str| {
            let mut parts = Path::new(name).components();
            !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
        };
        Ok(names.lines().filter(is_inside).map(String::from).collect())
    }

    fn retire_last_run(&self) -> io::Result<()> {
        for name in self
            .last_run()?
            .iter()
            .map(String::as_str)
            .chain(["result.json"])
        {
            self.move_aside(name)?;
        }
        self.index.set_len(0)
    }

    /// Makes `name` this run's to write.
    fn claim(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        if written.insert(name.into()) {
            self.move_aside(name)?;
            writeln!(&self.index, "{name}")?;
            path.parent().map(fs::create_dir_all).transpose()?;
        }
        Ok(path)
    }

    fn move_aside(&self, name: &str) -> io::Result<()> {
        let (from, to) = (self.path.join(name), self.earlier.join(name));
        if from.symlink_metadata().is_err() {
            return Ok(());
        }
        if !self.earlier.exists() {
            eprintln!(
                "rdmalab: earlier results move to {}",
                self.earlier.display()
            );
        }
        to.parent().map(fs::create_dir_all).transpose()?;
        fs::rename(from, to)
    }
}

fn first_free(parent: &Path, name: &str) -> PathBuf {
    (1..)
        .map(|number| parent.join(format!("{name}-{number}")))
        .find(|path| path.symlink_metadata().is_err())
        .expect("the numbers do not run out")
}
