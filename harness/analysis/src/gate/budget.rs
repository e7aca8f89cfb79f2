//! The budget file: what a tracer may add to each workload, and where that was measured.

use std::{
    collections::BTreeMap, fs::Permissions, io::Write, os::unix::fs::PermissionsExt, path::Path,
};

use rdmalab_protocol::{
    Clock, Context, Environment, Error, Result,
    input::{Located, Source},
    overhead::Case,
};
use serde::{Deserialize, Serialize};

const SCHEMA: u32 = 1;
const REMEDY: &str = "measure new ones with --update-budget";
const HEADING: &str = "# Written by `rdmalab gate --update-budget`. Under [added] is what the tracer may add\n\
                       # to one operation, on the clock named below.\n";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    schema: u32,
    environment: BTreeMap<String, String>,
    added: Located<BTreeMap<String, Located<f64>>>,
}

/// What a tracer may add to each workload, in one environment.
#[derive(Debug, PartialEq, Serialize)]
pub struct Budget {
    schema: u32,
    environment: BTreeMap<String, String>,
    pub added: BTreeMap<Case, f64>,
}

/// The fields that decide what a hook costs. A kernel's point release is not among them, since it
/// changes what operations cost, and a budget holds only what is added.
fn defining(environment: &Environment) -> BTreeMap<String, String> {
    let all = serde_json::to_value(environment).expect("an environment is plain data");
    let mut keys = vec!["clock", "arch", "provider"];
    if environment.clock == Clock::Wall {
        keys.extend(["accelerator", "cpus", "device"]);
    }
    let text = |key: &str| {
        all[key]
            .as_str()
            .map_or_else(|| all[key].to_string(), str::to_owned)
    };
    let fields = keys.into_iter().map(|key| (key.to_owned(), text(key)));
    fields
        .chain([("kernel".into(), series(&environment.kernel))])
        .collect()
}

/// `6.12.122+deb12-amd64` is of the series `6.12-amd64`: its version and its flavour.
fn series(release: &str) -> String {
    let (major, minor) = rdmalab_protocol::series(release).unwrap_or_default();
    let flavour = release.split('-').skip(1).filter(|part| {
        part.starts_with(|c: char| c.is_ascii_alphabetic()) && !part.starts_with("rc")
    });
    flavour.fold(format!("{major}.{minor}"), |name, part| {
        format!("{name}-{part}")
    })
}

impl Budget {
    /// Budgets that were measured in this environment.
    pub fn new(environment: &Environment, added: BTreeMap<Case, f64>) -> Self {
        Self {
            schema: SCHEMA,
            environment: defining(environment),
            added,
        }
    }

    /// Reads a budget file.
    pub fn load(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Err(Error::BadInput(format!(
                "there are no budgets in {}: give --baseline, or {REMEDY}",
                path.display()
            )));
        }
        Self::read(&Source::open(path)?)
    }

    fn read(source: &Source) -> Result<Self> {
        let file: File = source.read(SCHEMA)?;
        let mut added = BTreeMap::new();
        for (name, cost) in file.added.iter() {
            source.check(cost, |&cost| {
                let case: Case = name.parse()?;
                match added.insert(case, cost) {
                    Some(_) => Err(format!("{case} has two budgets")),
                    None if cost.is_finite() && cost >= 0.0 => Ok(()),
                    None => Err(format!("{case} = {cost} is not a cost")),
                }
            })?;
        }
        if added.is_empty() {
            return Err(source.error(file.added.span(), "[added] names no workload"));
        }
        Ok(Self {
            schema: file.schema,
            environment: file.environment,
            added,
        })
    }

    /// Refuses an environment in which hooks have other costs.
    pub fn check_environment(&self, environment: &Environment) -> Result<()> {
        let differences: Vec<String> = (defining(environment).into_iter())
            .filter_map(|(key, here)| {
                let there = self
                    .environment
                    .get(&key)
                    .map_or("not given", String::as_str);
                (there != here).then(|| format!("{key} is {here} here and {there} there"))
            })
            .collect();
        match differences.is_empty() {
            true => Ok(()),
            false => Err(Error::BadInput(format!(
                "the budgets are from another environment ({}); {REMEDY}",
                differences.join(", ")
            ))),
        }
    }

    /// Keeps the budgets of the workloads that were not measured again, if they still apply.
    pub fn inherit(mut self, old: Option<Self>) -> Self {
        let old = old.filter(|old| old.environment == self.environment);
        for (case, added) in old.into_iter().flat_map(|old| old.added) {
            self.added.entry(case).or_insert(added);
        }
        self
    }

    /// Replaces the file in one step.
    pub fn save(&self, path: &Path) -> Result<()> {
        let text = toml::to_string(self).expect("a budget is plain data");
        let write = || {
            let folder = path.parent().unwrap_or(path);
            std::fs::create_dir_all(folder)?;
            let mut draft = tempfile::Builder::new();
            let mut draft = draft
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            write!(draft, "{HEADING}{text}")?;
            draft.as_file().sync_all()?;
            draft.persist(path).map(drop).map_err(std::io::Error::from)
        };
        write().or_cannot_run(format_args!("write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Budget> {
        Budget::read(&Source::new("b", text.as_bytes())?)
    }

    #[test]
    fn a_point_release_stays_in_its_series_and_a_flavour_does_not() {
        for (release, expected) in [
            ("6.12.122", "6.12"),
            ("6.12.123+", "6.12"),
            ("6.13.0-rc2", "6.13"),
            ("6.1.0-59-amd64", "6.1-amd64"),
            ("6.12.122+deb12-rt-amd64", "6.12-rt-amd64"),
        ] {
            assert_eq!(series(release), expected);
        }
    }

    #[test]
    fn an_update_keeps_other_workloads_only_from_the_same_environment() {
        let budget = |clock, added| {
            let text = format!("schema = 1\n[environment]\nclock = '{clock}'\n[added]\n{added}");
            parse(&text).unwrap()
        };
        let old = |clock| Some(budget(clock, "reg_mr = 1\nalloc_pd = 2"));
        let new = || budget("wall", "reg_mr = 3");
        assert_eq!(
            new().inherit(old("wall")),
            budget("wall", "reg_mr = 3\nalloc_pd = 2")
        );
        assert_eq!(new().inherit(old("instructions")), new());
    }

    #[test]
    fn bad_files_are_refused_with_the_cause() {
        let file = |schema, added| format!("schema = {schema}\n[environment]\n[added]\n{added}");
        assert!(parse(&file(1, "reg_mr = 300\n\"reg_mr/4KiB\" = 1.5")).is_ok());
        for (text, complaint) in [
            (file(2, "[future]"), "b:1: version 2 needs a newer rdmalab"),
            (file(1, ""), "names no workload"),
            (
                file(1, "reg_rm = 1"),
                "b:4: unknown workload `reg_rm`; did you mean `reg_mr`?",
            ),
            (
                file(1, "reg_mr = 1\n'ibv_reg_mr/64k' = 2"),
                "reg_mr has two budgets",
            ),
            (file(1, "reg_mr = inf"), "not a cost"),
            (file(1, "reg_mr = -1"), "not a cost"),
        ] {
            let error = parse(&text).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
