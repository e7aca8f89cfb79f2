//! Damaged entries are made again, or refused by the file's name.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use rdmalab_kernel::{Cache, Driver, Kernel};

use crate::{Scratch, printed};

const MANIFEST: &str = "rdmalab-kernel.json";
const MODULE: &str = "lib/modules/6.12.0/ib_core.ko";
const INDEX: &str = "lib/modules/6.12.0/modules.dep";

fn truncate(file: &Path) {
    let bytes = fs::read(file).unwrap();
    fs::write(file, &bytes[..bytes.len() / 2]).unwrap();
}

/// Keeps the length and the time of modification, as a careless restore would.
fn flip(file: &Path) {
    let (mut bytes, modified) = (fs::read(file).unwrap(), file.metadata().unwrap().modified());
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();
    fs::File::open(file)
        .unwrap()
        .set_modified(modified.unwrap())
        .unwrap();
}

fn remove(file: &Path) {
    fs::remove_file(file).unwrap();
}

fn dangle(file: &Path) {
    remove(file);
    symlink("nowhere", file).unwrap();
}

fn replace_with_pipe(file: &Path) {
    remove(file);
    printed(Command::new("mkfifo").arg(file).output());
}

impl Scratch {
    fn entry(&self) -> PathBuf {
        printed(self.command("linux").output()).into()
    }

    /// Returns an entry as version 0.1.0 makes it, without digests.
    fn old_entry(&self) -> PathBuf {
        let entry = self.entry();
        let key = entry.file_name().unwrap().to_str().unwrap();
        let manifest = format!(r#"{{"schema":1,"release":"6.12.0","key":"{key}"}}"#);
        fs::write(entry.join(MANIFEST), manifest).unwrap();
        entry
    }

    #[track_caller]
    fn rebuilds_for(&self, file: &Path) {
        let before = self.builds();
        self.refuses("linux", 0, file.to_str().unwrap());
        self.entry();
        assert_eq!(self.builds(), before + 1, "{file:?}");
    }

    fn memos(&self) -> Vec<PathBuf> {
        let memos = fs::read_dir(self.path("cache/digests")).unwrap();
        memos.map(|memo| memo.unwrap().path()).collect()
    }
}

#[test]
fn any_damage_is_named_and_repaired_from_the_source() {
    let scratch = Scratch::new();
    let entry = scratch.entry();
    let cases: [(_, fn(&Path)); 12] = [
        ("vmlinuz", truncate),
        ("vmlinuz", flip),
        ("config", flip),
        ("config", replace_with_pipe),
        (MODULE, dangle),
        (MODULE, flip),
        (INDEX, remove),
        ("lib/modules/6.12.0/build", dangle),
        ("build/include/b.h", remove),
        (MANIFEST, truncate),
        (MANIFEST, flip),
        (MANIFEST, remove),
    ];
    for (name, damage) in cases {
        let file = entry.join(name);
        damage(&file);
        scratch.refuses(entry.to_str().unwrap(), 2, file.to_str().unwrap());
        scratch.rebuilds_for(&file);
    }
}

#[test]
fn runs_that_find_the_same_damage_repair_it_once() {
    let scratch = Scratch::new();
    let entry = scratch.entry();
    flip(&entry.join("vmlinuz"));
    for run in [(); 4].map(|()| scratch.command("linux").spawn().unwrap()) {
        assert_eq!(Path::new(&printed(run.wait_with_output())), entry);
    }
    assert_eq!(scratch.builds(), 2);
}

#[test]
fn an_entry_without_digests_gets_them_unless_it_is_cut_short() {
    let scratch = Scratch::new();
    let image = scratch.old_entry().join("vmlinuz");
    scratch.entry();
    assert_eq!(scratch.builds(), 1);
    flip(&image);
    scratch.rebuilds_for(&image);

    let config = scratch.old_entry().join("config");
    truncate(&config);
    scratch.rebuilds_for(&config);

    scratch.old_entry();
    let mut header = [0; 2048];
    header[0x1f1] = 4;
    header[0x202..0x206].copy_from_slice(b"HdrS");
    fs::write(&image, header).unwrap();
    scratch.rebuilds_for(&image);

    let entry = scratch.old_entry();
    fs::write(entry.join(INDEX), "ib_core.ko:\n").unwrap();
    fs::copy("/bin/true", entry.join(MODULE)).unwrap();
    truncate(&entry.join(MODULE));
    scratch.rebuilds_for(&entry.join(MODULE));
}

#[test]
fn a_cache_that_cannot_be_written_serves_good_entries_and_names_damage() {
    let scratch = Scratch::new();
    let entry = scratch.old_entry();
    // Permissions do not stop root, so the lock and the memos are blocked by things in their place.
    remove(&entry.with_extension("lock"));
    fs::create_dir(entry.with_extension("lock")).unwrap();
    fs::remove_dir_all(scratch.path("cache/digests")).unwrap();
    scratch.write("cache/digests", "");
    assert_eq!(scratch.entry(), entry);
    remove(&entry.join("config"));
    scratch.refuses("linux", 3, "config is missing");
    assert_eq!(scratch.builds(), 1);
}

#[test]
fn a_passed_check_is_remembered_and_a_damaged_memo_is_ignored() {
    let scratch = Scratch::new();
    let entry = scratch.entry();
    scratch.entry();
    let written = |memo: &PathBuf| memo.metadata().unwrap().modified().unwrap();
    let times = || Vec::from_iter(scratch.memos().iter().map(written));
    let before = times();
    scratch.entry();
    assert_eq!((before.len(), times()), (2, before));
    for damage in [flip, truncate] {
        scratch.memos().iter().for_each(|memo| damage(memo));
        assert_eq!(scratch.entry(), entry);
    }
    assert_eq!(scratch.builds(), 1);
}

#[test]
fn a_copy_is_checked_and_a_variant_made_of_links_may_differ() {
    let scratch = Scratch::new();
    let entry = scratch.entry();
    for (option, copy) in [("-a", "copy"), ("-rs", "variant")] {
        printed(
            Command::new("cp")
                .arg(option)
                .args([&entry, &scratch.path(copy)])
                .output(),
        );
        remove(&scratch.path(copy).join("vmlinuz"));
        scratch.write(&format!("{copy}/vmlinuz"), "another image");
    }
    scratch.refuses("copy", 2, "copy/vmlinuz has changed");
    assert!(printed(scratch.command("variant").output()).ends_with("variant"));
}

#[test]
fn a_driver_entry_is_checked_with_its_base() {
    let scratch = Scratch::new();
    let fields = r#"__attribute__((section(".modinfo"))) char i[] = "name=rxe\0vermagic=6.12.0";"#;
    scratch.write("rxe.c", fields);
    let mut gcc = Command::new("gcc");
    printed(
        gcc.args(["-c", "rxe.c", "-o", "rxe.ko"])
            .current_dir(&scratch.0)
            .output(),
    );
    let driver = Driver::prebuilt(&scratch.path("rxe.ko"), "rxe").unwrap();
    let cache = Cache {
        folder: scratch.path("cache"),
    };
    let base = Kernel::open(&scratch.entry()).unwrap();
    let made = cache.with_driver(&base, &driver).unwrap();

    let cases: [(_, fn(&Path)); 2] = [
        (made.image(), dangle),
        (made.modules().join("updates/rxe.ko"), flip),
    ];
    for (file, damage) in cases {
        let good = fs::read(&file).unwrap();
        damage(&file);
        cache.with_driver(&base, &driver).unwrap();
        assert_eq!(fs::read(&file).unwrap(), good);
    }

    remove(&base.folder.join("build/include/b.h"));
    scratch.refuses(made.folder.to_str().unwrap(), 2, "b.h is missing");
    let refusal = cache.with_driver(&base, &driver).unwrap_err().to_string();
    assert!(refusal.contains("b.h is missing"), "{refusal}");
}
