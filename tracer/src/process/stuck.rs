//! Finds the calls that do not return, by looking at threads' stacks. No hook is needed at their start.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

use crate::host::{self, files};

const PERIOD: Duration = Duration::from_secs(5);
const STUCK_NS: u64 = 30_000_000_000;
const ENTRIES: [&str; 7] = [
    "ib_uverbs_ioctl",
    "ib_uverbs_write",
    "ib_uverbs_mmap",
    "ib_uverbs_open",
    "ib_uverbs_close",
    "ucma_write",
    "ucma_close",
];
/// Programs wait here on purpose.
const WAIT: &str = "ucma_get_event";
/// A part of the name of a function that only one verb passes, and that verb. The first to match holds.
const VERBS: [(&str, &str); 20] = [
    ("ib_uverbs_close", "close_device"),
    ("ucma_close", "rdma_destroy_id"),
    ("ucma_destroy_id", "rdma_destroy_id"),
    ("rereg_mr", "rereg_mr"),
    ("dereg_mr", "dereg_mr"),
    ("reg_mr", "reg_mr"),
    ("reg_user_mr", "reg_mr"),
    ("modify_qp", "modify_qp"),
    ("query_qp", "query_qp"),
    ("create_qp", "create_qp"),
    ("destroy_qp", "destroy_qp"),
    ("create_srq", "create_srq"),
    ("destroy_srq", "destroy_srq"),
    ("create_cq", "create_cq"),
    ("destroy_cq", "destroy_cq"),
    ("dealloc_pd", "dealloc_pd"),
    ("alloc_pd", "alloc_pd"),
    ("create_ah", "create_ah"),
    ("query_port", "query_port"),
    ("alloc_ucontext", "open_device"),
];

/// A thread that has stayed at one place inside a verb.
#[derive(Clone)]
pub(crate) struct Waiting {
    pub pid: u32,
    pub tid: u32,
    pub since_ns: u64,
    /// Innermost first.
    pub stack: Vec<String>,
    /// The time that it has run in user space, which would rise between two calls.
    user_ticks: String,
}

impl Waiting {
    pub fn verb(&self) -> &'static str {
        let passed = |verb: &&(&str, &str)| self.stack.iter().any(|name| name.contains(verb.0));
        VERBS.iter().find(passed).map_or("unknown", |verb| verb.1)
    }

    /// Whether it waits for the program's own memory, and so not for the host's device.
    pub fn waits_for_memory(&self) -> bool {
        self.stack
            .iter()
            .any(|name| name.contains("mm_fault") || name.contains("_user_pages"))
    }
}

fn look(pid: u32, tid: u32) -> Option<Waiting> {
    let folder = format!("/proc/{pid}/task/{tid}");
    let listed = files::text(format!("{folder}/stack"))?;
    let name = |line: &str| Some(line.split([' ', '+']).nth(1)?.to_owned());
    let stack = Vec::from_iter(listed.lines().filter_map(name));
    if !stack.iter().any(|name| ENTRIES.contains(&&**name))
        || stack.iter().any(|name| name.starts_with(WAIT))
    {
        return None;
    }
    let status = files::text(format!("{folder}/stat"))?;
    let user_ticks = status.rsplit_once(") ")?.1.split(' ').nth(11)?.into();
    Some(Waiting {
        pid,
        tid,
        since_ns: host::now_ns(),
        stack,
        user_ticks,
    })
}

#[derive(Default)]
struct Shared {
    pids: BTreeSet<u32>,
    stuck: Vec<Waiting>,
}

/// Looks on a thread of its own, since a read of /proc can wait for a process that hangs.
#[derive(Clone, Default)]
pub(crate) struct Watcher(Arc<Mutex<Shared>>);

impl Watcher {
    pub fn start() -> io::Result<Self> {
        let watcher = Self::default();
        let own = watcher.clone();
        thread::Builder::new()
            .name("stacks".into())
            .spawn(move || own.watch())?;
        Ok(watcher)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Shared) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Watches these processes until they are gone, and gives the threads that are stuck now.
    pub fn exchange(&self, pids: impl Iterator<Item = u32>) -> Vec<Waiting> {
        self.with(|shared| {
            shared.pids.extend(pids);
            shared.stuck.clone()
        })
    }

    fn watch(&self) {
        let (mut pids, mut waiting) = (BTreeSet::new(), BTreeMap::<u32, Waiting>::new());
        loop {
            thread::sleep(PERIOD);
            self.with(|shared| pids.append(&mut shared.pids));
            // A process can hang as it closes its devices, which is after its end.
            pids.retain(|pid| Path::new(&format!("/proc/{pid}")).exists());
            let threads = pids.iter().flat_map(|&pid| {
                let tids = files::names(format!("/proc/{pid}/task")).into_iter();
                tids.filter_map(move |tid| look(pid, tid.parse().ok()?))
            });
            let mut before = std::mem::take(&mut waiting);
            for new in threads {
                let is_same =
                    |old: &Waiting| (&old.stack, &old.user_ticks) == (&new.stack, &new.user_ticks);
                waiting.insert(
                    new.tid,
                    before.remove(&new.tid).filter(is_same).unwrap_or(new),
                );
            }
            let now_ns = host::now_ns();
            let stuck = waiting
                .values()
                .filter(|it| now_ns - it.since_ns >= STUCK_NS);
            self.with(|shared| shared.stuck = stuck.cloned().collect());
        }
    }
}
