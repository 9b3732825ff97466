//! Simulated devices, which speak the agent's protocol without a spool or a model.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use sidewire_data::Time;
use sidewire_model::{Quantiser, Rung};
use sidewire_proto::{
    Samples,
    v1::{Basis, Down, Open, Up, up::Message},
};
use sidewire_service::{Connector, delivery::Origin};
use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

/// Connections that are being opened at once.
const OPENING: usize = 200;

pub(crate) struct Fleet {
    pub(crate) connector: Connector,
    pub(crate) origin: Origin,
    pub(crate) quantiser: Quantiser,
    pub(crate) rung: Rung,
    /// Between a device's messages.
    pub(crate) period: Option<Duration>,
    pub(crate) batch: usize,
    pub(crate) in_flight: usize,
    pub(crate) keys: Option<usize>,
    pub(crate) duration: Duration,
}

#[derive(serde::Serialize)]
pub(crate) struct Report {
    samples: usize,
    /// Samples that were not answered with S.
    without_side: usize,
    pub(crate) errors: usize,
    seconds: f64,
    samples_per_second: f64,
    /// From when a message was due to its acknowledgement.
    p50_ms: f32,
    p99_ms: f32,
    bytes_per_sample: usize,
    socket_bytes_per_sample: f64,
}

struct Device {
    open: Open,
    outbound: mpsc::Sender<Up>,
    inbound: Streaming<Down>,
    /// Of each message, in seconds.
    latencies: Vec<f32>,
    /// The samples that were answered without S.
    without_side: usize,
}

/// A message that has not been acknowledged.
struct InFlight {
    end_seq: u64,
    since: Instant,
}

impl Fleet {
    pub(crate) fn name(number: usize) -> String {
        format!("bench-{number}")
    }

    /// No device sends until all are connected, and none hangs up until all have finished.
    pub(crate) async fn run(self: Arc<Self>, devices: usize) -> Report {
        let mut tasks = JoinSet::new();
        let opening = Arc::new(Semaphore::new(OPENING));
        let start = watch::Sender::new(());
        for number in 0..devices {
            let fleet = Arc::clone(&self);
            let turn = Arc::clone(&opening).acquire_owned().await;
            let mut start = start.subscribe();
            tasks.spawn(async move {
                let device = fleet.connector.timed(fleet.open(number)).await;
                drop(turn);
                start.changed().await.ok();
                fleet.send(device?).await
            });
        }
        drop(opening.acquire_many(OPENING as u32).await);

        let started = Instant::now();
        let sent_before = self.connector.traffic.sent();
        start.send_replace(());
        let outcomes = tasks.join_all().await;
        let seconds = started.elapsed().as_secs_f64();
        let socket_bytes = self.connector.traffic.sent() - sent_before;

        let finished = || outcomes.iter().flatten();
        if let Some(status) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
            tracing::error!("{}", self.connector.failure(status.clone()));
        }
        let mut latencies: Vec<f32> =
            finished().flat_map(|device| &device.latencies).copied().collect();
        latencies.sort_unstable_by(f32::total_cmp);
        let percentile_ms =
            |percent: usize| 1e3 * latencies.get(latencies.len() * percent / 100).unwrap_or(&0.0);
        let samples = latencies.len() * self.batch;
        Report {
            samples,
            without_side: finished().map(|device| device.without_side).sum(),
            errors: devices - finished().count(),
            seconds,
            samples_per_second: samples as f64 / seconds,
            p50_ms: percentile_ms(50),
            p99_ms: percentile_ms(99),
            bytes_per_sample: self.quantiser.bytes(self.rung),
            socket_bytes_per_sample: socket_bytes as f64 / samples.max(1) as f64,
        }
    }

    async fn open(&self, number: usize) -> Result<Device, Status> {
        let (outbound, requests) = mpsc::channel(self.in_flight + 1);
        let open = Open {
            device: Self::name(number),
            epoch: rand::random_range(0..1 << 48),
            bundle: self.origin.bundle.0,
            encoder: self.origin.encoder_number(),
            k: self.rung.k() as u32,
            time: Time::now().millis(),
            ..Open::default()
        };
        outbound.try_send(Up { message: Some(Message::Open(open.clone())) }).ok();
        let mut inbound = self
            .connector
            .connect()
            .await?
            .stream(ReceiverStream::new(requests))
            .await?
            .into_inner();
        inbound.message().await?;
        Ok(Device { open, outbound, inbound, latencies: Vec::new(), without_side: 0 })
    }

    fn samples(&self, first_seq: u64) -> Samples {
        let mut codes = Vec::new();
        let mut features = vec![0.0; self.rung.k()];
        for _ in 0..self.batch {
            features.fill_with(|| rand::random_range(-1.0..1.0));
            self.quantiser.pack(&features, self.rung, &mut codes);
        }
        let keys = self
            .keys
            .into_iter()
            .flat_map(|keys| (0..self.batch).map(move |_| Self::name(rand::random_range(0..keys))));
        Samples {
            first_seq,
            bundle: self.origin.bundle.0,
            k: self.rung.k() as u32,
            codes,
            times: vec![Time::now().millis(); self.batch],
            keys: keys.collect(),
        }
    }

    async fn send(&self, mut device: Device) -> Result<Device, Status> {
        let end = Instant::now() + self.duration;
        let mut due = Instant::now() + self.period.unwrap_or_default().mul_f64(rand::random());
        let mut waiting = VecDeque::new();
        let mut next_seq = 0;
        while due < end || !waiting.is_empty() {
            let may_send = due < end && waiting.len() < self.in_flight;
            if may_send && due <= Instant::now() {
                let samples = self.samples(next_seq);
                let batch = samples.to_batch(&mut device.open);
                device.outbound.try_send(Up { message: Some(Message::Batch(batch)) }).ok();
                next_seq = samples.end_seq();
                let since = if self.period.is_some() { due } else { Instant::now() };
                waiting.push_back(InFlight { end_seq: next_seq, since });
                due = self.period.map_or_else(Instant::now, |period| due + period);
                continue;
            }
            tokio::select! {
                () = sleep_until(due), if may_send => {}
                down = self.connector.timed(device.inbound.message()), if !waiting.is_empty() => {
                    let down = down?.ok_or_else(|| Status::unavailable("it ended the stream"))?;
                    device.note(&down, &mut waiting);
                }
            }
        }
        Ok(device)
    }
}

impl Device {
    fn note(&mut self, down: &Down, waiting: &mut VecDeque<InFlight>) {
        let bases = down.answers.iter().flat_map(|answers| answers.bases());
        self.without_side += bases.filter(|&basis| basis != Basis::Both).count();
        while let Some(sent) = waiting.pop_front_if(|sent| sent.end_seq <= down.acknowledged) {
            self.latencies.push(sent.since.elapsed().as_secs_f32());
        }
    }
}
