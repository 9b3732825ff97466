//! `--queue`: the memory that waiting work may hold.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Result};

/// What a waiting call holds besides its samples.
const CALL_BYTES: usize = 16 << 10;

/// A share of the queue's memory. It travels with the work, so a cancelled call frees it only
/// when the work is gone. Nothing holds one while it waits for a client or for time to pass.
pub(crate) type Permit = OwnedSemaphorePermit;

#[derive(Clone)]
pub(crate) struct Queue {
    /// One permit is one KiB.
    free: Arc<Semaphore>,
    capacity_kib: usize,
    refusals: Counter,
}

impl Queue {
    pub(super) fn new(bytes: u64, refusals: Counter) -> Self {
        let capacity_kib = (bytes >> 10).clamp(1, u32::MAX.into()) as usize;
        Self { free: Arc::new(Semaphore::new(capacity_kib)), capacity_kib, refusals }
    }

    fn kib(&self, bytes: usize) -> u32 {
        bytes.div_ceil(1024).min(self.capacity_kib) as u32
    }

    /// For a call, which gets it at once or not at all.
    pub(super) fn try_acquire(&self, bytes: usize) -> Result<Permit> {
        Arc::clone(&self.free).try_acquire_many_owned(self.kib(bytes + CALL_BYTES)).map_err(|_| {
            self.refusals.inc();
            Error::Overloaded("its queue is full. Try again later")
        })
    }

    /// For a stream, which waits its turn.
    pub(super) async fn acquire(&self, bytes: usize) -> Result<Permit> {
        let permit = Arc::clone(&self.free).acquire_many_owned(self.kib(bytes)).await;
        permit.map_err(|_| Error::Stopping)
    }

    pub(super) fn holds_only(&self, permit: &Permit) -> bool {
        self.free.available_permits() + permit.num_permits() == self.capacity_kib
    }

    pub(crate) fn held_bytes(&self) -> usize {
        (self.capacity_kib - self.free.available_permits()) << 10
    }
}
