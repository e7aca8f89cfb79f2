//! One bug gives one defect, one mail and one regression, and two bugs give two.

use rdmalab_protocol::{FaultKind, Site, Verdict, kernel_log::Kind, sweep::Need};
use rdmalab_report::{ktap, mail};
use rdmalab_suites::{
    result::Report,
    sweep::{
        compare::regressions,
        entry::{Entry, Tried},
        journal::Journal,
        judge,
        symptom::Symptom,
    },
};

use crate::made_up::{crash, journal, leak};

/// A verb, a fault with its chain, and what it shows.
type Row<'a> = (&'a str, FaultKind, &'a str, Vec<Symptom>);

fn sweep(rows: Vec<Row>) -> Report {
    let mut whole: Journal = journal(&Vec::from_iter(
        rows.iter().map(|row| (row.2, "ENOMEM", None)),
    ));
    let mut plan = whole.plan.take().unwrap();
    for (planned, (verb, fault, _, symptoms)) in plan.cases.iter_mut().zip(rows) {
        let mut outcome = whole
            .tried
            .remove(&planned.case.to_string())
            .unwrap()
            .outcome;
        (planned.verb, planned.case.fault, outcome.symptoms) = (Some(verb.into()), fault, symptoms);
        if fault == FaultKind::Firmware {
            planned.case.site = planned.case.function().map(Site::of_command);
        }
        whole.add(Entry::Tried(
            Tried::new(planned.case.clone(), outcome, true).into(),
        ));
    }
    whole.plan = Some(plan);
    judge::report(&whole)
}

/// A leak of memory that this stack allocated.
fn memory(stack: &str) -> Symptom {
    let text = String::from_iter(stack.split(' ').map(|name| format!(" {name}+0x10 [drv]\n")));
    Symptom {
        text,
        ..leak(stack.split(' ').next().unwrap())
    }
}

fn count(what: &str) -> Symptom {
    Symptom {
        what: format!("{what} did not return to the baseline"),
        place: None,
        ..leak("")
    }
}

fn mails(report: &Report) -> usize {
    mail::text(report).matches("Subject: [BUG]").count()
}

#[test]
fn one_wrong_return_is_one_defect_one_mail_and_one_regression() {
    let rows = |is_wrong: bool| {
        let lost = |verb| {
            vec![
                memory(&format!("pin register {verb}")),
                count("pinned pages"),
                count("the memlock charge"),
            ]
        };
        let shown = |verb| if is_wrong { lost(verb) } else { Vec::new() };
        vec![
            (
                "reg_mr",
                FaultKind::Allocations,
                "table register reg",
                shown("reg"),
            ),
            (
                "reg_mr",
                FaultKind::Allocation,
                "table register reg",
                shown("reg"),
            ),
            (
                "rereg_mr",
                FaultKind::Allocation,
                "key register rereg",
                shown("rereg"),
            ),
        ]
    };
    let (old, new) = (sweep(rows(false)), sweep(rows(true)));
    assert_eq!(
        (new.findings.len(), new.defects.len(), mails(&new)),
        (6, 1, 1)
    );
    assert_eq!(new.defects[0].needs, Need::OneFault);
    let [old, new] = [&old, &new].map(|report| (report, report.sweep.as_ref().unwrap()));
    let compared = regressions(old, new, &[], false);
    assert_eq!(
        (compared.verdict, compared.defects.len(), mails(&compared)),
        (Verdict::Fail, 1, 1)
    );
}

#[test]
fn two_callers_that_each_forget_a_helpers_memory_are_two_defects() {
    let defects = |site: &str| {
        let chains = ["cq", "qp"].map(|caller| format!("{site} {caller}"));
        let row = |verb, at: usize, caller| {
            (
                verb,
                FaultKind::Allocation,
                chains[at].as_str(),
                vec![memory(&format!("queue {caller}"))],
            )
        };
        sweep(vec![row("create_cq", 0, "cq"), row("create_qp", 1, "qp")])
            .defects
            .len()
    };
    assert_eq!([defects("mmap_info"), defects("queue")], [2, 1]);
}

#[test]
fn defects_are_ranked_by_what_they_take_and_only_real_ones_are_mailed() {
    let at = |place: &str| {
        vec![Symptom {
            place: Some(place.into()),
            ..crash()
        }]
    };
    let mut report = sweep(vec![
        ("reg_mr", FaultKind::Function, "a", at("skipped")),
        ("reg_mr", FaultKind::Allocations, "b", at("exhausted")),
        ("reg_mr", FaultKind::Allocation, "c", at("once")),
        ("reg_mr", FaultKind::Argument, "d", at("plain")),
    ]);
    let needs = Vec::from_iter(report.defects.iter().map(|defect| defect.needs));
    assert_eq!(
        needs,
        [
            Need::NoInjection,
            Need::OneFault,
            Need::ExhaustedMemory,
            Need::SkippedFunction
        ]
    );
    report.strict = true;
    assert_eq!(mails(&report), 3);
    let text = ktap::text(&report);
    assert!(
        text.starts_with("KTAP version 1\n1..1\n  KTAP version 1\n") && text.contains("\n  1..4\n"),
        "{text}"
    );
    let outcomes = Vec::from_iter(
        text.lines()
            .filter(|line| line.trim().starts_with("not ok")),
    );
    assert!(
        outcomes.len() == 5 && !outcomes.concat().contains('#'),
        "{text}"
    );
}

#[test]
fn a_shipped_waiver_covers_its_symptom_only_after_its_own_fault() {
    let (uar, pd) = (
        count("firmware objects of kind UAR"),
        count("firmware objects of kind PD"),
    );
    for (fault, site, symptom, is_waived) in [
        (FaultKind::Firmware, "DEALLOC_UAR", &uar, true),
        (FaultKind::Allocations, "any", &uar, true),
        (FaultKind::Firmware, "DEALLOC_UAR", &pd, false),
        (FaultKind::Firmware, "CREATE_CQ", &uar, false),
        (FaultKind::Allocation, "any", &uar, false),
    ] {
        let report = sweep(vec![("exit", fault, site, vec![symptom.clone()])]);
        assert_eq!(report.defects[0].kind, Kind::Leak);
        assert_eq!(
            (report.defects[0].waived.is_some(), mails(&report)),
            (is_waived, usize::from(!is_waived)),
            "{fault} {site}"
        );
    }
}

#[test]
fn damage_that_shows_in_two_ways_in_one_function_is_one_defect() {
    let defects = |place: &str| {
        let overrun = Symptom {
            kind: Kind::Corruption,
            what: "a write out of bounds".into(),
            ..leak(place)
        };
        let rows = [("a", crash()), ("b", overrun)]
            .map(|(site, symptom)| ("modify_qp", FaultKind::Allocation, site, vec![symptom]));
        sweep(rows.into()).defects.len()
    };
    assert_eq!([defects("top"), defects("elsewhere")], [1, 2]);
}
