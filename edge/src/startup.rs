//! The agent's start and its end.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use axum::{Router, routing::get};
use prometheus_client::registry::Registry;
use sidewire_data::Reader;
use sidewire_service::{BadInput, Unfinished, delivery::BootId};
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    intake::{Acceptor, Intake, print_codes, print_frames},
    metrics::Metrics,
    model::Models,
    options::Options,
    output::{Offline, Printer, print_status},
    route::{Route, UplinkParts},
    spool::{self, Backlog, Inflow, SharedSpool, Spool},
};

/// Commits that wait for their deadline, at most. Past it, the input waits.
const WAITING_COMMITS: usize = 1 << 16;
/// How often the spool's files are looked at, and a bundle that could not be saved is tried again.
const UPKEEP: Duration = Duration::from_secs(2);
/// A stop waits for the lines that have been read, until none has been stored for this long.
const LAST_LINES: Duration = Duration::from_secs(8);

/// Runs until the input has ended and the spool is empty, or until a signal stops it.
pub fn run(options: Options) -> Result<()> {
    let directory = options.spool.clone().unwrap_or_default();
    if options.status {
        return Ok(print_status(&spool::read_state(&directory)?)?);
    }
    let models = Arc::new(Models::open(&options)?);
    if let (true, Some(path)) = (options.print_codes, &options.input) {
        return print_codes(path, &options, &models.current());
    }
    // The connection has a thread of its own, so it stays alive while this one syncs.
    let threads =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    if let (true, Some(path)) = (options.print_frames, &options.input) {
        let stop = threads.block_on(async { sidewire_service::shutdown_or_hang_up() })?;
        return print_frames(path, &options, &models.current(), &stop);
    }
    if options.input.is_none() && !directory.exists() {
        let cause = format!("there is no spool {} to drain, and no --input", directory.display());
        return Err(BadInput(cause).into());
    }
    let route = Route::new(&options, &models.current())?;
    let device = options.device.clone().unwrap_or_default();
    let spool = Arc::new(SharedSpool::new(Spool::open(&directory, &device)?));

    let outcome = threads.block_on(serve(options, route, models, spool));
    threads.shutdown_background();
    outcome
}

async fn serve(
    options: Options,
    route: Route,
    models: Arc<Models>,
    spool: Arc<SharedSpool>,
) -> Result<()> {
    let stop = sidewire_service::shutdown_or_hang_up()?;
    let metrics = Arc::new(Metrics::default());
    exit_if_stuck_after(stop.clone(), Arc::clone(&metrics));
    let traffic = route.traffic();
    if let Some(address) = options.metrics_listen {
        let parts =
            (Arc::clone(&metrics), Arc::clone(&spool), Arc::clone(&models), traffic.clone());
        let registry = move || {
            let (metrics, spool, models, traffic) = &parts;
            metrics.registry(spool.lock().state(), traffic, models.current().rung.k())
        };
        serve_metrics(address, options.allow_unauthenticated, registry).await?;
    }

    let boot = BootId::random();
    let (accepted, commits) = mpsc::channel(WAITING_COMMITS);
    let acceptor = Acceptor {
        spool: Arc::clone(&spool),
        boot,
        spool_max: options.spool_max.as_u64(),
        when_full: options.when_full,
        is_endless: options.follow,
        offline: options.deadline.map(|_| accepted),
        metrics: Arc::clone(&metrics),
        stop: stop.clone(),
    };
    let device = options.device.clone().unwrap_or_default();
    let printer = Mutex::new(Printer::start(device, options.probabilities, Arc::clone(&metrics))?);
    let offline = Offline {
        spool: &spool,
        printer: &printer,
        deadline: options.deadline.unwrap_or_default(),
    };
    let intake = Intake { options: options.clone(), models: Arc::clone(&models), acceptor };
    let intake = start_intake(intake, options.input.clone())?;
    let parts = UplinkParts {
        options: &options,
        boot,
        spool: &spool,
        models: &models,
        printer: &printer,
        metrics: &metrics,
    };

    let sent = tokio::select! {
        sent = route.send(parts) => sent,
        Err(error) = offline.run(commits) => Err(error),
        () = keep_up(&spool, &models) => Ok(()),
        () = stop.cancelled() => Ok(()),
    };
    // However the agent ends, what it has read from a pipe is stored first.
    stop.cancel();
    spool.announce_room();
    let taken = tokio::select! {
        Ok(taken) = intake => taken,
        () = nothing_accepted_for(LAST_LINES, &metrics) => {
            Err(anyhow!("the input did not stop, so lines that it has read may be lost"))
        }
    };

    let mut spool = spool.lock();
    let closed = spool.close();
    let state = spool.state();
    let waiting = state.depth();
    tracing::info!(
        samples = metrics.sent_samples.get(),
        payload_bytes = metrics.payload_bytes.get(),
        socket_bytes = traffic.sent(),
        waiting,
        dropped = state.dropped,
        lost = state.lost_or_destroyed(),
        "sent"
    );
    sent.and(closed).and(taken)?;
    let lost = metrics.lost_at_stop.get();
    ensure!(lost == 0, "the last {lost} samples could not be stored, and are lost");
    if waiting > 0 {
        return Err(Unfinished(format!("stopped, and {waiting} samples wait in the spool")).into());
    }
    Ok(())
}

/// The receiver gets the outcome when the input has ended.
fn start_intake(intake: Intake, path: Option<PathBuf>) -> Result<oneshot::Receiver<Result<()>>> {
    let (report, outcome) = oneshot::channel();
    let take = move || {
        let Acceptor { spool, stop, .. } = &intake.acceptor;
        let mut taken = path.as_ref().map_or(Ok(()), |path| intake.run(path));
        if let Err(error) = &taken {
            let is_empty =
                error.is::<sidewire_data::Error>() && intake.acceptor.metrics.accepted.get() == 0;
            if stop.is_cancelled() && is_empty && path.is_some_and(|path| Reader::is_pipe(&path)) {
                // The stop came before the pipe's header.
                taken = Ok(());
            } else if !stop.is_cancelled() && !spool.lock().state().waiting.is_empty() {
                tracing::warn!("{error:#}. The samples before it are still being sent");
            }
        }
        report.send(taken).ok();
        spool.set_inflow(Inflow::Ended);
    };
    std::thread::Builder::new().name("intake".into()).spawn(take)?;
    Ok(outcome)
}

/// Never returns.
async fn keep_up(spool: &SharedSpool, models: &Models) {
    let mut complained = false;
    loop {
        sleep(UPKEEP).await;
        models.save().ok();
        let kept = spool.lock().keep_in_place();
        if let (Err(error), false) = (&kept, complained) {
            tracing::error!("{error:#}. Its samples now last only as long as the agent runs");
        }
        complained = kept.is_err();
    }
}

async fn nothing_accepted_for(period: Duration, metrics: &Metrics) {
    let mut before = None;
    while before.replace(metrics.accepted.get()) != before {
        sleep(period).await;
    }
}

/// The log may share a pipe with results that nobody reads, and then any thread can block on it.
fn exit_if_stuck_after(stop: CancellationToken, metrics: Arc<Metrics>) {
    tokio::spawn(async move {
        stop.cancelled().await;
        nothing_accepted_for(2 * LAST_LINES, &metrics).await;
        std::process::exit(1);
    });
}

/// Serves `/metrics` in the background.
async fn serve_metrics(
    address: SocketAddr,
    allow_unauthenticated: bool,
    registry: impl Fn() -> Registry + Clone + Send + Sync + 'static,
) -> Result<()> {
    if !address.ip().is_loopback() && !allow_unauthenticated {
        return Err(BadInput(format!(
            "{address} is beyond loopback, and anyone could read it. Pass --allow-unauthenticated"
        ))
        .into());
    }
    let socket = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("metrics are on http://{}", socket.local_addr()?);
    let page = move || std::future::ready(sidewire_service::metrics_page(&registry()));
    tokio::spawn(axum::serve(socket, Router::new().route("/metrics", get(page))).into_future());
    Ok(())
}
