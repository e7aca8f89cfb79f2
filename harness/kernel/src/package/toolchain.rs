//! Puts a compiler and its C library beside headers whose tools are newer than this machine's.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use super::archive;
use crate::{
    arch::Arch,
    debian,
    error::{At, Result},
    folder::{files, make_empty, write_script},
    step::Steps,
};

/// The toolchain's folder, beside the headers' `usr`.
pub const FOLDER: &str = "toolchain";

const LOADER: &str = "ld-linux-x86-64.so.2";
const LIBRARIES: [&str; 2] = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];

/// Unpacks a gcc of at least this version into `headers`, and runs all programs there on its libc.
pub fn install(steps: &Steps, gcc: u32, target: Arch, headers: &Path) -> Result<()> {
    let root = headers.join(FOLDER);
    make_empty(&root)?;
    let packages = debian::toolchain(steps, gcc, target)?;
    archive::extract(steps, "Unpacking the compiler", &packages, &root)?;
    for unused in ["etc", "usr/share", "usr/lib/x86_64-linux-gnu/gconv"] {
        let _ = fs::remove_dir_all(root.join(unused));
    }
    for file in files(headers)? {
        if file.is_symlink() {
            // An absolute link would tie the entry's digests to this machine's files.
            if file.starts_with(&root) && fs::read_link(&file).at(&file)?.is_absolute() {
                fs::remove_file(&file).at(&file)?;
            }
        } else if is_dynamic_program(&file)? {
            wrap(&file, headers)?;
        }
    }
    Ok(())
}

fn is_dynamic_program(file: &Path) -> Result<bool> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    if name.contains(".so") || name.ends_with(".h") {
        return Ok(false);
    }
    let mut head = Vec::new();
    let read = File::open(file).and_then(|file| file.take(4096).read_to_end(&mut head));
    read.at(file)?;
    let names_loader = || head.windows(LOADER.len()).any(|at| at == LOADER.as_bytes());
    Ok(head.starts_with(b"\x7fELF") && names_loader())
}

/// Replaces a program with a script that starts it through the toolchain's loader.
fn wrap(program: &Path, headers: &Path) -> Result<()> {
    let below = program.strip_prefix(headers).unwrap_or(program);
    let up: PathBuf = below.components().skip(1).map(|_| "..").collect();
    let holds_loader = |folder: &&str| headers.join(FOLDER).join(folder).join(LOADER).exists();
    let loader = LIBRARIES.into_iter().find(holds_loader);
    // gcc and Debian's modpost find their other programs from `argv[0]`.
    let script = format!(
        "self=$(readlink -f \"$0\")\n\
         root=${{self%/*}}/{}/{FOLDER}\n\
         exec \"$root/{}/{LOADER}\" --library-path \"$root/{}\" \\\n\
         \t--argv0 \"$self\" \"$self.elf\" \"$@\"\n",
        up.display(),
        loader.unwrap_or(LIBRARIES[0]),
        LIBRARIES.join(":$root/"),
    );
    fs::rename(program, program.with_added_extension("elf")).at(program)?;
    write_script(program, &script)
}
