//! Prometheus metrics. Each series is there from the start, so that `increase()` sees its first event.

use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use sidewire_model::Basis;
use sidewire_service::{Latency, Traffic};

use crate::spool::State;

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) accepted: Counter,
    pub(crate) skipped: Counter,
    /// Lines of a pipe that could not be stored. The spool counts them too, among its `lost`.
    pub(crate) lost_at_stop: Counter,
    pub(crate) stalls: Counter,
    pub(crate) reconnects: Counter,
    pub(crate) sent_samples: Counter,
    pub(crate) payload_bytes: Counter,
    pub(crate) connected: Gauge,
    pub(crate) ack_seconds: Latency,
    rungs: Family<[(&'static str, u32); 1], Counter>,
    results: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    /// `count` samples, with `k` features each, have gone in `bytes` of codes or of frames.
    pub(crate) fn sent(&self, count: usize, bytes: usize, k: u32) {
        self.sent_samples.inc_by(count as u64);
        self.payload_bytes.inc_by(bytes as u64);
        self.rungs.get_or_create(&[("k", k)]).inc_by(count as u64);
    }

    pub(crate) fn answered(&self, basis: Basis, count: usize) {
        self.results.get_or_create(&[("basis", basis.name())]).inc_by(count as u64);
    }

    /// `longest_rung` is the features in the codes that the agent now makes.
    pub(crate) fn registry(
        &self,
        spool: &State,
        traffic: &Traffic,
        longest_rung: usize,
    ) -> Registry {
        use Basis::{Both, Offline, Rejected, SideMissing, SideStale};
        for basis in [Both, SideMissing, SideStale, Offline, Rejected] {
            self.answered(basis, 0);
        }
        for k in 1..=longest_rung as u32 {
            drop(self.rungs.get_or_create(&[("k", k)]));
        }

        let destroyed = spool.lost_or_destroyed() - spool.lost;
        let mut registry = Registry::with_prefix("sidewire_edge");
        for (name, help, count) in [
            ("accepted", "Samples synced to the spool", self.accepted.get()),
            ("skipped", "Bad rows that were passed over", self.skipped.get()),
            ("dropped", "Samples dropped from the full spool", spool.dropped),
            ("lost", "Samples lost to damage of the spool, or by the cloud's store", spool.lost),
            ("stalls", "Times that the input waited for a full spool or disk", self.stalls.get()),
            ("reconnects", "Failed connections", self.reconnects.get()),
            ("payload_bytes", "Bytes of codes or of frames sent", self.payload_bytes.get()),
            ("socket_sent_bytes", "Bytes written to the socket", traffic.sent()),
            ("socket_received_bytes", "Bytes read from the socket", traffic.received()),
        ] {
            registry.register(name, help, ConstCounter::new(count));
        }
        for (name, help, value) in [
            ("connected", "Whether the stream is open", self.connected.get() as f64),
            ("spool_depth", "Samples in the spool", spool.depth() as f64),
            ("destroyed", "Samples that only their input file can restore", destroyed as f64),
            ("spool_bytes", "Bytes in the spool", spool.bytes as f64),
            ("spool_age_seconds", "How long the oldest sample has waited", spool.age_seconds()),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        let rungs = self.rungs.clone();
        registry.register("rung_samples", "Samples sent, by the features in the code", rungs);
        registry.register("results", "Results printed, by basis", self.results.clone());
        let seconds = self.ack_seconds.clone();
        registry.register("ack_seconds", "From sending a batch to its acknowledgement", seconds);
        registry
    }
}
