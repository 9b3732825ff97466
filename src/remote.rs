//! Blocking calls to the cloud, for `side`, `results` and `bench`.

use std::time::{Duration, Instant};

use anyhow::Result;
use sidewire_model::Manifest;
use sidewire_proto::v1::ListBundlesRequest;
use sidewire_service::{Backoff, Client, CloudOptions, Connector};
use tonic::Status;

/// A script may have started the cloud on the line before.
const STARTING: Duration = Duration::from_secs(4);

pub(crate) struct Remote {
    pub(crate) runtime: tokio::runtime::Runtime,
    pub(crate) connector: Connector,
    client: Client,
    /// Whether to outlast any outage, or only a short one.
    patient: bool,
}

impl Remote {
    /// Fails if the cloud cannot be reached within [`STARTING`].
    pub(crate) fn connect(options: &CloudOptions, patient: bool) -> Result<Self> {
        let (runtime, connector) = (sidewire_service::threads(1)?, options.connector()?);
        let (started, mut backoff) = (Instant::now(), Backoff::new(STARTING / 20));
        let client = loop {
            match runtime.block_on(connector.connect()) {
                Ok(client) => break client,
                Err(_) if started.elapsed() < STARTING => runtime.block_on(backoff.wait()),
                Err(status) => return Err(connector.failure(status).into()),
            }
        };
        Ok(Self { runtime, connector, client, patient })
    }

    /// Repeats `call`, which must be safe to repeat, until it succeeds or is refused.
    pub(crate) fn call<T>(
        &self,
        call: impl AsyncFn(&mut Client) -> Result<T, Status>,
    ) -> Result<T> {
        let (started, mut backoff) = (Instant::now(), Backoff::new(Duration::from_secs(5)));
        self.runtime.block_on(async {
            loop {
                match self
                    .connector
                    .timed(call(&mut self.client.clone()))
                    .await
                    .map_err(|status| self.connector.failure(status))
                {
                    Ok(reply) => return Ok(reply),
                    Err(failure)
                        if failure.is_refusal()
                            || (!self.patient
                                && started.elapsed() > self.connector.timeout / 3) =>
                    {
                        return Err(failure.into());
                    }
                    Err(failure) => tracing::warn!("{failure}. Trying again"),
                }
                backoff.wait().await;
            }
        })
    }

    pub(crate) fn manifests(&self) -> Result<Vec<Manifest>> {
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
