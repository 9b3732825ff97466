//! The read-only status page, and `/metrics`.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use askama::Template;
use axum::{
    extract::State,
    response::{Html, IntoResponse},
};
use bytesize::ByteSize;
use sidewire_service::CLOCK_TOLERANCE;

use super::infer::Readiness;
use crate::{
    bundles::{Bundles, Served},
    error::{Error, Result},
    ingest::{Device, Fleet, Queue},
    metrics::{Gauges, Metrics},
};

const DEVICES_SHOWN: usize = 200;
const LABELS_SHOWN: usize = 32;

/// The parts that the page and the metrics show.
pub(crate) struct Status {
    pub(crate) readiness: Readiness,
    pub(crate) bundles: Bundles,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) queue: Queue,
    pub(crate) metrics: Arc<Metrics>,
}

#[derive(Template)]
#[template(path = "status.html")]
struct Page {
    ready: bool,
    streams: usize,
    payload: ByteSize,
    received: ByteSize,
    /// The current one first.
    bundles: Vec<Arc<Served>>,
    devices: Vec<(Arc<str>, Device)>,
}

impl Page {
    /// The commonest labels, or a number's knots in order, each with its count and percentage.
    fn mix<'a>(&self, served: &'a Served) -> Vec<(&'a String, u64, f64)> {
        let mut counts: Vec<_> = served
            .labels
            .iter()
            .zip(served.label_counts.iter().map(|count| count.load(Relaxed)))
            .collect();
        if served.manifest().details.numeric.is_none() {
            counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        }
        let total = counts.iter().map(|(_, count)| count).sum::<u64>().max(1) as f64;
        counts
            .into_iter()
            .take(LABELS_SHOWN)
            .map(|(label, count)| (label, count, 100.0 * count as f64 / total))
            .collect()
    }
}

pub(super) async fn page(State(status): State<Arc<Status>>) -> Result<impl IntoResponse> {
    let page = Page {
        ready: status.readiness.is_ready(),
        streams: status.fleet.streams(),
        payload: ByteSize(status.metrics.payload_bytes.get()),
        received: ByteSize(status.metrics.traffic.received()),
        bundles: status.bundles.catalog().served.iter().rev().cloned().collect(),
        devices: status.fleet.devices(),
    };
    let html = page.render().map_err(|error| Error::Internal(error.to_string()))?;
    Ok(([("content-security-policy", "default-src 'none'; style-src 'unsafe-inline'")], Html(html)))
}

pub(super) async fn metrics(State(status): State<Arc<Status>>) -> impl IntoResponse {
    let catalog = status.bundles.catalog();
    let rungs = catalog.served.iter().map(|served| served.manifest().quantiser.k);
    let gauges = Gauges {
        ready: status.readiness.is_ready(),
        streams: status.fleet.streams(),
        tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
        bundles: catalog.served.len(),
        queue_bytes: status.queue.held_bytes(),
        longest_rung: rungs.max().unwrap_or(0),
    };
    sidewire_service::metrics_page(&status.metrics.registry(&gauges))
}
