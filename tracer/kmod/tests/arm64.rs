//! The shapes that compilers and the kernel's macros give arm64 code.

use std::{fs, process::Command};

use rdmatrace_kmod::{
    body::{Body, Condition, Flow, Target},
    failures::{self, Convention},
    module::Module,
};

/// Assembles one function, whose statements `;` separates.
fn body(code: &str) -> Body {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("f.s");
    fs::write(
        &source,
        format!(".type f, %function; f: {code}; .size f, . - f\n"),
    )
    .unwrap();
    let mut clang = Command::new("clang");
    clang.args([
        "-target",
        "aarch64-linux-gnu",
        "-march=armv8.5-a",
        "-c",
        "-o-",
    ]);
    let built = clang.arg(source).output().unwrap();
    assert!(
        built.status.success(),
        "{}",
        String::from_utf8_lossy(&built.stderr)
    );
    Body::of(&Module::parse("m", &built.stdout).unwrap(), 0)
}

/// How each call's result is tested, and whether its failure must fail the function.
fn calls(code: &str) -> Vec<(Convention, bool)> {
    let calls = failures::find(&body(code), false, |_| false).calls;
    let summary = |call: &failures::Call| (call.convention, call.failure.outcomes.must_fail());
    calls.iter().map(summary).collect()
}

#[test]
fn both_halves_of_a_conditional_comparison_are_tests() {
    let code = "bl first; mov x19, x0; bl second
        cmp x19, #0; ccmp x0, #0, #4, ne; b.eq 1f
        mov w0, #0; ret
        1: mov w0, #-12; ret";
    assert_eq!(calls(code), [(Convention::Null, true); 2]);
}

#[test]
fn a_branch_on_a_register_leaves_the_flags_alone() {
    let code = "bl callee; cmp x19, #5; cbz w0, 1f; b.eq 1f; ret; 1: mov w0, #0; ret";
    assert_eq!(calls(code), [(Convention::Errno, false)]);
}

#[test]
fn a_slot_that_a_pair_overwrites_no_longer_holds_the_error() {
    let code = |store| format!("bl callee; str x0, [sp, #24]; {store}; ldr x0, [sp, #24]; ret");
    assert_eq!(calls(&code("stp x1, x2, [sp, #32]")).len(), 1);
    assert_eq!(calls(&code("stp x1, x2, [sp, #16]")), []);
}

#[test]
fn an_atomic_overwrites_its_second_register() {
    let code = |atomic| format!("bl callee; mov w1, w0; {atomic}; mov w0, w1; ret");
    assert_eq!(calls(&code("ldaddal w1, w2, [x3]")).len(), 1);
    assert_eq!(calls(&code("ldaddal w2, w1, [x3]")), []);
}

#[test]
fn an_alternative_goes_both_ways_and_takes_no_probe() {
    let body = body(
        "1: b 2f; stadd w0, [x1]; 2: ret
        .pushsection .altinstructions, \"a\"; .word 1b - ., alt_cb_patch_nops - ., 0; .popsection",
    );
    assert_eq!(
        body.instructions[0].flow,
        Flow::Branch(Condition::Unknown, 2)
    );
    assert!(!body.instructions[0].takes_probe);
}

#[test]
fn a_jump_table_is_told_from_a_tail_call_in_any_register() {
    for register in ["x1", "x16"] {
        let flow = |code: &str| {
            body(&format!("{code}; br {register}")).instructions[1]
                .flow
                .clone()
        };
        assert_eq!(
            flow(&format!("add {register}, x2, w0, sxth #2")),
            Flow::Switch
        );
        let call = flow(&format!("ldr {register}, [x0, #8]"));
        assert!(matches!(call, Flow::TailCall(Target::Indirect(_))));
    }
}

#[test]
fn only_a_function_with_a_tracing_hook_takes_probes() {
    let takes_probes = |entry: &str| {
        let table = ".pushsection __patchable_function_entries, \"aw\"; .xword 0; .popsection";
        let body = body(&format!("{entry}; mov w0, #-22; ret; {table}"));
        body.instructions
            .iter()
            .any(|instruction| instruction.takes_probe)
    };
    assert!(takes_probes("nop; nop") && takes_probes("bti c; nop; nop"));
    assert!(!takes_probes("bti c") && !takes_probes("paciasp"));
}
