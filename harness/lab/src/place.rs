//! What `--target` names, and the command that starts an agent there.

use std::{
    env, fmt,
    path::{Path, PathBuf},
    process::Command,
    str::FromStr,
};

use rdmalab_protocol::{Context, Result, bad_input};

/// What the script below prints when the host does not have this very program.
pub(crate) const WANTS_AGENT: &[u8] = b"rdmalab: send the agent\n";

/// Takes the program's path here, its SHA-256 and its size. One line, for any login shell to pass on.
const FIND_AGENT: &str = "\
    c=${XDG_CACHE_HOME:-$HOME/.cache}/rdmalab/agents/$2; \
    is() { [ -x \"$f\" ] && [ \"$(sha256sum <\"$f\")\" = \"$1  -\" ]; }; \
    for f in \"$c/rdmalab\" \"$(command -v rdmalab)\" \"$1\" ''; do is \"$2\" && break; done; \
    if [ -z \"$f\" ]; then \
    mkdir -p \"$c\" && f=$(mktemp \"$c/partial.XXXXXX\") || exit; \
    echo 'rdmalab: send the agent'; head -c \"$3\" >\"$f\"; chmod 755 \"$f\"; \
    is \"$2\" || { rm \"$f\"; echo 'the agent arrived damaged' >&2; exit 1; }; \
    mv \"$f\" \"$c/rdmalab\"; f=$c/rdmalab; fi; \
    [ \"$(id -u)\" = 0 ] || exec sudo -n \"$f\" agent; exec \"$f\" agent";

/// Where a command runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Place {
    #[default]
    Lab,
    Host(Launcher),
}

/// How an agent is started on a real host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launcher {
    Local,
    /// `[USER@]HOST[:PORT]`
    Ssh(String),
    /// A Slurm job on the named node, or on any.
    Slurm(Option<String>),
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@:[]%".contains(c);
            !name.is_empty() && !name.starts_with('-') && name.chars().all(is_plain)
        };
        let text = text.trim().trim_end_matches('/');
        Ok(Self::Host(
            match text.split_once("://").unwrap_or((text, "")) {
                ("lab", "") => return Ok(Self::Lab),
                ("local", "") => Launcher::Local,
                ("slurm" | "srun", "") => Launcher::Slurm(None),
                ("slurm" | "srun", node) if is_name(node) => Launcher::Slurm(Some(node.into())),
                ("ssh", host) if is_name(host) => Launcher::Ssh(host.into()),
                _ => {
                    return Err(
                        "a target is lab, local, ssh://[USER@]HOST[:PORT], slurm or slurm://NODE"
                            .into(),
                    );
                }
            },
        ))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lab => f.write_str("lab"),
            Self::Host(launcher) => launcher.fmt(f),
        }
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("local"),
            Self::Ssh(host) => write!(f, "ssh://{host}"),
            Self::Slurm(None) => f.write_str("slurm"),
            Self::Slurm(Some(node)) => write!(f, "slurm://{node}"),
        }
    }
}

impl Launcher {
    /// The agent will be behind its standard input and output.
    pub fn command(&self, agent: &Path) -> Result<Command> {
        let script = || -> Result<[String; 7]> {
            let digest = rdmalab_kernel::sha256(agent).map_err(crate::error::kernel_error)?;
            let bytes = agent.metadata().or_cannot_run(agent.display())?.len();
            let (path, bytes) = (agent.display().to_string(), bytes.to_string());
            Ok(["sh", "-c", FIND_AGENT, "sh", &path, &digest, &bytes].map(String::from))
        };
        let mut command;
        match self {
            Self::Local if nix::unistd::geteuid().is_root() => {
                command = Command::new(agent);
                command.arg("agent");
            }
            Self::Local => {
                command = Command::new("sudo");
                command.arg("-n").arg(agent).arg("agent");
            }
            Self::Ssh(host) => {
                command = program("RDMALAB_SSH", "ssh")?;
                // Nobody could answer a prompt: the stream is the agent's.
                command.args(["-T", "-oBatchMode=yes", &format!("ssh://{host}")]);
                command.arg(shell_words::join(script()?));
            }
            Self::Slurm(node) => {
                command = program("RDMALAB_SRUN", "srun")?;
                command.args(["--nodes=1", "--ntasks=1", "--job-name=rdmalab", "--quiet"]);
                command.args(node.iter().map(|node| format!("--nodelist={node}")));
                command.args(script()?);
            }
        }
        Ok(command)
    }
}

/// The words of an environment variable, or else the plain program.
fn program(variable: &str, default: &str) -> Result<Command> {
    let text = env::var(variable).unwrap_or_default();
    let mut words = shell_words::split(&text)
        .or_bad_input(variable)?
        .into_iter();
    let mut command = Command::new(words.next().unwrap_or(default.into()));
    command.args(words);
    Ok(command)
}

/// One end of the private link between two lab guests: a socket in a folder that both name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkEnd {
    pub folder: PathBuf,
    /// 1 or 2.
    pub side: u8,
}

impl LinkEnd {
    /// `sun_path` has 108 bytes.
    const LONGEST_FOLDER: usize = 96;

    pub(crate) fn socket(&self, side: u8) -> PathBuf {
        self.folder.join(format!("link-{side}"))
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.folder.is_dir() && self.folder.as_os_str().len() <= Self::LONGEST_FOLDER {
            true => Ok(()),
            false => bad_input!(
                "a link needs a folder whose path has at most {} bytes, and {} is not one",
                Self::LONGEST_FOLDER,
                self.folder.display()
            ),
        }
    }
}

impl FromStr for LinkEnd {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (folder, side) = match text.rsplit_once(':') {
            Some((folder, "1")) => (folder, 1),
            Some((folder, "2")) => (folder, 2),
            _ => return Err("an end of a link is FOLDER:1 or FOLDER:2"),
        };
        let folder = folder.into();
        Ok(Self { folder, side })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_never_becomes_an_option_or_a_command() {
        for text in [
            "lab",
            "local",
            "ssh://me@node-1:2222",
            "slurm",
            "slurm://gpu7",
        ] {
            assert_eq!(text.parse::<Place>().unwrap().to_string(), text);
        }
        for text in [
            "ssh://-oProxyCommand=x",
            "ssh://a b",
            "ssh://a;b",
            "ssh://",
            "node1",
        ] {
            assert!(text.parse::<Place>().is_err(), "{text}");
        }
    }
}
