//! A test's own folder.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{guest, sh};

/// It prints as its path. A guest sees the folder of its test, and what it writes there stays in the guest.
pub struct Scratch {
    path: PathBuf,
    _removed_on_drop: Option<TempDir>,
}

impl Default for Scratch {
    fn default() -> Self {
        let own = guest::scratch_folder()
            .is_none()
            .then(|| tempfile::tempdir().unwrap());
        let path = guest::scratch_folder().unwrap_or_else(|| own.as_ref().unwrap().path().into());
        Self {
            path,
            _removed_on_drop: own,
        }
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file, and gives its path.
    pub fn write(&self, name: &str, text: &str) -> String {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    /// A file's text, which is empty until the file exists.
    pub fn read(&self, name: &str) -> String {
        read(self.path.join(name))
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Builds one of `programs/` here. The folder is on a guest's PATH.
    pub fn compile(&self, name: &str, libraries: &str) {
        sh!("cc -O2 -Wall -Werror -o {self}/{name} ci/guest-tests/programs/{name}.c {libraries}");
    }
}

impl fmt::Display for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

/// A file's text, which is empty until the file exists.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}
