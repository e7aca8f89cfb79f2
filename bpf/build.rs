//! Compiles `c/*.bpf.c`, and generates Rust layouts for the records in `c/*_records.h`.

use std::{env, error::Error, fs, path::PathBuf, process::Command};

use bindgen::callbacks::{DeriveInfo, ParseCallbacks, TypeKind};

/// `Pod` refuses padding, so a layout that C and Rust could disagree on does not compile.
#[derive(Debug)]
struct DerivePod;

impl ParseCallbacks for DerivePod {
    fn add_derives(&self, info: &DeriveInfo<'_>) -> Vec<String> {
        match info.kind {
            TypeKind::Struct => vec!["bytemuck::Pod".into(), "bytemuck::Zeroable".into()],
            _ => Vec::new(),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-env-changed=CLANG");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let flags = [
        format!(
            "-D__TARGET_ARCH_{}",
            if arch == "aarch64" { "arm64" } else { "x86" }
        ),
        // Debian keeps `asm/` in the first, or in the second for a cross build.
        format!("-idirafter/usr/include/{arch}-linux-gnu"),
        format!("-idirafter/usr/{arch}-linux-gnu/include"),
    ];
    for entry in fs::read_dir("c")? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(stem) = name.strip_suffix(".bpf.c") {
            let status = Command::new(&clang)
                .args([
                    "-target", "bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-Werror", "-c",
                ])
                .args(&flags)
                .arg(&path)
                .arg("-o")
                .arg(out.join(format!("{stem}.bpf.o")))
                .status()
                .map_err(|error| format!("cannot run {clang} (install clang): {error}"))?;
            if !status.success() {
                return Err(format!("{clang} failed on {name} (is libbpf-dev installed?)").into());
            }
        } else if let Some(stem) = name.strip_suffix("_records.h") {
            bindgen::builder()
                .header(path.to_string_lossy())
                .clang_args(&flags)
                .allowlist_file(format!(".*{name}"))
                .prepend_enum_name(false)
                .parse_callbacks(Box::new(DerivePod))
                .generate()?
                .write_to_file(out.join(format!("{stem}_records.rs")))?;
        }
    }
    Ok(())
}
