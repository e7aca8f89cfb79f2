//! Finds the file and line of places in a module, from its debug information.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use object::{Object, ObjectSection, ObjectSymbol};
use rdmalab_analysis::sweep::kernel_text;
use rdmalab_protocol::sweep::{Exit, split_place};
use rdmatrace_kmod::file::Catalogue;

/// A module, a symbol in it, and an offset from that.
type Place<'a> = (&'a str, &'a str, u64);

/// A line stays as it is where there is no debug information, or no `addr2line`.
pub fn annotate(text: &str, files: &Catalogue) -> String {
    let place = |line| {
        let frame = kernel_text::frame(line)?;
        // Every other frame is a return address, which lies after its call.
        let is_exact = line.contains("RIP:") || line.contains("WARNING:");
        Some((
            frame.module,
            frame.symbol,
            frame.offset.saturating_sub((!is_exact).into()),
        ))
    };
    let found = lines_of(text.lines().filter_map(place), files);
    let annotated = |line| match place(line).and_then(|place| found.get(&place)) {
        Some(source) => format!("{line} {source}"),
        None => line.into(),
    };
    Vec::from_iter(text.lines().map(annotated)).join("\n")
}

/// Gives each exit its line.
pub fn place_exits(exits: &[Exit], files: &Catalogue) -> Vec<Exit> {
    let found = lines_of(
        exits.iter().filter_map(|exit| split_place(&exit.place)),
        files,
    );
    let line = |exit: &Exit| found.get(&split_place(&exit.place)?).cloned();
    exits
        .iter()
        .map(|exit| Exit {
            line: line(exit),
            ..exit.clone()
        })
        .collect()
}

fn lines_of<'a>(
    places: impl Iterator<Item = Place<'a>>,
    files: &Catalogue,
) -> BTreeMap<Place<'a>, String> {
    let (mut by_module, mut found) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    places.for_each(|place| by_module.entry(place.0).or_default().push(place));
    for (module, places) in by_module {
        let Some(path) = files.files(module).first() else {
            continue;
        };
        let image = fs::read(path).unwrap_or_default();
        let Ok(elf) = object::File::parse(&*image) else {
            continue;
        };
        let mut by_section = BTreeMap::<_, Vec<_>>::new();
        let locate = |place: Place<'a>| {
            let symbol = elf.symbol_by_name(place.1)?;
            let section = elf.section_by_index(symbol.section_index()?).ok()?;
            Some((section.name().ok()?, place, symbol.address() + place.2))
        };
        for (section, place, address) in places.into_iter().filter_map(locate) {
            by_section
                .entry(section)
                .or_default()
                .push((place, address));
        }
        for (section, all) in by_section {
            let lines = addr2line(path, section, all.iter().map(|(_, address)| *address));
            found.extend(
                all.iter()
                    .zip(lines)
                    .filter_map(|((place, _), line)| Some((*place, line?))),
            );
        }
    }
    found
}

fn addr2line(
    path: &Path,
    section: &str,
    addresses: impl Iterator<Item = u64>,
) -> Vec<Option<String>> {
    let mut command = Command::new("addr2line");
    command.args([
        "--inlines",
        "--basenames",
        "--addresses",
        "--section",
        section,
        "--exe",
    ]);
    let output = command
        .arg(path)
        .args(addresses.map(|address| format!("{address:#x}")))
        .output();
    let text = output.map(|output| output.stdout).unwrap_or_default();
    // The innermost lines are in the kernel's headers.
    let own = |answer: &str| {
        answer
            .split_whitespace()
            .find(|word| word.contains(".c:"))
            .map(String::from)
    };
    format!("\n{}", String::from_utf8_lossy(&text))
        .split("\n0x")
        .skip(1)
        .map(own)
        .collect()
}
