//! From a fault's text to the C that the injector runs, compiled here for the host.

use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
};

use proptest::prelude::*;
use rdmalab_protocol::{Fault, Trigger};

static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let driver = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("trigger_driver");
    let built = Command::new(std::env::var("CLANG").unwrap_or("clang".into()))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args([
            "-O2",
            "-pthread",
            "-I../bpf/c",
            "tests/accuracy/trigger_driver.c",
            "-o",
        ])
        .arg(&driver)
        .status();
    assert!(built.unwrap().success());
    driver
});

/// The number and value of each hit that fires, in order.
fn firings(spec: &str, seed: u64, hits_each: u64, threads: u64) -> Vec<(u64, i64)> {
    let mut child = Command::new(&*DRIVER)
        .args([hits_each, threads].map(|number| number.to_string()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let rule = rdmalab_agent::rule(&spec.parse::<Fault>().unwrap(), seed);
    child
        .stdin
        .take()
        .unwrap()
        .write_all(rule.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap();
    let pairs = text.lines().map(|line| line.split_once(' ').unwrap());
    let mut fired: Vec<_> = pairs
        .map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap()))
        .collect();
    fired.sort();
    fired
}

fn hits(trigger: &str, seed: u64, count: u64) -> Vec<u64> {
    let fired = firings(&format!("f:EIO:{trigger}"), seed, count, 1);
    fired.into_iter().map(|(hit, _)| hit).collect()
}

#[test]
fn each_trigger_means_what_the_manual_says() {
    for (trigger, fired) in [
        ("always", &[1, 2, 3, 4, 5, 6][..]),
        ("nth=3", &[3]),
        ("nth=7", &[]),
        ("every=3", &[3, 6]),
        ("after=4", &[5, 6]),
        ("times=2", &[1, 2]),
        ("after=1, every=2, times=2", &[3, 5]),
        ("probability=100%", &[1, 2, 3, 4, 5, 6]),
    ] {
        assert_eq!(hits(trigger, 1, 6), fired, "{trigger}");
    }
    assert_eq!(firings("f:ENOMEM", 1, 2, 1), [(1, -12), (2, -12)]);
}

#[test]
fn bad_specs_say_what_is_wrong() {
    for (spec, complaint) in [
        ("f", "SITE:WHAT[:TRIGGER]"),
        (":EIO", "not the name of a kernel function"),
        ("f:ENOMEN", "did you mean `ENOMEM`?"),
        ("f:0", "`success`"),
        ("f:70000", "`raw=70000`"),
        ("f:EIO:nht=3", "did you mean `nth`?"),
        ("f:EIO:nth=0", "from 1 up"),
        ("f:EIO:nth=2,times=3", "no other condition"),
        ("f:EIO:every=2,every=3", "twice"),
        ("f:EIO:always,every=2", "contradicts"),
        ("f:EIO:probability=nan", "above 0 and at most 1"),
        ("f:EIO:probability=25", "above 0 and at most 1"),
    ] {
        let error = spec.parse::<Fault>().unwrap_err();
        assert!(error.contains(complaint), "{spec}: {error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn counting_follows_its_specification(after in 0..30usize, every in 1..9usize, times in 1..20usize) {
        let wanted: Vec<u64> = (1..=100).skip(after + every - 1).step_by(every).take(times).collect();
        prop_assert_eq!(hits(&format!("after={after},every={every},times={times}"), 0, 100), wanted);
    }

    #[test]
    fn probability_is_fair_and_replays(p in 0.02..0.98f64, seed: u64) {
        let (n, trigger) = (4000.0, format!("probability={p}"));
        let fired = hits(&trigger, seed, n as u64);
        prop_assert!((fired.len() as f64 - n * p).abs() < 5.0 * (n * p * (1.0 - p)).sqrt());
        prop_assert_eq!(&fired, &hits(&trigger, seed, n as u64));
        prop_assert_ne!(&fired, &hits(&trigger, seed.wrapping_add(1), n as u64));
        prop_assert_eq!(&fired[..5], hits(&format!("{trigger},times=5"), seed, n as u64));
    }

    #[test]
    fn threads_share_one_count(every in 1..5u64, times in 1..900u64, seed: u64) {
        let spec = format!("f:EIO,ENOMEM,EBUSY:every={every},probability=0.5");
        let alone = firings(&spec, seed, 20_000, 1);
        prop_assert_eq!(&alone, &firings(&spec, seed, 5000, 4));
        for value in [-5, -12, -16] {
            prop_assert!(alone.iter().filter(|firing| firing.1 == value).count() > alone.len() / 4);
        }
        prop_assert_eq!(firings(&format!("{spec},times={times}"), seed, 5000, 4).len() as u64, times);
    }

    #[test]
    fn a_trigger_reads_back(after: u64, every in 1..u64::MAX, probability in 1e-9..=1.0, times in prop::option::of(1..u64::MAX)) {
        let trigger = Trigger { after, every, probability, times, ..Trigger::default() };
        prop_assert_eq!(trigger.to_string().parse(), Ok(trigger));
    }
}
