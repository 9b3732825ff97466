//! `--client-rate`.
//!
//! A request can be larger than a second's allowance, and cannot be split. It is let in, and its
//! client then waits until it is paid for. Limiters that only refuse cannot do that.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{Arc, Mutex},
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;
use sidewire_service::lock;
use tokio::time::{Instant, sleep_until};

use super::gate::Caller;
use crate::error::{Error, Result};

/// A client that has been idle may use this much of its allowance at once.
const BURST: Duration = Duration::from_secs(1);

pub(crate) struct RateLimit {
    a_second: Option<NonZeroU32>,
    /// For each client, when all that it has been let in with is paid for.
    paid_at: Mutex<HashMap<Arc<str>, Instant>>,
    refusals: Counter,
}

impl RateLimit {
    pub(crate) fn new(a_second: Option<NonZeroU32>, refusals: Counter) -> Self {
        Self { a_second, paid_at: Mutex::default(), refusals }
    }

    /// The most samples that a client can send without running into debt.
    pub(crate) fn burst(&self) -> usize {
        self.a_second.map_or(usize::MAX, |rate| rate.get() as usize)
    }

    /// Charges for `count` samples, rows or calls, or else says when that will be possible.
    fn try_charge(&self, caller: &Caller, count: usize) -> Result<(), Instant> {
        let Some(rate) = self.a_second else { return Ok(()) };
        let cost = Duration::from_secs(count.max(1) as u64) / rate.get();
        let now = Instant::now();
        let mut clients = lock(&self.paid_at);
        let paid_at = clients.entry(Arc::clone(&caller.name)).or_insert(now);
        let start = now.max(*paid_at);
        let allowed_at = start + cost.min(BURST) - BURST;
        if allowed_at > now {
            self.refusals.inc();
            return Err(allowed_at);
        }
        *paid_at = start + cost;
        Ok(())
    }

    /// For a call, which is refused past the limit.
    pub(crate) fn charge(&self, caller: &Caller, count: usize) -> Result<()> {
        self.try_charge(caller, count)
            .map_err(|_| Error::Overloaded("this client is past its rate limit"))
    }

    /// For a stream, which is slowed.
    pub(crate) async fn pace(&self, caller: &Caller, count: usize) {
        while let Err(allowed_at) = self.try_charge(caller, count) {
            sleep_until(allowed_at).await;
        }
    }

    pub(crate) fn forget_idle_clients(&self) {
        let now = Instant::now();
        lock(&self.paid_at).retain(|_, paid_at| *paid_at > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::{Access, Credentials, Need, Peer};

    #[tokio::test(start_paused = true)]
    async fn a_large_request_is_paid_for_in_full() {
        let peer = Peer { address: "client".into(), certificate: None };
        let caller = Access::new(Credentials::None).admit(&peer, None, Need::AnyRight).unwrap();
        let limit = RateLimit::new(NonZeroU32::new(100), Counter::default());
        let started = Instant::now();
        limit.charge(&caller, 5000).unwrap();
        assert!(limit.charge(&caller, 1).is_err());
        limit.pace(&caller, 100).await;
        assert_eq!(started.elapsed().as_secs(), 50);
    }
}
