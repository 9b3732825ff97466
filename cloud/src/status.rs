//! The read-only status page, and `/metrics`.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use askama::Template;
use axum::{
    extract::State,
    response::{Html, IntoResponse},
};
use bytesize::ByteSize;
use sidewire_service::CLOCK_TOLERANCE;

use crate::{Error, Result, cloud::Cloud, fleet::Device, registry::Served};

const DEVICES_SHOWN: usize = 200;
const LABELS_SHOWN: usize = 30;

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
    /// The commonest labels, each with its count and percentage.
    fn mix<'a>(&self, served: &'a Served) -> Vec<(&'a String, u64, f64)> {
        let mut counts: Vec<_> = served
            .labels()
            .iter()
            .zip(served.label_counts.iter().map(|count| count.load(Relaxed)))
            .collect();
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let total = counts.iter().map(|(_, count)| count).sum::<u64>().max(1) as f64;
        counts
            .into_iter()
            .take(LABELS_SHOWN)
            .map(|(label, count)| (label, count, 100.0 * count as f64 / total))
            .collect()
    }
}

pub(crate) async fn page(State(cloud): State<Arc<Cloud>>) -> Result<impl IntoResponse> {
    let page = Page {
        ready: cloud.is_ready(),
        streams: cloud.fleet.streams(),
        payload: ByteSize(cloud.metrics.payload_bytes.get()),
        received: ByteSize(cloud.metrics.traffic.received()),
        bundles: cloud.registry.served.borrow().iter().rev().cloned().collect(),
        devices: cloud.fleet.devices(),
    };
    let html = page.render().map_err(|error| Error::Internal(error.to_string()))?;
    Ok(([("content-security-policy", "default-src 'none'; style-src 'unsafe-inline'")], Html(html)))
}

pub(crate) async fn metrics(State(cloud): State<Arc<Cloud>>) -> impl IntoResponse {
    sidewire_service::metrics_page(&crate::metrics::registry(&cloud))
}
