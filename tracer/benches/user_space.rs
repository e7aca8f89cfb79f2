//! What the tracer's user space costs for each record, and for a plan.
//!
//! Set `BENCH_KERNEL` to a folder with `vmlinux` and its modules to plan the real RDMA stack too.

#[path = "../tests/support/mod.rs"]
mod support;

use std::{hint::black_box, path::PathBuf};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use rdmalab_bpf::trace::Raw;
use rdmatrace::{
    export::{Format, Output},
    incident::fold::Aggregator,
    plan::Plan,
};
use rdmatrace_kmod::offline;
use rdmatrace_model::record::Record;
use support::Kernel;

/// A failure three functions deep, as the ring holds it.
fn ring_record(kernel: &Kernel, errno: i32) -> Vec<u64> {
    let steps = kernel.steps(
        &["first_step", "two_steps", "alloc_pd", "ib_uverbs_ioctl"],
        errno,
    );
    let mut call = support::failed_call((-errno).into());
    call.step_count = steps.len() as u32;
    [bytemuck::cast_slice(&[call]), bytemuck::cast_slice(&steps)].concat()
}

fn records(criterion: &mut Criterion) {
    let kernel = Kernel::x86();
    let records = [libc::ENOMEM, libc::EIO].map(|errno| ring_record(&kernel, errno));
    let decode = |index: usize| match Raw::decode(bytemuck::cast_slice(black_box(&records[index])))
    {
        Some(Raw::Call(call, steps)) => (call, steps),
        _ => unreachable!("the record was built as a call"),
    };
    let mut assembler = kernel.assembler();
    let mut group = criterion.benchmark_group("record");
    group.throughput(Throughput::Elements(1));
    group.bench_function("decode", |bencher| bencher.iter(|| decode(0)));
    group.bench_function("assemble", |bencher| {
        let (call, steps) = decode(0);
        bencher.iter(|| assembler.assemble(call, steps));
    });
    // With two errnos in turn nothing folds, and every record becomes a line of JSON.
    for (name, kinds) in [("to_output_folded", 1), ("to_output_unfolded", 2)] {
        let (mut aggregator, mut output) = (
            Aggregator::default(),
            Output::new(std::io::sink(), Format::Json),
        );
        let mut turn = 0;
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                turn = (turn + 1) % kinds;
                let (call, steps) = decode(turn);
                let incident = assembler.assemble(call, steps).0;
                aggregator.add(call, incident, &mut |incident| {
                    output.write(&Record::Incident(Box::new(incident)))
                });
            });
        });
    }
}

fn planning(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("plan");
    group.sample_size(10);
    let miniature = support::stack(support::TARGETS[0]);
    group.bench_function("miniature", |bencher| bencher.iter(|| Plan::of(&miniature)));
    if let Some(aggregator) = std::env::var_os("BENCH_KERNEL").map(PathBuf::from) {
        let types = offline::read_types(&aggregator.join("vmlinux")).unwrap();
        let stack = offline::read_stack(&[aggregator], types, &["rdma_rxe".into()]).unwrap();
        group.bench_function("rxe", |bencher| bencher.iter(|| Plan::of(&stack)));
    }
}

criterion_group!(benches, records, planning);
criterion_main!(benches);
