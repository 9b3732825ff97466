//! What runs beside the requests: health, reloading, retention, late answers and the monitor.

use std::{sync::Arc, time::Duration};

use sidewire_model::frame::Tag;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::reload::Reloader;
use crate::{
    access::RateLimit,
    bundles::Bundles,
    ingest::{Frames, LateAnswers, Monitor, Retention},
    transport::{HealthReport, Readiness},
};

const TICK: Duration = Duration::from_secs(1);
/// How often to look for samples that other replicas have rejected or held, and this one can answer.
const LATE_ANSWERS: Duration = Duration::from_secs(10);

pub(super) struct Upkeep {
    pub(super) reloader: Reloader,
    pub(super) rate: Arc<RateLimit>,
    pub(super) readiness: Readiness,
    pub(super) health: HealthReport,
    pub(super) retention: Retention,
    pub(super) late_answers: LateAnswers,
    pub(super) frames: Arc<Frames>,
    pub(super) released_tags: Vec<Tag>,
    pub(super) monitor: Arc<Monitor>,
    pub(super) monitor_interval: Duration,
}

impl Upkeep {
    /// On a thread of its own. With a timer always near, each wait of a network thread would set
    /// the hardware clock, which in a virtual machine takes longer than an inference.
    pub(super) fn start(self) -> std::io::Result<()> {
        let hang_up = signal(SignalKind::hangup())?;
        let runtime = sidewire_service::threads(1)?;
        let stopping = self.readiness.stopping.clone();
        runtime.spawn(report_health(self.readiness, self.health));
        runtime.spawn(stopping.clone().run_until_cancelled_owned(retain(self.retention)));
        let following = follow_results(self.monitor, self.monitor_interval);
        runtime.spawn(stopping.clone().run_until_cancelled_owned(following));
        let late = answer_late(
            self.late_answers,
            self.frames,
            self.released_tags,
            self.reloader.bundles.clone(),
        );
        runtime.spawn(stopping.run_until_cancelled_owned(late));
        let watching = watch_files(self.reloader, self.rate, hang_up);
        let thread = std::thread::Builder::new().name("upkeep".into());
        thread.spawn(move || runtime.block_on(watching)).map(drop)
    }
}

async fn watch_files(mut reloader: Reloader, rate: Arc<RateLimit>, mut hang_up: Signal) {
    loop {
        if let Ok(Some(())) = timeout(TICK, hang_up.recv()).await {
            reloader.forget();
        }
        let reloading = spawn_blocking(move || {
            reloader.reload();
            reloader
        });
        let Ok(same) = reloading.await else {
            // Tokens could no longer be revoked.
            std::process::abort()
        };
        reloader = same;
        rate.forget_idle_clients();
    }
}

async fn report_health(readiness: Readiness, mut health: HealthReport) {
    while !readiness.stopping.is_cancelled() {
        readiness.writer.probe().await.ok();
        health.set_ready(readiness.is_ready()).await;
        timeout(TICK / 2, readiness.stopping.cancelled()).await.ok();
    }
    health.set_ready(false).await;
}

async fn retain(mut retention: Retention) {
    let Some(period) = retention.period() else { return };
    loop {
        let outcome = retention.pass().await;
        if let Err(error) = &outcome {
            tracing::warn!("retention waits: {error}");
        }
        sleep(if outcome.is_ok() { period } else { period.min(30 * TICK) }).await;
    }
}

async fn follow_results(monitor: Arc<Monitor>, interval: Duration) {
    while !interval.is_zero() {
        if let Err(error) = monitor.follow(interval).await {
            tracing::debug!("the monitor waits: {error}");
        }
        sleep(interval).await;
    }
}

async fn answer_late(
    late_answers: LateAnswers,
    frames: Arc<Frames>,
    released_tags: Vec<Tag>,
    bundles: Bundles,
) {
    let mut catalogs = bundles.subscribe();
    loop {
        if let Err(error) = late_answers.catch_up().await.and(frames.catch_up(&released_tags).await)
        {
            tracing::debug!("late answers wait: {error}");
        }
        timeout(LATE_ANSWERS, catalogs.changed()).await.ok();
    }
}
