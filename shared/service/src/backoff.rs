use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);

/// Exponential backoff with full jitter, so that a fleet does not reconnect in step.
#[derive(Debug)]
pub struct Backoff {
    ceiling: Duration,
    longest: Duration,
}

impl Backoff {
    /// Waits of up to `longest`.
    pub fn new(longest: Duration) -> Self {
        Self { ceiling: FIRST, longest }
    }

    /// Starts again from the shortest wait.
    pub fn reset(&mut self) {
        self.ceiling = FIRST;
    }

    /// Waits for a random time, and doubles the range of the next.
    pub async fn wait(&mut self) {
        let ceiling = self.ceiling.min(self.longest);
        self.ceiling = ceiling.saturating_mul(2);
        tokio::time::sleep(ceiling.mul_f64(rand::random())).await;
    }
}
