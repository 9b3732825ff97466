//! Simulated devices, which speak the agent's protocol without a spool or a model.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use sidewire_data::Time;
use sidewire_model::{BundleId, Quantiser, Rung};
use sidewire_proto::{
    Samples,
    v1::{Basis, Down, Open, Up, up::Message},
};
use sidewire_service::Connector;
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
    pub(crate) bundle: BundleId,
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
}

impl Fleet {
    pub(crate) fn name(number: usize) -> String {
        format!("bench-{number}")
    }

    pub(crate) async fn run(self: Arc<Self>, devices: usize) -> Report {
        let (mut tasks, opening, (start, _)) =
            (JoinSet::new(), Arc::new(Semaphore::new(OPENING)), watch::channel(()));
        for number in 0..devices {
            let (fleet, turn, mut start) =
                (Arc::clone(&self), Arc::clone(&opening).acquire_owned().await, start.subscribe());
            tasks.spawn(async move {
                let device = fleet.connector.timed(fleet.open(number)).await;
                drop(turn);
                start.changed().await.ok();
                fleet.send(device?).await
            });
        }
        drop(opening.acquire_many(OPENING as u32).await);
        let (started, before) = (Instant::now(), self.connector.traffic.sent());
        start.send_replace(());
        let (mut latencies, mut without_side, mut errors) = (Vec::new(), 0, 0);
        for outcome in tasks.join_all().await {
            match outcome {
                Ok((own, missed)) => {
                    latencies.extend(own);
                    without_side += missed;
                }
                Err(status) => {
                    errors += 1;
                    if errors == 1 {
                        tracing::error!("{}", self.connector.failure(status));
                    }
                }
            }
        }
        let (samples, seconds) = (latencies.len() * self.batch, started.elapsed().as_secs_f64());
        latencies.sort_unstable_by(f32::total_cmp);
        let [p50_ms, p99_ms] = [50, 99]
            .map(|percent| 1e3 * latencies.get(latencies.len() * percent / 100).unwrap_or(&0.0));
        Report {
            samples,
            without_side,
            errors,
            seconds,
            samples_per_second: samples as f64 / seconds,
            p50_ms,
            p99_ms,
            bytes_per_sample: self.quantiser.bytes(self.rung),
            socket_bytes_per_sample: (self.connector.traffic.sent() - before) as f64
                / samples.max(1) as f64,
        }
    }

    async fn open(&self, number: usize) -> Result<Device, Status> {
        let (outbound, requests) = mpsc::channel(self.in_flight + 1);
        let (epoch, time) = (rand::random_range(0..1 << 48), Time::now().millis());
        let open = Open {
            device: Self::name(number),
            epoch,
            bundle: self.bundle.0,
            k: self.rung.k() as u32,
            time,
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
        Ok(Device { open, outbound, inbound })
    }

    fn samples(&self, first_seq: u64) -> Samples {
        let (mut codes, mut features) = (Vec::new(), vec![0.0; self.rung.k()]);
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
            bundle: self.bundle.0,
            k: self.rung.k() as u32,
            codes,
            times: vec![Time::now().millis(); self.batch],
            keys: keys.collect(),
        }
    }

    /// The latency of each message, and the samples that were answered without S.
    async fn send(&self, mut device: Device) -> Result<(Vec<f32>, usize), Status> {
        let (end, mut due) = (
            Instant::now() + self.duration,
            Instant::now() + self.period.unwrap_or_default().mul_f64(rand::random()),
        );
        let (mut waiting, mut latencies, mut without_side, mut next) =
            (VecDeque::new(), Vec::new(), 0, 0);
        while due < end || !waiting.is_empty() {
            let may_send = due < end && waiting.len() < self.in_flight;
            if may_send && due <= Instant::now() {
                let samples = self.samples(next);
                device
                    .outbound
                    .try_send(Up {
                        message: Some(Message::Batch(samples.to_batch(&mut device.open))),
                    })
                    .ok();
                next = samples.end_seq();
                waiting.push_back((next, if self.period.is_some() { due } else { Instant::now() }));
                due = self.period.map_or_else(Instant::now, |period| due + period);
                continue;
            }
            tokio::select! {
                () = sleep_until(due), if may_send => {}
                down = self.connector.timed(device.inbound.message()), if !waiting.is_empty() => {
                    let down = down?.ok_or_else(|| Status::unavailable("it ended the stream"))?;
                    without_side += down.answers.iter().flat_map(|answers| answers.bases()).filter(|&basis| basis != Basis::Both).count();
                    while let Some((_, sent)) = waiting.pop_front_if(|(end, _)| *end <= down.acknowledged) {
                        latencies.push(sent.elapsed().as_secs_f32());
                    }
                }
            }
        }
        Ok((latencies, without_side))
    }
}
