//! From flags to a running service, and back.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use sidewire_model::Runtime;
use sidewire_service::{
    BadInput, TlsPaths,
    mqtt::{Broker, Password},
};
use tokio::{runtime::Handle, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{reload::Reloader, upkeep::Upkeep};
use crate::{
    access::{Access, Credentials, RateLimit},
    bundles::{Bundles, Catalog, Loader},
    ingest::{Health, Parts, Retention, Settings, Worker, Writer},
    metrics::{Limit, Metrics},
    options::{Links, Options, Security},
    store::Address,
    transport::{
        Answering, ConnectionLimits, FeedbackService, FrameRoutes, Guard, Listener, MqttLink,
        MqttSettings, Ports, Readiness, Routers, SidewireService, Status, Streams, Tls, TlsFiles,
    },
    watched::Watched,
};

/// How long a shutdown waits for requests that are under way.
const DRAIN: Duration = Duration::from_secs(3);
/// How long it then waits for the store.
const CLOSE: Duration = Duration::from_secs(10);

/// Serves until SIGINT or SIGTERM.
pub fn run(options: Options) -> Result<()> {
    check_exposure(&options)?;
    sidewire_service::allow_many_sockets();
    let runtime = sidewire_service::threads(options.limits.threads())?;
    let outcome = runtime.block_on(serve(options));
    runtime.shutdown_timeout(DRAIN);
    outcome
}

fn check_exposure(options: &Options) -> Result<(), BadInput> {
    let Security { tokens, tls_cert, tls_client_ca, allow_unauthenticated, .. } = &options.security;
    let guarded = tokens.is_some() || tls_client_ca.is_some() || *allow_unauthenticated;
    let mut addresses = std::iter::once(options.listen).chain(options.admin_listen);
    if let Some(open) = addresses.find(|address| !address.ip().is_loopback() && !guarded) {
        return Err(BadInput(format!(
            "{open} is beyond loopback, and anyone could use it. \
             Pass --tokens or --tls-client-ca, or else --allow-unauthenticated"
        )));
    }
    if tokens.is_some() && tls_cert.is_none() && !options.listen.ip().is_loopback() {
        tracing::warn!(
            "tokens will cross the network in the clear, unless a proxy ends TLS. Pass --tls-cert"
        );
    }
    Ok(())
}

/// With client certificates alone, the admin port has no TLS in which to show one.
fn opens_metrics(admin: SocketAddr, security: &Security) -> bool {
    if security.tokens.is_some() || security.tls_client_ca.is_none() {
        return false;
    }
    let allowed = admin.ip().is_loopback() || security.allow_unauthenticated;
    if !allowed {
        tracing::warn!(
            "--admin-listen serves only the probes, since no certificate can be shown to it. \
             For /metrics, bind it to loopback, or pass --tokens or --allow-unauthenticated"
        );
    }
    allowed
}

fn open_access(security: &Security) -> Result<Access, BadInput> {
    let access = Access::new(match security.tls_client_ca {
        Some(_) => Credentials::Certificates { operators: security.tls_operator.clone() },
        None => Credentials::None,
    });
    security.tokens.as_deref().map(|path| access.load_tokens(path)).transpose()?;
    Ok(access)
}

fn open_tls(security: &Security) -> Result<Option<Arc<Tls>>, BadInput> {
    let (Some(chain), Some(key)) = (security.tls_cert.clone(), security.tls_key.clone()) else {
        return Ok(None);
    };
    let files = TlsFiles { chain, key, client_authority: security.tls_client_ca.clone() };
    Ok(Some(Arc::new(Tls::open(files)?)))
}

fn open_broker(links: &Links) -> Result<Option<MqttSettings>, BadInput> {
    let Some(url) = &links.mqtt else { return Ok(None) };
    let tls = TlsPaths {
        authority: links.mqtt_ca.clone(),
        certificate: links.mqtt_cert.clone(),
        key: links.mqtt_key.clone(),
    };
    let broker =
        Broker::new("--mqtt", url, links.mqtt_password_file.clone().map(Password::File), tls)?;
    let settings = MqttSettings {
        broker,
        filters: links.mqtt_topic.clone(),
        results_topic: links.mqtt_results.clone(),
        client_id: links.mqtt_client_id.clone(),
    };
    settings.check()?;
    Ok(Some(settings))
}

fn advise_on_sensors(catalog: &Catalog, options: &Options) {
    if catalog.current().sensor_names.is_empty() {
        return;
    }
    if options.side_max_age.is_none() {
        tracing::warn!(
            "without --side-max-age, the last code of a sensor that has died is used for ever"
        );
    }
    if options.results_retention.is_some() && options.side_retention.is_none() {
        tracing::warn!(
            "the sensors' shared codes outlive their results. Pass --side-retention to delete them"
        );
    }
}

/// Starts the core. `failed` is cancelled if one of its threads ends, as after a panic.
fn start_core(
    options: &Options,
    bundles: Bundles,
    metrics: &Arc<Metrics>,
    failed: &CancellationToken,
) -> Result<Parts> {
    let store = Address::open(&options.store, &options.store_name, options.store_ca.as_deref())?;
    let settings = Settings {
        model_threads: options.limits.threads(),
        queue_bytes: options.limits.queue.as_u64(),
        cache_bytes: options.limits.cache.as_u64(),
        most_sessions: options.limits.max_connections.get() as usize,
        side_max_age: options.side_max_age,
        side_wait: options.side_wait,
    };
    let (parts, workers) = Parts::new(&settings, bundles, || store.connect(), metrics)?;
    for Worker { name, work } in workers {
        let runtime = Handle::current();
        let alarm = failed.clone().drop_guard();
        std::thread::Builder::new().name(name.into()).spawn(move || {
            runtime.block_on(work);
            drop(alarm);
        })?;
    }
    Ok(parts)
}

async fn serve(options: Options) -> Result<()> {
    let stopping = sidewire_service::shutdown_signal()?;
    let failed = CancellationToken::new();
    let metrics = Arc::new(Metrics::default());
    let tls = open_tls(&options.security)?;
    let mqtt = open_broker(&options.links)?;
    let access = Arc::new(open_access(&options.security)?);
    let rate = Arc::new(RateLimit::new(options.limits.client_rate, metrics.refusals(Limit::Rate)));

    let runtime = Runtime::new(&options.runtime)?;
    let threads = options.limits.threads();
    let (loader, catalog) =
        Loader::open(options.models.clone(), options.retire.clone(), runtime, threads)?;
    advise_on_sensors(&catalog, &options);
    let bundles = Bundles::new(catalog);
    let core = start_core(&options, bundles.clone(), &metrics, &failed)?;
    options.links.device_keys.as_deref().map(|path| core.frames.keys.load(path)).transpose()?;

    let readiness = Readiness { writer: core.writer.clone(), stopping: stopping.clone() };
    let limits = ConnectionLimits {
        most: options.limits.max_connections.get() as usize,
        age: options.limits.max_connection_age,
        keepalive: options.limits.keepalive,
    };
    let streams = Streams {
        sessions: core.sessions,
        bundles: bundles.clone(),
        access: Arc::clone(&access),
        rate: Arc::clone(&rate),
        limits,
        stopping: stopping.clone(),
    };
    let answering =
        Answering { bundles: bundles.clone(), rate: Arc::clone(&rate), inference: core.inference };
    let service = SidewireService {
        streams: Arc::new(streams),
        answering: Arc::new(answering),
        side_rows: core.side_rows,
        results: Arc::clone(&core.results),
        bundles: bundles.clone(),
        rate: Arc::clone(&rate),
        stopping: stopping.clone(),
    };
    let feedback = FeedbackService {
        labels: core.labels,
        monitor: Arc::clone(&core.monitor),
        bundles: bundles.clone(),
        rate: Arc::clone(&rate),
    };
    let status = Status {
        readiness: readiness.clone(),
        bundles: bundles.clone(),
        fleet: core.fleet,
        monitor: Arc::clone(&core.monitor),
        queue: core.queue,
        metrics: Arc::clone(&metrics),
    };
    let ports = Ports(options.links.frame_port.as_slice().into());
    let frames = FrameRoutes {
        frames: Arc::clone(&core.frames),
        ports: ports.clone(),
        rate: Arc::clone(&rate),
        metrics: Arc::clone(&metrics),
    };
    let routers = Routers::new(service, feedback, frames, status)?;

    let retention = Retention::new(
        core.writer.clone(),
        bundles.clone(),
        options.results_retention,
        options.side_retention,
        options.label_retention,
    );
    let reloader = Reloader {
        loader,
        bundles,
        access: Arc::clone(&access),
        tokens_path: options.security.tokens.clone(),
        tokens: Watched::default(),
        tls: tls.clone(),
        certificates: Watched::default(),
        device_keys_path: options.links.device_keys.clone(),
        device_keys: Watched::default(),
        frames: Arc::clone(&core.frames),
        metrics: Arc::clone(&metrics),
    };
    let health = routers.health;
    let late_answers = core.late_answers;
    let frames = Arc::clone(&core.frames);
    let released_tags = options.links.release_tag.clone();
    Upkeep {
        reloader,
        rate,
        readiness,
        health,
        retention,
        late_answers,
        frames,
        released_tags,
        monitor: core.monitor,
        monitor_interval: options.monitor_interval,
    }
    .start()?;

    let connections = TaskTracker::new();
    let listener = |router, tls, open_metrics| {
        let refusals = metrics.refusals(Limit::Credential);
        let guard = Arc::new(Guard { router, access: Arc::clone(&access), refusals, open_metrics });
        Listener { guard, tls, limits, metrics: Arc::clone(&metrics), stopping: stopping.clone() }
    };
    if let Some(address) = options.admin_listen {
        let admin = listener(routers.admin, None, opens_metrics(address, &options.security));
        listen("probes are", address, admin, &connections)?;
    }
    listen("listening", options.listen, listener(routers.all, tls, false), &connections)?;
    if let Some(settings) = mqtt {
        let link = MqttLink {
            settings,
            ports,
            frames: core.frames,
            results: core.results,
            notes: core.notes,
            metrics: Arc::clone(&metrics),
            stopping: stopping.clone(),
        };
        connections.spawn(link.run());
    }

    let outcome = wait_for_the_end(&core.writer, &stopping, &failed).await;
    stopping.cancel();
    connections.close();
    timeout(DRAIN, connections.wait()).await.ok();
    outcome?;
    let closed = timeout(CLOSE, core.writer.with_store(|store| store.close())).await;
    closed.context("the store did not close in time")??;
    tracing::info!("stopped");
    Ok(())
}

fn listen(what: &str, address: SocketAddr, listener: Listener, tasks: &TaskTracker) -> Result<()> {
    let socket = Listener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let scheme = if listener.tls.is_some() { "https" } else { "http" };
    tracing::info!("{what} on {scheme}://{}", socket.local_addr()?);
    tasks.spawn(listener.accept(socket, tasks.clone()));
    Ok(())
}

/// A cloud that can never store again ends, so that whatever watches over it starts another.
async fn wait_for_the_end(
    writer: &Writer,
    stopping: &CancellationToken,
    failed: &CancellationToken,
) -> Result<()> {
    let mut health = writer.health.clone();
    let gone = async {
        let health = health.wait_for(|health| matches!(health, Health::Gone(_))).await;
        health.map(|health| health.clone())
    };
    tokio::select! {
        // The threads end during a stop too.
        biased;
        () = stopping.cancelled() => Ok(()),
        () = failed.cancelled() => bail!("one of the cloud's threads has failed"),
        Ok(Health::Gone(cause)) = gone => bail!(cause),
    }
}
