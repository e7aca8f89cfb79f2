//! Progress on standard error: a bar on a terminal, and a line for each tenth in a log.

use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Progress {
    bar: ProgressBar,
    done: AtomicU64,
    length: u64,
}

impl Progress {
    pub fn new(title: &str, length: usize) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len} {elapsed}");
        let bar = ProgressBar::new(length as u64)
            .with_style(style.expect("the template is valid"))
            .with_prefix(title.to_owned())
            .with_finish(ProgressFinish::AndClear);
        bar.tick();
        Self {
            bar,
            done: AtomicU64::new(0),
            length: length as u64,
        }
    }

    pub fn advance(&self) {
        let done = self.done.fetch_add(1, Ordering::Relaxed) + 1;
        self.bar.inc(1);
        let tenth = |done: u64| done * 10 / self.length.max(10);
        if self.bar.is_hidden() && self.length >= 10 && tenth(done) > tenth(done - 1) {
            let (title, seconds) = (self.bar.prefix(), self.bar.elapsed().as_secs());
            eprintln!("{title}: {done} of {} after {seconds} s", self.length);
        }
    }
}
