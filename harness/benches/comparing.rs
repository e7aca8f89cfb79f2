//! Comparing must grow linearly: the throughput should hold from one full sweep to a hundred.

use std::path::Path;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use rdmalab_protocol::sweep::Case;
use rdmalab_suites::{
    result::{Report, sweep::Sweep},
    sweep::compare::compare,
};

/// So many copies of a saved sweep's faults and findings. With `renamed` each copy has functions of
/// its own, and otherwise it has later calls of the same ones.
fn grown(copies: u32, renamed: bool) -> (Report, Sweep) {
    let results = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let mut report = Report::read(&results.join("sweep-siw")).unwrap();
    let mut sweep = report.sweep.take().unwrap();
    let (answers, findings) = (sweep.answers.split_off(0), report.findings.split_off(0));
    for copy in 0..copies {
        let function = |name: &str| format!("{name}_{}", if renamed { copy } else { 0 });
        let case = |case: &Case| Case {
            site: (case.function()).map(|name| function(name).parse().unwrap()),
            nth: Some(case.nth.unwrap_or(1) + 1000 * copy),
            ..case.clone()
        };
        for mut answer in answers.iter().cloned() {
            answer.case = case(&answer.case);
            answer.chain = Vec::from_iter(answer.chain.split(' ').map(function)).join(" ");
            sweep.answers.push(answer);
        }
        for mut finding in findings.iter().cloned() {
            let shown = answers.iter().filter(|answer| finding.has(&answer.case));
            finding.duplicates = shown.map(|answer| case(&answer.case).to_string()).collect();
            finding.case = case(&finding.case);
            finding.chain = finding.chain.iter().map(|name| function(name)).collect();
            finding.place = finding.place.map(|place| format!("{place}_{copy}"));
            report.findings.push(finding);
        }
    }
    (report, sweep)
}

fn comparing(criterion: &mut Criterion) {
    for (name, renamed) in [("more functions", true), ("more calls", false)] {
        let mut group = criterion.benchmark_group(name);
        group.sample_size(10);
        for copies in [25, 250, 2500] {
            let [old, new] = [(); 2].map(|()| grown(copies, renamed));
            group.throughput(Throughput::Elements(new.1.answers.len() as u64));
            group.bench_function(BenchmarkId::from_parameter(copies), |bencher| {
                bencher.iter(|| compare((&old.0, &old.1), (&new.0, &new.1)));
            });
        }
        group.finish();
    }
}

criterion_group!(benches, comparing);
criterion_main!(benches);
