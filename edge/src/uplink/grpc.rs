//! The gRPC stream: send from the spool, print results, release what is acknowledged.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use prost::Message as _;
use sidewire_model::{Bundle, Half};
use sidewire_proto::v1::{Down, FetchEdgeHalfRequest, Open, Up, up::Message};
use sidewire_service::{
    Backoff, BadInput, Client, Connector,
    delivery::Receipt,
    wire::{self, BatchCodec, CURRENT_BUNDLE, ReceiptReader},
};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use super::now;
use crate::{
    decisions::{MOST_BATCHES_IN_FLIGHT, Rollout, Sender, Step},
    metrics::Metrics,
    model::Models,
    output::Printer,
    spool::{Backlog, Inflow, SharedSpool},
};

/// HTTP/2's frame header and gRPC's message header.
const FRAME_BYTES: usize = 14;

/// Why a stream ended.
enum End {
    Drained,
    /// The agent needs a new hello, which can go on the same connection.
    Reopen,
    /// The cloud has asked for a new connection.
    Closed,
    /// It is time to fetch the cloud's current bundle.
    Update,
    Failed(Status),
}

pub(crate) struct GrpcUplink<'a> {
    pub(crate) connector: Connector,
    pub(crate) keepalive: Option<Duration>,
    pub(crate) lingers: bool,
    pub(crate) sends_raw: bool,
    pub(crate) backoff: Backoff,
    pub(crate) sender: Sender,
    pub(crate) rollout: Rollout,
    pub(crate) spool: &'a SharedSpool,
    pub(crate) models: &'a Models,
    pub(crate) printer: &'a Mutex<Printer>,
    pub(crate) metrics: &'a Metrics,
    /// A failure is logged only when it differs from this.
    pub(crate) last_complaint: String,
}

/// One stream's two directions.
struct Link {
    epoch: u64,
    outbound: mpsc::Sender<Up>,
    batches: BatchCodec,
    /// Whether the cloud has offered to read packed batches.
    packs: bool,
    receipts: ReceiptReader,
}

impl GrpcUplink<'_> {
    /// Runs until the input has ended and the spool is empty.
    pub(crate) async fn run(mut self) -> Result<()> {
        while !self.spool.is_drained() {
            let failure = match self.connector.connect().await {
                Ok(client) => self.use_connection(client).await?,
                Err(status) => Some(status),
            };
            if let Some(status) = failure {
                self.complain(status)?;
            }
            tokio::select! {
                () = self.backoff.wait() => {}
                () = self.spool.drained() => {}
            }
        }
        Ok(())
    }

    /// Returns the failure that ended the connection, if one did.
    async fn use_connection(&mut self, mut client: Client) -> Result<Option<Status>> {
        loop {
            let end = self.stream(&mut client).await;
            self.sender.disconnected(&mut *self.spool.lock());
            self.metrics.connected.set(0);
            match end? {
                End::Drained | End::Closed => return Ok(None),
                End::Reopen => {}
                End::Update => _ = self.update(&mut client).await,
                End::Failed(status) if status.code() == Code::FailedPrecondition => {
                    let current = status.metadata().get(CURRENT_BUNDLE);
                    self.rollout.hear(current.and_then(|id| id.to_str().ok()?.parse().ok()));
                    let due = self.fetch_at().is_some_and(|at| at <= Instant::now());
                    if !(due && self.update(&mut client).await) {
                        return Ok(Some(status));
                    }
                }
                End::Failed(status) => return Ok(Some(status)),
            }
        }
    }

    /// Fails if the cloud has refused, and nothing more can come from the input.
    fn complain(&mut self, status: Status) -> Result<()> {
        let own = self.models.current().origin.bundle;
        let may_update =
            status.code() == Code::FailedPrecondition && self.rollout.has_hope(own, Instant::now());
        let failure = self.connector.failure(status);
        if failure.is_refusal() && !may_update && self.spool.inflow() != Inflow::Open {
            return Err(failure).context("refused, and the spool keeps every sample");
        }
        self.metrics.reconnects.inc();
        if self.last_complaint != failure.to_string() {
            tracing::warn!("{failure}. Samples wait in the spool, and the agent keeps trying");
            self.last_complaint = failure.to_string();
        }
        Ok(())
    }

    fn fetch_at(&self) -> Option<Instant> {
        self.rollout.fetch_at(self.models.current().origin.bundle, Instant::now())
    }

    async fn fetch(&self, client: &mut Client) -> Result<Bundle> {
        if let Some(bundle) = self.rollout.current().and_then(|id| self.models.at_hand(id)) {
            return Ok(bundle);
        }
        let files = async {
            let mut request = tonic::Request::new(FetchEdgeHalfRequest {});
            if let Some(name) = self.models.sensor() {
                request.metadata_mut().insert_bin(
                    wire::SENSOR,
                    tonic::metadata::MetadataValue::from_bytes(name.as_bytes()),
                );
            }
            let parts = self.connector.timed(client.fetch_edge_half(request)).await?;
            sidewire_service::files(parts.into_inner()).await
        };
        let files = files.await.map_err(|status| self.connector.failure(status))?;
        Ok(Bundle::from_files(files, Half::Edge, "the cloud's bundle")?)
    }

    /// Returns whether the agent has switched bundles.
    async fn update(&mut self, client: &mut Client) -> bool {
        let bundle = match self.fetch(client).await {
            Ok(bundle) if bundle.id() != self.models.current().origin.bundle => bundle,
            other => {
                let cause =
                    other.map_or_else(|error| format!("{error:#}"), |_| "another came".into());
                tracing::warn!("cannot fetch the current bundle, and will try again: {cause}");
                self.rollout.failed(Instant::now());
                return false;
            }
        };
        let id = bundle.id();
        let switched = self.models.switch_to(bundle);
        match &switched {
            Ok(()) => self.rollout.switched(),
            Err(error)
                if matches!(error.downcast_ref(), Some(sidewire_model::Error::Runtime(_))) =>
            {
                tracing::warn!("cannot load the current bundle, and will try again: {error:#}");
                self.rollout.failed(Instant::now());
            }
            Err(error) => {
                tracing::error!("not switching bundles: {error:#}");
                self.rollout.declined(id, Instant::now());
            }
        }
        switched.is_ok()
    }

    async fn stream(&mut self, client: &mut Client) -> Result<End> {
        let model = self.models.current();
        let k = model.rung.k() as u32;
        let hello = self.sender.hello(self.spool.lock().state(), model.origin, k, now());
        let (outbound, requests) = mpsc::channel(2 * MOST_BATCHES_IN_FLIGHT);
        let keepalive = Some(self.keepalive.map_or(0, |period| period.as_millis() as u64));
        let open = Open { keepalive, lingers: self.lingers, ..wire::write_hello(&hello) };
        // Queued before the call is awaited: the cloud answers only once it has this.
        outbound.try_send(Up { message: Some(Message::Open(open)) }).ok();
        let mut link = Link {
            epoch: hello.source.epoch,
            outbound,
            batches: BatchCodec::new(&hello),
            packs: false,
            receipts: ReceiptReader::default(),
        };
        let mut inbound =
            match self.connector.timed(client.stream(ReceiverStream::new(requests))).await {
                Ok(response) => response.into_inner(),
                Err(status) => return Ok(End::Failed(status)),
            };

        loop {
            let wake_at = match self.send_what_is_due(&mut link)? {
                Continue(wake_at) => wake_at,
                Break(end) => return Ok(end),
            };
            tokio::select! {
                biased;
                down = inbound.message() => match down {
                    Ok(Some(down)) => self.receive(&mut link, down).await?,
                    Ok(None) => return Ok(End::Closed),
                    Err(status) => return Ok(End::Failed(status)),
                },
                () = self.spool.changed() => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
    }

    /// Returns when to call it again if nothing else happens, or else why the stream is over.
    fn send_what_is_due(&mut self, link: &mut Link) -> Result<ControlFlow<End, Option<Instant>>> {
        loop {
            let inflow = self.spool.inflow();
            let fetch_at = self.fetch_at();
            let now = now();
            // An update waits for what is in flight, and nothing more is sent meanwhile.
            let updating = fetch_at.is_some_and(|at| at <= now.instant);
            let mut spool = self.spool.lock();
            let state = spool.state();
            if state.in_flight.is_empty() {
                if updating {
                    return Ok(Break(End::Update));
                }
                if inflow == Inflow::Ended && state.waiting.is_empty() {
                    return Ok(Break(End::Drained));
                }
            }
            if inflow != Inflow::Open
                && self.metrics.connected.get() == 1
                && let Some(bundle) = self.sender.stuck_on(state)
            {
                let count = state.depth();
                let cause =
                    format!("the cloud has not loaded the bundle {bundle} for {count} samples");
                return Err(BadInput(cause)).context("refused, and the spool keeps every sample");
            }

            self.sender.note_traffic(self.connector.traffic.sent(), now.instant);
            let step = if updating {
                self.sender.await_replies(now.instant)
            } else {
                self.sender.next(&mut *spool, inflow != Inflow::Open, now)?
            };
            match step {
                Step::Send(batch) => {
                    let message = match link.packs {
                        true => link.batches.write_packed(&batch),
                        false => link.batches.write(&batch),
                    };
                    let up = Up { message: Some(Message::Batch(message)) };
                    self.sender.spend(up.encoded_len() + FRAME_BYTES, now.instant);
                    self.metrics.sent(batch.count(), batch.codes.bytes.len(), batch.codes.k);
                    // If the stream has gone, its other half says why.
                    link.outbound.try_send(up).ok();
                }
                Step::Wait(until) => {
                    return Ok(Continue(
                        until.into_iter().chain(fetch_at.filter(|_| !updating)).min(),
                    ));
                }
                Step::Reopen => return Ok(Break(End::Reopen)),
                Step::TimedOut => {
                    let status = Status::deadline_exceeded("it did not acknowledge in time");
                    return Ok(Break(End::Failed(status)));
                }
            }
        }
    }

    async fn receive(&mut self, link: &mut Link, down: Down) -> Result<()> {
        if let Some(welcome) = wire::read_welcome(&down) {
            link.packs = down.welcome.as_ref().is_some_and(|welcome| welcome.reads_packed);
            if self.sends_raw && down.welcome.as_ref().is_some_and(|welcome| !welcome.stores_raw) {
                tracing::warn!("this cloud is too old to store raw samples, and passes over them");
            }
            let mut spool = self.spool.lock();
            self.sender.welcomed(&mut *spool, &welcome, now());
            if spool.state().waiting.is_empty() {
                self.backoff.reset();
            }
            drop(spool);
            tracing::info!("connected, with the bundle {}", self.models.current().origin.bundle);
            self.metrics.connected.set(1);
            self.last_complaint.clear();
        }
        if let Some(news) = wire::read_news(&down) {
            self.sender.hear(&news);
            self.rollout.hear(Some(news.current));
        }

        let sent = |seq| {
            let batch = self.sender.in_flight(seq)?;
            Some((batch.origin.bundle, batch.times[(seq - batch.first_seq) as usize]))
        };
        let receipt = link.receipts.read(down, sent).map_err(anyhow::Error::msg);
        let Some(mut receipt) = receipt.context("the cloud")? else { return Ok(()) };

        // Printed before they are released, so that a crash repeats a line and does not lose it.
        let mut printer = self.printer.lock().await;
        self.add_lines(&mut printer, &mut receipt, link.epoch)?;
        printer.flush().await;
        for latency in self.sender.acknowledged(&mut *self.spool.lock(), &receipt, Instant::now()) {
            self.metrics.ack_seconds.observe(latency.as_secs_f64());
        }
        self.spool.announce_room();
        self.backoff.reset();
        Ok(())
    }

    fn add_lines(&self, printer: &mut Printer, receipt: &mut Receipt, sent_as: u64) -> Result<()> {
        let device = printer.device();
        for mut answers in std::mem::take(&mut receipt.answers) {
            if answers.is_rejected() {
                let count = answers.each.len();
                tracing::warn!(
                    "{count} samples from number {} are stored as rejected: {}",
                    answers.first_seq,
                    answers.reason
                );
            } else if answers.labels.is_empty()
                && let Some(legend) = self.spool.lock().legend(answers.bundle)
            {
                answers.labels = Arc::clone(&legend.labels);
            }
            for seq in answers.seqs() {
                let batch = self.sender.in_flight(seq);
                let batch = batch
                    .with_context(|| format!("the cloud answered {seq}, which was not due"))?;
                let sample = batch.sample((seq - batch.first_seq) as usize, &device);
                printer.add(sample, receipt.epoch_of(seq, sent_as), &answers)?;
            }
        }
        Ok(())
    }
}
