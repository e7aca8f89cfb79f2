//! Folding, the ledger and the output formats.

mod support;

use std::{collections::BTreeMap, sync::Arc};

use proptest::{prelude::*, test_runner::RngSeed};
use rdmalab_bpf::trace::records::{CALL_ACCOUNTED, CALL_ALONE, ROUTE_CLOSE, call, series};
use rdmatrace::{
    export::{Format, Output},
    incident::{
        Assembler,
        fold::{Aggregator, Retries},
    },
    ledger::Ledger,
};
use rdmatrace_model::record::{Caller, Incident, MismatchKind, Missing, Record};
use support::{Nowhere, failed_call};

const SECOND: u64 = 1_000_000_000;
const OPEN_DEVICE: u16 = 0;
const REG_MR: u16 = 9;
const DEREG_MR: u16 = 13;
const CREATE_QP: u16 = 24;

/// Plays the kernel side's part: the second like failure in a row opens a series.
#[derive(Default)]
struct Counted(BTreeMap<u64, series>);

impl Retries for Counted {
    fn get(&self, id: u64) -> Option<series> {
        self.0.get(&id).copied()
    }
    fn remove(&mut self, id: u64) {
        self.0.remove(&id);
    }
}

fn incident(call: &call) -> Option<Incident> {
    Assembler::new(Arc::default(), Nowhere, 4096)
        .assemble(call, &[])
        .0
}

/// Each event is the time since the last, a thread, and a result.
fn fold(events: &[(u64, u32, i64)]) -> Vec<Incident> {
    let (mut aggregator, mut counted, mut records) =
        (Aggregator::default(), Counted::default(), Vec::new());
    let mut out = |incident| records.push(incident);
    let (mut now, mut threads) = (0, BTreeMap::<u32, (i64, u64, u64)>::new());
    for &(gap, tid, result) in events {
        now += gap + 1;
        let (last, first_ns, open) = threads.entry(tid).or_default();
        let is_retry = result != 0 && std::mem::replace(last, result) == result;
        match counted.0.get_mut(open) {
            Some(series) if is_retry => (series.count, series.last_ns) = (series.count + 1, now),
            series => {
                series.into_iter().for_each(|series| series.ended = 1);
                (*last, *first_ns, *open) = if is_retry {
                    (result, *first_ns, now)
                } else {
                    (result, now, 0)
                };
                counted.0.extend(is_retry.then_some((
                    now,
                    series {
                        count: 1,
                        last_ns: now,
                        ended: 0,
                    },
                )));
                let call = call {
                    tid,
                    time_ns: now,
                    incident: *first_ns,
                    series: *open,
                    ..failed_call(result)
                };
                aggregator.add(&call, incident(&call), &mut out);
            }
        }
        aggregator.flush(now, &mut counted, &mut out);
    }
    aggregator.flush(u64::MAX, &mut counted, &mut out);
    assert!(aggregator.is_idle() && counted.0.is_empty());
    records
}

#[test]
fn slow_retries_are_the_first_failure_and_a_count_under_one_id() {
    let records = fold(
        &[
            [(0, 7, -110), (SECOND / 10, 8, 0)].as_slice(),
            &[(SECOND / 2, 7, -110); 33],
        ]
        .concat(),
    );
    assert_eq!(
        records
            .iter()
            .map(|record| (record.id, record.count))
            .collect::<Vec<_>>(),
        [(1, 1), (1, 33)]
    );
}

#[test]
fn a_burst_is_one_record() {
    let records = fold(&[(1000, 7, -12); 1000]);
    assert_eq!(
        records
            .iter()
            .map(|record| record.count)
            .collect::<Vec<_>>(),
        [1000]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_failure_is_counted_once_inside_a_record_of_its_kind(
        events in prop::collection::vec((prop_oneof![0..1000u64, 0..SECOND / 20], 1..4u32, prop_oneof![Just(0i64), Just(-12), Just(-12), Just(-22)]), 0..200)
    ) {
        let records = fold(&events);
        let (mut now, mut failures) = (0, BTreeMap::new());
        for (gap, tid, result) in events {
            now += gap + 1;
            if result != 0 {
                *failures.entry((tid, -result as i32)).or_insert(0) += 1;
                let covers = |r: &Incident| (r.caller.tid, r.errno.0) == (tid, -result as i32) && (r.first_ns..=r.last_ns).contains(&now);
                prop_assert!(records.iter().any(covers));
            }
        }
        let mut reported = BTreeMap::new();
        records.iter().for_each(|r| *reported.entry((r.caller.tid, r.errno.0)).or_insert(0) += r.count);
        prop_assert_eq!(reported, failures);
    }
}

#[test]
fn only_a_shrinking_inline_size_is_a_probe() {
    let benign = |attempts: &[(u32, i64)]| {
        let (mut aggregator, mut marks) = (Aggregator::default(), Vec::new());
        let mut out = |incident: Incident| marks.push(incident.benign);
        for &(inline_data, result) in attempts {
            let mut call = failed_call(result);
            (
                call.command.method,
                call.request.inline_data,
                call.request.send_wr,
            ) = (CREATE_QP, inline_data, 16);
            aggregator.add(&call, incident(&call), &mut out);
        }
        aggregator.flush(u64::MAX, &mut Counted::default(), &mut out);
        marks
    };
    assert_eq!(benign(&[(4096, -22), (2048, -22), (512, 0)]), [true, true]);
    assert_eq!(
        benign(&[(1024, -22), (512, 0), (514, -22), (513, -22)]),
        [true, true, true]
    );
    assert_eq!(
        benign(&[(64, -22), (32, -22), (2, -22), (1, -22)]),
        [false; 4],
        "no retry succeeds"
    );
    assert_eq!(
        benign(&[(1024, -22), (768, -22), (640, -22), (576, -22)]),
        [true; 4]
    );
    assert_eq!(benign(&[(4096, -22)]), [false]);
    assert_eq!(benign(&[(64, -12), (64, 0)]), [false]);
    assert_eq!(benign(&[(64, -12), (0, -12)]), [false, false]);
}

fn accounted(method: u16, result: i64, pinned: (u64, u64)) -> call {
    let mut call = call {
        flags: CALL_ACCOUNTED | CALL_ALONE,
        file: 1,
        ..failed_call(result)
    };
    (call.command.method, (call.pinned_before, call.pinned_pages)) = (method, pinned);
    call
}

fn enter(ledger: &mut Ledger, calls: &[call]) -> Vec<MismatchKind> {
    let opened = [accounted(OPEN_DEVICE, 0, (0, 0))];
    let caller = || Caller {
        pid: 7,
        ..Caller::default()
    };
    opened
        .iter()
        .chain(calls)
        .filter_map(|call| Some(ledger.enter(call, 4096, caller)?.kind))
        .collect()
}

#[test]
fn pinned_pages_give_lies_away() {
    let found = |calls: &[call]| enter(&mut Ledger::default(), calls);
    let registered = accounted(REG_MR, 0, (0, 16));
    let closed = |pinned| {
        let mut call = accounted(0, 0, pinned);
        call.command.route = ROUTE_CLOSE as u16;
        call
    };
    assert_eq!(
        found(&[
            registered,
            accounted(DEREG_MR, 0, (16, 0)),
            accounted(REG_MR, -12, (0, 0))
        ]),
        []
    );
    assert_eq!(found(&[registered, closed((16, 0))]), []);
    assert_eq!(
        found(&[registered, accounted(DEREG_MR, 0, (16, 16))]),
        [MismatchKind::OutlivedDestroy]
    );
    assert_eq!(
        found(&[accounted(REG_MR, -12, (0, 16))]),
        [MismatchKind::FailedCreateKept]
    );
    assert_eq!(
        found(&[registered, closed((16, 16))]),
        [MismatchKind::OutlivedProcess]
    );
    let overlapped = call {
        flags: CALL_ACCOUNTED,
        ..accounted(DEREG_MR, 0, (16, 16))
    };
    assert_eq!(found(&[registered, overlapped]), []);
}

#[test]
fn a_count_that_differs_is_reported_once_it_is_steady() {
    let reports = |kernel_counts: [u64; 4]| {
        let mut ledger = Ledger::default();
        enter(&mut ledger, &[accounted(REG_MR, 0, (0, 16))]);
        kernel_counts.map(|count| {
            ledger
                .reconcile(0, |_| Some([((7, "mr"), count)].into()))
                .len()
        })
    };
    assert_eq!(reports([1, 1, 1, 1]), [0; 4]);
    assert_eq!(reports([0, 1, 1, 1]), [0; 4]);
    assert_eq!(reports([0, 0, 0, 0]), [0, 1, 0, 0]);
}

#[test]
fn objects_count_for_the_process_whichever_thread_created_them() {
    let reports = |listed_under: u32| {
        let mut ledger = Ledger::default();
        enter(
            &mut ledger,
            &[call {
                tid: 8,
                ..accounted(REG_MR, 0, (0, 16))
            }],
        );
        let read = |_| Some([((listed_under, "mr"), 1)].into());
        (0..3)
            .map(|_| ledger.reconcile(0, read).len())
            .sum::<usize>()
    };
    let (creator, ended_thread, stranger) = (8, 0, 9);
    assert_eq!([creator, ended_thread, stranger].map(reports), [0, 0, 1]);
}

#[test]
fn ready_lists_what_is_missing_and_still_reads_as_ready() {
    let print = |missing: &[Missing]| {
        let mut bytes = Vec::new();
        Output::new(&mut bytes, Format::Json).write_ready(missing);
        assert_eq!(
            serde_json::from_slice::<Record>(&bytes).unwrap(),
            Record::Ready
        );
        String::from_utf8(bytes).unwrap()
    };
    let (what, why) = ("origins".into(), "built in".into());
    assert_eq!(print(&[]).trim(), r#"{"type":"ready"}"#);
    assert_eq!(
        print(&[Missing { what, why }]).trim(),
        r#"{"type":"ready","missing":[{"what":"origins","why":"built in"}]}"#
    );
}

#[test]
fn a_hostile_process_name_stays_text() {
    let mut call = failed_call(-12);
    call.comm = *b"\"\n\x1b[2J\xff{x}\\\0junk";
    let record = Record::Incident(Box::new(incident(&call).unwrap()));
    let print = |format| {
        let mut bytes = Vec::new();
        let mut output = Output::new(&mut bytes, format);
        output.write(&record);
        output.flush().unwrap();
        drop(output);
        String::from_utf8(bytes).unwrap()
    };
    let (json, text) = (
        print(Format::Json),
        print(Format::Text { show_benign: false }),
    );
    assert_eq!(serde_json::from_str::<Record>(&json).unwrap(), record);
    for line in [&json, &text] {
        assert_eq!(
            line.chars()
                .filter(|letter| letter.is_control())
                .collect::<String>(),
            "\n"
        );
    }
    assert!(
        text.ends_with(
            "on acme0: alloc_pd failed with ENOMEM in ib_uverbs_write; cause: unknown\n"
        ),
        "{text}"
    );
}
