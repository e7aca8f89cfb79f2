//! Runs apt on a private sources list and state, which needs no root and installs nothing.
//!
//! apt checks each index against its signature, and each package against the index.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{mirror::Mirror, suite::Suite};
use crate::{
    arch::Arch,
    error::{At, Error, Result},
    folder::{children, make_empty},
    step::{Steps, find_program, program},
};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Read after the machine's settings, so that its proxies apply and its hooks do not.
const SETTINGS: &str = r#"
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Install;
#clear AptCli::Hooks;
#clear APT::Default-Release;
#clear APT::Architectures;
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Update::Error-Mode "any";
APT::Get::AllowUnauthenticated "false";
Acquire::AllowInsecureRepositories "false";
Acquire::GzipIndexes "false";
Acquire::Retries "2";
Debug::NoLocking "true";
"#;

/// The settings that name a file, each with its place in the private folder.
const PLACES: [(&str, &str); 11] = [
    ("Dir::Etc::sourcelist", "sources.list"),
    ("Dir::Etc::sourceparts", "empty"),
    ("Dir::Etc::preferences", "preferences"),
    ("Dir::Etc::preferencesparts", "empty"),
    ("Dir::State", ""),
    ("Dir::State::lists", "lists"),
    ("Dir::State::status", "status"),
    ("Dir::Cache", ""),
    ("Dir::Cache::archives", "archives"),
    ("Dir::Cache::pkgcache", "pkgcache.bin"),
    ("Dir::Log", ""),
];

/// One suite of the archive, with its pockets, as a machine of one architecture sees it.
pub struct Apt<'a> {
    steps: &'a Steps,
    folder: PathBuf,
    arch: Arch,
}

impl<'a> Apt<'a> {
    /// Fetches the suite's indexes.
    pub fn open(steps: &'a Steps, suite: &Suite, arch: Arch) -> Result<Self> {
        let folder = steps.work.join(format!("apt-{}-{arch}", suite.codename));
        for name in ["lists/partial", "empty"] {
            fs::create_dir_all(folder.join(name)).at(&folder)?;
        }
        let settings =
            format!("{SETTINGS}APT::Architecture {arch};\nAPT::Architectures {{ {arch}; }};\n");
        for (name, text) in [("apt.conf", &*settings), ("status", "")] {
            fs::write(folder.join(name), text).at(&folder)?;
        }
        let apt = Self {
            steps,
            folder,
            arch,
        };
        let mirror = Mirror::find(&find_program("apt-get", "apt")?);
        let mut names: Vec<_> = suite.names().collect();
        let Err(error) = apt.update(suite, &mirror, &names) else {
            return Ok(apt);
        };
        // Debian removes old pockets, and a mirror need not carry them. Other failures stand.
        let (complaint, before) = (error.to_string(), names.len());
        names.retain(|name| {
            let absent = format!(" {name} Release' does not have a Release file");
            let is_left_out = name != suite.codename && complaint.contains(&absent);
            if is_left_out {
                eprintln!("The mirror has no {name}, so its kernels are left out");
            }
            !is_left_out
        });
        if names.len() == before {
            return Err(error);
        }
        apt.update(suite, &mirror, &names).map(|()| apt)
    }

    fn update(&self, suite: &Suite, mirror: &Mirror, names: &[String]) -> Result<()> {
        let keyring = env::var_os("RDMALAB_DEBIAN_KEYRING").filter(|path| !path.is_empty());
        let keyring = keyring.map_or(KEYRING.into(), PathBuf::from);
        let keyring = keyring.canonicalize().map_err(|error| {
            Error::CannotRun(format!(
                "{}: {error}: apt-get install debian-archive-keyring",
                keyring.display()
            ))
        })?;
        let mut options = format!(
            "arch={} target=Packages signed-by={}",
            self.arch,
            keyring.display()
        );
        if suite.has_ended {
            options.push_str(" check-valid-until=no");
        }
        let line =
            |name: &String| format!("deb [{options}] {} {name} main\n", mirror.address(name));
        let list = self.folder.join("sources.list");
        fs::write(&list, names.iter().map(line).collect::<String>()).at(&list)?;
        let title = format!("Fetching the index of Debian {}", suite.codename);
        let mut update = self.command("apt-get")?;
        self.steps.run(&title, update.arg("update"))
    }

    /// Returns the index's records of the packages whose names match a regular expression.
    pub fn records(&self, names: &str) -> Result<String> {
        let mut search = self.command("apt-cache")?;
        search.args(["search", "--names-only", "--full", names]);
        let output = search.output().at(Path::new("apt-cache"))?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(Error::CannotRun(format!("apt-cache failed: {complaint}")));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Downloads these packages in place of any earlier ones, and returns their files.
    pub fn download(&self, packages: &[&str]) -> Result<Vec<PathBuf>> {
        self.fetch("Fetching the kernel", &["download"], packages)
    }

    /// Does what [`Self::download`] does, and adds all that the packages depend on.
    pub fn download_with_dependencies(&self, packages: &[&str]) -> Result<Vec<PathBuf>> {
        let action = ["install", "--download-only", "--yes"];
        self.fetch("Fetching a compiler", &action, packages)
    }

    fn fetch(&self, title: &str, action: &[&str], packages: &[&str]) -> Result<Vec<PathBuf>> {
        let archives = self.folder.join("archives");
        make_empty(&archives)?;
        fs::create_dir(archives.join("partial")).at(&archives)?;
        let mut get = self.command("apt-get")?;
        get.current_dir(&archives).args(action).args(packages);
        self.steps.run(title, &mut get)?;
        let mut files = children(&archives)?;
        files.retain(|file| file.extension().is_some_and(|end| end == "deb"));
        Ok(files)
    }

    fn command(&self, name: &str) -> Result<Command> {
        let mut command = program(find_program(name, "apt")?);
        command.env("LC_ALL", "C");
        command.arg("-c").arg(self.folder.join("apt.conf"));
        command.args(["-o", "Dir::Cache::srcpkgcache="]);
        for (setting, name) in PLACES {
            let mut option = OsString::from(format!("{setting}="));
            option.push(self.folder.join(name));
            command.arg("-o").arg(option);
        }
        Ok(command)
    }
}
