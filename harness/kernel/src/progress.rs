//! Progress on standard error: a bar on a terminal, and plain lines in a log.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(250);

/// A log gets a line after this long, however little has been done.
const LONGEST_SILENCE_S: u64 = 30;

/// A progress display, which is cleared when it is dropped.
pub struct Progress {
    bar: ProgressBar,
    done: AtomicU64,
    /// The seconds at which a log last got a line.
    logged_s: AtomicU64,
    is_estimate: bool,
}

impl Progress {
    /// Starts a bar of `length` steps. A log gets a line for each tenth.
    pub fn counting(title: &str, length: usize) -> Self {
        let template = "{msg} {bar:30} {pos}/{len} {elapsed}";
        Self::with(ProgressBar::new(length as u64), template, title, false)
    }

    /// Starts a bar of about `length` steps, which never shows 100%.
    pub fn estimating(title: &str, length: u64) -> Self {
        let template = "{msg} {bar:30} {percent}% {elapsed}";
        Self::with(ProgressBar::new(length), template, title, true)
    }

    /// Starts a spinner, for work of unknown length. A log gets a line for each stage.
    pub fn stages(first: &str) -> Self {
        let template = "{msg} {spinner} {elapsed}";
        let progress = Self::with(ProgressBar::new_spinner(), template, first, false);
        progress.stage(first);
        progress
    }

    fn with(bar: ProgressBar, template: &str, title: &str, is_estimate: bool) -> Self {
        let bar = bar
            .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
            .with_message(title.to_owned())
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW);
        }
        Self {
            bar,
            done: AtomicU64::new(0),
            logged_s: AtomicU64::new(0),
            is_estimate,
        }
    }

    /// Shows the title of the stage that starts now.
    pub fn stage(&self, title: &str) {
        self.bar.set_message(title.to_owned());
        if self.bar.is_hidden() {
            eprintln!("{title}");
        }
    }

    /// Counts one finished step.
    pub fn advance(&self) {
        let done = self.done.fetch_add(1, Ordering::Relaxed) + 1;
        let has_room = |length: &u64| !self.is_estimate || done < *length;
        let Some(length) = self.bar.length().filter(has_room) else {
            return;
        };
        self.bar.inc(1);
        let tenths = |done: u64| done * 10 / length;
        let (title, seconds) = (self.bar.message(), self.bar.elapsed().as_secs());
        let is_overdue =
            length > 0 && seconds >= self.logged_s.load(Ordering::Relaxed) + LONGEST_SILENCE_S;
        if self.bar.is_hidden() && (is_overdue || (length >= 10 && tenths(done) > tenths(done - 1)))
        {
            self.logged_s.store(seconds, Ordering::Relaxed);
            let share = match self.is_estimate {
                true => format!("{}0%", tenths(done)),
                false => format!("{done} of {length}"),
            };
            eprintln!("{title}: {share} after {seconds} s");
        }
    }
}
