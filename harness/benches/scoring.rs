//! Scoring must grow linearly: the throughput should hold from 10,000 calls to 10 million.

#[path = "../tests/accuracy/made_up.rs"]
mod made_up;

use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use made_up::{SITES, TWO_FAULTS, begin, call, fired, incident};
use rdmalab_protocol::Observation;
use rdmalab_suites::accuracy::score;
use serde_json::json;

const THREADS: u64 = 8;
const CALLS_PER_FAULT: u64 = 11;

/// Made as they are scored, since 10 million would not fit in memory; so their making is timed too.
fn run(calls: u64) -> impl Iterator<Item = Observation> {
    let seen = (0..calls).flat_map(|nth| {
        let (tid, fault) = ((nth % THREADS) as u32, (nth / THREADS % 2) as usize);
        let fails = nth % CALLS_PER_FAULT == 0;
        let record = || incident(tid, nth, nth, json!({"origin": SITES[fault]}));
        let failure = fails.then(|| [fired(tid, nth, fault), record()]);
        let call = call(tid, nth, "reg_mr", fails.then_some("5"));
        failure.into_iter().flatten().chain([call])
    });
    let end = Observation::End(Box::default());
    [begin(TWO_FAULTS)].into_iter().chain(seen).chain([end])
}

fn scoring(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scoring");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for calls in [10_000, 100_000, 1_000_000, 10_000_000] {
        group.throughput(Throughput::Elements(calls));
        group.bench_function(BenchmarkId::from_parameter(calls), |bencher| {
            bencher.iter(|| {
                assert_eq!(
                    score(run(calls)).exact.count,
                    calls.div_ceil(CALLS_PER_FAULT)
                )
            });
        });
    }
    group.finish();
}

criterion_group!(benches, scoring);
criterion_main!(benches);
