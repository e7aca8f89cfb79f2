//! Saves each observation as it arrives, so that a run can be judged or resumed after any end.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rdmalab_protocol::{Folder, Log, Observation, Observer, Result, read_observations};

/// A command's observations on disk, and the `O` that they add up to. Threads may share it.
pub struct Journal<O> {
    observer: Mutex<O>,
    observations: Mutex<Log>,
    console: Mutex<Log>,
    /// The tracer's records by themselves, in a journal that keeps them.
    incidents: Option<Mutex<Log>>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<O: Observer> Journal<O> {
    /// Starts the journal in a result folder.
    pub fn open(folder: &Folder, observer: O) -> Result<Arc<Self>> {
        let incidents = O::adopt(Observation::TracerStarted).map(|_| folder.log("incidents.jsonl"));
        Ok(Arc::new(Self {
            observer: observer.into(),
            observations: folder.observations(O::FILE)?.into(),
            console: folder.log("console.log")?.into(),
            incidents: incidents.transpose()?.map(Mutex::new),
        }))
    }

    /// Goes on with the journal in `path`, once `observer` has taken all that it holds.
    pub fn resume(path: &Path, mut observer: O) -> Result<(Folder, Arc<Self>)> {
        let folder = Folder::resume(path, O::FILE)?;
        for observation in read_observations(&path.join(O::FILE))? {
            observer.observe(observation);
        }
        let journal = Self::open(&folder, observer)?;
        Ok((folder, journal))
    }

    /// Saves an observation, and then gives it to the observer.
    pub fn record(&self, observation: O::Observation) -> Result<()> {
        let mut observer = self.observer();
        lock(&self.observations).append(&observation)?;
        observer.observe(observation);
        Ok(())
    }

    /// What the observations so far add up to. Nothing is recorded while it is held.
    pub fn observer(&self) -> MutexGuard<'_, O> {
        lock(&self.observer)
    }
}

/// A journal of any kind, as the runner sees it.
pub(crate) trait AnyJournal: Send + Sync {
    fn note(&self, observation: Observation) -> Result<()>;
    fn add_console(&self, text: &str) -> Result<()>;
}

impl<O: Observer> AnyJournal for Journal<O> {
    fn note(&self, observation: Observation) -> Result<()> {
        if let (Observation::Line { text, .. }, Some(log)) = (&observation, &self.incidents)
            && text.starts_with('{')
        {
            lock(log).append_line(text)?;
        }
        O::adopt(observation).map_or(Ok(()), |adopted| self.record(adopted))
    }

    fn add_console(&self, text: &str) -> Result<()> {
        lock(&self.console).append_line(text)
    }
}
