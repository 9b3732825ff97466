//! The service's parts, its start and its shutdown.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use sidewire_model::Runtime;
use sidewire_service::BadInput;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Options,
    access::{Access, Caller},
    engine::{Engine, Room},
    fleet::Fleet,
    listener::Listener,
    metrics::Metrics,
    registry::Registry,
    routes,
    sides::Sides,
    store::{Address, Store},
    tls, upkeep,
    writer::Writer,
};

/// How long a shutdown waits for requests that are under way.
const DRAIN: Duration = Duration::from_secs(3);

pub(crate) struct Cloud {
    pub(crate) options: Options,
    pub(crate) access: Access,
    pub(crate) registry: Registry,
    pub(crate) engine: Engine,
    pub(crate) writer: Writer,
    /// Reads results, on a blocking thread.
    pub(crate) reader: Mutex<Box<dyn Store>>,
    pub(crate) fleet: Fleet,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) stopping: CancellationToken,
}

impl Cloud {
    pub(crate) fn is_ready(&self) -> bool {
        *self.writer.healthy.borrow() && !self.stopping.is_cancelled()
    }

    /// Room in the queue for a call of `count` samples, if the caller's rate allows it.
    pub(crate) fn admit(&self, caller: &Caller, count: usize, bytes: usize) -> crate::Result<Room> {
        self.access.charge(caller, count).inspect_err(|_| self.metrics.refuse("rate"))?;
        self.engine.try_room(bytes).inspect_err(|_| self.metrics.refuse("queue"))
    }

    fn start(options: Options, stopping: CancellationToken) -> anyhow::Result<Self> {
        let (access, threads) = (Access::new(&options)?, options.limits.threads());
        let registry =
            Registry::open(options.models.clone(), Runtime::new(&options.runtime)?, threads)?;
        let address = Address::open(&options.store, &options.store_name)?;
        let metrics = Arc::new(Metrics::default());
        let sides = Arc::new(Sides::new(&options, Arc::clone(&metrics)));
        Ok(Self {
            writer: Writer::start(address.connect()?, Arc::clone(&sides), Arc::clone(&metrics))?,
            engine: Engine::start(&address, &sides, &options.limits)?,
            reader: Mutex::new(address.connect()?),
            fleet: Fleet::new(options.limits.max_connections.get() as usize),
            options,
            access,
            registry,
            metrics,
            stopping,
        })
    }
}

/// Serves until SIGINT or SIGTERM.
pub fn run(options: Options) -> anyhow::Result<()> {
    let security = &options.security;
    let guarded = security.tokens.is_some()
        || security.tls_client_ca.is_some()
        || security.allow_unauthenticated;
    if let Some(open) = std::iter::once(options.listen)
        .chain(options.admin_listen)
        .find(|at| !at.ip().is_loopback() && !guarded)
    {
        let advice = "Pass --tokens or --tls-client-ca, or else --allow-unauthenticated";
        return Err(BadInput(format!(
            "{open} is beyond loopback, and anyone could use it. {advice}"
        ))
        .into());
    }
    if security.tokens.is_some()
        && security.tls_cert.is_none()
        && !options.listen.ip().is_loopback()
    {
        tracing::warn!(
            "tokens will cross the network in the clear, unless a proxy ends TLS. Pass --tls-cert"
        );
    }
    sidewire_service::allow_many_sockets();
    let runtime = sidewire_service::threads(options.limits.threads())?;
    let outcome = runtime.block_on(serve(options));
    runtime.shutdown_timeout(DRAIN);
    outcome
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let tls = tls::acceptor(&options.security)?;
    let cloud = Arc::new(Cloud::start(options, sidewire_service::shutdown_signal()?)?);
    let (reporter, health) = tonic_health::server::health_reporter();
    upkeep::start(&cloud, reporter)?;
    let (admin, all) = routes::routers(&cloud, health)?;
    let connections = TaskTracker::new();
    let admin = cloud.options.admin_listen.map(|address| ("probes are", address, admin, None));
    for (what, address, router, tls) in
        admin.into_iter().chain([("listening", cloud.options.listen, all, tls)])
    {
        let socket: TcpListener =
            Listener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!(
            "{what} on {}://{}",
            if tls.is_some() { "https" } else { "http" },
            socket.local_addr()?
        );
        connections.spawn(
            Listener { cloud: Arc::clone(&cloud), router, tls }.accept(socket, connections.clone()),
        );
    }
    cloud.stopping.cancelled().await;
    connections.close();
    tokio::time::timeout(DRAIN, connections.wait()).await.ok();
    cloud.writer.close().await;
    tracing::info!("stopped");
    Ok(())
}
