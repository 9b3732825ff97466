//! What a device on a dear link has asked of its connection: no pings, and a longer life.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hyper::rt::{Sleep, Timer};
use hyper_util::rt::TokioTimer;
use tokio::time::sleep;

/// A reconnection costs as much as several batches, and a device that lingers sends few.
const LINGERING_AGES: u32 = 24;

#[derive(Default)]
struct Requests {
    no_pings: AtomicBool,
    lingers: AtomicBool,
}

/// One connection's. Clones share it.
///
/// hyper settles its pings before the device has spoken. So this is also the connection's timer,
/// which hyper uses for nothing else, and it stops pings by never firing.
#[derive(Clone, Default)]
pub(super) struct ConnectionPolicy(Arc<Requests>);

impl ConnectionPolicy {
    pub(super) fn stop_pings(&self) {
        self.0.no_pings.store(true, Relaxed);
    }

    pub(super) fn lengthen_life(&self) {
        self.0.lingers.store(true, Relaxed);
    }

    /// This connection's age limit, where `age` is the usual one.
    pub(super) fn lengthened(&self, age: Duration) -> Duration {
        if self.0.lingers.load(Relaxed) { age.saturating_mul(LINGERING_AGES) } else { age }
    }

    /// Returns at that limit.
    pub(super) async fn grow_old(&self, age: Duration) {
        sleep(age).await;
        sleep(self.lengthened(age) - age).await;
    }

    fn unless_stopped(&self, sleep: Pin<Box<dyn Sleep>>) -> Pin<Box<dyn Sleep>> {
        Box::pin(PingTimer { sleep, requests: Arc::clone(&self.0) })
    }
}

impl Timer for ConnectionPolicy {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.unless_stopped(TokioTimer::new().sleep(duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        self.unless_stopped(TokioTimer::new().sleep_until(deadline))
    }
}

struct PingTimer {
    sleep: Pin<Box<dyn Sleep>>,
    requests: Arc<Requests>,
}

impl Future for PingTimer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.requests.no_pings.load(Relaxed) {
            Poll::Pending
        } else {
            self.sleep.as_mut().poll(context)
        }
    }
}

impl Sleep for PingTimer {}
