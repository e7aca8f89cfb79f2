//! Debian's and conda-forge's programs, without installing them. That would start services, or add a boot entry.

use std::{fs, path::PathBuf};

use crate::{Scratch, cache, sh};

/// The folder that keeps what tests have fetched or unpacked.
pub fn downloads() -> PathBuf {
    let folder = cache().join("downloads");
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// The path of a package's file.
fn download(package: &str) -> String {
    let find = || {
        let mut files = fs::read_dir(downloads())
            .unwrap()
            .map(|entry| entry.unwrap().path());
        files.find(|path| {
            path.file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .starts_with(&format!("{package}_"))
        })
    };
    if find().is_none() {
        // Another test must never see half a file.
        let partial = tempfile::tempdir_in(downloads()).unwrap();
        sh!(
            "cd '{}' && apt-get -qq download {package} && mv *.deb ..",
            partial.path().display()
        );
    }
    find().unwrap().display().to_string()
}

/// The path of Debian's newest kernel package of a series, such as 6.1.
pub fn stock_kernel(series: &str) -> String {
    let pattern = format!(
        r"^linux-image-{}\.[0-9]+(-[0-9]+|\+deb[0-9]+)-amd64-unsigned$",
        series.replace('.', r"\.")
    );
    let package =
        sh!("apt-cache search --names-only '{pattern}' | cut -d' ' -f1 | sort -V | tail -1");
    assert!(!package.is_empty(), "apt has no Debian kernel {series}");
    download(&package)
}

/// The folder of programs of a conda-forge environment that has these packages.
pub fn conda(name: &str, packages: &str) -> String {
    let prefix = downloads().join(name).display().to_string();
    if !fs::exists(format!("{prefix}/bin")).unwrap() {
        sh!(
            "micromamba create --yes --quiet --prefix '{prefix}' --override-channels --channel conda-forge {packages}"
        );
    }
    format!("{prefix}/bin")
}

impl Scratch {
    /// Unpacks packages under `root` in this folder.
    pub fn unpack(&self, packages: &str) {
        fs::create_dir_all(self.path().join("root/usr")).unwrap();
        for package in packages.split_whitespace() {
            sh!("dpkg-deb -x '{}' {self}/root", download(package));
        }
    }

    /// The same for packages and what they need, less what is installed.
    pub fn unpack_with_needs(&self, packages: &str) {
        let plan = sh!("apt-get -s install --no-install-recommends {packages}");
        let needs = plan
            .lines()
            .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        self.unpack(&Vec::from_iter(needs).join(" "));
    }

    /// In a guest, puts the unpacked packages where they belong.
    pub fn install_unpacked(&self) {
        sh!("{}", self.installing());
    }

    /// The command line that does so. The overlay would hide the mount that has the kernel's modules.
    pub fn installing(&self) -> String {
        format!(
            "mkdir /tmp/modules && mount --bind /lib/modules/$(uname -r) /tmp/modules && \
                 mount -t overlay -o lowerdir={self}/root/usr:/usr usr /usr && mount --bind /tmp/modules /lib/modules/$(uname -r)"
        )
    }
}
