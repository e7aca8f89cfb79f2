//! The budget file: what a tracer may add to each workload, and where that was measured.

use std::{
    collections::BTreeMap, fs::Permissions, io::Write, os::unix::fs::PermissionsExt, path::Path,
};

use rdmalab_protocol::{
    Context, Environment, Result, bad_input, did_you_mean,
    input::{Located, Source},
    overhead::{Case, Hooks},
};
use serde::{Deserialize, Serialize};

use super::{
    abilities::Abilities,
    levels::{Levels, OF_TRACER},
};
use crate::{
    factors::{self, Factors, Purpose},
    result::Measure,
};

/// Version 1 had only `[environment]` and `[added]`.
const SCHEMA: u32 = 2;
/// Release 0.1.0 did not write these, so a budget without them holds for any value.
const LATER_FACTORS: [&str; 2] = ["kernel_args", "link_layer"];
const REMEDY: &str = "measure new ones with --update-budget";
const HEADING: &str = "# Written by `rdmalab gate --update-budget`. Costs are on the clock named below.\n\
                       # The gate judges only what has a line here.\n";

/// The tables that have a line for each workload, each with its measure and its comment.
const TABLES: [(&str, Measure, &str); 6] = [
    (
        "added",
        Measure::Median,
        "What the tracer adds to the median of one operation.",
    ),
    ("added_mean", Measure::Mean, "What it adds to the mean."),
    (
        "added_tail",
        Measure::Tail,
        "What it adds to the 99.5th percentile.",
    ),
    (
        "bpf",
        Measure::Bpf,
        "The time in its BPF programs, for one operation.",
    ),
    (
        "load_cpu",
        Measure::LoadCpu,
        "The CPU time of its processes for one operation, beyond their idle use.",
    ),
    (
        "load_firmware",
        Measure::LoadFirmware,
        "The firmware commands that it adds to one operation.",
    ),
];

type Figures = BTreeMap<String, Located<f64>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "schema")]
    _schema: u32,
    environment: BTreeMap<String, String>,
    #[serde(default)]
    tracer: Figures,
    added: Located<Figures>,
    #[serde(default)]
    added_mean: Figures,
    #[serde(default)]
    added_tail: Figures,
    #[serde(default)]
    bpf: Figures,
    #[serde(default)]
    load_cpu: Figures,
    #[serde(default)]
    load_firmware: Figures,
    #[serde(default)]
    accuracy: Abilities,
    #[serde(default)]
    hooks: BTreeMap<Case, Hooks>,
}

/// What a tracer may cost and must report, in one environment.
#[derive(Debug, PartialEq)]
pub struct Budget {
    environment: BTreeMap<String, String>,
    pub levels: Levels,
}

impl Budget {
    /// Levels that were measured in this environment.
    pub fn new(environment: &Environment, levels: Levels) -> Self {
        Self {
            environment: Factors::of(environment, Purpose::Budget).0,
            levels,
        }
    }

    /// Reads a budget file.
    pub fn load(path: &Path) -> Result<Self> {
        if !path.exists() {
            return bad_input!(
                "there are no budgets in {}: give --baseline, or {REMEDY}",
                path.display()
            );
        }
        Self::read(&Source::open(path)?)
    }

    fn read(source: &Source) -> Result<Self> {
        let file: File = source.read(SCHEMA)?;
        let cost = |name: &str, figure: f64| match figure.is_finite() && figure >= 0.0 {
            true => Ok(figure),
            false => Err(format!("{name} = {figure} is not a cost")),
        };
        let mut levels = Levels {
            abilities: file.accuracy,
            hooks: file.hooks,
            ..Levels::default()
        };
        for (name, figure) in &file.tracer {
            let level = source.check(figure, |&figure| {
                Ok((tracer_measure(name)?, cost(name, figure)?))
            })?;
            levels.tracer.extend([level]);
        }
        let tables = [
            &*file.added,
            &file.added_mean,
            &file.added_tail,
            &file.bpf,
            &file.load_cpu,
            &file.load_firmware,
        ];
        for ((_, measure, _), table) in TABLES.into_iter().zip(tables) {
            for (name, figure) in table {
                source.check(figure, |&figure| {
                    let case: Case = name.parse()?;
                    match levels.added.insert((measure, case), cost(name, figure)?) {
                        Some(_) => Err(format!("{case} has two budgets")),
                        None => Ok(()),
                    }
                })?;
            }
        }
        if file.added.is_empty() {
            return Err(source.error(file.added.span(), "[added] names no workload"));
        }
        Ok(Self {
            environment: file.environment,
            levels,
        })
    }

    /// Whether it was measured with this provider, on the series of this kernel release.
    pub fn is_for(&self, provider: &str, release: &str) -> bool {
        let has = |key, value: &str| self.environment.get(key).is_some_and(|own| own == value);
        has("provider", provider) && has("kernel", &factors::series(release))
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
            false => bad_input!(
                "the budgets are from another environment ({}); {REMEDY}",
                differences.join(", ")
            ),
        }
    }

    /// Keeps the budgets of the workloads that were not measured again, if they still apply.
    pub fn inherit(mut self, old: &Self) -> Self {
        if old.differences(&self.environment).is_empty() {
            let measured = self.levels.cases();
            let added = old
                .levels
                .added
                .iter()
                .filter(|(key, _)| !measured.contains(&key.1));
            self.levels.added.extend(added);
            let hooks = old.levels.hooks.clone().into_iter();
            self.levels
                .hooks
                .extend(hooks.filter(|(case, _)| !measured.contains(case)));
        }
        self
    }

    /// One line for each level, so that a change reads well in a diff.
    fn text(&self) -> String {
        let levels = &self.levels;
        let mut text = format!("{HEADING}schema = {SCHEMA}\n");
        text += &table(
            "environment",
            "A gate anywhere else refuses this file.",
            &self.environment,
        );
        let comment = "All of its processes: CPU time, bytes and firmware commands. Idle figures are for a second.";
        text += &table(
            "tracer",
            comment,
            levels
                .tracer
                .iter()
                .map(|(measure, level)| (key(*measure), level)),
        );
        for (name, measure, comment) in TABLES {
            let own = levels.added.iter().filter(|(key, _)| key.0 == measure);
            text += &table(name, comment, own.map(|(key, level)| (key.1, level)));
        }
        text += &table(
            "accuracy",
            "What it gets right for every failure of each scenario.",
            &levels.abilities,
        );
        let comment = "Not judged. These say where a rise is: the time in each program, and the kprobes' hits in each function.";
        text + &table("hooks", comment, &levels.hooks)
    }

    /// Replaces the file in one step.
    pub fn save(&self, path: &Path) -> Result<()> {
        let write = || {
            let folder = path.parent().unwrap_or(path);
            std::fs::create_dir_all(folder)?;
            let mut draft = tempfile::Builder::new();
            let mut draft = draft
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            draft.write_all(self.text().as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(path).map(drop).map_err(std::io::Error::from)
        };
        write().or_cannot_run(format_args!("cannot write {}", path.display()))
    }
}

fn key(measure: Measure) -> String {
    serde_json::json!(measure)
        .as_str()
        .unwrap_or_default()
        .into()
}

fn tracer_measure(name: &str) -> Result<Measure, String> {
    let found = OF_TRACER.into_iter().find(|measure| key(*measure) == name);
    found.ok_or_else(|| {
        format!(
            "[tracer] has no `{name}`{}",
            did_you_mean(name, OF_TRACER.map(key))
        )
    })
}

/// A TOML table whose values are all inline, or nothing if it has none.
fn table<K: ToString, V: Serialize>(
    name: &str,
    comment: &str,
    entries: impl IntoIterator<Item = (K, V)>,
) -> String {
    let line = |(key, value): (K, V)| {
        let key = key.to_string();
        let value = toml::Value::try_from(value).expect("a budget is plain data");
        match key.contains(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_') {
            true => format!("{} = {value}\n", toml::Value::from(key)),
            false => format!("{key} = {value}\n"),
        }
    };
    match String::from_iter(entries.into_iter().map(line)) {
        lines if lines.is_empty() => lines,
        lines => format!("\n# {comment}\n[{name}]\n{lines}"),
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
        let old = |clock| {
            budget(
                clock,
                "reg_mr = 1\nalloc_pd = 2\n[bpf]\nreg_mr = 4\nalloc_pd = 5",
            )
        };
        let new = || budget("wall", "reg_mr = 3");
        assert_eq!(
            new().inherit(&old("wall")),
            budget("wall", "reg_mr = 3\nalloc_pd = 2\n[bpf]\nalloc_pd = 5")
        );
        assert_eq!(new().inherit(&old("instructions")), new());
    }

    #[test]
    fn a_budget_is_read_as_it_was_written() {
        let budget = parse(
            r#"schema = 2
            environment = { clock = "instructions" }
            tracer = { memory = 1e7, idle_firmware = 1.05 }
            added = { "write_bw/64B/qps=2" = 147, reg_mr = 999 }
            added_mean = { reg_mr = 1 }
            added_tail = { reg_mr = 2 }
            bpf = { reg_mr = 3 }
            load_cpu = { reg_mr = 4 }
            load_firmware = { reg_mr = 5 }
            accuracy = { "natural/storm" = ["failure", "cause"] }
            hooks.reg_mr = { programs = { "" = 7, 'a"\b' = 8 }, kprobes = { "f.part.0" = 0.5 } }"#,
        );
        let budget = budget.unwrap();
        assert_eq!(budget.levels.added.len(), 7);
        assert_eq!(parse(&budget.text()).unwrap(), budget);
    }

    #[test]
    fn bad_files_are_refused_with_the_cause() {
        let file = |schema, added| format!("schema = {schema}\n[environment]\n[added]\n{added}");
        assert!(parse(&file(1, "reg_mr = 300\n\"reg_mr/4KiB\" = 1.5")).is_ok());
        for (text, complaint) in [
            (file(3, "[future]"), "b:1: version 3 needs a newer rdmalab"),
            (
                file(2, "reg_mr = 1\n[tracer]\nmemroy = 1"),
                "b:6: [tracer] has no `memroy`; did you mean `memory`?",
            ),
            (
                file(2, "reg_mr = 1\n[added_tail]\nreg_mr = nan"),
                "b:6: reg_mr = NaN is not a cost",
            ),
            (file(2, "reg_mr = 1\n[accuracy]\na = ['origins']"), "origin"),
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
