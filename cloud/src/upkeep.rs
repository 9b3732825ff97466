//! What runs beside the requests: health, reloading and retention.

use std::{sync::Arc, time::Duration};

use sidewire_data::Time;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
    time::sleep,
};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{Result, cloud::Cloud};

const TICK: Duration = Duration::from_secs(1);

/// On a thread of its own. With a timer always near, each wait of a network thread would set the
/// hardware clock, which in a virtual machine takes longer than an inference.
pub(crate) fn start(cloud: &Arc<Cloud>, reporter: HealthReporter) -> std::io::Result<()> {
    let (hang_up, runtime) = (signal(SignalKind::hangup())?, sidewire_service::threads(1)?);
    runtime.spawn(report_health(Arc::clone(cloud), reporter));
    runtime.spawn(retain(Arc::clone(cloud)));
    let watching = watch(Arc::clone(cloud), hang_up);
    std::thread::Builder::new()
        .name("upkeep".into())
        .spawn(move || runtime.block_on(watching))
        .map(drop)
}

async fn watch(cloud: Arc<Cloud>, mut hang_up: Signal) {
    let mut tokens_read = None;
    loop {
        tokio::time::timeout(TICK, hang_up.recv()).await.ok();
        let cloud = Arc::clone(&cloud);
        tokens_read =
            spawn_blocking(move || reload(&cloud, tokens_read)).await.unwrap_or(tokens_read);
    }
}

async fn report_health(cloud: Arc<Cloud>, reporter: HealthReporter) {
    let mut reported = None;
    loop {
        let status =
            if cloud.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing };
        if reported.replace(status) != Some(status) {
            for service in ["", "sidewire.v1.Sidewire", "inference.GRPCInferenceService"] {
                reporter.set_service_status(service, status).await;
            }
        }
        sleep(TICK / 2).await;
        cloud.writer.with_store(|store| store.probe()).await.ok();
    }
}

/// Reloads what has changed, and returns the time of the tokens file.
fn reload(
    cloud: &Cloud,
    tokens_read: Option<std::time::SystemTime>,
) -> Option<std::time::SystemTime> {
    let modified = cloud
        .options
        .security
        .tokens
        .as_ref()
        .and_then(|path| path.metadata().ok()?.modified().ok());
    let tokens = (modified != tokens_read).then(|| cloud.access.read_tokens().err()).flatten();
    let bundles = cloud.registry.reload().into_iter().map(|(_, error)| error.to_string());
    for failure in bundles.chain(tokens.map(|error| error.to_string())) {
        tracing::error!("not reloaded, so nothing changes: {failure}");
        cloud.metrics.reload_failures.inc();
    }
    cloud.access.forget_idle_clients();
    modified
}

async fn retain(cloud: Arc<Cloud>) {
    let (results, side) = (cloud.options.results_retention, cloud.options.side_retention);
    let Some(shortest) = results.into_iter().chain(side).min() else { return };
    let cutoff = |age: Duration| {
        Time::now().millis().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)).max(0)
    };
    loop {
        // In small steps, so that results are stored in between.
        let pass = async {
            if let Some(before) = results.map(cutoff) {
                while cloud.writer.with_store(move |store| store.expire_results(before)).await? {}
            }
            let mut from = Some(String::new());
            while let (Some(before), Some(start)) = (side.map(cutoff), from) {
                from =
                    cloud.writer.with_store(move |store| store.expire_side(before, &start)).await?;
            }
            Result::<()>::Ok(())
        };
        if let Err(error) = pass.await {
            tracing::warn!("retention waits: {error}");
        }
        sleep((shortest / 20).clamp(TICK, 3600 * TICK)).await;
    }
}
