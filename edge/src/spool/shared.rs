//! The spool between the thread that fills it and the task that drains it.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sidewire_service::lock;
use tokio::sync::Notify;

use super::storage::{Backlog, Spool};

/// Whether more samples are to come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inflow {
    Open,
    /// A file has more, but not until some are sent.
    Blocked,
    Ended,
}

pub(crate) struct SharedSpool {
    spool: Mutex<Spool>,
    inflow: Mutex<Inflow>,
    /// The spool has let samples go.
    freed: Condvar,
    /// The spool has new samples, or the inflow has changed.
    changed: Notify,
}

impl SharedSpool {
    pub(crate) fn new(spool: Spool) -> Self {
        Self {
            spool: Mutex::new(spool),
            inflow: Mutex::new(Inflow::Open),
            freed: Condvar::new(),
            changed: Notify::new(),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Spool> {
        lock(&self.spool)
    }

    pub(crate) fn inflow(&self) -> Inflow {
        *lock(&self.inflow)
    }

    /// Also tells the uplink of new samples.
    pub(crate) fn set_inflow(&self, inflow: Inflow) {
        *lock(&self.inflow) = inflow;
        self.changed.notify_one();
    }

    /// Whether the input has ended and no sample waits.
    pub(crate) fn is_drained(&self) -> bool {
        self.inflow() == Inflow::Ended && self.lock().state().waiting.is_empty()
    }

    /// Returns once it is.
    pub(crate) async fn drained(&self) {
        while !self.is_drained() {
            self.changed().await;
        }
    }

    /// Returns after the next [`Self::set_inflow`], or at once if there was one since the last call.
    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }

    pub(crate) fn announce_room(&self) {
        self.freed.notify_all();
    }

    /// Unlocks the spool until [`Self::announce_room`], or for `longest`.
    pub(crate) fn wait_for_room<'a>(
        &self,
        spool: MutexGuard<'a, Spool>,
        longest: Duration,
    ) -> MutexGuard<'a, Spool> {
        let (spool, _) =
            self.freed.wait_timeout(spool, longest).unwrap_or_else(PoisonError::into_inner);
        spool
    }
}
