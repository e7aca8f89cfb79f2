//! Finds the scenarios that a command line names: files, folders, and the built-in suites.

use std::{
    fs,
    path::{Path, PathBuf},
};

use include_dir::{Dir, include_dir};
use rdmalab_protocol::{Context, Result, bad_input, did_you_mean, input::Source};

const MOST_FILES: usize = 10_000;

/// The suite that runs if none is named.
pub const DEFAULT: &str = "default";

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../scenarios");

/// Every built-in scenario, by `SUITE/NAME`, in order.
pub fn built_in() -> Vec<(String, &'static [u8])> {
    let mut all: Vec<_> = (BUILT_IN.dirs().flat_map(Dir::files))
        .filter(|file| is_scenario(file.path()))
        .map(|file| {
            let name = file.path().with_extension("");
            (name.display().to_string(), file.contents())
        })
        .collect();
    all.sort();
    all
}

/// A suite's name wins over a folder's, so that a command means the same in any directory.
/// `./NAME` is the folder.
pub fn find(word: &str) -> Result<Vec<Source>> {
    let all = built_in();
    let suite = |name: &str| name.split('/').next().unwrap_or_default().to_owned();
    let named = all
        .iter()
        .filter(|(name, _)| name == word || suite(name) == word);
    let found = named
        .map(|(name, text)| Source::new(name, text))
        .collect::<Result<Vec<_>>>()?;
    if !found.is_empty() {
        return Ok(found);
    }
    let path = Path::new(word);
    if !path.exists() {
        let mut suites: Vec<_> = all.iter().map(|(name, _)| suite(name)).collect();
        suites.dedup();
        let hint = did_you_mean(word, all.iter().map(|(name, _)| name).chain(&suites));
        return bad_input!(
            "`{word}` is not a file, a folder or a built-in suite ({}){hint}",
            suites.join(", ")
        );
    }
    let mut files = Vec::new();
    gather(path, &mut files)?;
    if files.is_empty() {
        return bad_input!("{word} holds no .toml file");
    }
    files.sort();
    files.iter().map(|file| Source::open(file)).collect()
}

fn is_scenario(path: &Path) -> bool {
    let extension = path.extension();
    extension.is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

fn gather(path: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    if found.len() == MOST_FILES {
        return bad_input!(
            "{}: a folder may hold at most {MOST_FILES} scenarios",
            path.display()
        );
    } else if !path.is_dir() {
        found.push(path.to_owned());
        return Ok(());
    }
    for entry in fs::read_dir(path).or_bad_input(path.display())? {
        let entry = entry.or_bad_input(path.display())?;
        // Editors keep their locks and backups in hidden files.
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if !hidden && (is_folder || is_scenario(&entry.path())) {
            gather(&entry.path(), found)?;
        }
    }
    Ok(())
}

/// Whether a built-in scenario has this name.
pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.contains(format!("{name}.toml"))
}
