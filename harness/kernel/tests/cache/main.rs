//! The cache, through the program. A tree with a stand-in Makefile keeps the builds quick.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    thread,
    time::Duration,
};

use tempfile::TempDir;

mod damage;
mod debian;
mod packages;

/// Makes the files that Kbuild would. The build waits while `hold` exists beside the tree.
const MAKEFILE: &str = "
O := $(KBUILD_OUTPUT)
tinyconfig:
\ttouch $O/.config
olddefconfig modules:
bzImage:
\techo started >>../builds
\twhile test -e ../hold; do sleep 0.05; done
\tif test -e ../break; then echo 'error: no such header'; false; fi
\tcd $O && mkdir -p arch/x86/boot arch/x86/include include/config scripts tools/objtool tools/bpf/resolve_btfids
\tcd $O && touch arch/x86/boot/bzImage Module.symvers modules.order vmlinux tools/objtool/objtool tools/bpf/resolve_btfids/resolve_btfids
\techo image >$O/arch/x86/boot/bzImage
\techo 6.12.0 >$O/include/config/kernel.release
modules_install:
\tmkdir -p $(INSTALL_MOD_PATH)/lib/modules/6.12.0
\techo module >$(INSTALL_MOD_PATH)/lib/modules/6.12.0/ib_core.ko
";

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        scratch.make_tree("linux");
        scratch
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn make_tree(&self, tree: &str) {
        self.write(&format!("{tree}/Makefile"), MAKEFILE);
        for file in [
            "Kconfig",
            "drivers/infiniband/Kconfig",
            "arch/x86/Makefile",
            "arch/x86/include/a.h",
            "include/b.h",
            "scripts/c",
        ] {
            self.write(&format!("{tree}/{file}"), "");
        }
    }

    fn command(&self, kernel: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rdmalab-kernel"));
        command.args(["--kernel", kernel]).current_dir(&self.0);
        command.env("RDMALAB_CACHE", "cache");
        let mirror = format!("file:{}", self.path("debian").display());
        command.env("RDMALAB_DEBIAN_MIRROR", mirror);
        command.env("RDMALAB_DEBIAN_KEYRING", "keyring.gpg");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn builds(&self) -> usize {
        fs::read_to_string(self.path("builds")).map_or(0, |text| text.lines().count())
    }

    fn wait_for_a_build(&self) {
        for _ in 0..1200 {
            if self.builds() > 0 {
                return;
            }
            thread::sleep(Duration::from_millis(50));
        }
        panic!("no build started");
    }

    #[track_caller]
    fn refuses(&self, kernel: &str, code: i32, complaint: &str) {
        let output = self.command(kernel).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stderr.contains(complaint), "{stderr}");
        assert_eq!(output.status.code(), Some(code));
    }
}

#[track_caller]
fn printed(output: std::io::Result<Output>) -> String {
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
fn the_key_follows_the_contents_and_not_the_place() {
    let scratch = Scratch::new();
    let key = |tree| printed(scratch.command(tree).arg("--cache-key").output());
    scratch.make_tree("copy");
    scratch.write("copy/.git/HEAD", "anything");
    assert_eq!(key("linux"), key("copy"));
    scratch.write("copy/include/b.h", "changed");
    assert_ne!(key("linux"), key("copy"));
    assert_eq!(scratch.builds(), 0);
}

#[test]
fn the_key_follows_what_links_lead_to() {
    let scratch = Scratch::new();
    let key = |kernel| printed(scratch.command(kernel).arg("--cache-key").output());
    let link_farm = |from: &Path, to| {
        let mut copy = Command::new("cp");
        printed(copy.arg("-rs").arg(from).arg(scratch.path(to)).output());
    };
    link_farm(&scratch.path("linux"), "farm");
    assert_eq!(key("farm"), key("linux"));
    scratch.write("shared/d.h", "");
    for (target, link) in [("../shared", "farm/more"), ("..", "farm/loop")] {
        std::os::unix::fs::symlink(target, scratch.path(link)).unwrap();
    }
    for file in ["linux/include/b.h", "shared/d.h"] {
        let before = key("farm");
        scratch.write(file, "edited");
        assert_ne!(key("farm"), before, "{file}");
    }

    let built = printed(scratch.command("linux").output());
    link_farm(Path::new(&built), "variant");
    let (module, mut keys) = ("variant/lib/modules/6.12.0/ib_core.ko", vec![key(&built)]);
    for text in ["one", "two"] {
        fs::remove_file(scratch.path(module)).unwrap();
        scratch.write(module, text);
        keys.push(key("variant"));
    }
    assert!(keys[0] != keys[1] && keys[1] != keys[2], "{keys:?}");
}

#[test]
fn two_runs_at_once_build_once() {
    let scratch = Scratch::new();
    scratch.write("hold", "");
    let runs = [(); 2].map(|()| scratch.command("linux").spawn().unwrap());
    scratch.wait_for_a_build();
    thread::sleep(Duration::from_millis(300));
    fs::remove_file(scratch.path("hold")).unwrap();
    let [first, second] = runs.map(|run| printed(run.wait_with_output()));
    assert_eq!(first, second);
    assert_eq!(printed(scratch.command(&first).output()), first);
    assert_eq!(scratch.builds(), 1);
}

#[test]
fn a_killed_or_failed_build_leaves_no_entry_and_the_next_run_finishes() {
    let scratch = Scratch::new();
    scratch.write("hold", "");
    let mut killed = scratch.command("linux").spawn().unwrap();
    scratch.wait_for_a_build();
    killed.kill().unwrap();
    killed.wait().unwrap();
    fs::rename(scratch.path("hold"), scratch.path("break")).unwrap();
    scratch.refuses("linux", 3, "error: no such header");

    fs::remove_file(scratch.path("break")).unwrap();
    let folder = printed(scratch.command("linux").output());
    assert_eq!(scratch.builds(), 3);
    assert!(Path::new(&folder).join("build/include/b.h").exists());
    assert!(!Path::new(&folder).with_extension("partial").exists());
}

#[test]
fn a_tarball_builds_and_a_broken_one_is_bad_input() {
    let scratch = Scratch::new();
    for (archive, folder) in [("good.tgz", "linux"), ("other.tgz", "linux/include")] {
        let mut tar = Command::new("tar");
        printed(
            tar.args(["czf", archive, folder])
                .current_dir(&scratch.0)
                .output(),
        );
    }
    let folder = printed(scratch.command("good.tgz").output());
    assert!(Path::new(&folder).join("vmlinuz").exists());
    scratch.refuses("other.tgz", 2, "holds no Linux source tree");
    let whole = fs::read(scratch.path("good.tgz")).unwrap();
    fs::write(scratch.path("cut.tgz"), &whole[..100]).unwrap();
    scratch.refuses("cut.tgz", 2, "cut.tgz");
}

#[test]
fn a_package_is_unpacked_only_if_it_has_a_kernel_and_modules() {
    let scratch = Scratch::new();
    let pack = |file| {
        scratch.write(&format!("package/{file}"), "");
        let mut dpkg = Command::new("dpkg-deb");
        dpkg.args(["--nocheck", "--build", "package", "k.deb"]);
        printed(dpkg.current_dir(&scratch.0).output());
    };
    pack("DEBIAN/control");
    scratch.refuses("k.deb", 2, "has no /boot/vmlinuz");
    pack("boot/vmlinuz-6.1.0-9");
    scratch.refuses("k.deb", 2, "has no modules");
    pack("usr/lib/modules/6.1.0-9/kernel/readme");
    scratch.refuses("k.deb", 2, "/boot/config-6.1.0-9");
    pack("boot/config-6.1.0-9");
    let folder = printed(scratch.command("k.deb").output());
    assert!(
        Path::new(&folder)
            .join("lib/modules/6.1.0-9/modules.dep")
            .exists()
    );
}

#[test]
fn a_newer_manifest_or_a_used_tree_is_refused() {
    let scratch = Scratch::new();
    scratch.write("newer/rdmalab-kernel.json", r#"{"schema":2}"#);
    scratch.refuses("newer", 2, "upgrade rdmalab");
    scratch.write("linux/.config", "");
    scratch.refuses("linux", 2, "holds a build of its own");
}
