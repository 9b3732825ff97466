//! Prometheus metrics. No label holds a user's text, and each series is there from the start, so
//! that `increase()` sees its first event.

use std::sync::atomic::AtomicU64;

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

/// What became of a frame, or of a message that might have held one.
#[derive(Debug, Clone, Copy)]
pub(crate) enum FrameOutcome {
    Stored,
    Held,
    /// It was held, and then had to make room.
    Dropped,
    Bad,
    /// An uplink to another LoRaWAN port.
    OtherPort,
    /// A join, a status or the like.
    OtherEvent,
}

/// The frames of one outcome that are all logged. After them, ever fewer are.
const LOGGED_FRAMES: u64 = 4;

type Sum = Counter<f64, AtomicU64>;

/// Of the results that have been given a late label. One that is labelled again counts again.
#[derive(Default)]
pub(crate) struct LabelMetrics {
    pub(crate) classes: Counter,
    pub(crate) right: Counter,
    pub(crate) confidence: Sum,
    pub(crate) numbers: Counter,
    pub(crate) covered: Counter,
    pub(crate) squared_error: Sum,
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) labels: LabelMetrics,
    pub(crate) confidence: Sum,
    pub(crate) raw_samples: Counter,
    pub(crate) watched_devices: Gauge,
    pub(crate) drifting_devices: Gauge,
    pub(crate) traffic: Traffic,
    pub(crate) connections: Gauge,
    pub(crate) duplicates: Counter,
    pub(crate) conflicts: Counter,
    pub(crate) lost_results: Counter,
    pub(crate) late_answers: Counter,
    pub(crate) gap_samples: Counter,
    pub(crate) gap_samples_filled: Counter,
    pub(crate) published_results: Counter,
    pub(crate) broker_failures: Counter,
    pub(crate) broker_connected: Gauge,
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
    frames: ByName,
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

    pub(crate) fn frames(&self, outcome: FrameOutcome) -> Counter {
        let name = match outcome {
            FrameOutcome::Stored => "stored",
            FrameOutcome::Held => "held",
            FrameOutcome::Dropped => "dropped",
            FrameOutcome::Bad => "bad",
            FrameOutcome::OtherPort => "other_port",
            FrameOutcome::OtherEvent => "other_event",
        };
        self.frames.get_or_create(&[("outcome", name)]).clone()
    }

    /// Counts a frame that was not stored, and logs some of them.
    pub(crate) fn report_frame(&self, outcome: FrameOutcome, report: impl FnOnce() -> String) {
        let count = self.frames(outcome).inc() + 1;
        if count <= LOGGED_FRAMES || count.is_power_of_two() {
            tracing::warn!("{:.1500} ({count} so far)", report());
        }
    }

    fn create_every_series(&self, longest_rung: usize) {
        use FrameOutcome::{Bad, Dropped, Held, OtherEvent, OtherPort, Stored};
        for outcome in [Stored, Held, Dropped, Bad, OtherPort, OtherEvent] {
            self.frames(outcome);
        }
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
            ("gap_samples", "Numbers that a device's stored results skipped", &self.gap_samples),
            (
                "gap_samples_filled",
                "Skipped numbers whose samples came later",
                &self.gap_samples_filled,
            ),
            ("published_results", "Results that the broker has taken", &self.published_results),
            ("broker_failures", "Connections to the broker that failed", &self.broker_failures),
            (
                "labelled_classes",
                "Answers with a class that got a late label",
                &self.labels.classes,
            ),
            ("labelled_right", "Those that were right", &self.labels.right),
            (
                "labelled_numbers",
                "Answers with a number that got a late label",
                &self.labels.numbers,
            ),
            ("labelled_covered", "Those whose interval held it", &self.labels.covered),
            ("raw_samples", "Samples whose raw X was stored", &self.raw_samples),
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
            ("wrong_clocks", "Devices found with a clock over a minute out", &self.wrong_clocks),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, sum) in [
            ("confidence", "The sum of the stored results' confidences", &self.confidence),
            ("labelled_confidence", "That of those with a late label", &self.labels.confidence),
            (
                "labelled_squared_error",
                "The sum of the labelled numbers' squared errors",
                &self.labels.squared_error,
            ),
        ] {
            registry.register(name, help, sum.clone());
        }
        for (name, help, value) in [
            (
                "watched_devices",
                "Devices whose drift is known, on the replica that follows results",
                self.watched_devices.get(),
            ),
            ("drifting_devices", "Those that alarm", self.drifting_devices.get()),
            ("ready", "Whether the store works", i64::from(gauges.ready)),
            ("connections", "Open connections", self.connections.get()),
            (
                "broker_connected",
                "Whether this replica reads from the broker",
                self.broker_connected.get(),
            ),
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
            ("frames", "Frames and LoRaWAN events, by outcome", &self.frames),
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
