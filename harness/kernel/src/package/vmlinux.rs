//! Gives a packaged kernel a file that holds its BTF uncompressed.

use std::{fs, path::Path};

use crate::{
    error::{At, Result},
    step::{Steps, find_program, program},
};

/// The magic number, version and flags of a BTF header.
const BTF_HEADER: &[u8] = b"\x9f\xeb\x01\x00";

/// The offset and the magic number of an uncompressed arm64 image.
const ARM64_MAGIC: (usize, &[u8]) = (0x38, b"ARM\x64");

/// Each compressed format's magic number, file extension, program and Debian package.
const FORMATS: [(&[u8], &str, &str, &str); 5] = [
    (b"\xfd7zXZ", "xz", "xz", "xz-utils"),
    (b"\x28\xb5\x2f\xfd", "zst", "zstd", "zstd"),
    (b"\x1f\x8b", "gz", "gzip", "gzip"),
    (b"\x02\x21\x4c\x18", "lz4", "lz4", "lz4"),
    (b"BZh", "bz2", "bzip2", "bzip2"),
];

/// Writes `out/vmlinux`, unless the image is in a format that is not known.
pub fn install(steps: &Steps, out: &Path) -> Result<()> {
    let vmlinux = out.join("vmlinux");
    // Debian's newer headers have the BTF alone, which is a tenth of the image's payload.
    if let Ok(types) = fs::read(out.join("build/vmlinux"))
        && types.windows(BTF_HEADER.len()).any(|at| at == BTF_HEADER)
    {
        return fs::write(&vmlinux, types).at(&vmlinux);
    }
    let image = out.join("vmlinuz");
    let image = fs::read(&image).at(&image)?;
    if image
        .get(ARM64_MAGIC.0..)
        .is_some_and(|rest| rest.starts_with(ARM64_MAGIC.1))
    {
        return fs::write(&vmlinux, image).at(&vmlinux);
    }
    // An arm64 image has no decompressor of its own, so it is compressed whole if at all.
    let payload = payload(&image).unwrap_or(&image);
    let format = FORMATS.iter().find(|format| payload.starts_with(format.0));
    let Some(&(_, extension, tool, package)) = format else {
        return Ok(());
    };
    // Kbuild appends the decompressed size to every format but gzip, which ends with it anyway.
    let appended = if tool == "gzip" { 0 } else { 4 };
    let compressed = vmlinux.with_extension(extension);
    let stream = &payload[..payload.len().saturating_sub(appended)];
    fs::write(&compressed, stream).at(&compressed)?;
    // Booting does not need the file, so a kernel is still made without it.
    let outcome = find_program(tool, package).and_then(|path| {
        let mut decompress = program(path);
        decompress.arg(if tool == "lz4" { "-dm" } else { "-d" });
        steps.run("Decompressing the image", decompress.arg(&compressed))
    });
    let _ = fs::remove_file(&compressed);
    if let Err(error) = outcome {
        let _ = fs::remove_file(&vmlinux);
        eprintln!("This kernel's BTF will not be available outside a guest: {error}");
    }
    Ok(())
}

/// Returns the compressed kernel in a bzImage, as the x86 boot protocol places it.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let field = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    if !image.get(0x202..)?.starts_with(b"HdrS") {
        return None;
    }
    let setup_sects = usize::from(*image.get(0x1f1)?);
    let (payload_offset, payload_length) = (field(0x248)?, field(0x24c)?);
    let payload = image
        .get((setup_sects + 1) * 512..)?
        .get(payload_offset..)?;
    payload.get(..payload_length)
}
