//! Which functions of a driver's source have changed, and which cases try them.

use std::collections::{BTreeMap, BTreeSet};

use rdmalab_protocol::{
    FaultKind,
    sweep::{Plan, Planned, Reach},
};

/// A macro makes the names of ioctl handlers: the module's name, this, and the macro's argument.
const HANDLER: &str = "_handler_";

/// One C file, in the kernel's style: a function's braces stand alone at the margin.
#[derive(Default)]
struct Outline<'a> {
    functions: BTreeMap<String, Vec<&'a str>>,
    rest: Vec<&'a str>,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

impl<'a> Outline<'a> {
    fn of(text: &'a str) -> Self {
        let (mut outline, mut lines) = (Self::default(), text.lines().map(str::trim_end));
        while let Some(line) = lines.next() {
            if line != "{" {
                outline.rest.push(line);
                continue;
            }
            let ends = |line: &&str| {
                line.is_empty() || line.starts_with(['#', '/']) || line.ends_with([';', '/'])
            };
            let start = outline.rest.iter().rposition(ends).map_or(0, |at| at + 1);
            let mut whole = outline.rest.split_off(start);
            let head = whole.join(" ");
            let (before, after) = head.split_once('(').unwrap_or_default();
            let name = match words(before).last().unwrap_or_default() {
                "UVERBS_HANDLER" => format!("{HANDLER}{}", words(after).next().unwrap_or_default()),
                name => name.into(),
            };
            whole.extend(lines.by_ref().take_while(|line| *line != "}"));
            outline.functions.entry(name).or_default().extend(whole);
        }
        outline.rest.retain(|line| !line.is_empty());
        outline
    }
}

/// What differs between a revision and the source as it is now.
#[derive(Default)]
pub struct Changes {
    pub functions: BTreeSet<String>,
    /// The files that have changed outside any function.
    pub elsewhere: Vec<String>,
    /// The functions that mention each name.
    users: BTreeMap<String, BTreeSet<String>>,
}

impl Changes {
    /// Takes one file as it is now, with its earlier text if it has changed.
    pub fn add(&mut self, name: &str, text: &str, earlier: Option<&str>) {
        let now = Outline::of(text);
        for (function, lines) in &now.functions {
            for word in BTreeSet::from_iter(lines.iter().flat_map(|line| words(line))) {
                self.users
                    .entry(word.into())
                    .or_default()
                    .insert(function.clone());
            }
        }
        if let Some(before) = earlier.map(Outline::of) {
            let differs =
                |(name, lines): &(&String, _)| before.functions.get(*name) != Some(*lines);
            let changed = now.functions.iter().filter(differs);
            self.functions.extend(changed.map(|(name, _)| name.clone()));
            self.elsewhere
                .extend((before.rest != now.rest).then(|| name.into()));
        }
    }

    /// Keeps the controls, and the cases that go through a changed function.
    pub fn narrow(&self, plan: &mut Plan, surveys: &[(String, Reach)]) {
        let (mut wanted, mut missed) = (BTreeSet::new(), Vec::new());
        for function in &self.functions {
            let cases = self.cases_of(function, &plan.cases, surveys);
            missed.extend(cases.is_empty().then_some(function.as_str()));
            wanted.extend(cases);
        }
        let mut index = 0..;
        plan.cases.retain(|planned| {
            index.next().is_some_and(|at| wanted.contains(&at))
                || planned.case.fault == FaultKind::None
        });
        let unreached = format!("changes that no workload reaches: {}", missed.join(", "));
        if self.functions.is_empty() {
            (plan.skipped).push("every fault, since no function has changed".into());
        } else if 2 * missed.len() > self.functions.len() {
            // A pass would say nothing of most of the change.
            plan.skipped.push(unreached);
        } else if !missed.is_empty() {
            plan.inapplicable.push(unreached);
        }
        let outside = |file| format!("the changes in {file} that are outside any function");
        plan.inapplicable.extend(self.elsewhere.iter().map(outside));
    }

    /// A function that no healthy call executes is inlined, or is on an error path. Its callers
    /// then stand for it.
    fn cases_of(
        &self,
        function: &str,
        cases: &[Planned],
        surveys: &[(String, Reach)],
    ) -> Vec<usize> {
        let (mut found, mut seen, mut queue) = (Vec::new(), BTreeSet::new(), vec![function]);
        while let Some(name) = queue.pop() {
            if !seen.insert(name) {
                continue;
            }
            let is_it = |symbol: &String| {
                symbol == name || (name.starts_with(HANDLER) && symbol.ends_with(name))
            };
            let chosen = through(is_it, cases, surveys);
            if chosen.is_empty() {
                queue.extend(
                    self.users
                        .get(name)
                        .into_iter()
                        .flatten()
                        .map(String::as_str),
                );
            }
            found.extend(chosen);
        }
        found
    }
}

/// The cases whose fault is in or below a function, and the bad arguments of the verbs that
/// execute it. If it has no fault of its own, all the cases of those verbs.
fn through(
    is_it: impl Fn(&String) -> bool,
    cases: &[Planned],
    surveys: &[(String, Reach)],
) -> Vec<usize> {
    let executed = surveys.iter().flat_map(|(_, reach)| &reach.functions);
    let verbs = BTreeSet::from_iter(
        executed
            .filter(|(_, all)| all.iter().any(&is_it))
            .map(|(verb, _)| verb),
    );
    let is_below = |planned: &Planned| planned.chain.iter().any(&is_it);
    let has_own = cases.iter().any(is_below);
    let is_chosen = |planned: &Planned| {
        let executes = planned
            .verb
            .as_ref()
            .is_some_and(|verb| verbs.contains(verb));
        is_below(planned) || (executes && (!has_own || planned.case.fault == FaultKind::Argument))
    };
    (0..cases.len())
        .filter(|&index| is_chosen(&cases[index]))
        .collect()
}

#[cfg(test)]
mod tests {
    use rdmalab_protocol::sweep::Case;

    use super::*;

    const SOURCE: &str = "#include <a.h>\n\n/* Undoes. */\nstatic void\nundo(int a,\n     int b)\n{\n\tfree(a);\n}\n\n\
        int create(void)\n{\n\tif (x) {\n\t\tundo(1, 2);\n\t}\n}\n\nint lonely(void)\n{\n\treturn 1;\n}\n";

    fn narrowed(from: &str, to: &str) -> (Vec<String>, Plan) {
        let mut changes = Changes::default();
        changes.add(
            "a.c",
            &SOURCE.replace(from, to),
            Some(&SOURCE.replace('\n', "\r\n")),
        );
        let case = |site: &str| Case {
            site: site.parse().ok(),
            ..Case::new("mr", FaultKind::Allocation)
        };
        let cases = [Case::control("mr"), case("create"), case("other")];
        let mut plan = Plan {
            cases: cases.map(Planned::from).into(),
            ..Plan::default()
        };
        changes.narrow(&mut plan, &[]);
        (changes.functions.into_iter().collect(), plan)
    }

    #[test]
    fn an_inlined_function_is_tried_through_its_caller() {
        let (changed, plan) = narrowed("free(a)", "free(b)");
        assert_eq!(changed, ["undo"]);
        assert_eq!(
            Vec::from_iter(plan.cases.iter().map(|one| one.case.function())),
            [None, Some("create")]
        );
        assert!(plan.skipped.is_empty() && plan.inapplicable.is_empty());
    }

    #[test]
    fn a_change_that_is_mostly_out_of_reach_is_skipped_too() {
        for (names, skipped) in [(&["create", "a"][..], 0), (&["create", "a", "b"], 1)] {
            let (_, mut plan) = narrowed("free(a)", "free(b)");
            let changes = Changes {
                functions: names.iter().map(|name| name.to_string()).collect(),
                ..Changes::default()
            };
            changes.narrow(&mut plan, &[]);
            assert_eq!((plan.cases.len(), plan.skipped.len()), (2, skipped));
        }
    }

    #[test]
    fn a_change_that_nothing_reaches_is_skipped_by_name() {
        let (_, plan) = narrowed("return 1", "return 2");
        assert_eq!(
            (plan.cases.len(), &plan.skipped[..]),
            (
                1,
                &["changes that no workload reaches: lonely".to_owned()][..]
            )
        );
        let (changed, plan) = narrowed("a.h", "b.h");
        assert!(
            changed.is_empty() && plan.skipped.len() == 1 && plan.inapplicable[0].contains("a.c")
        );
    }
}
