//! The budget file: what a tracer may add to each workload, and where that was measured.

use std::{
    collections::BTreeMap, fs::Permissions, io::Write, os::unix::fs::PermissionsExt, path::Path,
};

use rdmalab_protocol::{
    Context, Environment, Error, Result,
    input::{Located, Source},
    overhead::Case,
};
use serde::{Deserialize, Serialize};

use crate::factors::{self, Factors, Purpose};

const SCHEMA: u32 = 1;
/// Release 0.1.0 did not write these, so a budget without them holds for any value.
const LATER_FACTORS: [&str; 2] = ["kernel_args", "link_layer"];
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

impl Budget {
    /// Budgets that were measured in this environment.
    pub fn new(environment: &Environment, added: BTreeMap<Case, f64>) -> Self {
        Self {
            schema: SCHEMA,
            environment: Factors::of(environment, Purpose::Budget).0,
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

    /// Whether it was measured on the series of this kernel release.
    pub fn is_for_kernel(&self, release: &str) -> bool {
        self.environment.get("kernel") == Some(&factors::series(release))
    }

    fn differences(&self, here: &BTreeMap<String, String>) -> Vec<String> {
        let differ = |(key, here): (&String, &String)| {
            let there = match self.environment.get(key) {
                None if LATER_FACTORS.contains(&key.as_str()) => return None,
                there => there.map_or("not given", String::as_str),
            };
            (there != here).then(|| format!("{key} is {here} here and {there} there"))
        };
        here.iter().filter_map(differ).collect()
    }

    /// Refuses an environment in which hooks have other costs.
    pub fn check_environment(&self, environment: &Environment) -> Result<()> {
        let differences = self.differences(&Factors::of(environment, Purpose::Budget).0);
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
        let old = old.filter(|old| old.differences(&self.environment).is_empty());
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
    fn a_budget_is_held_to_the_kernels_arguments_only_if_it_names_them() {
        let budget = |more| format!("schema = 1\n[environment]\n{more}\n[added]\nreg_mr = 1");
        let here = BTreeMap::from([("kernel_args".into(), "mitigations=off".into())]);
        let differences = |more| parse(&budget(more)).unwrap().differences(&here);
        assert!(differences("").is_empty());
        assert_eq!(
            differences("kernel_args = 'none'"),
            ["kernel_args is mitigations=off here and none there"]
        );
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
