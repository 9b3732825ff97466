//! Connections: their number, age, keepalive and end.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use sidewire_service::Counted;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use crate::{access::Peer, cloud::Cloud, routes, tls};

/// How long a new connection may stay silent.
const GREETING: Duration = Duration::from_secs(20);
/// Calls under way on one connection.
const CALLS: u32 = 128;
/// The most that a client can send ahead of what has been read, on one connection.
const WINDOW: u32 = 1 << 19;

pub(crate) struct Listener {
    pub(crate) cloud: Arc<Cloud>,
    pub(crate) router: Router,
    pub(crate) tls: Option<TlsAcceptor>,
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
        let room =
            Arc::new(Semaphore::new(self.cloud.options.limits.max_connections.get() as usize));
        let this = Arc::new(self);
        while let Some(accepted) = this.cloud.stopping.run_until_cancelled(socket.accept()).await {
            match (accepted, Arc::clone(&room).try_acquire_owned()) {
                (Ok((socket, address)), Ok(place)) => {
                    let this = Arc::clone(&this);
                    connections.spawn(async move {
                        this.cloud.metrics.connections.inc();
                        if let Err(error) = this.greet(socket, address).await {
                            tracing::debug!("the connection from {address} failed: {error}");
                        }
                        this.cloud.metrics.connections.dec();
                        drop(place);
                    });
                }
                (Ok(_), Err(_)) => this.cloud.metrics.refuse("connections"),
                (Err(error), _) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }

    async fn greet(&self, socket: TcpStream, address: SocketAddr) -> io::Result<()> {
        socket.set_nodelay(true)?;
        timeout(GREETING, socket.readable()).await??;
        let (socket, address) =
            (Counted(socket, self.cloud.metrics.traffic.clone()), address.ip().to_string().into());
        // Boxed, so that a connection does not carry the state of both kinds.
        let Some(tls) = &self.tls else {
            return Box::pin(self.serve(socket, Peer { address, certificate: None })).await;
        };
        let socket = timeout(GREETING, Box::pin(tls.accept(socket))).await??;
        let certificate = tls::common_name(socket.get_ref().1);
        Box::pin(self.serve(socket, Peer { address, certificate })).await
    }

    async fn serve(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
    ) -> io::Result<()> {
        let limits = &self.cloud.options.limits;
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(GREETING);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(limits.keepalive)
            .keep_alive_timeout(limits.keepalive)
            .auto_date_header(false)
            .max_concurrent_streams(CALLS)
            .initial_stream_window_size(WINDOW / 2)
            .initial_connection_window_size(WINDOW);
        let (cloud, router) = (Arc::clone(&self.cloud), self.router.clone());
        let service = hyper::service::service_fn(move |request| {
            routes::guarded(&cloud, &router, &peer, request)
        });
        let mut connection = pin!(http.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            ended = &mut connection => return ended.map_err(io::Error::other),
            () = self.cloud.stopping.cancelled() => {}
            () = sleep(limits.age()) => {}
        }
        // A device's stream ends by itself within the same age.
        connection.as_mut().graceful_shutdown();
        timeout(limits.max_connection_age / 2 + GREETING, connection)
            .await?
            .map_err(io::Error::other)
    }
}
