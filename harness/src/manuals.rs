//! Man pages and shell completions, for packages.

use std::{fs, io, path::Path};

use clap_complete::Shell;
use rdmalab_protocol::{Context, Result};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/NAME"),
    (Shell::Zsh, "zsh/vendor-completions/_NAME"),
    (Shell::Fish, "fish/vendor_completions.d/NAME.fish"),
];

/// Each program's files go under `share/NAME/`, laid out as in `/usr/share`.
pub fn write(programs: [clap::Command; 2], share: &Path) -> Result<u8> {
    let write = |mut program: clap::Command| -> io::Result<()> {
        let name = program.get_name().to_owned();
        let pages = share.join(&name).join("man/man1");
        fs::create_dir_all(&pages)?;
        clap_mangen::generate_to(program.clone(), pages)?;
        for (shell, file) in COMPLETIONS {
            let path = share.join(&name).join(file.replace("NAME", &name));
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, &name, &mut script);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, script)?;
        }
        Ok(())
    };
    let written = programs.into_iter().try_for_each(write);
    written.map(|()| 0).or_cannot_run(share.display())
}
