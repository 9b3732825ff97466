//! A device's stream. It has one submission under way at a time, and ends at the first failure,
//! so an acknowledgement can cover everything before it.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use sidewire_proto::v1::{Down, Up, up::Message};
use sidewire_service::{
    delivery::{Batch, Welcome},
    wire::{self, BatchCodec, ReceiptWriter},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use crate::{
    access::{Access, Caller, RateLimit},
    bundles::Bundles,
    error::Error,
    ingest::{Session, Sessions},
    transport::{listener::ConnectionLimits, policy::ConnectionPolicy},
};

/// A stream reads no further ahead than this.
const READ_AHEAD_BYTES: usize = 256 << 10;
/// How long a device that does not read is given to take the reason for the stream's end.
const LAST_WORD: Duration = Duration::from_secs(10);

/// It is boxed, since a channel sets room aside for 32 of them.
pub(super) type Outbound = Box<Result<Down, Status>>;

/// What every stream uses.
pub(crate) struct Streams {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) bundles: Bundles,
    pub(crate) access: Arc<Access>,
    pub(crate) rate: Arc<RateLimit>,
    pub(crate) limits: ConnectionLimits,
    pub(crate) stopping: CancellationToken,
}

struct Stream {
    shared: Arc<Streams>,
    caller: Caller,
    session: Session,
    inbound: Streaming<Up>,
    outbound: mpsc::Sender<Outbound>,
    batches: BatchCodec,
    receipts: ReceiptWriter,
    /// The number after the last sample that was read.
    read_to: u64,
    /// How long it may last.
    age: Duration,
}

impl Streams {
    /// Reads the opening message, and serves the stream in a task of its own.
    pub(super) async fn start(
        self: &Arc<Self>,
        caller: Caller,
        policy: ConnectionPolicy,
        mut inbound: Streaming<Up>,
    ) -> Result<mpsc::Receiver<Outbound>, Status> {
        let first = timeout(self.limits.keepalive, inbound.message()).await.unwrap_or(Ok(None))?;
        let Some(Up { message: Some(Message::Open(open)) }) = first else {
            return Err(Error::invalid("a stream starts with Open").into());
        };
        self.access.may_send_as(&caller, &open.device)?;
        // A device that pings sooner than the cloud would is pinged only once it has fallen silent.
        let pings_sooner =
            |millis| millis > 0 && Duration::from_millis(millis) < self.limits.keepalive;
        if open.keepalive.is_some_and(|millis| !pings_sooner(millis)) {
            policy.stop_pings();
        }
        if open.lingers {
            policy.lengthen_life();
        }
        let age = policy.lengthened(self.limits.jittered_age());
        let hello = wire::read_hello(open);
        let (session, welcome) = self.sessions.open(&hello).await?;

        let (outbound, replies) = mpsc::channel(1);
        let stream = Box::new(Stream {
            shared: Arc::clone(self),
            caller,
            session,
            inbound,
            outbound,
            batches: BatchCodec::new(&hello),
            receipts: ReceiptWriter::new(hello.reply),
            read_to: 0,
            age,
        });
        tokio::spawn(stream.run(welcome));
        Ok(replies)
    }
}

impl Stream {
    async fn run(mut self: Box<Self>, welcome: Welcome) {
        let outbound = self.outbound.clone();
        let stopping = self.shared.stopping.clone();
        let evicted = self.session.evicted();
        let failure = tokio::select! {
            served = self.serve(welcome) => served.err(),
            () = outbound.closed() => None,
            () = stopping.cancelled() => Some(Error::Stopping.into()),
            () = evicted.cancelled() => {
                Some(Error::Overloaded("this device has too many newer streams").into())
            }
        };
        drop(self);
        if let Some(status) = failure {
            timeout(LAST_WORD, outbound.send(Box::new(Err(status)))).await.ok();
        }
    }

    async fn send(&mut self, down: Down) -> Result<(), Status> {
        self.outbound
            .send(Box::new(Ok(down)))
            .await
            .map_err(|_| Status::cancelled("the device has gone"))
    }

    async fn serve(&mut self, welcome: Welcome) -> Result<(), Status> {
        let mut catalogs = self.shared.bundles.subscribe();
        self.send(wire::write_news(&self.session.news()?, Some(&welcome))).await?;
        let mut old_age = pin!(sleep(self.age));
        loop {
            let message = tokio::select! {
                () = &mut old_age => return Ok(()),
                _ = catalogs.changed() => {
                    self.send(wire::write_news(&self.session.news()?, None)).await?;
                    continue;
                }
                message = self.inbound.message() => message?,
            };
            let Some(first) = message else { return Ok(()) };
            let arrived = Instant::now();
            for batch in self.gather(first)? {
                // Boxed, so that an idle stream does not hold a submission's state.
                Box::pin(self.take_in_pieces(batch, arrived)).await?;
            }
        }
    }

    /// The samples of `first`, and of the messages that have arrived behind it.
    fn gather(&mut self, first: Up) -> Result<Vec<Batch>, Status> {
        let mut gathered: Vec<Batch> = Vec::new();
        let mut bytes = 0;
        let mut next = Some(first);
        while let Some(up) = next.take() {
            let Some(Message::Batch(message)) = up.message else {
                return Err(Error::invalid("only batches follow Open").into());
            };
            let batch = self.batches.read(message).map_err(Error::Invalid)?;
            if batch.first_seq < self.read_to {
                return Err(Error::invalid("sequence numbers must rise along a stream").into());
            }
            self.read_to = batch.seqs().end;
            bytes += batch.codes.bytes.len() + batch.key_bytes() + batch.raw_bytes();
            bytes += 32 * batch.count();

            let apart = match gathered.last_mut() {
                Some(last) => last.append(batch),
                None => Some(batch),
            };
            gathered.extend(apart);
            if bytes < READ_AHEAD_BYTES {
                next = self.inbound.message().now_or_never().transpose()?.flatten();
            }
        }
        Ok(gathered)
    }

    async fn take_in_pieces(&mut self, batch: Batch, arrived: Instant) -> Result<(), Status> {
        let most = self.session.most_samples(batch.origin).min(self.shared.rate.burst());
        if batch.count() <= most {
            return self.take(batch, arrived).await;
        }
        for start in batch.seqs().step_by(most) {
            let end = batch.seqs().end.min(start + most as u64);
            self.take(batch.slice(start..end), arrived).await?;
        }
        Ok(())
    }

    async fn take(&mut self, batch: Batch, arrived: Instant) -> Result<(), Status> {
        self.shared.rate.pace(&self.caller, batch.count()).await;
        let scope = self.shared.access.may_send_as(&self.caller, self.session.device())?;
        let made_by = batch.origin.bundle;
        let first_seq = batch.first_seq;
        let times = batch.times.clone();
        let receipt = self.session.take(batch, scope, arrived).await?;
        let down = self.receipts.write(receipt, made_by, first_seq, &times);
        self.send(down).await
    }
}
