//! The result folder. Nothing in it is ever overwritten: an earlier run's files move aside.

use std::{
    collections::HashSet,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Read, Seek, Write},
    path::{Component, Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use serde::Serialize;

use crate::{
    error::{Context, Error, Result},
    log::{Header, JOURNAL_SCHEMA, Log},
};

/// Lists the files of the latest run, and is locked while that run lasts.
const INDEX: &str = ".rdmalab";

/// A result folder that this run has locked.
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
        fs::create_dir_all(parent).map_err(unusable(parent))?;
        loop {
            let path = first_free(parent, name);
            match fs::create_dir(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => {
                    return made
                        .map_err(unusable(parent))
                        .and_then(|()| Self::open(&path));
                }
            }
        }
    }

    /// Starts a run in `path`, and moves the last run's files aside.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Self::add_to(path)?;
        folder.retire(|_| true)?;
        let emptied = (folder.move_aside("result.json")).and_then(|()| folder.index.set_len(0));
        emptied.map_err(unusable(path))?;
        Ok(folder)
    }

    /// Goes on with the last run, and may write its files again. Its log `name` loses a last line
    /// that was cut short.
    pub fn resume(path: &Path, name: &str) -> Result<Self> {
        let (mut folder, log) = (Self::add_to(path)?, path.join(name));
        let names = folder.last_run().map_err(unusable(path))?;
        // A copy of the folder may lack its hidden index.
        folder.written = Mutex::new(names.into_iter().chain([name.into()]).collect());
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

    /// Leaves the last run's files in place, but for those that are in the way.
    pub fn add_to(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).map_err(unusable(path))?;
        let mut options = File::options();
        options.read(true).append(true).create(true);
        let index = options.open(path.join(INDEX)).map_err(unusable(path))?;
        // Some network file systems have no locks, which is no reason to refuse them.
        if let Err(TryLockError::WouldBlock) = index.try_lock() {
            return Err(unusable(path)(io::Error::other("another run is using it")));
        }
        Ok(Self {
            path: path.into(),
            earlier: first_free(path, "earlier"),
            index,
            written: Mutex::default(),
        })
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A reader sees the whole file or none of it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let write = || {
            let draft = self.claim(&format!("{name}.partial"))?;
            let written = File::create(&draft).and_then(|mut file| {
                file.write_all(contents.as_ref())?;
                file.sync_all()?;
                fs::rename(&draft, self.claim(name)?)
            });
            // On a full disk, half a file would only keep it full.
            written.inspect_err(|_| drop(fs::remove_file(&draft)))
        };
        write().or_cannot_run(self.path.join(name).display())
    }

    /// Writes a value as indented JSON.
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
            log.append(&Header {
                schema: JOURNAL_SCHEMA,
            })?;
        }
        Ok(log)
    }

    /// Writes `result.json`.
    pub fn finish(&self, report: &impl Serialize) -> Result<()> {
        self.write_json("result.json", report)
    }

    fn last_run(&self) -> io::Result<Vec<String>> {
        let mut names = String::new();
        (&self.index).rewind()?;
        (&self.index).read_to_string(&mut names)?;
        let is_inside = |name: &&str| {
            let mut parts = Path::new(name).components();
            !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
        };
        Ok(names.lines().filter(is_inside).map(String::from).collect())
    }

    /// Moves the chosen ones of the last run's files aside.
    pub fn retire(&self, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
        let names = self.last_run().map_err(unusable(&self.path))?;
        let mut chosen = names.iter().filter(|name| is_chosen(name));
        (chosen.try_for_each(|name| self.move_aside(name))).map_err(unusable(&self.path))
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

/// A full disk is the machine's lack. Anything else is the wrong folder.
fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let text = format!("cannot use {} for results: {error}", path.display());
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::CannotRun(text),
            _ => Error::BadInput(text + "; choose another with --out"),
        }
    }
}

fn first_free(parent: &Path, name: &str) -> PathBuf {
    (1..)
        .map(|number| parent.join(format!("{name}-{number}")))
        .find(|path| path.symlink_metadata().is_err())
        .expect("the numbers do not run out")
}
