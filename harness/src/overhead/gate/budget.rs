//! The budget file: what a tracer may add to each workload, and where that was measured.

use std::{collections::BTreeMap, io::Write, path::Path};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Context, Error, Result},
    overhead::case::Case,
    target::{Clock, Environment},
};

const SCHEMA: u32 = 1;
const REMEDY: &str = "measure new ones with --update-budget";
const HEADING: &str = "# Written by `rdmalab gate --update-budget`. Under [added] is what the tracer may add\n\
                       # to one operation, on the clock named below.\n";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
    let version: Vec<&str> = release
        .split(|c: char| !c.is_ascii_digit())
        .take(2)
        .collect();
    let flavour = release.split('-').skip(1).filter(|part| {
        part.starts_with(|c: char| c.is_ascii_alphabetic()) && !part.starts_with("rc")
    });
    flavour.fold(version.join("."), |name, part| format!("{name}-{part}"))
}

impl Budget {
    pub fn new(environment: &Environment, added: BTreeMap<Case, f64>) -> Self {
        Self {
            schema: SCHEMA,
            environment: defining(environment),
            added,
        }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display();
        let text = std::fs::read_to_string(path).map_err(|error| {
            Error::BadInput(format!(
                "no budgets in {name}: {error}; give --baseline, or {REMEDY}"
            ))
        })?;
        Self::parse(&text).or_bad_input(name)
    }

    fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        let text = text.trim_start_matches('\u{feff}');
        let Version { schema } = toml::from_str(text).map_err(|error| error.to_string())?;
        if schema != SCHEMA {
            return Err(format!(
                "its schema is {schema}, and this rdmalab reads only {SCHEMA}"
            ));
        }
        let budget: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        match budget
            .added
            .iter()
            .find(|(_, added)| !(added.is_finite() && **added >= 0.0))
        {
            Some((case, added)) => Err(format!("{case} = {added} is not a cost")),
            None if budget.added.is_empty() => Err("[added] names no workload".into()),
            None => Ok(budget),
        }
    }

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
        let draft = path.with_extension("new");
        let write = || {
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            write!(std::fs::File::create(&draft)?, "{HEADING}{text}")?;
            std::fs::rename(&draft, path)
        };
        write().or_bad_input(format_args!("write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            Budget::parse(&text).unwrap()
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
        assert!(Budget::parse(&file(1, "reg_mr = 300\n\"reg_mr/4KiB\" = 1.5")).is_ok());
        for (text, complaint) in [
            (file(2, "[future]"), "its schema is 2"),
            (file(1, ""), "names no workload"),
            (file(1, "reg_rm = 1"), "did you mean reg_mr"),
            (file(1, "reg_mr = inf"), "not a cost"),
            (file(1, "reg_mr = -1"), "not a cost"),
        ] {
            let error = Budget::parse(&text).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
