//! Finds the file and line of places in a module, from its debug information.

use std::collections::BTreeMap;

use rdmalab_protocol::{
    kernel_log,
    sweep::{Exit, split_place},
};
use rdmatrace_kmod::{file::Catalogue, lines::Lines};

/// A module, a symbol in it, and an offset from that.
type Place<'a> = (&'a str, &'a str, u64);

/// A line stays as it is where there is no debug information.
pub(crate) fn annotate(text: &str, files: &Catalogue) -> String {
    let place = |line| {
        let frame = kernel_log::frame(line)?;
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
pub(crate) fn place_exits(exits: &[Exit], files: &Catalogue) -> Vec<Exit> {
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
        let Some(lines) = files
            .files(module)
            .first()
            .and_then(|path| Lines::read(path, None))
        else {
            continue;
        };
        found.extend(
            places
                .into_iter()
                .filter_map(|place| Some((place, lines.after_symbol(place.1, place.2)?))),
        );
    }
    found
}
