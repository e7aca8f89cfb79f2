//! A core that is linked into a kernel, on a real linker's output.

use std::{fs, io::Write, path::PathBuf, process::Command};

use rdmatrace_kmod::{
    body::{Body, Flow, Target},
    built_in::{self, Running},
    module::{Module, Reference},
};

const LINKED_AT: u64 = 0xffff_ffff_8100_0000;
const BUILD_ID: [u8; 4] = [0xab, 0xcd, 0xef, 0x01];
const SOURCE: &str = r#"
#define FUNCTION __attribute__((noinline))
volatile int state;
FUNCTION int _stext(void) { return state; }
FUNCTION int kernel_check(void) { return state; }
FUNCTION int ib_pack(void) { return kernel_check() ? -12 : 0; }
FUNCTION int oddly_named(void) { return state; }
FUNCTION int ib_register_device(void) { return state; }
FUNCTION int uverbs_handler(void) { return ib_pack() + kernel_check(); }
FUNCTION int ib_uverbs_write(void) { return state; }
FUNCTION int next_subsystem(void) { return state; }
int (*const table[])(void) = { uverbs_handler, next_subsystem };
"#;

fn link(folder: &tempfile::TempDir) -> PathBuf {
    let (source, image) = (folder.path().join("k.c"), folder.path().join("vmlinux"));
    fs::write(&source, SOURCE).unwrap();
    let flags = "-target x86_64-linux-gnu -O2 -fno-pic -mcmodel=kernel -nostdlib -static";
    let linked = Command::new("clang")
        .args(flags.split(' '))
        .arg(format!(
            "-Wl,-e,_stext,--build-id=0xabcdef01,-Ttext-segment={LINKED_AT:#x}"
        ))
        .args([&source, &"-o".into(), &image])
        .status();
    assert!(linked.unwrap().success());
    image
}

fn functions(modules: &[Module]) -> Vec<String> {
    let names = |module: &Module| {
        let names: Vec<_> = module.functions.iter().map(|it| &*it.name).collect();
        format!("{}: {}", module.name, names.join(" "))
    };
    modules.iter().map(names).collect()
}

#[test]
fn the_core_is_cut_out_with_its_calls_and_handlers() {
    let folder = tempfile::tempdir().unwrap();
    let modules = built_in::read(&[link(&folder)], None).unwrap();
    assert_eq!(
        functions(&modules),
        [
            "ib_uverbs: uverbs_handler ib_uverbs_write",
            "ib_core: ib_pack oddly_named ib_register_device"
        ]
    );
    let uverbs = &modules[0];
    let flows = Body::of(uverbs, 0).instructions.into_iter();
    let calls: Vec<_> = (flows.map(|it| it.flow))
        .filter(|flow| matches!(flow, Flow::Call(_)))
        .collect();
    let call = |name: &str| Flow::Call(Target::Import(name.into()));
    assert_eq!(calls, [call("ib_pack"), call("kernel_check")]);

    let handler = uverbs.functions[0].range.start;
    let table = uverbs.references(&uverbs.objects[0].range);
    assert!(matches!(table, [(_, Reference::Local(to))] if *to == handler));
    let place = format!("_stext+{}", handler.offset());
    assert_eq!(uverbs.probe_place(handler), Some(place));
}

#[test]
fn a_stripped_bzimage_takes_the_running_kernels_symbols() {
    let folder = tempfile::tempdir().unwrap();
    let vmlinux = link(&folder);
    let whole = built_in::read(std::slice::from_ref(&vmlinux), None).unwrap();
    let listed = Command::new("nm").arg("-n").arg(&vmlinux).output().unwrap();
    let listed = String::from_utf8(listed.stdout).unwrap();
    let stripped = Command::new("strip").arg(&vmlinux).status();
    assert!(stripped.unwrap().success());

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&fs::read(&vmlinux).unwrap()).unwrap();
    let (mut image, payload) = (vec![0; 1024], gzip.finish().unwrap());
    image[0x1f1] = 1;
    image[0x202..0x206].copy_from_slice(b"HdrS");
    image[0x24c..0x250].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    let vmlinuz = [folder.path().join("vmlinuz")];
    fs::write(&vmlinuz[0], [image, payload].concat()).unwrap();

    let read = |symbols: &str, notes: &[u8]| {
        built_in::read(&vmlinuz, Some(Running { symbols, notes })).map(|core| functions(&core))
    };
    let moved = listed.replace("ffffffff81", "ffffffff9c");
    assert_eq!(read(&moved, &BUILD_ID), Ok(functions(&whole)));
    assert!(read(&moved, &[1; 4]).unwrap_err().contains("another build"));
    let hidden: String = (listed.lines())
        .flat_map(|line| ["0000000000000000", &line[16..], "\n"])
        .collect();
    assert!(read(&hidden, &BUILD_ID).unwrap_err().contains("hidden"));
}
