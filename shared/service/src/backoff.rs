use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST: Duration = Duration::from_millis(100);

/// Exponential backoff with full jitter, so that a fleet does not reconnect in step.
#[derive(Debug)]
pub struct Backoff {
    schedule: ExponentialBuilder,
    /// The longest that each coming wait may be.
    ceilings: ExponentialBackoff,
}

impl Backoff {
    /// Waits of up to `longest`.
    pub fn new(longest: Duration) -> Self {
        let schedule = ExponentialBuilder::new()
            .with_min_delay(FIRST.min(longest))
            .with_max_delay(longest)
            .without_max_times();
        Self { schedule, ceilings: schedule.build() }
    }

    /// Starts again from the shortest wait.
    pub fn reset(&mut self) {
        self.ceilings = self.schedule.build();
    }

    /// Waits for a random time, and doubles the range of the next.
    pub async fn wait(&mut self) {
        // backon's own jitter adds to a delay, which would pass `longest`.
        let ceiling = self.ceilings.next().unwrap_or(FIRST);
        tokio::time::sleep(ceiling.mul_f64(rand::random())).await;
    }
}
