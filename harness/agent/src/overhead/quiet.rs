//! Puts a guest on the instruction clock into the same state before each measurement. Runs in the agent.

use std::{fs, path::Path, sync::mpsc, thread, time::Duration};

use nix::unistd::gettid;
use rdmalab_protocol::{Context, Result};
use rdmalab_verbs::host::set_real_time_priority;

use crate::{meter::worker::METER_PRIORITY, model::model, system::TRACEFS};

/// Of the threads that do a device's work, which must not wait for the measuring thread.
const DEVICE_PRIORITY: i32 = METER_PRIORITY + 1;

/// With one CPU, the kernel keeps up to 32 MiB of freed vmalloc areas in a tree.
const LAZY_VMALLOC_BYTES: usize = 33 << 20;

const SPARE_THREADS: usize = 160;
const SPARE_STACK_BYTES: usize = 64 << 10;

/// Lets the kernel finish what it deferred: turning kprobes into jumps, and freeing through RCU.
pub(crate) fn await_deferred_work() {
    thread::sleep(Duration::from_millis(300));
}

/// Stops the housekeeping that would land on a few calls of each measurement. Due once for a guest.
pub(crate) fn stop_housekeeping() -> Result<()> {
    let set = |file: &Path, value| fs::write(file, value).or_cannot_run(file.display());
    // Each second the vmstat worker gives the CPU's spare pages back, and the next call that needs a
    // page then fetches a whole batch.
    set(Path::new("/proc/sys/vm/stat_interval"), "1000000")?;
    // A cache that gives its empty slabs back has to make new ones. Not every kernel lists them.
    for cache in fs::read_dir("/sys/kernel/slab")
        .into_iter()
        .flatten()
        .flatten()
    {
        if cache.file_type().is_ok_and(|kind| kind.is_dir()) {
            set(&cache.path().join("min_partial"), "1000")?;
        }
    }
    let Some(model) = model() else {
        return Ok(());
    };
    // Reading the model's clock looks up its process, which costs more while any process has an id
    // over 4,096. The measuring process comes next, and so gets such an id for good.
    while thread::spawn(gettid)
        .join()
        .is_ok_and(|id| id.as_raw() <= 4096)
    {}
    set_real_time_priority(model.pid as i32, DEVICE_PRIORITY)
        .or_cannot_run("cannot prepare the guest")
}

/// Makes a tracer's next start like the first on a guest, with no probe left defined.
pub(crate) fn forget_tracers() -> Result<()> {
    fs::write(Path::new(TRACEFS).join("kprobe_events"), "")
        .or_cannot_run("cannot clear an earlier tracer's probes")
}

pub(crate) fn prepare() -> Result<()> {
    // Software drivers take their queues from vmalloc, so a create costs more as that tree grows.
    // Freeing more than it may hold empties it.
    rdmalab_verbs::host::cycle_vmalloc(LAZY_VMALLOC_BYTES);
    // Until the pool fills, at some moment in mid-run, each key that rxe draws for a region costs
    // 9,000 instructions more.
    rdmalab_verbs::host::declare_random_pool_full().or_cannot_run("cannot prepare the guest")?;
    // Once mlx5 has two spare keys of a size, each registration wakes the worker that would remove
    // one, which costs 4,800 instructions. The worker then leaves the key for five minutes.
    model().inspect(|model| model.device.empty_caches());
    hurry_kernel_workers()
}

/// Makes the kernel's worker threads run as soon as they are woken. Software drivers move data in
/// them, and the fair scheduler would batch that work differently in each round. Workers come and go.
fn hurry_kernel_workers() -> Result<()> {
    for entry in fs::read_dir("/proc")
        .or_cannot_run("cannot list processes")?
        .flatten()
    {
        if let Some(pid) = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok())
            && fs::read(entry.path().join("comm")).is_ok_and(|name| name.starts_with(b"kworker/"))
        {
            // It fails only for a worker that has just ended.
            let _ = set_real_time_priority(pid, DEVICE_PRIORITY);
        }
    }
    Ok(())
}

/// Each start of a tracer leaves the kernel's tree of vmalloc areas in another shape, which moves
/// the cost of making a queue by 0.3%. While this lives, queues go into the gaps between the kernel
/// stacks of idle threads, so their depth in the tree depends mostly on the seed.
pub(crate) struct VmallocLayout {
    _threads: Vec<IdleThread>,
}

impl VmallocLayout {
    pub(crate) fn new(seed: u64) -> Result<Self> {
        let threads: Result<Vec<_>> = (0..SPARE_THREADS).map(|_| IdleThread::start()).collect();
        let mut threads = threads?;
        fastrand::Rng::with_seed(seed).shuffle(&mut threads);
        threads.truncate(SPARE_THREADS / 2);
        await_deferred_work();
        Ok(Self { _threads: threads })
    }
}

struct IdleThread {
    wake: mpsc::Sender<()>,
    handle: Option<thread::JoinHandle<bool>>,
}

impl IdleThread {
    fn start() -> Result<Self> {
        let (wake, woken) = mpsc::channel();
        let builder = thread::Builder::new().stack_size(SPARE_STACK_BYTES);
        let handle = builder.spawn(move || woken.recv().is_ok());
        let handle = Some(handle.or_cannot_run("cannot prepare the guest")?);
        Ok(Self { wake, handle })
    }
}

impl Drop for IdleThread {
    fn drop(&mut self) {
        let _ = self.wake.send(());
        let _ = self.handle.take().map(thread::JoinHandle::join);
    }
}
