//! Finds the file and line of places in a module, from its debug information.

use std::collections::BTreeMap;

use rdmalab_protocol::{
    Observation, kernel_log,
    sweep::{Exit, split_place},
};
use rdmatrace_kmod::{file::Catalogue, lines::Lines};

/// A module, a symbol in it, and an offset from that.
type Place<'a> = (&'a str, &'a str, u64);

/// Adds its file and line to each frame of a stack in these observations. A frame stays as it is
/// where there is no debug information.
pub(crate) fn annotate(observations: &mut [Observation], files: &Catalogue) {
    let mut texts: Vec<&mut String> = Vec::new();
    for observation in observations {
        match observation {
            Observation::Crashed {
                console, earlier, ..
            } => texts.extend(earlier.iter_mut().chain([console])),
            Observation::End(ending) => {
                texts.extend(ending.hang.iter_mut().map(|(_, stack)| stack));
                if let Some(driver) = &mut ending.driver {
                    texts.extend(
                        driver
                            .unfreed
                            .iter_mut()
                            .flat_map(|it| &mut it.stack)
                            .chain(&mut driver.kernel_log),
                    );
                }
            }
            _ => {}
        }
    }
    let found = lines_of(
        texts.iter().flat_map(|text| text.lines()).filter_map(place),
        files,
    );
    let annotated = |line| match place(line).and_then(|place| found.get(&place)) {
        Some(source) => format!("{line} {source}"),
        None => line.into(),
    };
    let new = Vec::from_iter(
        texts
            .iter()
            .map(|text| Vec::from_iter(text.lines().map(annotated)).join("\n")),
    );
    texts
        .into_iter()
        .zip(new)
        .for_each(|(text, new)| *text = new);
}

fn place(line: &str) -> Option<Place<'_>> {
    let frame = kernel_log::frame(line)?;
    // Every other frame is a return address, which lies after its call.
    let is_exact = line.contains("RIP:") || line.contains("WARNING:");
    Some((
        frame.module,
        frame.symbol,
        frame.offset.saturating_sub((!is_exact).into()),
    ))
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
