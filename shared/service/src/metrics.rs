//! What the edge's and the cloud's metrics share.

use prometheus_client::{
    metrics::histogram::{Histogram, exponential_buckets},
    registry::Registry,
};

/// A histogram of seconds, from 50 microseconds to about a minute.
#[derive(Debug)]
pub struct Latency(Histogram);

impl Default for Latency {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(5e-5, 2.0, 21)))
    }
}

impl std::ops::Deref for Latency {
    type Target = Histogram;

    fn deref(&self) -> &Histogram {
        &self.0
    }
}

/// The headers and body of `/metrics`.
pub fn metrics_page(registry: &Registry) -> ([(&'static str, &'static str); 1], String) {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).ok();
    ([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
