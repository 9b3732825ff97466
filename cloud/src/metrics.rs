//! Prometheus metrics. No label holds a user's text, and each series is there from the start, so
//! that `increase()` sees its first event.

use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use sidewire_model::{Basis, Suspect};
use sidewire_service::{Latency, Traffic};

type ByName = Family<[(&'static str, &'static str); 1], Counter>;

/// What turned a client away, or slowed it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Limit {
    Connections,
    Credential,
    Queue,
    Rate,
    Streams,
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) traffic: Traffic,
    pub(crate) connections: Gauge,
    pub(crate) duplicates: Counter,
    pub(crate) conflicts: Counter,
    pub(crate) lost_results: Counter,
    pub(crate) late_answers: Counter,
    pub(crate) side_rows: Counter,
    pub(crate) unusable_side_rows: Counter,
    pub(crate) cache_hits: Counter,
    pub(crate) cache_misses: Counter,
    pub(crate) cache_evictions: Counter,
    pub(crate) cache_bytes: Gauge,
    pub(crate) commits: Counter,
    pub(crate) store_failures: Counter,
    pub(crate) reload_failures: Counter,
    pub(crate) handshake_failures: Counter,
    pub(crate) wrong_clocks: Counter,
    pub(crate) inferences: Counter,
    pub(crate) payload_bytes: Counter,
    pub(crate) infer_seconds: Latency,
    pub(crate) stream_seconds: Latency,
    results: ByName,
    suspects: ByName,
    refusals: ByName,
    rungs: Family<[(&'static str, u32); 1], Counter>,
}

/// What is measured when the metrics are asked for.
pub(crate) struct Gauges {
    pub(crate) ready: bool,
    pub(crate) streams: usize,
    pub(crate) tasks: usize,
    pub(crate) bundles: usize,
    pub(crate) queue_bytes: usize,
    /// The features in the longest code that a served bundle takes.
    pub(crate) longest_rung: usize,
}

impl Metrics {
    pub(crate) fn results(&self, basis: Basis) -> Counter {
        self.results.get_or_create(&[("basis", basis.name())]).clone()
    }

    pub(crate) fn suspects(&self, suspect: Suspect) -> Counter {
        self.suspects.get_or_create(&[("suspect", suspect.name())]).clone()
    }

    pub(crate) fn rung_samples(&self, k: u32) -> Counter {
        self.rungs.get_or_create(&[("k", k)]).clone()
    }

    pub(crate) fn refusals(&self, limit: Limit) -> Counter {
        let name = match limit {
            Limit::Connections => "connections",
            Limit::Credential => "credential",
            Limit::Queue => "queue",
            Limit::Rate => "rate",
            Limit::Streams => "streams",
        };
        self.refusals.get_or_create(&[("limit", name)]).clone()
    }

    fn create_every_series(&self, longest_rung: usize) {
        for basis in [Basis::Both, Basis::SideMissing, Basis::SideStale, Basis::Rejected] {
            self.results(basis);
        }
        for suspect in [Suspect::Missing, Suspect::OutOfRange] {
            self.suspects(suspect);
        }
        use Limit::{Connections, Credential, Queue, Rate, Streams};
        for limit in [Connections, Credential, Queue, Rate, Streams] {
            self.refusals(limit);
        }
        for k in 1..=longest_rung {
            self.rung_samples(k as u32);
        }
    }

    pub(crate) fn registry(&self, gauges: &Gauges) -> Registry {
        self.create_every_series(gauges.longest_rung);
        let mut registry = Registry::with_prefix("sidewire_cloud");
        for (name, help, counter) in [
            ("payload_bytes", "Bytes of codes whose results were stored", &self.payload_bytes),
            ("duplicates", "Samples that were sent again, and not stored again", &self.duplicates),
            (
                "conflicts",
                "Samples stored under another epoch: their number was taken",
                &self.conflicts,
            ),
            (
                "lost_results",
                "Acknowledged results that the store no longer has",
                &self.lost_results,
            ),
            (
                "late_answers",
                "Rejected samples answered once their bundle was back",
                &self.late_answers,
            ),
            ("inferences", "Samples answered by unary calls", &self.inferences),
            ("side_rows", "Side rows written", &self.side_rows),
            (
                "unusable_side_rows",
                "Side rows that a bundle could not read",
                &self.unusable_side_rows,
            ),
            ("cache_hits", "Samples whose side table was cached", &self.cache_hits),
            ("cache_misses", "Samples whose side table was not cached", &self.cache_misses),
            ("cache_evictions", "Keys dropped from the full cache", &self.cache_evictions),
            ("commits", "Group commits of results", &self.commits),
            ("store_failures", "Failed writes and probes", &self.store_failures),
            (
                "reload_failures",
                "Bundles, tokens or certificates that failed to load",
                &self.reload_failures,
            ),
            (
                "handshake_failures",
                "Connections whose TLS handshake failed",
                &self.handshake_failures,
            ),
            ("wrong_clocks", "Streams opened with a clock over a minute out", &self.wrong_clocks),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, value) in [
            ("ready", "Whether the store works", i64::from(gauges.ready)),
            ("connections", "Open connections", self.connections.get()),
            ("streams", "Open device streams", gauges.streams as i64),
            ("tasks", "Live asynchronous tasks", gauges.tasks as i64),
            ("bundles", "Bundles served", gauges.bundles as i64),
            ("cache_bytes", "Memory in the cache", self.cache_bytes.get()),
            ("queue_bytes", "Memory held by work that waits", gauges.queue_bytes as i64),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        for (name, help, bytes) in [
            ("socket_received_bytes", "Bytes read from sockets", self.traffic.received()),
            ("socket_sent_bytes", "Bytes written to sockets", self.traffic.sent()),
        ] {
            registry.register(name, help, ConstCounter::new(bytes));
        }
        for (name, help, family) in [
            ("results", "Results stored, by basis", &self.results),
            ("suspect_results", "Results stored with a suspect mark, by mark", &self.suspects),
            ("refusals", "Clients turned away or slowed, by limit", &self.refusals),
        ] {
            registry.register(name, help, family.clone());
        }
        let rungs = self.rungs.clone();
        registry.register("rung_samples", "Results stored, by the features in the code", rungs);
        for (name, help, seconds) in [
            (
                "stream_seconds",
                "From a batch's arrival to its durable results",
                &self.stream_seconds,
            ),
            ("infer_seconds", "From a unary call's arrival to its answer", &self.infer_seconds),
        ] {
            registry.register(name, help, (**seconds).clone());
        }
        registry
    }
}
