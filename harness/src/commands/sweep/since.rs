//! Reads what has changed in a driver's source since a revision.

use std::{collections::BTreeSet, fs};

use rdmalab_planner::changes::Changes;
use rdmalab_protocol::{Error, Result};

use super::git::Git;
use crate::options::Common;

/// Changes that are not committed count too, since the build has them.
pub fn changes(revision: &str, common: &Common) -> Result<Changes> {
    let tree = common
        .kernel
        .kernel
        .as_ref()
        .map(|tree| tree.join("drivers/infiniband"));
    let folder = common
        .driver_src
        .clone()
        .or(tree.filter(|folder| folder.is_dir()))
        .ok_or_else(|| {
            Error::BadInput(
                "--since needs source in git: give --driver-src, or --kernel with a source tree"
                    .into(),
            )
        })?;
    let git = Git(&folder);
    let commit = git.commit(revision)?;
    let list = |words: &[&str]| -> Result<BTreeSet<String>> {
        let names = git.run(&[words, &["-z", "--", "*.c", "*.h"]].concat())?;
        Ok(names.split_terminator('\0').map(String::from).collect())
    };
    let mut changed = list(&["diff", "--name-only", "--no-renames", "--relative", &commit])?;
    changed.extend(list(&["ls-files", "--others", "--exclude-standard"])?);
    let mut changes = Changes::default();
    for name in list(&["ls-files"])?
        .union(&changed)
        .filter(|name| !name.ends_with(".mod.c"))
    {
        // A file that is new, or gone, is empty on the other side.
        let earlier = changed.contains(name).then(|| {
            git.run(&["show", &format!("{commit}:./{name}")])
                .unwrap_or_default()
        });
        let text = fs::read(folder.join(name)).unwrap_or_default();
        changes.add(name, &String::from_utf8_lossy(&text), earlier.as_deref());
    }
    Ok(changes)
}
