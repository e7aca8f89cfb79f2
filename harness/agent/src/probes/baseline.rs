//! What must be the same after a case as before it.

use std::{collections::BTreeMap, fs, thread, time::Duration};

use rdmalab_protocol::{Context, Result};
use rdmatrace_nldev as nldev;
use rdmatrace_nldev::restrack;

/// Teardown goes on in the background, and rdma_cm keeps a connection in time-wait for seconds.
const SETTLING_MS: [u64; 6] = [20, 200, 1_000, 4_000, 15_000, 60_000];
const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";

pub(crate) type Counts = BTreeMap<String, i64>;

/// The objects on a device, by the kernel's resource tracking.
pub(crate) fn objects(device: &str) -> Result<Counts> {
    let totals = nldev::device_index(device).and_then(restrack::totals);
    let totals = totals.or_cannot_run(format_args!("cannot count the objects of {device}"))?;
    let name = |(kind, count)| (format!("objects of kind {kind}"), count as i64);
    Ok(totals.into_iter().map(name).collect())
}

/// Pinned pages, and references to `modules`.
pub(crate) fn holdings(modules: &[String]) -> Result<Counts> {
    // Each CPU keeps a part of the count to itself until it is asked. A failure is about other counts.
    let _ = fs::write("/proc/sys/vm/stat_refresh", "1");
    let stats = fs::read_to_string("/proc/vmstat").or_cannot_run("cannot read /proc/vmstat")?;
    let stat = |name| {
        let value = |line: &str| line.strip_prefix(name)?.trim().parse::<i64>().ok();
        stats.lines().find_map(value).unwrap_or_default()
    };
    let pinned = stat("nr_foll_pin_acquired") - stat("nr_foll_pin_released");
    let references = modules.iter().filter_map(|module| {
        let count = fs::read_to_string(format!("/sys/module/{module}/refcnt")).ok()?;
        Some((
            format!("references to {module}"),
            count.trim().parse().ok()?,
        ))
    });
    Ok(references
        .chain([("pinned pages".into(), pinned)])
        .collect())
}

pub(crate) fn differences(before: &Counts, after: Counts) -> Vec<(String, i64)> {
    let change = |(name, count): (String, i64)| {
        let change = count - before.get(&name).unwrap_or(&0);
        (change != 0).then_some((name, change))
    };
    after.into_iter().filter_map(change).collect()
}

/// What `left` still gives once the kernel has had time to tidy up.
pub(crate) fn once_settled<T>(mut left: impl FnMut() -> Result<Vec<T>>) -> Result<Vec<T>> {
    for pause in SETTLING_MS {
        if left()?.is_empty() {
            return Ok(Vec::new());
        }
        thread::sleep(Duration::from_millis(pause));
    }
    left()
}

/// Has the allocator check its poison now, and not when a later case reuses the memory.
pub(crate) fn check_poison() {
    let caches = fs::read_dir("/sys/kernel/slab").into_iter().flatten();
    for cache in caches.flatten() {
        if cache
            .file_name()
            .as_encoded_bytes()
            .starts_with(b"kmalloc-")
        {
            // A cache without poison refuses.
            let _ = fs::write(cache.path().join("validate"), "1");
        }
    }
}

/// kmemleak takes most of a case's time on a debug kernel. It cannot be started again, so a real
/// host keeps it.
pub(crate) fn stop_kmemleak(is_lab: bool) {
    if is_lab {
        // Other kernels have no such file.
        let _ = fs::write(KMEMLEAK, "off");
    }
}

/// kmemleak's new reports, each as lines. Only a debug kernel has any.
pub(crate) fn unreferenced_memory() -> Vec<Vec<String>> {
    // It refuses every command once it is off.
    if fs::write(KMEMLEAK, "scan=off").is_err() {
        return Vec::new();
    }
    // It reports an object that is 5 s old, and that two scans found unchanged.
    thread::sleep(Duration::from_secs(6));
    let command = |word| drop(fs::write(KMEMLEAK, word));
    command("scan");
    command("scan");
    let text = fs::read_to_string(KMEMLEAK).unwrap_or_default();
    command("clear");
    let reports = text.split("unreferenced object").skip(1);
    let stacks = reports.filter_map(|report| report.split_once("backtrace"));
    let lines = |(_, stack): (_, &str)| stack.lines().skip(1).map(|l| l.trim().into()).collect();
    stacks.map(lines).collect()
}
