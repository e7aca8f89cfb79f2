//! From the probes that a call passed to its origin.

mod support;

use libc::{EFAULT, EINVAL, EIO, ENOMEM};
use rdmalab_bpf::trace::records::{ROUTE_METHOD, step};
use rdmatrace_model::record::MismatchKind;
use support::{Kernel, failed_call};

const ENTRY: &str = "ib_uverbs_ioctl";

fn chain(kernel: &Kernel, steps: &[step], errno: i32) -> Vec<String> {
    let (incident, _) = kernel
        .assembler()
        .assemble(&failed_call((-errno).into()), steps);
    incident
        .unwrap()
        .chain
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn the_chain_is_the_path_that_the_error_took() {
    let kernel = Kernel::x86();
    for path in [
        &["first_step", "two_steps", "alloc_pd", ENTRY][..],
        &["second_step", "two_steps", "alloc_pd", ENTRY],
        &["kernel_alloc", "alloc_pd", ENTRY],
        &["alloc_pd", ENTRY],
    ] {
        assert_eq!(chain(&kernel, &kernel.steps(path, ENOMEM), ENOMEM), path);
    }
}

/// Built as distributions build their kernels, so the core calls the driver through a retpoline.
fn hardened() -> Kernel {
    let options = ["-mretpoline-external-thunk", "-fcf-protection=branch"];
    Kernel::of(support::stack_built_with(support::TARGETS[0], &options))
}

#[test]
fn origins_hold_however_a_retpoline_is_rewritten() {
    const THUNK_CALL_BYTES: u64 = 5;
    let kernel = hardened();
    let path = ["first_step", "two_steps", "alloc_pd", ENTRY];
    let planned = kernel.probe(ENTRY, "alloc_pd").1.returns_to;
    let chain_after = |call_bytes| {
        let mut steps = kernel.steps(&path, ENOMEM);
        let frames = steps.iter_mut().flat_map(|step| &mut step.frames);
        for frame in frames.filter(|frame| **frame == planned) {
            *frame = planned - THUNK_CALL_BYTES + call_bytes;
        }
        chain(&kernel, &steps, ENOMEM)
    };
    for (code, bytes) in [
        ("call *%rax", 2),
        ("call *%r11", 3),
        ("lfence; call *%rax", 5),
    ] {
        assert_eq!(chain_after(bytes), path, "{code}");
    }
    // This is where a call just before the retpoline's would return.
    assert_eq!(chain_after(0), path[2..]);
}

#[test]
fn a_jump_is_followed_below_a_rewritten_call() {
    let kernel = hardened();
    let mut steps = kernel.steps(&["wrapper", "alloc_pd", ENTRY], EIO);
    steps[0].tail_calls[0].ip = kernel.probe("wrapper", "wrapped").0;
    steps[0].tail_calls[0].returns_to = kernel.probe("alloc_pd", "wrapper").1.returns_to - 3;
    assert_eq!(chain(&kernel, &steps, EIO)[0], "wrapped");
}

#[test]
fn a_rewritten_errno_keeps_its_origin() {
    let kernel = Kernel::x86();
    let path = ["kernel_pin", "pin", "alloc_pd", ENTRY];
    let steps = [
        kernel.step(&path, EFAULT),
        kernel.step(&path[1..], EFAULT),
        kernel.step(&path[2..], EIO),
    ];
    assert_eq!(chain(&kernel, &steps, EIO), path);
}

#[test]
fn a_handled_error_is_not_the_origin_even_with_the_same_errno() {
    let kernel = Kernel::x86();
    let real = ["two_steps", "alloc_pd", ENTRY];
    let handled = kernel.step(&["fast_way", "alloc_pd", ENTRY], EINVAL);
    let steps = [vec![handled], kernel.steps(&real, EINVAL)].concat();
    assert_eq!(chain(&kernel, &steps, EINVAL), real);
}

#[test]
fn a_jump_is_followed_only_if_it_was_seen() {
    let kernel = Kernel::x86();
    let mut steps = kernel.steps(&["wrapper", "alloc_pd", ENTRY], EIO);
    assert_eq!(chain(&kernel, &steps, EIO)[0], "wrapper");
    steps[0].tail_calls[0].ip = kernel.probe("wrapper", "wrapped").0;
    steps[0].tail_calls[0].returns_to = kernel.probe("alloc_pd", "wrapper").1.returns_to;
    assert_eq!(
        chain(&kernel, &steps, EIO),
        ["wrapped", "wrapper", "alloc_pd", ENTRY]
    );
}

#[test]
fn a_jump_is_followed_only_by_a_probe_that_forgets_it_after_each_call() {
    let mut kernel = Kernel::x86();
    let mut steps = kernel.steps(&["wrapper", "alloc_pd", ENTRY], EIO);
    let (check, reason) = kernel.probe("alloc_pd", "wrapper");
    steps[0].tail_calls[0].ip = kernel.probe("wrapper", "wrapped").0;
    steps[0].tail_calls[0].returns_to = reason.returns_to;
    let site = std::sync::Arc::make_mut(&mut kernel.map)
        .sites
        .get_mut(&check);
    assert!(std::mem::take(&mut site.unwrap().follows_jump));
    assert_eq!(chain(&kernel, &steps, EIO)[0], "wrapper");
}

#[test]
fn without_a_matching_probe_the_origin_is_the_entry() {
    let kernel = Kernel::x86();
    let other_errno = kernel.steps(&["two_steps", "alloc_pd", ENTRY], EINVAL);
    let outside_a_system_call = kernel.steps(&["first_step", "two_steps"], EIO);
    for steps in [Vec::new(), other_errno, outside_a_system_call] {
        assert_eq!(chain(&kernel, &steps, EIO), ["ib_uverbs_write"]);
    }
}

#[test]
fn a_probe_that_could_not_be_placed_stops_naming_by_elimination() {
    let mut kernel = Kernel::x86();
    let steps = kernel.steps(&["second_step", "two_steps", "alloc_pd", ENTRY], EIO);
    let missing = kernel.probe("two_steps", "first_step").0;
    std::sync::Arc::make_mut(&mut kernel.map).distrust(missing);
    assert_eq!(chain(&kernel, &steps, EIO)[0], "two_steps");
}

#[test]
fn lies_are_mismatches() {
    let kernel = Kernel::x86();
    let swallowed = |errno| {
        let steps = [kernel.step(&["release", "dealloc_pd", "ib_uverbs_write"], errno)];
        kernel.assembler().assemble(&failed_call(0), &steps).1
    };
    let found = swallowed(EIO).unwrap();
    assert_eq!(
        (found.kind, found.origin.as_deref()),
        (MismatchKind::Swallowed, Some("release"))
    );
    assert_eq!(swallowed(libc::EOPNOTSUPP), None);
    for status in [1, -4096, 0xffff_fff4] {
        let (incident, mismatch) = kernel.assembler().assemble(&failed_call(status), &[]);
        assert_eq!(
            (incident, mismatch.unwrap().kind),
            (None, MismatchKind::BadStatus)
        );
    }
}

#[test]
fn a_vendor_method_has_its_name() {
    let verb = |object, method| {
        let mut call = failed_call(-5);
        (call.command.route, call.command.object, call.command.method) =
            (ROUTE_METHOD as u16, object, method);
        Kernel::x86()
            .assembler()
            .assemble(&call, &[])
            .0
            .unwrap()
            .verb
            .to_string()
    };
    assert_eq!(verb(0x1003, 0x1001), "acme_queue_create");
    assert_eq!(verb(0x1003, 0x1002), "method_0x1003_0x1002");
}
