//! Reads what has changed in a driver's source since a revision.

use std::{collections::BTreeSet, fs, path::Path};

use rdmalab_protocol::Result;

use super::{changes::Changes, git::Git};

/// Changes that are not committed count too, since the build has them.
pub fn changes(revision: &str, folder: &Path) -> Result<Changes> {
    let git = Git(folder);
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
