//! Adds file and line to the frames of a stack trace, from the modules' debug information.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use object::{Object, ObjectSection, ObjectSymbol};
use rdmalab_analysis::sweep::kernel_text::{self, Frame};
use rdmatrace_kmod::file::Catalogue;

/// A line stays as it is where there is no debug information, or no `addr2line`.
pub fn annotate(text: &str, files: &Catalogue) -> String {
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    let frames: Vec<_> = text.lines().map(kernel_text::frame).collect();
    let modules: BTreeSet<_> = frames.iter().flatten().map(|frame| frame.module).collect();
    for module in modules {
        let Some(path) = files.files(module).first() else {
            continue;
        };
        let image = fs::read(path).unwrap_or_default();
        for (line, frame) in lines.iter_mut().zip(&frames) {
            // Every other frame is a return address, which lies after its call.
            let is_exact = line.contains("RIP:") || line.contains("WARNING:");
            let frame = frame.as_ref().filter(|frame| frame.module == module);
            if let Some(place) = frame.and_then(|f| place(path, &image, f, u64::from(!is_exact))) {
                *line = format!("{line} {place}");
            }
        }
    }
    lines.join("\n")
}

fn place(path: &Path, image: &[u8], frame: &Frame, back: u64) -> Option<String> {
    let elf = object::File::parse(image).ok()?;
    let symbol = elf.symbol_by_name(frame.symbol)?;
    let section = elf.section_by_index(symbol.section_index()?).ok()?;
    let address = (symbol.address() + frame.offset).saturating_sub(back);
    let mut command = Command::new("addr2line");
    command.args([
        "--inlines",
        "--basenames",
        "--section",
        section.name().ok()?,
    ]);
    let output = command
        .arg("--exe")
        .arg(path)
        .arg(format!("{address:#x}"))
        .output();
    let text = String::from_utf8(output.ok()?.stdout).ok()?;
    // The innermost lines are in the kernel's headers.
    let line = text.lines().find(|line| line.contains(".c:"))?;
    line.split(' ').next().map(String::from)
}
