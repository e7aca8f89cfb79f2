//! The helper that other tests rest on can fail.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdmalab_testing::*;

#[test]
fn a_failed_assertion_in_a_guest_fails_its_test() {
    let guest = Guest::new("--cpus 1");
    let run = AssertUnwindSafe(|| guest.run(|_| assert_eq!(sh!("uname -n"), "no such host")));
    let panic = catch_unwind(run).expect_err("the guest's failure went unnoticed");
    assert!(
        panic
            .downcast_ref::<String>()
            .unwrap()
            .contains("no such host")
    );
}

#[test]
fn a_command_that_fails_anywhere_in_its_line_fails_its_test() {
    for line in ["false; true", "false | cat", "no-such-program"] {
        assert!(catch_unwind(|| sh!("{line}")).is_err(), "{line}");
    }
}
