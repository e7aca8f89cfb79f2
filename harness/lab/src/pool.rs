//! Shares trials among several guests.

use std::{
    iter,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use rdmalab_kernel::Progress;
use rdmalab_protocol::Result;

use crate::{journal::lock, runner::Runner};

/// Runners that work side by side.
pub struct Pool {
    runners: Vec<Runner>,
    /// Each lets go of its target once no task is left for it.
    pub releases_idle: bool,
}

impl Pool {
    /// `first` and its siblings, `size` in all.
    pub fn new(first: Runner, size: usize) -> Self {
        let siblings: Vec<_> = (1..size).map(|_| first.sibling()).collect();
        Self {
            runners: iter::once(first).chain(siblings).collect(),
            releases_idle: false,
        }
    }

    /// The runner that the pool was made from.
    pub fn first(&mut self) -> &mut Runner {
        &mut self.runners[0]
    }

    /// Each runner takes the next task until none is left or one has failed. Results keep their order.
    pub fn share<T: Sync, R: Send>(
        &mut self,
        title: &str,
        tasks: &[T],
        work: impl Fn(&mut Runner, &T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (next, progress) = (AtomicUsize::new(0), Progress::counting(title, tasks.len()));
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&i| i < tasks.len());
        let results = Mutex::new(Vec::new());
        let serve = |runner: &mut Runner| {
            while let Some(index) = take() {
                let result = work(runner, &tasks[index]);
                if result.is_err() {
                    next.store(tasks.len(), Ordering::Relaxed);
                }
                progress.advance();
                lock(&results).push((index, result));
            }
            if self.releases_idle {
                runner.release();
            }
        };
        thread::scope(|scope| {
            for runner in &mut self.runners {
                scope.spawn(|| serve(runner));
            }
        });
        let mut results = std::mem::take(&mut *lock(&results));
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
