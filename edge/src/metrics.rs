//! Prometheus metrics.

use std::sync::Arc;

use anyhow::Context;
use axum::{Router, routing::get};
use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use sidewire_model::Basis;
use sidewire_proto::Samples;
use sidewire_service::{BadInput, Latency, Traffic};

use crate::{agent::Agent, lock};

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) accepted: Counter,
    pub(crate) skipped: Counter,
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
    pub(crate) fn sent(&self, samples: &Samples) {
        self.sent_samples.inc_by(samples.count() as u64);
        self.payload_bytes.inc_by(samples.codes.len() as u64);
        self.rungs.get_or_create(&[("k", samples.k)]).inc_by(samples.count() as u64);
    }

    pub(crate) fn answered(&self, basis: Basis, count: usize) {
        self.results.get_or_create(&[("basis", basis.name())]).inc_by(count as u64);
    }
}

fn registry(agent: &Agent, traffic: &Traffic) -> Registry {
    let (metrics, spool) = (&agent.metrics, lock(&agent.spool).state().clone());
    let mut registry = Registry::with_prefix("sidewire_edge");
    for (name, help, count) in [
        ("accepted", "Samples synced to the spool", metrics.accepted.get()),
        ("skipped", "Bad lines in a live input", metrics.skipped.get()),
        ("dropped", "Samples dropped from the full spool", spool.dropped),
        ("lost", "Samples destroyed by damage to the spool", spool.lost + spool.missing()),
        ("stalls", "Times that the input waited for a full spool or disk", metrics.stalls.get()),
        ("reconnects", "Failed connections", metrics.reconnects.get()),
        ("payload_bytes", "Bytes of codes sent", metrics.payload_bytes.get()),
        ("socket_sent_bytes", "Bytes written to the socket", traffic.sent()),
        ("socket_received_bytes", "Bytes read from the socket", traffic.received()),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    for (name, help, value) in [
        ("connected", "Whether the stream is open", metrics.connected.get() as f64),
        ("spool_depth", "Samples in the spool", spool.depth as f64),
        ("spool_bytes", "Bytes in the spool", spool.bytes as f64),
        ("spool_age_seconds", "How long the oldest sample has waited", spool.age_seconds()),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    registry.register(
        "rung_samples",
        "Samples sent, by the features in the code",
        metrics.rungs.clone(),
    );
    registry.register("results", "Results printed, by basis", metrics.results.clone());
    registry.register(
        "ack_seconds",
        "From sending a batch to its acknowledgement",
        metrics.ack_seconds.clone(),
    );
    registry
}

/// Serves `/metrics` in the background, with `--metrics-listen`.
pub(crate) async fn serve(agent: &Arc<Agent>, traffic: Traffic) -> anyhow::Result<()> {
    let Some(address) = agent.options.metrics_listen else { return Ok(()) };
    if !address.ip().is_loopback() && !agent.options.allow_unauthenticated {
        return Err(BadInput(format!(
            "{address} is beyond loopback, and anyone could read it. Pass --allow-unauthenticated"
        ))
        .into());
    }
    let socket = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("metrics are on http://{}", socket.local_addr()?);
    let agent = Arc::clone(agent);
    let page =
        move || std::future::ready(sidewire_service::metrics_page(&registry(&agent, &traffic)));
    tokio::spawn(axum::serve(socket, Router::new().route("/metrics", get(page))).into_future());
    Ok(())
}
