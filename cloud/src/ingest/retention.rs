//! The flags for retention, in small steps between commits.
//!
//! A clock can jump either way. So a result that was stored while this process ran goes once the
//! retention has really passed, whatever its stamp. Only for earlier results, and for side rows and kept samples,
//! is a clock believed, and then never further than it can have got since the start. A step is
//! believed for side rows once it has stood for their retention, as when a late NTP set the clock.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::writer::Writer;
use crate::{
    bundles::Bundles,
    error::Result,
    store::{Expiry, Moment, Position, Shelf, SideExpiry, Store, place_before},
};

/// The store, as it was seen at some instant.
#[derive(Clone, Copy)]
struct Sighting {
    at: Instant,
    store: Moment,
}

impl Sighting {
    /// What the store's clock shows at `later`, unless it steps.
    fn clock_at(&self, later: Instant) -> i64 {
        self.store.time.saturating_add(millis(later - self.at))
    }
}

/// A clock that is off by more has stepped, and has not merely drifted.
const STEP_MS: u64 = 600_000;

pub(crate) struct Retention {
    writer: Writer,
    /// Their windows say how many of a key's side rows one sample needs.
    bundles: Bundles,
    /// The most that any has needed, so that a bundle which is withdrawn for a while loses none.
    longest_window: usize,
    results: Option<Duration>,
    side: Option<Duration>,
    kept: Option<Duration>,
    first: Option<Sighting>,
    /// The first since the clock last stepped.
    steady_since: Option<Sighting>,
    /// Oldest first, with rising positions. Only the first can be older than the retention.
    recent: VecDeque<Sighting>,
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Retention {
    pub(crate) fn new(
        writer: Writer,
        bundles: Bundles,
        results: Option<Duration>,
        side: Option<Duration>,
        kept: Option<Duration>,
    ) -> Self {
        Self {
            writer,
            bundles,
            longest_window: 1,
            results,
            side,
            kept,
            first: None,
            steady_since: None,
            recent: VecDeque::new(),
        }
    }

    /// The time between passes, if anything is ever to be deleted.
    pub(crate) fn period(&self) -> Option<Duration> {
        let shortest = self.results.into_iter().chain(self.side).chain(self.kept).min()?;
        Some((shortest / 20).clamp(Duration::from_secs(1), Duration::from_secs(3600)))
    }

    /// Deletes what has expired.
    pub(crate) async fn pass(&mut self) -> Result<()> {
        let store = self.writer.with_store(|store| store.moment()).await?;
        let latest = Sighting { at: Instant::now(), store };
        // A restore under a running cloud gives the same positions to other results.
        if self.recent.back().is_some_and(|last| last.store.position > store.position) {
            self.recent.clear();
            self.first = None;
        }
        let first = *self.first.get_or_insert(latest);
        let now = store.time.min(first.clock_at(latest.at));
        let has_stepped =
            |since: &Sighting| since.clock_at(latest.at).abs_diff(store.time) > STEP_MS;
        let steady_since = self.steady_since.filter(|since| !has_stepped(since)).unwrap_or(latest);
        self.steady_since = Some(steady_since);

        if let Some(retention) = self.results {
            let expiry = Expiry {
                through: self.position_before(latest, retention),
                by_stamp_through: first.store.position,
                stamped_before: now.saturating_sub(millis(retention)),
            };
            let mut next = Some(Position::default());
            while let Some(from) = next {
                next =
                    self.writer.with_store(move |store| store.expire_results(expiry, from)).await?;
            }
        }
        let time_before = |retention: Duration| {
            let now = if latest.at - steady_since.at >= retention { store.time } else { now };
            now.saturating_sub(millis(retention)).max(0)
        };
        if let Some(before) = self.kept.map(time_before) {
            for shelf in [Shelf::Labels, Shelf::Raw] {
                let step =
                    move |store: &mut dyn Store| store.expire_kept(shelf, &place_before(before));
                while self.writer.with_store(step).await? == shelf.step() {}
            }
        }
        if let Some(before) = self.side.map(time_before) {
            let served = self.bundles.catalog().longest_side_window();
            self.longest_window = self.longest_window.max(served);
            let expiry = SideExpiry { before, kept: self.longest_window };
            let mut next = Some(String::new());
            while let Some(from) = next {
                next =
                    self.writer.with_store(move |store| store.expire_side(expiry, &from)).await?;
            }
        }
        Ok(())
    }

    /// Remembers `latest`, and returns where the store had got to at least `age` before it.
    fn position_before(&mut self, latest: Sighting, age: Duration) -> Position {
        // A thousand sightings are enough, however short the period.
        if self.recent.back().is_none_or(|last| latest.at - last.at >= age / 1000) {
            self.recent.push_back(latest);
        }
        let old_enough = |sighting: &&Sighting| latest.at - sighting.at >= age;
        while self.recent.get(1).filter(old_enough).is_some() {
            self.recent.pop_front();
        }
        self.recent.front().filter(old_enough).map_or(Position::default(), |old| old.store.position)
    }
}
