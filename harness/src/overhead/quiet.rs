//! Puts a guest on the instruction clock into the same state before each measurement. Runs in the agent.

use std::fs;

use crate::error::{Context, Result};

/// With one CPU, the kernel keeps up to 32 MiB of freed vmalloc areas in a tree.
const LAZY_VMALLOC_BYTES: usize = 33 << 20;

pub fn prepare() -> Result<()> {
    // Software drivers take their queues from vmalloc, so a create costs more as that tree grows.
    // Freeing more than it may hold empties it.
    rdmalab_verbs::host::cycle_vmalloc(LAZY_VMALLOC_BYTES);
    // Until the pool fills, at some moment in mid-run, each key that rxe draws for a region costs
    // 9,000 instructions more.
    rdmalab_verbs::host::declare_random_pool_full().or_cannot_run("prepare the guest")?;
    hurry_kernel_workers()
}

/// Makes the kernel's worker threads run as soon as they are woken. Software drivers move data in
/// them, and the fair scheduler would batch that work differently in each round. Workers come and go.
fn hurry_kernel_workers() -> Result<()> {
    for entry in fs::read_dir("/proc")
        .or_cannot_run("list processes")?
        .flatten()
    {
        if let Some(pid) = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok())
            && fs::read(entry.path().join("comm")).is_ok_and(|name| name.starts_with(b"kworker/"))
        {
            // It fails only for a worker that has just ended.
            let _ = rdmalab_verbs::host::make_real_time(pid);
        }
    }
    Ok(())
}
