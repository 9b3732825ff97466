//! The stream to the cloud: send from the spool, print results, release what is acknowledged.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use prost::Message as _;
use sidewire_data::Time;
use sidewire_model::{Bundle, BundleId, Half};
use sidewire_proto::{
    Samples,
    v1::{Down, FetchEdgeHalfRequest, Open, Reply, Up, up::Message},
};
use sidewire_service::{Backoff, CLOCK_TOLERANCE, Client, Connector};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use crate::{agent::Agent, budget::Budget, lock, output};

/// The most samples that the agent puts in one batch.
const BATCH_SAMPLES: usize = 2048;
/// Samples and batches that are sent and not yet acknowledged, at most.
const WINDOW: (usize, usize) = (8192, 32);
/// HTTP/2's frame header and gRPC's message header.
const FRAME_BYTES: usize = 14;

/// Why a stream ended.
enum End {
    Drained,
    /// Nothing is wrong, but a new stream is needed.
    Reopen,
    NewBundle(u64),
    Failed(Status),
}

pub(crate) struct Uplink<'a> {
    agent: &'a Agent,
    connector: Connector,
    backoff: Backoff,
    budget: Option<Budget>,
    /// Halved when a link is too thin to carry a batch before the deadline.
    batch_samples: usize,
    /// The cloud can hold no sample from this number on, unless the spool is a stale copy.
    sent_to: u64,
    /// The current bundle, if it could not be used.
    declined: Option<u64>,
    last_complaint: String,
}

/// One stream's state.
struct Link {
    open: Open,
    outbound: mpsc::Sender<Up>,
    in_flight: VecDeque<(Samples, Instant)>,
    next: u64,
    welcomed: bool,
    /// When the cloud last had a duty to answer and did, or gained one.
    heard_at: Instant,
    /// When the first sample that is still unsent was seen.
    waiting_since: Option<Instant>,
}

impl<'a> Uplink<'a> {
    pub(crate) fn new(agent: &'a Agent, connector: Connector) -> Self {
        Self {
            agent,
            connector,
            backoff: Backoff::new(agent.options.max_backoff),
            budget: agent.options.max_rate.map(|rate| Budget::new(rate.get())),
            batch_samples: BATCH_SAMPLES,
            sent_to: lock(&agent.spool).state().high,
            declined: None,
            last_complaint: String::new(),
        }
    }

    /// Runs until the input has ended and the spool is empty.
    pub(crate) async fn run(mut self) -> Result<()> {
        while !self.agent.is_done() {
            let status = match self.connector.connect().await {
                Err(status) => Some(status),
                Ok(mut client) => {
                    let end = self.stream(&mut client).await?;
                    self.agent.metrics.connected.set(0);
                    match end {
                        End::Drained => break,
                        End::Reopen => None,
                        End::NewBundle(id) => self.update(&mut client, id).await.err(),
                        End::Failed(status)
                            if status.code() == Code::FailedPrecondition && self.wants(0) =>
                        {
                            self.update(&mut client, 0)
                                .await
                                .err()
                                .or(self.declined.map(|_| status))
                        }
                        End::Failed(status) => Some(status),
                    }
                }
            };
            if let Some(failure) = status.map(|status| self.connector.failure(status)) {
                if failure.is_refusal() && self.agent.input_is_over() {
                    return Err(anyhow::Error::new(failure)
                        .context("refused, and the spool keeps every sample"));
                }
                self.agent.metrics.reconnects.inc();
                if std::mem::replace(&mut self.last_complaint, failure.to_string())
                    != self.last_complaint
                {
                    tracing::warn!(
                        "{failure}. Samples wait in the spool, and the agent keeps trying"
                    );
                }
            }
            tokio::select! {
                () = self.backoff.wait() => {}
                () = self.agent.ended_with_nothing_to_send() => {}
            }
        }
        Ok(())
    }

    /// Whether to fetch the bundle `id`, which is 0 if the cloud has not named it.
    fn wants(&self, id: u64) -> bool {
        self.agent.options.update
            && self.declined != Some(id)
            && id != self.agent.model().manifest.id.0
    }

    async fn update(&mut self, client: &mut Client, id: u64) -> Result<(), Status> {
        let parts = self.connector.timed(client.fetch_edge_half(FetchEdgeHalfRequest {})).await?;
        let files = sidewire_service::files(parts.into_inner()).await?;
        let bundle = Bundle::from_files(files, Half::Edge, "the cloud's bundle")
            .map_err(anyhow::Error::from);
        let switched = bundle.and_then(|bundle| self.agent.switch_to(&bundle));
        self.declined = switched
            .inspect_err(|error| tracing::error!("not switching bundles: {error:#}"))
            .err()
            .map(|_| id);
        Ok(())
    }

    fn link(&self, outbound: mpsc::Sender<Up>) -> Link {
        let (model, options) = (self.agent.model(), &self.agent.options);
        let reply = match (options.no_results, options.probabilities) {
            (true, _) => Reply::Nothing,
            (_, true) => Reply::Probabilities,
            _ => Reply::Labels,
        };
        let open = Open {
            device: self.agent.device.clone(),
            epoch: lock(&self.agent.spool).state().epoch,
            bundle: model.manifest.id.0,
            k: model.rung.k() as u32,
            key: String::new(),
            time: Time::now().millis(),
            reply: reply.into(),
        };
        // Queued before the call is awaited: the cloud answers only once it has this.
        outbound.try_send(Up { message: Some(Message::Open(open.clone())) }).ok();
        Link {
            open,
            outbound,
            in_flight: VecDeque::new(),
            next: 0,
            welcomed: false,
            heard_at: Instant::now(),
            waiting_since: None,
        }
    }

    async fn stream(&mut self, client: &mut Client) -> Result<End> {
        let (outbound, requests) = mpsc::channel(2 * WINDOW.1);
        let mut link = self.link(outbound);
        let mut inbound =
            match self.connector.timed(client.stream(ReceiverStream::new(requests))).await {
                Ok(response) => response.into_inner(),
                Err(status) => return Ok(End::Failed(status)),
            };
        while !(self.agent.is_done() && link.in_flight.is_empty()) {
            let send_at = self.send_what_is_due(&mut link)?;
            let awaiting = !link.welcomed || !link.in_flight.is_empty();
            tokio::select! {
                biased;
                down = inbound.message() => match down {
                    Ok(Some(down)) => if let Some(end) = self.receive(&mut link, down)? {
                        return Ok(end);
                    },
                    Ok(None) => return Ok(End::Reopen),
                    Err(status) => return Ok(End::Failed(status)),
                },
                () = sleep_until(link.heard_at + self.connector.timeout), if awaiting => {
                    self.batch_samples = (self.batch_samples / 2).max(1);
                    return Ok(End::Failed(Status::deadline_exceeded("it did not acknowledge in time")));
                }
                () = self.agent.changed.notified() => {}
                () = sleep_until(send_at.unwrap_or(link.heard_at)), if send_at.is_some() => {}
            }
        }
        Ok(End::Drained)
    }

    /// Returns when to call it again, if samples wait only for the linger or the budget.
    fn send_what_is_due(&mut self, link: &mut Link) -> Result<Option<Instant>> {
        let in_flight =
            |link: &Link| link.in_flight.iter().map(|(samples, _)| samples.count()).sum::<usize>();
        while link.welcomed
            && link.in_flight.len() < WINDOW.1
            && in_flight(link) + self.batch_samples <= WINDOW.0
        {
            let (mut spool, now) = (lock(&self.agent.spool), Instant::now());
            let backlog = spool.count_from(link.next);
            if backlog == 0 {
                break;
            }
            let full = backlog >= self.batch_samples as u64 || self.agent.input_is_over();
            let lingered = *link.waiting_since.get_or_insert(now)
                + if full { Duration::ZERO } else { self.agent.options.linger };
            self.budget.iter_mut().for_each(|budget| budget.charge(self.connector.traffic.sent()));
            let due = self.budget.as_ref().map_or(lingered, |budget| budget.free_at.max(lingered));
            if due > now {
                return Ok(Some(due));
            }
            let Some(mut samples) = spool.read(link.next..u64::MAX, self.batch_samples)? else {
                break;
            };
            if let Some(budget) = &self.budget {
                let extra = (samples.to_batch(&mut link.open.clone()).encoded_len()
                    - samples.codes.len())
                .saturating_sub(8);
                samples = budget.fit(
                    &samples,
                    spool.legend(samples.bundle)?.bits,
                    extra as f64 / samples.count() as f64,
                    backlog,
                );
            }
            let up = Up { message: Some(Message::Batch(samples.to_batch(&mut link.open))) };
            self.budget.iter_mut().for_each(|budget| budget.spend(up.encoded_len() + FRAME_BYTES));
            // If the stream has gone, its other half says why.
            link.outbound.try_send(up).ok();
            self.agent.metrics.sent(&samples);
            if link.in_flight.is_empty() {
                link.heard_at = now;
            }
            (link.next, link.waiting_since, self.sent_to) =
                (samples.end_seq(), None, self.sent_to.max(samples.end_seq()));
            link.in_flight.push_back((samples, now));
        }
        Ok(None)
    }

    fn receive(&mut self, link: &mut Link, down: Down) -> Result<Option<End>> {
        if let Some(welcome) = down.welcome {
            let clock_error = Time::now().millis().saturating_sub(welcome.time);
            if clock_error.unsigned_abs() > CLOCK_TOLERANCE {
                tracing::warn!(
                    "this device's clock is {} s from the cloud's, so samples may meet the wrong side rows",
                    clock_error / 1000
                );
            }
            if welcome.next_seq > self.sent_to {
                tracing::warn!(
                    "the cloud holds samples that this spool never sent, so it is a copy. It starts a new epoch"
                );
                lock(&self.agent.spool).new_epoch(self.sent_to)?;
                return Ok(Some(End::Reopen));
            }
            tracing::info!("connected, with the bundle {}", BundleId(link.open.bundle));
            self.agent.metrics.connected.set(1);
            self.last_complaint.clear();
            (link.welcomed, link.heard_at) = (true, Instant::now());
            if lock(&self.agent.spool).is_empty() {
                self.backoff.reset();
            }
        }
        for answers in &down.answers {
            self.print(link, answers)?;
        }
        while let Some((samples, sent_at)) =
            link.in_flight.pop_front_if(|(samples, _)| samples.end_seq() <= down.acknowledged)
        {
            lock(&self.agent.spool).acknowledge(samples.first_seq..samples.end_seq());
            self.agent.metrics.ack_seconds.observe(sent_at.elapsed().as_secs_f64());
            self.batch_samples =
                (self.batch_samples + self.batch_samples.div_ceil(8)).min(BATCH_SAMPLES);
        }
        if down.acknowledged > 0 {
            link.heard_at = Instant::now();
            lock(&self.agent.spool).release();
            self.agent.freed.notify_all();
            self.backoff.reset();
        }
        Ok((down.current_bundle != 0 && self.wants(down.current_bundle))
            .then_some(End::NewBundle(down.current_bundle)))
    }

    /// The cloud may answer several batches at once, or a part of one.
    fn print(&self, link: &Link, answers: &sidewire_proto::v1::Answers) -> Result<()> {
        let end = answers.first_seq.saturating_add(answers.bases.len() as u64);
        let mut due = link
            .in_flight
            .iter()
            .map(|(samples, _)| samples)
            .filter(|samples| samples.end_seq() > answers.first_seq && samples.first_seq < end);
        let Some(mut samples) = due.next().map(std::borrow::Cow::Borrowed) else { return Ok(()) };
        due.for_each(|more| drop(samples.to_mut().append(more.clone())));
        let legend = lock(&self.agent.spool).legend(samples.bundle)?;
        output::print(
            self.agent,
            &samples,
            &legend,
            answers,
            answers.bases.iter().map(|&basis| sidewire_service::basis(basis)).collect(),
        )
    }
}
