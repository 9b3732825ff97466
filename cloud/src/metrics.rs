//! Prometheus metrics. No label holds a user's text.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use sidewire_service::{Latency, Traffic};

use crate::{cloud::Cloud, registry::Served, store::Run};

type ByName = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) traffic: Traffic,
    pub(crate) connections: Gauge,
    pub(crate) duplicates: Counter,
    pub(crate) side_rows: Counter,
    pub(crate) unusable_side_rows: Counter,
    pub(crate) cache_hits: Counter,
    pub(crate) cache_misses: Counter,
    pub(crate) cache_evictions: Counter,
    pub(crate) cache_bytes: Gauge,
    pub(crate) commits: Counter,
    pub(crate) store_failures: Counter,
    pub(crate) reload_failures: Counter,
    pub(crate) wrong_clocks: Counter,
    pub(crate) inferences: Counter,
    pub(crate) infer_seconds: Latency,
    pub(crate) payload_bytes: Counter,
    stream_seconds: Latency,
    results: ByName,
    rungs: Family<[(&'static str, u32); 1], Counter>,
    refusals: ByName,
}

impl Metrics {
    /// Counts a client that was turned away or slowed, by the limit that it met.
    pub(crate) fn refuse(&self, limit: &'static str) {
        self.refusals.get_or_create(&[("limit", limit)]).inc();
    }

    pub(crate) fn stored(&self, run: &Run, served: Option<&Served>, latency: Duration) {
        self.stream_seconds.observe(latency.as_secs_f64());
        self.payload_bytes.inc_by(run.samples.codes.len() as u64);
        for same in run.answers.bases.chunk_by(|a, b| a == b) {
            self.results
                .get_or_create(&[("basis", sidewire_service::basis(same[0]).name())])
                .inc_by(same.len() as u64);
        }
        let Some(served) = served else { return };
        self.rungs.get_or_create(&[("k", run.samples.k)]).inc_by(run.samples.count() as u64);
        for &label in &run.answers.labels {
            served.label_counts[label as usize].fetch_add(1, Relaxed);
        }
    }
}

pub(crate) fn registry(cloud: &Cloud) -> Registry {
    let (metrics, mut registry) = (&cloud.metrics, Registry::with_prefix("sidewire_cloud"));
    for (name, help, counter) in [
        ("payload_bytes", "Bytes of codes whose results were stored", &metrics.payload_bytes),
        ("duplicates", "Samples that were sent again, and not stored again", &metrics.duplicates),
        ("inferences", "Samples answered by unary calls", &metrics.inferences),
        ("side_rows", "Side rows written", &metrics.side_rows),
        (
            "unusable_side_rows",
            "Side rows that a bundle could not read",
            &metrics.unusable_side_rows,
        ),
        ("cache_hits", "Samples whose side table was cached", &metrics.cache_hits),
        ("cache_misses", "Samples whose side table was not cached", &metrics.cache_misses),
        ("cache_evictions", "Keys dropped from the full cache", &metrics.cache_evictions),
        ("commits", "Group commits of results", &metrics.commits),
        ("store_failures", "Failed writes and probes", &metrics.store_failures),
        ("reload_failures", "Bundles or token files that failed to load", &metrics.reload_failures),
        (
            "wrong_clocks",
            "Streams opened by a device whose clock is over a minute out",
            &metrics.wrong_clocks,
        ),
    ] {
        registry.register(name, help, counter.clone());
    }
    for (name, help, value) in [
        ("ready", "Whether the store works", i64::from(cloud.is_ready())),
        ("connections", "Open connections", metrics.connections.get()),
        ("streams", "Open device streams", cloud.fleet.streams() as i64),
        (
            "tasks",
            "Live asynchronous tasks",
            tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64,
        ),
        ("bundles", "Bundles served", cloud.registry.served.borrow().len() as i64),
        ("cache_bytes", "Memory in the cache", metrics.cache_bytes.get()),
        ("queue_bytes", "Memory held by work that waits", cloud.engine.queued_bytes() as i64),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    registry.register(
        "socket_received_bytes",
        "Bytes read from sockets",
        ConstCounter::new(metrics.traffic.received()),
    );
    registry.register(
        "socket_sent_bytes",
        "Bytes written to sockets",
        ConstCounter::new(metrics.traffic.sent()),
    );
    registry.register("results", "Results stored, by basis", metrics.results.clone());
    registry.register(
        "rung_samples",
        "Results stored, by the features in the code",
        metrics.rungs.clone(),
    );
    registry.register(
        "refusals",
        "Clients turned away or slowed, by limit",
        metrics.refusals.clone(),
    );
    registry.register(
        "stream_seconds",
        "From a batch's arrival to its durable results",
        metrics.stream_seconds.clone(),
    );
    registry.register(
        "infer_seconds",
        "From a unary call's arrival to its answer",
        metrics.infer_seconds.clone(),
    );
    registry
}
