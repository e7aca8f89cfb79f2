//! Finds a gate's budget file, and writes a new one.

use std::path::{Path, PathBuf};

use rdmalab_protocol::{Environment, Folder, LinkLayer, Provider, Result};
use rdmalab_report::{gate, plain, terminal};
use rdmalab_suites::{
    factors::series,
    gate::{budget::Budget, levels::Levels, update::Update},
};

use crate::options::Common;

/// The file that a gate takes unless it is named another.
const USUAL: &str = "results/budget.toml";

/// The usual file or, if that is of another provider or kernel, `budget-[PROVIDER-[ib-]]SERIES.toml` beside it.
pub fn choose(common: &Common) -> Result<PathBuf> {
    let usual = PathBuf::from(USUAL);
    if !common.is_lab() || common.hosts.dry_run || !usual.exists() {
        return Ok(usual);
    }
    let (provider, release) = (common.provider(), common.kernel()?.release);
    let is_infiniband = common.link_layer() == LinkLayer::Ib;
    let prefix = match provider {
        Provider::Rxe => String::new(),
        _ if is_infiniband => format!("{provider}-ib-"),
        _ => format!("{provider}-"),
    };
    let own = usual.with_file_name(format!("budget-{prefix}{}.toml", series(&release)));
    let fits = Budget::load(&usual)?.is_for(&provider.to_string(), &release);
    Ok(if fits && !(is_infiniband && own.exists()) {
        usual
    } else {
        own
    })
}

/// Replaces the file, and says what that changed, on the terminal and in `summary.md`.
pub fn rewrite(
    file: &Path,
    old: Option<&Budget>,
    levels: Levels,
    environment: &Environment,
    folder: &Folder,
) -> Result<()> {
    let new = old
        .into_iter()
        .fold(Budget::new(environment, levels), Budget::inherit);
    new.save(file)?;
    let before = old.map(|old| old.levels.clone()).unwrap_or_default();
    let changes = Update::between(&before, &new.levels, environment.clock.into());
    let mut section = gate::update(&changes, &file.display().to_string());
    if !section.is_empty() {
        println!("{}", terminal::table(&section));
    }
    println!("{}", changes.summary());
    section
        .note
        .extend(environment.caveat().map(|caveat| format!(" {caveat}")));
    folder.write("summary.md", plain::sections(&[section]))
}
