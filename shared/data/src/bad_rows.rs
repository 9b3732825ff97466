//! What happens at a row that cannot be read.

use crate::error::{Error, Result};

/// Each skipped row is logged up to this many, and ever fewer after that.
const LOGGED: u64 = 100;

/// What happens at a row that cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum BadRows {
    /// Name the row and stop
    Stop,
    /// Report the row, count it and go on
    Skip,
}

/// Applies [`BadRows`] to one input, and reports the count when it is dropped.
#[derive(Debug)]
pub struct BadRowCount {
    input: String,
    policy: BadRows,
    skipped: u64,
}

impl BadRowCount {
    pub(crate) fn new(input: &str, policy: BadRows) -> Self {
        Self { input: input.to_owned(), policy, skipped: 0 }
    }

    /// Passes over the row that `error` is about, or returns the error. One that no later row can
    /// follow, such as a cut archive, is never passed over.
    pub fn pass(&mut self, error: Error) -> Result<()> {
        if error.ends_input() {
            return Err(error);
        }
        if self.policy == BadRows::Stop {
            return Err(error.advise("--bad-rows skip passes over such rows"));
        }
        self.skipped += 1;
        if self.skipped <= LOGGED {
            tracing::warn!("skipped {error}");
        } else if self.skipped.is_power_of_two() {
            tracing::warn!("skipped {error} ({} so far)", self.skipped);
        }
        Ok(())
    }
}

impl Drop for BadRowCount {
    fn drop(&mut self) {
        if self.skipped > 0 {
            tracing::warn!("{}: {} bad rows were passed over", self.input, self.skipped);
        }
    }
}
