//! Folders of split packages, laid out as each distribution does.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use rdmalab_kernel::Kernel;

use crate::{Scratch, printed};

impl Scratch {
    pub fn shell(&self, script: &str) -> String {
        let mut sh = Command::new("sh");
        printed(sh.args(["-ec", script]).current_dir(&self.0).output())
    }

    /// Builds `folder/name.deb` from `files`, and from whatever `roots/name` holds already.
    pub fn deb(&self, folder: &str, name: &str, depends: &str, files: &[&str]) {
        let arch = if name.contains("-arm64") {
            "arm64"
        } else {
            "amd64"
        };
        let control = format!(
            "Package: {name}\nVersion: 1\nArchitecture: {arch}\nMaintainer: none\n\
             Description: none\nDepends: {depends}\n"
        );
        self.write(&format!("roots/{name}/DEBIAN/control"), &control);
        for file in files {
            self.write(&format!("roots/{name}/{file}"), name);
        }
        self.shell(&format!(
            "mkdir -p {folder}; dpkg-deb --nocheck -Zgzip -b roots/{name} {folder}/{name}.deb"
        ));
    }

    /// Builds `folder/name.rpm`: a lead, two empty headers and a cpio archive.
    fn rpm(&self, folder: &str, name: &str, files: &[&str]) {
        for file in files {
            self.write(&format!("roots/{name}/{file}"), name);
        }
        let mut head = b"\xed\xab\xee\xdb\x03\0\0\0".to_vec();
        head.resize(96, 0);
        head.extend(b"\x8e\xad\xe8\x01\0\0\0\0\0\0\0\0\0\0\0\0".repeat(2));
        fs::write(self.path("head"), head).unwrap();
        self.shell(&format!(
            "mkdir -p {folder}
             bsdtar -cz --format newc -f payload -C roots/{name} .
             cat head payload >{folder}/{name}.rpm"
        ));
    }

    pub fn kernel(&self, name: &str) -> Kernel {
        Kernel::open(Path::new(&printed(self.command(name).output()))).unwrap()
    }
}

fn make(tree: PathBuf) -> String {
    let makefile = tree.join("Makefile").canonicalize().unwrap();
    let mut make = Command::new("make");
    printed(make.arg("-sC").arg(makefile.parent().unwrap()).output())
}

#[test]
fn debians_parts_are_asked_for_until_the_headers_work_in_the_entry() {
    let scratch = Scratch::new();
    let add = |name, file| scratch.deb("k", name, "", &[file]);
    add("modules", "usr/lib/modules/7.0.1/kernel/readme");
    scratch.refuses("k", 2, "linux-binary-RELEASE");
    add("binary", "usr/lib/modules/7.0.1/vmlinuz");
    scratch.refuses("k", 2, "linux-base-RELEASE");
    add("base", "usr/lib/modules/7.0.1/config");
    assert_eq!(scratch.kernel("k").build_tree(), None);

    let tree = "roots/headers/usr/src/linux-headers-7.0.1";
    let include = "include /usr/src/linux-headers-common/Makefile\n";
    scratch.write(&format!("{tree}/Makefile"), include);
    let scripts = scratch.path(tree).join("scripts");
    symlink("../../lib/linux-kbuild-7.0/scripts", scripts).unwrap();
    scratch.deb("k", "headers", "", &[]);
    scratch.refuses("k", 2, "-common");
    let common = "roots/common/usr/src/linux-headers-common/Makefile";
    scratch.write(common, "all:\n\tcat scripts/tool\n");
    scratch.deb("k", "common", "", &[]);
    scratch.refuses("k", 2, "linux-kbuild");
    add("kbuild", "usr/lib/linux-kbuild-7.0/scripts/tool");
    assert_eq!(make(scratch.kernel("k").build_tree().unwrap()), "kbuild");

    add("other", "boot/vmlinuz-6.1.0");
    scratch.refuses("k", 2, "mixes 6.1.0 and 7.0.1");
}

#[test]
fn ubuntus_boot_modules_are_decompressed_with_what_they_need() {
    let scratch = Scratch::new();
    scratch.deb("k", "image", "", &["boot/vmlinuz-6.8.0-1"]);
    scratch.refuses("k", 2, "linux-modules-RELEASE");
    scratch.shell(
        r#"mkdir -p roots/modules/lib/modules/6.8.0-1/kernel
        cd roots/modules/lib/modules/6.8.0-1/kernel
        for pair in 9p:net-fs net-fs: ib_core:; do
            printf '.section .modinfo\n.asciz "depends=%s"\n' "${pair#*:}" | as -o "${pair%:*}.ko"
        done
        zstd -q --rm *.ko"#,
    );
    scratch.deb("k", "modules", "", &["boot/config-6.8.0-1"]);
    scratch.deb("k", "extra", "", &["lib/modules/6.8.0-1/kernel/extra"]);
    let sources = "roots/headers/usr/src";
    let makefile = format!("{sources}/linux-headers-6.8.0/Makefile");
    scratch.write(&makefile, "all:\n\tcat scripts/tool\n");
    let link = format!("{sources}/linux-headers-6.8.0-1/Makefile");
    scratch.write(&link.replace("Makefile", "scripts/tool"), "generic");
    symlink("../linux-headers-6.8.0/Makefile", scratch.path(&link)).unwrap();
    scratch.deb("k", "headers", "", &[]);

    let kernel = scratch.kernel("k");
    for name in ["9p.ko", "net-fs.ko", "ib_core.ko.zst", "extra"] {
        assert!(
            kernel.modules().join("kernel").join(name).exists(),
            "{name}"
        );
    }
    assert_eq!(make(kernel.build_tree().unwrap()), "generic");
}

#[test]
fn red_hats_parts_make_a_kernel_but_not_beside_a_deb() {
    let scratch = Scratch::new();
    let core = ["lib/modules/5.14.0/vmlinuz", "lib/modules/5.14.0/config"];
    scratch.rpm("k", "core", &core);
    scratch.refuses("k", 2, "kernel-modules-core");
    scratch.rpm("k", "modules", &["lib/modules/5.14.0/kernel/readme"]);
    let makefile = "roots/devel/usr/src/kernels/5.14.0/Makefile";
    scratch.write(makefile, "all:\n\tcat scripts/tool\n");
    scratch.rpm("k", "devel", &["usr/src/kernels/5.14.0/scripts/tool"]);
    assert_eq!(make(scratch.kernel("k").build_tree().unwrap()), "devel");

    scratch.write("k/cut.rpm", "no package");
    scratch.refuses("k", 2, "cut.rpm");
    scratch.deb("k", "stray", "", &[]);
    scratch.refuses("k", 2, "both .deb and .rpm");
}

#[test]
fn the_images_payload_becomes_vmlinux() {
    for (compressor, size) in [("xz", "size"), ("zstd", "size"), ("gzip", "")] {
        let scratch = Scratch::new();
        scratch.shell(&format!(
            "printf types | {compressor} >payload; printf '{size}' >>payload"
        ));
        let payload = fs::read(scratch.path("payload")).unwrap();
        let mut image = vec![0; 1024];
        image[0x1f1] = 1;
        image[0x202..0x206].copy_from_slice(b"HdrS");
        image[0x24c] = payload.len() as u8;
        scratch.write("roots/image/boot/config-6.1.0", "");
        let path = scratch.path("roots/image/boot/vmlinuz-6.1.0");
        fs::write(path, [image, payload].concat()).unwrap();
        scratch.deb(".", "image", "", &["lib/modules/6.1.0/kernel/readme"]);
        let vmlinux = scratch.kernel("image.deb").vmlinux().unwrap();
        assert_eq!(fs::read(vmlinux).unwrap(), b"types");
    }
}
