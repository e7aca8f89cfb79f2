//! `debian:SUITE/SERIES`, against a signed archive in a folder.

use std::fs;

use crate::{Scratch, printed};

/// Indexes and signs the suite `$1` of the archive `$2`.
const PUBLISH: &str = r#"
export GNUPGHOME=$PWD/gnupg
trap 'gpgconf --kill gpg-agent' EXIT
if ! test -d gnupg; then
    mkdir -m 700 gnupg
    gpg -q --batch --passphrase '' --quick-generate-key archive ed25519 sign never
    gpg --export >keyring.gpg
fi
cd "$2"
for arch in amd64 arm64; do
    mkdir -p "dists/$1/main/binary-$arch"
    for deb in "$1"/*.deb; do
        dpkg-deb -f "$deb"
        printf 'Filename: %s\nSize: %s\n' "$deb" "$(stat -c %s "$deb")"
        printf 'SHA256: %.64s\n\n' "$(sha256sum "$deb")"
    done >"dists/$1/main/binary-$arch/Packages"
done
cd "dists/$1"
{
    printf 'Codename: %s\nDate: %s\n' "$1" "$(date -Ru -d yesterday)"
    printf 'Architectures: amd64 arm64\nComponents: main\nSHA256:\n'
    for index in main/*/Packages; do
        printf ' %.64s %s %s\n' "$(sha256sum $index)" "$(stat -c %s $index)" $index
    done
} | gpg --clearsign >InRelease
"#;

/// Has bookworm with its security and backports pockets, and no bookworm-updates.
fn archive() -> Scratch {
    let scratch = Scratch::new();
    let image = |folder, release: &str| {
        let files = [
            &format!("boot/vmlinuz-{release}")[..],
            &format!("boot/config-{release}"),
            &format!("lib/modules/{release}/kernel/readme"),
        ];
        scratch.deb(folder, &format!("linux-image-{release}"), "kmod", &files);
    };
    image("debian/bookworm", "6.1.0-9-amd64");
    image("debian/bookworm", "6.1.0-11-cloud-amd64");
    image("debian/bookworm", "6.1.0-8-arm64");
    image("debian/bookworm", "6.1.0-12-arm64-16k");
    image("debian-security/bookworm-security", "6.1.0-10-amd64");
    let backport = |name, depends, files| {
        scratch.deb("debian/bookworm-backports", name, depends, files);
    };
    backport("linux-image-7.2-amd64", "kmod", &[]);
    backport("linux-image-7.1.1-amd64", "linux-modules-7.1.1-amd64", &[]);
    backport(
        "linux-image-7.0.1-amd64",
        "kmod, linux-modules-7.0.1-amd64 (= 1)",
        &["boot/vmlinuz-7.0.1-amd64", "boot/config-7.0.1-amd64"],
    );
    let modules = ["lib/modules/7.0.1-amd64/kernel/readme"];
    backport("linux-modules-7.0.1-amd64", "kmod", &modules);
    scratch.write("publish", PUBLISH);
    scratch.shell(
        "sh -e publish bookworm debian; sh -e publish bookworm-backports debian
         sh -e publish bookworm-security debian-security",
    );
    scratch
}

#[test]
fn the_newest_whole_release_is_fetched_once() {
    let scratch = archive();
    let key = printed(
        scratch
            .command("debian:bookworm/6.1")
            .arg("--cache-key")
            .output(),
    );
    let kernel = scratch.kernel("debian:bookworm/6.1");
    assert_eq!(kernel.release, "6.1.0-10-amd64");
    assert_eq!(kernel.key, key);
    let newest = scratch.kernel("debian:bookworm-backports/newest");
    assert_eq!(newest.release, "7.0.1-amd64");
    scratch.refuses("debian:bookworm/6.12", 2, "are 6.1, 7.0, newest");

    fs::remove_dir_all(scratch.path("debian")).unwrap();
    assert_eq!(scratch.kernel("debian:bookworm/6.1").folder, kernel.folder);
    scratch.refuses("debian:bookworm/7.0", 3, "Fetching the index");
}

#[test]
fn an_architecture_may_follow_the_series() {
    let scratch = archive();
    let kernel = |arch| scratch.kernel(&format!("debian:bookworm/6.1{arch}"));
    assert_eq!(kernel("/arm64").release, "6.1.0-8-arm64");
    assert_eq!(kernel("/amd64").folder, kernel("").folder);
    scratch.refuses("debian:bookworm/6.1/riscv64", 2, "/amd64 or /arm64");
}

#[test]
fn a_changed_package_or_index_is_refused() {
    let scratch = archive();
    scratch.shell(
        "deb=$(echo debian-security/bookworm-security/*.deb)
         printf X | dd of=$deb bs=1 seek=30 conv=notrunc",
    );
    scratch.refuses("debian:bookworm/6.1", 3, "Hash Sum mismatch");
    scratch.shell("sed -i 's/^Components: main/& more/' debian-security/dists/*/InRelease");
    scratch.refuses("debian:bookworm/7.0", 3, "signature");
}

#[test]
fn a_name_that_cannot_exist_gets_the_known_ones() {
    let scratch = Scratch::new();
    for name in ["debian:", "debian:potato/2.2", "debian:../6.1"] {
        scratch.refuses(name, 2, "bookworm, bookworm-updates");
    }
    for name in [
        "debian:bookworm",
        "debian:bookworm/6",
        "debian:bookworm/6.1/..",
    ] {
        scratch.refuses(name, 2, "6.1, 6.12, newest");
    }
    assert!(!scratch.path("cache").exists());
}
