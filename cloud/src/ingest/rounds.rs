//! Lets a large fleet's samples through in rounds.
//!
//! A run of a head, a commit and the wake-up of a thread each cost about the same for one sample as for
//! hundreds. Work is batched only while it waits, and a fleet that sends steadily never makes it wait. So
//! with many streams open, a submission first waits a few milliseconds for others.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, MutexGuard, Notify},
    time::{Instant, sleep_until},
};

use super::fleet::Fleet;

/// A round lasts this long for each open stream, up to `LONGEST`. Below `SHORTEST`, there are no rounds.
const A_STREAM: Duration = Duration::from_micros(3);
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(30);
/// A submission of so many samples is a batch by itself.
const ENOUGH_SAMPLES: usize = 64;

pub(super) struct Rounds {
    fleet: Arc<Fleet>,
    /// When the last round ended. The first to arrive in a round holds it, and ends the round.
    last_end: Mutex<Instant>,
    ended: Notify,
}

/// Ends the round even if its first submission is dropped, as when its device hangs up.
struct Ending<'a>(&'a Notify);

/// The fields are dropped in this order.
struct Round<'a> {
    last_end: MutexGuard<'a, Instant>,
    _ending: Ending<'a>,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

impl Rounds {
    pub(super) fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, last_end: Mutex::new(Instant::now()), ended: Notify::new() }
    }

    /// Returns at the end of the round. After a quiet spell, that is at once.
    pub(super) async fn join(&self, samples: usize) {
        let length = (A_STREAM * self.fleet.streams() as u32).min(LONGEST);
        if length < SHORTEST || samples >= ENOUGH_SAMPLES {
            return;
        }
        // Made before the lock is tried, and signalled after it is let go, so no end is missed.
        let ended = self.ended.notified();
        let Ok(last_end) = self.last_end.try_lock() else { return ended.await };
        let mut round = Round { last_end, _ending: Ending(&self.ended) };
        let last_end = &mut round.last_end;
        if Instant::now() < **last_end + length {
            sleep_until(**last_end + length).await;
        }
        **last_end = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};
    use sidewire_model::BundleId;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_large_fleets_small_submissions_wait_and_none_is_left_behind() {
        let fleet = Arc::new(Fleet::new(20_000));
        let rounds = Rounds::new(Arc::clone(&fleet));
        assert!(rounds.join(1).now_or_never().is_some());

        let enter = |device: u32| fleet.enter(&device.to_string().into(), BundleId(1), 0).unwrap();
        let _streams = Vec::from_iter((0..10_000).map(enter));
        assert!(rounds.join(ENOUGH_SAMPLES).now_or_never().is_some());
        let started = Instant::now();
        join_all((0..100).map(|_| rounds.join(1))).await;
        assert_eq!(started.elapsed(), LONGEST);

        let mut first = Box::pin(rounds.join(1));
        let mut second = Box::pin(rounds.join(1));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        drop(first);
        assert!(second.now_or_never().is_some());
    }
}
