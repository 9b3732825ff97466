//! `--mqtt-results`: every stored result, at least once and in the store's order.

use std::time::Duration;

use rumqttc::{AsyncClient, PublishOptions, QoS};
use sidewire_data::Time;
use sidewire_model::{Basis, Remarks, ResultLine};
use sidewire_service::mqtt::topic_level;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    error::{Error, Result},
    ingest::{Notes, Results},
    metrics::Metrics,
    store::{PageQuery, StoredResult},
};

const RESULTS_AT_ONCE: usize = 1000;
const RETRY: Duration = Duration::from_secs(1);

pub(super) fn topic_of(template: &str, device: &str) -> String {
    template.replace("{device}", &topic_level(device))
}

/// As `sidewire results` prints it.
fn line(result: &StoredResult, cursor: &str) -> Vec<u8> {
    let answer = result.answer;
    let rejected = answer.basis == Basis::Rejected;
    let line = ResultLine {
        device: &result.id.source.device,
        epoch: result.id.source.epoch,
        seq: result.id.seq,
        key: &result.key,
        time: Time::from_millis(result.time),
        bundle: result.bundle,
        label: (!rejected).then_some(&result.label),
        confidence: (!rejected).then_some(answer.confidence),
        k: result.k as usize,
        basis: answer.basis,
        probabilities: None,
        reason: rejected.then_some(&result.reason),
        code: rejected.then(|| hex::encode(&result.code)),
        cursor: Some(cursor),
    };
    let remarks = Remarks::new(answer.side_time.and_then(Time::from_millis), result.suspect);
    let mut bytes = Vec::new();
    line.write_with(
        remarks.with_estimate(answer.estimate).with_sensors(result.sensors.clone()),
        &mut bytes,
    )
    .ok();
    bytes.pop();
    bytes
}

pub(super) struct ResultPublisher<'a> {
    pub(super) template: &'a str,
    pub(super) client: &'a AsyncClient,
    pub(super) results: &'a Results,
    pub(super) notes: &'a Notes,
    pub(super) metrics: &'a Metrics,
    pub(super) stopping: &'a CancellationToken,
}

impl ResultPublisher<'_> {
    /// Never returns.
    pub(super) async fn run(&self) {
        loop {
            if let Err(error) = self.publish_a_page().await {
                tracing::debug!("results wait to be published: {error}");
                sleep(RETRY).await;
            }
            // Once the cloud is stopping, a page no longer waits for results.
            if self.stopping.is_cancelled() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// The store keeps the cursor, and it moves only past what the broker has acknowledged.
    async fn publish_a_page(&self) -> Result<()> {
        let note = format!("published to {}", self.template);
        let cursor = self.notes.read(&note).await?;
        let query =
            PageQuery { cursor: cursor.clone(), limit: RESULTS_AT_ONCE, ..PageQuery::default() };
        let page = match self.results.follow(query, self.stopping).await {
            Err(Error::Invalid(cause)) => {
                tracing::warn!("results are published again from the first, since {cause}");
                return self.notes.swap(&note, &cursor, "").await.map(drop);
            }
            page => page?,
        };

        let failed = |error: &dyn ToString| Error::Internal(error.to_string());
        let mut notices = Vec::new();
        for (result, after) in &page.results {
            let topic = topic_of(self.template, &result.id.source.device);
            let options = PublishOptions::new(QoS::AtLeastOnce);
            let notice = self.client.try_publish_tracked(topic, line(result, after), options);
            notices.push(notice.map_err(|error| failed(&error))?);
        }
        for notice in notices {
            notice.wait_async().await.map_err(|error| failed(&error))?;
            self.metrics.published_results.inc();
        }
        if page.cursor != cursor {
            self.notes.swap(&note, &cursor, &page.cursor).await?;
        }
        Ok(())
    }
}
