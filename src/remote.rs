//! Blocking calls to the cloud, for the commands that are not a device.

use std::time::{Duration, Instant};

use anyhow::Result;
use sidewire_model::Manifest;
use sidewire_proto::v1::ListBundlesRequest;
use sidewire_service::{Backoff, Client, Clients, CloudOptions, Connector, Feedback};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

/// A script may have started the cloud on the line before.
const STARTING: Duration = Duration::from_secs(4);

pub(crate) struct Remote {
    pub(crate) runtime: tokio::runtime::Runtime,
    pub(crate) connector: Connector,
    clients: Clients,
    /// Whether to outlast any outage, or only a short one.
    patient: bool,
    /// Until a call has worked, a refused token is a mistake, and not one that is being renewed.
    has_worked: bool,
    /// Once it is cancelled, no call waits for long.
    pub(crate) stop: CancellationToken,
}

impl Remote {
    /// Fails if the cloud cannot be reached within [`STARTING`].
    pub(crate) fn connect(options: &CloudOptions, patient: bool) -> Result<Self> {
        let runtime = sidewire_service::threads(1)?;
        let connector = options.connector()?;
        let started = Instant::now();
        let mut backoff = Backoff::new(STARTING / 20);
        let clients = loop {
            match runtime.block_on(connector.connect_all()) {
                Ok(clients) => break clients,
                Err(_) if started.elapsed() < STARTING => runtime.block_on(backoff.wait()),
                Err(status) => return Err(connector.failure(status).into()),
            }
        };
        Ok(Self {
            runtime,
            connector,
            clients,
            patient,
            has_worked: false,
            stop: CancellationToken::new(),
        })
    }

    /// Repeats `call`, which must be safe to repeat, until it succeeds or is refused. A limit of
    /// the cloud's is waited out for as long as it takes.
    pub(crate) fn call<T>(
        &mut self,
        call: impl AsyncFn(&mut Client) -> Result<T, Status>,
    ) -> Result<T> {
        self.repeat(async |clients| call(&mut clients.sidewire).await)
    }

    /// As [`Self::call`].
    pub(crate) fn call_feedback<T>(
        &mut self,
        call: impl AsyncFn(&mut Feedback) -> Result<T, Status>,
    ) -> Result<T> {
        self.repeat(async |clients| call(&mut clients.feedback).await)
    }

    fn repeat<T>(&mut self, call: impl AsyncFn(&mut Clients) -> Result<T, Status>) -> Result<T> {
        let Self { runtime, connector, clients, patient, has_worked, stop } = self;
        let mut failing_since = Instant::now();
        let mut backoff = Backoff::new(Duration::from_secs(5));
        let mut last_complaint = String::new();
        // A token file or a certificate may have been renewed since the connection was made.
        let mut credentials_are_fresh = false;
        runtime.block_on(async {
            loop {
                let status = match connector.timed(call(clients)).await {
                    Ok(reply) => {
                        *has_worked = true;
                        return Ok(reply);
                    }
                    Err(status) => status,
                };
                let code = status.code();
                let failure = connector.failure(status);
                if code == Code::ResourceExhausted && !stop.is_cancelled() {
                    failing_since = Instant::now();
                }
                let outlasts = *patient && !stop.is_cancelled();
                let renewable = code == Code::Unauthenticated
                    && *has_worked
                    && (outlasts || !credentials_are_fresh);
                let has_time = outlasts || failing_since.elapsed() < connector.timeout / 3;
                if !has_time || (failure.is_refusal() && !renewable) {
                    return Err(failure.into());
                }
                if last_complaint != failure.to_string() {
                    tracing::warn!("{failure}. Trying again");
                    last_complaint = failure.to_string();
                }
                backoff.wait().await;
                if code != Code::ResourceExhausted
                    && let Ok(renewed) = connector.connect_all().await
                {
                    *clients = renewed;
                    credentials_are_fresh = true;
                }
            }
        })
    }

    pub(crate) fn manifests(&mut self) -> Result<Vec<Manifest>> {
        let files = self.call(async |client| {
            sidewire_service::files(client.list_bundles(ListBundlesRequest {}).await?.into_inner())
                .await
        })?;
        Ok(files
            .iter()
            .map(|(id, bytes)| Manifest::read(bytes, &format!("the cloud's bundle {id}")))
            .collect::<Result<_, _>>()?)
    }
}
