//! Connections: their number, age, keepalive and end.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use sidewire_service::{Counted, tls_advice};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    guard::Guard,
    policy::ConnectionPolicy,
    tls::{self, Tls},
};
use crate::{
    access::Peer,
    metrics::{Limit, Metrics},
};

/// How long a new connection may stay silent.
const GREETING: Duration = Duration::from_secs(20);
/// Calls under way on one connection.
const CALLS: u32 = 128;
/// The most that a client can send ahead of what has been read, on one connection.
const WINDOW: u32 = 1 << 19;
/// The failed handshakes that are all logged. After them, ever fewer are.
const LOGGED_HANDSHAKES: u64 = 16;

#[derive(Clone, Copy)]
pub(crate) struct ConnectionLimits {
    pub(crate) most: usize,
    pub(crate) age: Duration,
    pub(crate) keepalive: Duration,
}

impl ConnectionLimits {
    /// With jitter, so that a fleet does not return at once.
    pub(super) fn jittered_age(self) -> Duration {
        self.age.mul_f64(rand::random_range(0.75..1.0))
    }
}

pub(crate) struct Listener {
    pub(crate) guard: Arc<Guard>,
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) limits: ConnectionLimits,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) stopping: CancellationToken,
}

impl Listener {
    /// The long backlog is for a fleet that reconnects at once.
    pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    }

    pub(crate) async fn accept(self, socket: TcpListener, connections: TaskTracker) {
        let places = Arc::new(Semaphore::new(self.limits.most));
        let this = Arc::new(self);
        while let Some(accepted) = this.stopping.run_until_cancelled(socket.accept()).await {
            let (socket, address) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(200)).await;
                    continue;
                }
            };
            let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
                this.metrics.refusals(Limit::Connections).inc();
                continue;
            };
            let this = Arc::clone(&this);
            connections.spawn(async move {
                this.metrics.connections.inc();
                if let Err(error) = this.greet(socket, address).await {
                    tracing::debug!("the connection from {address} failed: {error}");
                }
                this.metrics.connections.dec();
                drop(place);
            });
        }
    }

    async fn greet(&self, socket: TcpStream, from: SocketAddr) -> io::Result<()> {
        socket.set_nodelay(true)?;
        timeout(GREETING, socket.readable()).await??;
        let socket = Counted(socket, self.metrics.traffic.clone());
        let address = from.ip().to_string().into();
        // Boxed, so that a connection does not carry the state of both kinds.
        let Some(tls) = &self.tls else {
            return Box::pin(self.serve(socket, Peer { address, certificate: None })).await;
        };
        match timeout(GREETING, Box::pin(tls.acceptor().accept(socket).into_fallible())).await? {
            Ok(socket) => {
                tls::check_unexpired(socket.get_ref().1)?;
                let certificate = tls::common_name(socket.get_ref().1);
                Box::pin(self.serve(socket, Peer { address, certificate })).await
            }
            Err((error, socket)) => Box::pin(self.turn_away(socket, from, error)).await,
        }
    }

    /// Reports a failed handshake, and lets the client read the alert that says why.
    async fn turn_away(
        &self,
        mut socket: Counted<TcpStream>,
        from: SocketAddr,
        error: io::Error,
    ) -> io::Result<()> {
        // Anything else is a client that went away, as a load balancer's check does.
        if error.kind() != io::ErrorKind::InvalidData {
            return Err(error);
        }
        let failures = self.metrics.handshake_failures.inc() + 1;
        if failures <= LOGGED_HANDSHAKES || failures.is_power_of_two() {
            let advice = tls_advice(&error.to_string()).map(|advice| format!(". {advice}"));
            tracing::warn!("TLS with {from} failed: {error}{}", advice.unwrap_or_default());
        }
        // To close with bytes unread would reset the connection, and could discard the alert.
        socket.shutdown().await?;
        let mut rest = socket.take(WINDOW.into());
        timeout(Duration::from_secs(1), tokio::io::copy(&mut rest, &mut tokio::io::sink()))
            .await??;
        Ok(())
    }

    async fn serve(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
    ) -> io::Result<()> {
        let policy = ConnectionPolicy::default();
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(GREETING);
        http.http2()
            .timer(policy.clone())
            .keep_alive_interval(self.limits.keepalive)
            .keep_alive_timeout(self.limits.keepalive)
            .auto_date_header(false)
            .max_concurrent_streams(CALLS)
            .initial_stream_window_size(WINDOW / 2)
            .initial_connection_window_size(WINDOW);
        let guard = Arc::clone(&self.guard);
        let of_streams = policy.clone();
        let service = hyper::service::service_fn(move |mut request: hyper::Request<_>| {
            if request.uri().path() == "/sidewire.v1.Sidewire/Stream" {
                request.extensions_mut().insert(of_streams.clone());
            }
            guard.call(&peer, request)
        });
        let mut connection = pin!(http.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            ended = &mut connection => return ended.map_err(io::Error::other),
            () = self.stopping.cancelled() => {}
            () = policy.grow_old(self.limits.jittered_age()) => {}
        }
        // A device's stream ends by itself within the same age.
        connection.as_mut().graceful_shutdown();
        timeout(policy.lengthened(self.limits.age) / 2 + GREETING, connection)
            .await?
            .map_err(io::Error::other)
    }
}
