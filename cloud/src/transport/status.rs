//! The read-only status page, the same figures as JSON, and `/metrics`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use askama::Template;
use axum::{
    Json,
    extract::State,
    http::Uri,
    response::{Html, IntoResponse},
};
use bytesize::ByteSize;
use sidewire_model::BundleId;
use sidewire_service::CLOCK_TOLERANCE;
use tokio::time::timeout;

use super::{
    infer::{Readiness, read_time},
    plots::{Plot, amount, percent, plots},
    query::time_parameter,
};
use crate::{
    bundles::{Bundles, Served},
    error::{Error, Result},
    ingest::{BundleReport, Device, DeviceReport, Figures, Fleet, Monitor, Queue, Report},
    metrics::{Gauges, Metrics},
};

/// After this long, the page is shown without the store's figures.
const LONGEST_REPORT: Duration = Duration::from_secs(10);
const DEVICES_SHOWN: usize = 200;
const LABELS_SHOWN: usize = 32;

/// The parts that the page and the metrics show.
pub(crate) struct Status {
    pub(crate) readiness: Readiness,
    pub(crate) bundles: Bundles,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) monitor: Arc<Monitor>,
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
    /// Without its devices.
    report: Report,
    /// Why the report is empty.
    failure: Option<Error>,
    plots: Vec<Plot>,
    alarms: usize,
    /// The worst first.
    devices: Vec<Row>,
}

struct Row {
    stored: DeviceReport,
    /// By this replica.
    seen: Option<Device>,
}

impl Row {
    /// The one that the device runs, if this replica knows, and else the one that last answered it.
    fn bundle(&self) -> Option<BundleId> {
        self.seen.as_ref().map(|device| device.bundle).or(self.stored.bundle)
    }
}

/// The report's devices, and then any that this replica has seen and that have no result.
fn rows(stored: Vec<DeviceReport>, fleet: &Fleet) -> Vec<Row> {
    let mut seen: HashMap<Arc<str>, Device> = fleet.devices().into_iter().collect();
    let with_results =
        stored.into_iter().map(|stored| Row { seen: seen.remove(stored.device.as_str()), stored });
    let mut rows: Vec<Row> = with_results.collect();
    let mut others: Vec<_> = seen.into_iter().collect();
    others.sort_by_key(|(_, device)| std::cmp::Reverse(device.last_seen));
    rows.extend(others.into_iter().map(|(name, device)| Row {
        stored: DeviceReport { device: name.to_string(), ..DeviceReport::default() },
        seen: Some(device),
    }));
    rows
}

impl Page {
    fn report_of(&self, served: &Served) -> Option<&BundleReport> {
        self.report.bundles.iter().find(|report| report.id == served.id())
    }

    /// The commonest labels, or a number's knots in order, each with its count and percentage.
    fn mix<'a>(served: &Served, report: &'a BundleReport) -> Vec<(&'a str, u64, f64)> {
        let mut mix: Vec<_> = report.mix.iter().collect();
        if served.manifest().details.numeric.is_some() {
            mix.sort_by_key(|count| served.labels.iter().position(|label| *label == count.label));
        }
        let total = report.figures.samples.max(1) as f64;
        let shown = mix.into_iter().take(LABELS_SHOWN);
        shown
            .map(|count| (&*count.label, count.samples, 100.0 * count.samples as f64 / total))
            .collect()
    }

    fn score(figures: &Figures) -> String {
        figures.accuracy.map(percent).or(figures.rmse.map(amount)).unwrap_or_default()
    }

    fn quality(figures: &Figures) -> String {
        let score = Self::score(figures);
        match (figures.ece, figures.coverage) {
            (Some(ece), _) => {
                format!("Accuracy is {score}, and the calibration error is {}.", percent(ece))
            }
            (_, Some(coverage)) => format!(
                "The RMSE is {score}, and {} of the intervals hold the truth.",
                percent(coverage)
            ),
            _ => String::new(),
        }
    }
}

/// `?since=` and `?until=`.
fn times(uri: &Uri) -> Result<[Option<i64>; 2]> {
    let [since, until] =
        ["since", "until"].map(|name| time_parameter(uri, name).map(read_time).transpose());
    Ok([since?, until?])
}

pub(super) async fn report(State(status): State<Arc<Status>>, uri: Uri) -> Result<Json<Report>> {
    let [since, until] = times(&uri)?;
    status.monitor.report(since, until).await.map(Json)
}

pub(super) async fn page(State(status): State<Arc<Status>>, uri: Uri) -> Result<impl IntoResponse> {
    let [since, until] = times(&uri)?;
    let report = timeout(LONGEST_REPORT, status.monitor.report(since, until)).await;
    let report = report.unwrap_or(Err(Error::Overloaded("it is still reading results")));
    let failure = report.as_ref().err().cloned();
    let mut report = report.unwrap_or_default();
    let page = Page {
        ready: status.readiness.is_ready(),
        streams: status.fleet.streams(),
        payload: ByteSize(status.metrics.payload_bytes.get()),
        received: ByteSize(status.metrics.traffic.received()),
        bundles: status.bundles.catalog().served.iter().rev().cloned().collect(),
        plots: plots(&report),
        alarms: report.devices.iter().filter(|device| device.alarm).count(),
        devices: rows(std::mem::take(&mut report.devices), &status.fleet),
        report,
        failure,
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
