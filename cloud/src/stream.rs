//! A device's stream: samples in, durable results out.
//!
//! A stream has one run under way at a time, and ends at the first failure. So results are
//! stored in order, and one number for each spool says which samples are stored already.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use sidewire_data::Time;
use sidewire_model::BundleId;
use sidewire_proto::{
    Samples,
    v1::{Answers, Basis, Down, Open, Reply, StoredResult, Up, Welcome, up::Message},
};
use sidewire_service::CLOCK_TOLERANCE;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tonic::{Status, Streaming};

use crate::{
    Error, Result,
    access::{Caller, check_name},
    cloud::Cloud,
    engine::{Answered, Query, Room, Side, check_samples},
    fleet::Presence,
    store::{Run, Source},
};

const SAMPLES_A_RUN: usize = 4096;
/// Keeps a reply's probabilities within 1 MiB.
const PROBABILITIES_A_RUN: usize = 1 << 18;
/// A stream reads no further ahead than this.
const READ_AHEAD_BYTES: usize = 256 << 10;
/// How often a wait for a side row or for the rate limit looks again.
const RETRY: Duration = Duration::from_millis(20);

pub(crate) struct Session {
    cloud: Arc<Cloud>,
    caller: Caller,
    open: Open,
    source: Source,
    usual_key: Arc<str>,
    presence: Presence,
    inbound: Streaming<Up>,
    outbound: mpsc::Sender<Result<Down, Status>>,
    /// The number after the last sample that was read.
    read_to: u64,
}

impl Session {
    /// Reads the opening message, and serves the stream in a task of its own.
    pub(crate) async fn start(
        cloud: Arc<Cloud>,
        caller: Caller,
        mut inbound: Streaming<Up>,
    ) -> Result<mpsc::Receiver<Result<Down, Status>>, Status> {
        let first =
            timeout(cloud.options.limits.keepalive, inbound.message()).await.unwrap_or(Ok(None))?;
        let Some(Up { message: Some(Message::Open(open)) }) = first else {
            return Err(Error::invalid("a stream starts with Open").into());
        };
        check_name("device name", &open.device)?;
        cloud.access.may_send_as(&caller, &open.device)?;
        let usual_key: Arc<str> =
            if open.key.is_empty() { &*open.device } else { &*open.key }.into();
        check_name("key", &usual_key)?;
        if open.epoch >= 1 << 53 {
            return Err(Error::invalid("the epoch must be below 2^53").into());
        }
        cloud.registry.get(BundleId(open.bundle))?;
        let clock_error = open.time.saturating_sub(Time::now().millis());
        if clock_error.unsigned_abs() > CLOCK_TOLERANCE {
            tracing::warn!(
                "the clock of the device {:?} is {} s from the cloud's",
                open.device,
                clock_error / 1000
            );
            cloud.metrics.wrong_clocks.inc();
        }
        let source = Source { device: open.device.as_str().into(), epoch: open.epoch };
        let presence = cloud
            .fleet
            .enter(&source.device, BundleId(open.bundle), clock_error)
            .inspect_err(|_| cloud.metrics.refuse("streams"))?;
        let (outbound, replies) = mpsc::channel(1);
        let mut session = Self {
            cloud,
            caller,
            open,
            source,
            usual_key,
            presence,
            inbound,
            outbound,
            read_to: 0,
        };
        tokio::spawn(async move {
            let (outbound, stopping, evicted) = (
                session.outbound.clone(),
                session.cloud.stopping.clone(),
                session.presence.evicted.clone(),
            );
            let failure = tokio::select! {
                served = session.serve() => served.err(),
                () = outbound.closed() => None,
                () = stopping.cancelled() => Some(Error::Stopping.into()),
                () = evicted.cancelled() => Some(Error::Overloaded("this device has too many newer streams").into()),
            };
            drop(session);
            if let Some(status) = failure {
                timeout(Duration::from_secs(10), outbound.send(Err(status))).await.ok();
            }
        });
        Ok(replies)
    }

    async fn send(&mut self, down: Down) -> Result<(), Status> {
        self.outbound.send(Ok(down)).await.map_err(|_| Status::cancelled("the device has gone"))
    }

    async fn serve(&mut self) -> Result<(), Status> {
        let (source, mut bundles) = (self.source.clone(), self.cloud.registry.served.subscribe());
        let next_seq = self.cloud.writer.with_store(move |store| store.next_seq(&source)).await?;
        let welcome = Some(Welcome { time: Time::now().millis(), next_seq });
        self.send(Down {
            welcome,
            current_bundle: self.cloud.registry.current().bundle.id().0,
            ..Down::default()
        })
        .await?;
        let mut old_age = pin!(sleep(self.cloud.options.limits.age()));
        loop {
            tokio::select! {
                () = &mut old_age => return Ok(()),
                _ = bundles.changed() => {
                    self.cloud.registry.get(BundleId(self.open.bundle))?;
                    self.send(Down { current_bundle: self.cloud.registry.current().bundle.id().0, ..Down::default() }).await?;
                }
                message = self.inbound.message() => {
                    let Some(first) = message? else { return Ok(()) };
                    let arrived = Instant::now();
                    for samples in self.gather(first)? {
                        self.answer_in_runs(samples, arrived).await?;
                    }
                }
            }
        }
    }

    /// The samples of `first`, and of the messages that have arrived behind it.
    fn gather(&mut self, first: Up) -> Result<VecDeque<Samples>, Status> {
        let (mut gathered, mut next, mut bytes) = (VecDeque::<Samples>::new(), Some(first), 0);
        while let Some(up) = next.take() {
            let Some(Message::Batch(batch)) = up.message else {
                return Err(Error::invalid("only batches follow Open").into());
            };
            let samples = Samples::from_batch(batch, &mut self.open).map_err(Error::Invalid)?;
            check_samples(&samples)?;
            if samples.first_seq < std::mem::replace(&mut self.read_to, samples.end_seq()) {
                return Err(Error::invalid("sequence numbers must rise along a stream").into());
            }
            bytes += samples.codes.len()
                + 32 * samples.count()
                + samples.keys.iter().map(String::len).sum::<usize>();
            let apart = match gathered.back_mut() {
                Some(last) => last.append(samples),
                None => Some(samples),
            };
            gathered.extend(apart);
            if bytes < READ_AHEAD_BYTES {
                next = self.inbound.message().now_or_never().transpose()?.flatten();
            }
        }
        Ok(gathered)
    }

    async fn answer_in_runs(&mut self, samples: Samples, arrived: Instant) -> Result<(), Status> {
        let labels = self
            .cloud
            .registry
            .get(BundleId(samples.bundle))
            .map_or(1, |served| served.labels().len());
        let most = SAMPLES_A_RUN.min(PROBABILITIES_A_RUN / labels).min(self.cloud.access.burst());
        if samples.count() <= most {
            return self.answer(samples, arrived).await;
        }
        for start in (0..samples.count()).step_by(most) {
            self.answer(samples.slice(start..samples.count().min(start + most)), arrived).await?;
        }
        Ok(())
    }

    async fn answer(&mut self, samples: Samples, arrived: Instant) -> Result<(), Status> {
        let cloud = Arc::clone(&self.cloud);
        cloud.access.may_send_as(&self.caller, &self.source.device)?;
        while cloud.access.charge(&self.caller, samples.count()).is_err() {
            cloud.metrics.refuse("rate");
            sleep(RETRY).await;
        }
        let (run, room) = Self::decode(
            &cloud,
            (&self.source, &self.usual_key),
            self.open.bundle,
            samples,
            arrived,
        )
        .await?;
        let (run, new_from) = cloud.writer.append(run, room).await?;
        let (first, end) = (run.samples.first_seq, run.samples.end_seq());
        let mut answers = Vec::new();
        cloud.metrics.duplicates.inc_by(new_from.clamp(first, end) - first);
        if first < new_from && self.open.reply() != Reply::Nothing {
            let source = self.source.clone();
            let stored = cloud
                .writer
                .with_store(move |store| store.stored(&source, first..new_from.min(end)))
                .await?;
            answers.extend(stored.into_iter().map(again));
        }
        if new_from < end {
            let new = if first < new_from { run.since(new_from) } else { run };
            cloud.metrics.stored(
                &new,
                cloud.registry.get(BundleId(new.samples.bundle)).ok().as_deref(),
                arrived.elapsed(),
            );
            self.presence.note(&new);
            answers.push(new.answers);
        }
        match self.open.reply() {
            Reply::Probabilities => {}
            Reply::Labels => {
                answers.iter_mut().for_each(|answers| answers.probabilities = Vec::new())
            }
            Reply::Nothing => answers.clear(),
        }
        self.send(Down { acknowledged: end, answers, ..Down::default() }).await
    }

    async fn decode(
        cloud: &Cloud,
        (source, usual_key): (&Source, &Arc<str>),
        own_bundle: u64,
        samples: Samples,
        arrived: Instant,
    ) -> Result<(Run, Room)> {
        let run = |samples, answers, labels| Run {
            source: source.clone(),
            usual_key: Arc::clone(usual_key),
            samples,
            answers,
            labels,
        };
        let query = match cloud.registry.get(BundleId(samples.bundle)) {
            Ok(served) => Query::new(served, samples, Side::Keys(Arc::clone(usual_key))),
            // The device's own bundle may yet come back, so the device keeps its spool.
            Err(error) if samples.bundle == own_bundle => return Err(error),
            Err(_) => Err(Box::new((
                samples,
                Error::invalid("the cloud does not serve the bundle that made this code"),
            ))),
        };
        let mut query = match query.map_err(|rejected| *rejected) {
            Ok(query) => query,
            Err((samples, reason)) => {
                let (bases, reason) =
                    (vec![Basis::Rejected.into(); samples.count()], reason.to_string());
                let answers = Answers {
                    first_seq: samples.first_seq,
                    k: samples.k,
                    bases,
                    reason,
                    ..Answers::default()
                };
                let room = cloud.engine.room(samples.codes.len() + 64 * samples.count()).await?;
                return Ok((run(samples, answers, Arc::default()), room));
            }
        };
        loop {
            let (room, last_try) = (
                cloud.engine.room(query.bytes()).await?,
                arrived.elapsed() >= cloud.options.side_wait,
            );
            let Answered { query: same, room, answers } = cloud.engine.answer(query, room).await?;
            if last_try || answers.bases().all(|basis| basis == Basis::Both) {
                return Ok((run(same.samples, answers, Arc::clone(&same.served.labels)), room));
            }
            query = same;
            drop(room);
            sleep(RETRY.max(arrived.elapsed() / 8)).await;
        }
    }
}

/// A stored result, as the answer to a sample that was sent again.
fn again(result: StoredResult) -> Answers {
    let decoded = result.basis() != Basis::Rejected;
    Answers {
        first_seq: result.seq,
        k: result.k,
        bases: vec![result.basis],
        labels: decoded.then_some(result.label_index).into_iter().collect(),
        confidences: decoded.then_some(result.confidence).into_iter().collect(),
        probabilities: result.probabilities.iter().map(|each| each.probability).collect(),
        reason: result.reason,
    }
}
