//! Gives a program its version with the commit that it was built from, as `BUILD_VERSION`.
//!
//! `RDMALAB_COMMIT` names the commit of a source archive, which has no repository to ask.

use std::{
    env,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::Path,
    process::Command,
};

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.trim().to_owned())
}

/// The commit, and after it a digest of the changes that are not committed, if there are any.
fn commit() -> Option<String> {
    let sources: &[&str] = match env::var("CARGO_PKG_NAME").ok()?.as_str() {
        "rdmatrace" => &["../tracer", "../bpf", "../Cargo.*"],
        _ => &[
            "../harness",
            "../scenarios",
            "../tracer",
            "../bpf",
            "../Cargo.*",
        ],
    };
    let about_sources = |words: &[&str]| git(&[words, &["--"], sources].concat());
    // An archive that was unpacked inside another repository has no files there.
    let files = about_sources(&["ls-files"]).filter(|files| !files.is_empty())?;
    let heads = git(&["rev-parse", "--git-path", "HEAD", "--git-path", "logs/HEAD"])?;
    for file in files.lines().chain(heads.lines()) {
        if Path::new(file).exists() {
            println!("cargo::rerun-if-changed={file}");
        }
    }
    let commit = git(&["rev-parse", "--short=7", "HEAD"])?;
    let changes = about_sources(&["diff", "--no-ext-diff", "HEAD"])?;
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&changes);
    Some(match changes.is_empty() {
        true => commit,
        false => format!("{commit}.{:08x}", digest as u32),
    })
}

fn main() {
    println!("cargo::rerun-if-env-changed=RDMALAB_COMMIT");
    let commit = env::var("RDMALAB_COMMIT").ok().or_else(commit);
    let commit = commit.as_deref().unwrap_or("unknown");
    let version = env::var("CARGO_PKG_VERSION").unwrap_or_default();
    println!("cargo::rustc-env=BUILD_VERSION={version}+{commit}");
}
