//! Accuracy, the label mix and drift, over the whole store.
//!
//! It reads results after they are stored, on a thread of its own, so it delays none and counts each once.
//! One replica follows them as they come. Any replica can make a report, from the stored segments and
//! the results since.

mod follower;
mod report;
mod segments;
mod totals;
mod watches;

use std::{sync::Arc, time::Duration};

use follower::{Closing, Follower};
pub(crate) use report::{BundleReport, DeviceReport, Figures, Point, Report};
use sidewire_data::Time;
use tokio::sync::Mutex;

use super::{reader::Reader, writer::Writer};
use crate::{
    bundles::{Bundles, Catalog},
    error::{Error, Result},
    metrics::Metrics,
    store::Store,
};

/// The metrics leave out a device that has been silent for this many milliseconds.
const SILENT_AFTER: i64 = 86_400_000;

pub(crate) struct Monitor {
    reader: Reader,
    writer: Writer,
    bundles: Bundles,
    metrics: Arc<Metrics>,
    /// Names this replica in the lease.
    holder: u64,
    /// Whoever uses it takes it out. After a failure it stays absent, and is read from the store again.
    follower: Mutex<Option<Follower>>,
}

impl Monitor {
    pub(super) fn new(
        reader: Reader,
        writer: Writer,
        bundles: Bundles,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            reader,
            writer,
            bundles,
            metrics,
            holder: rand::random(),
            follower: Mutex::default(),
        }
    }

    async fn on_its_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Store, &Catalog) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let catalog = self.bundles.catalog();
        self.reader.read(move |store| work(store, &catalog)).await
    }

    /// Returns whether this replica ended the segment.
    async fn close(&self, Closing { segment, watches }: Closing) -> Result<bool> {
        let is_ours = self.writer.swap(segment).await?;
        if is_ours {
            self.writer.swap(watches).await?;
        }
        Ok(is_ours)
    }

    async fn read_to_the_end(&self, mut known: Option<Follower>) -> Result<Follower> {
        // On a full store a segment stays open, and reports still work.
        let mut may_close = self.writer.is_working();
        loop {
            let step = move |store: &mut dyn Store, catalog: &Catalog| {
                let mut follower = Follower::current(known, store)?;
                let is_at_the_end = follower.read_on(store, catalog)?;
                let closing = if may_close { follower.closing(store)? } else { None };
                Ok((follower, is_at_the_end, closing))
            };
            let (mut follower, is_at_the_end, closing) = self.on_its_thread(step).await?;
            if let Some(closing) = closing {
                match self.close(closing).await {
                    Ok(true) => follower.start_the_next(),
                    Ok(false) => {}
                    Err(_) => may_close = false,
                }
            }
            if is_at_the_end {
                return Ok(follower);
            }
            known = Some(follower);
        }
    }

    /// A refused cursor is of another history: this replica's from before a restore, or else the segments' own.
    async fn catch_up(&self, known: Option<Follower>) -> Result<Follower> {
        let mut outcome = self.read_to_the_end(known).await;
        if let Err(Error::Invalid(_)) = outcome {
            outcome = self.read_to_the_end(None).await;
        }
        if let Err(Error::Invalid(_)) = outcome {
            self.expire(true).await?;
            outcome = self.read_to_the_end(None).await;
        }
        outcome
    }

    async fn expire(&self, at_any_age: bool) -> Result<()> {
        while let Some([first, segment]) =
            self.reader.read(move |store| follower::expiry(store, at_any_age)).await?
        {
            if !self.writer.swap(first).await? {
                break;
            }
            self.writer.swap(segment).await?;
        }
        Ok(())
    }

    /// Of the samples whose times are from `since`, up to but not including `until`.
    pub(crate) async fn report(&self, since: Option<i64>, until: Option<i64>) -> Result<Report> {
        let times = since.unwrap_or(i64::MIN)..until.unwrap_or(i64::MAX);
        let (view, drifts) = self
            .when_caught_up(|follower, catalog| {
                let readings = follower.watches.readings(catalog);
                let drifts =
                    readings.map(|reading| (reading.device.to_owned(), reading.drift)).collect();
                (follower.view(), drifts)
            })
            .await?;
        let report = move |store: &mut dyn Store, catalog: &Catalog| {
            Ok(Report::new(view.totals(&times, store, catalog)?, &drifts))
        };
        self.on_its_thread(report).await
    }

    async fn when_caught_up<T>(
        &self,
        look: impl FnOnce(&mut Follower, &Catalog) -> T,
    ) -> Result<T> {
        let mut slot = self.follower.lock().await;
        let follower = self.catch_up(slot.take()).await?;
        let seen = look(slot.insert(follower), &self.bundles.catalog());
        // On a full store, expired segments stay. A report passes over them.
        self.expire(false).await.ok();
        Ok(seen)
    }

    /// Reads the new results and sets the metrics of drift, unless another replica does. It is called every `interval`.
    pub(crate) async fn follow(&self, interval: Duration) -> Result<()> {
        let (holder, term) =
            (self.holder, interval.saturating_mul(3).min(Duration::from_secs(3600)));
        if !self.writer.with_store(move |store| store.lease("monitor", holder, term)).await? {
            self.metrics.watched_devices.set(0);
            self.metrics.drifting_devices.set(0);
            return Ok(());
        }

        let heard_since = Time::now().millis() - SILENT_AFTER;
        let of_the_heard = |follower: &mut Follower, catalog: &Catalog| {
            let heard =
                follower.watches.readings(catalog).filter(|reading| reading.seen_at >= heard_since);
            Vec::from_iter(heard.map(|reading| reading.drift))
        };
        let drifts = self.when_caught_up(of_the_heard).await?;
        self.metrics.watched_devices.set(drifts.len() as i64);
        self.metrics
            .drifting_devices
            .set(drifts.iter().filter(|&&drift| drift >= 1.0).count() as i64);
        Ok(())
    }
}
