//! One bar, with an ETA, for all the stages of a run.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};

/// Work is counted in steps, each times the cost in its [`super::Length`].
pub(crate) struct Progress {
    started: Instant,
    /// An estimate. A stage that was not foreseen raises it, so that it is never below `done`.
    planned: AtomicU64,
    /// That of the stages which have ended, even if they stopped early.
    done: AtomicU64,
}

/// One stage's part of a run.
#[derive(Clone)]
pub(crate) struct Share {
    pub(super) run: Arc<Progress>,
    pub(super) step_cost: u64,
}

/// At the pace so far.
fn time_left(elapsed: Duration, done: u64, planned: u64) -> Duration {
    elapsed.mul_f64(planned.saturating_sub(done) as f64 / done.max(1) as f64)
}

impl Progress {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            planned: AtomicU64::new(0),
            done: AtomicU64::new(0),
        })
    }

    pub(crate) fn plan(&self, work: u64) {
        self.planned.fetch_add(work, Relaxed);
    }
}

impl Share {
    /// The run's bar while a stage of `steps` goes on. It is cleared between stages, for their log lines.
    pub(super) fn bar(&self, steps: usize) -> ProgressBar {
        let Progress { started, planned, done } = &*self.run;
        let before = done.fetch_add(steps as u64 * self.step_cost, Relaxed);
        planned.fetch_max(done.load(Relaxed), Relaxed);

        let started = *started;
        let eta = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let left = time_left(started.elapsed(), state.pos(), state.len().unwrap_or(0));
            write!(out, "{:#}", HumanDuration(left)).ok();
        };
        let style = ProgressStyle::with_template("{msg:30} {wide_bar} {percent:>3}%  ETA {left:3}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("left", eta);
        ProgressBar::new(planned.load(Relaxed)).with_style(style).with_position(before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stage_goes_on_where_the_last_ended_and_an_unplanned_one_lengthens_the_bar() {
        let share = Share { run: Progress::new(), step_cost: 10 };
        share.run.plan(1000);
        let bars = [60, 30, 30].map(|steps| share.bar(steps));
        let spans = bars.map(|bar| (bar.position(), bar.length().unwrap()));
        assert_eq!(spans, [(0, 1000), (600, 1000), (900, 1200)]);
        assert_eq!(time_left(Duration::from_secs(30), 600, 1000), Duration::from_secs(20));
    }
}
