//! The service `sidewire.v1.Feedback`.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use sidewire_proto::v1::{self, feedback_server::Feedback, truth::Kind};
use sidewire_service::delivery::{SampleId, Source};
use tonic::{Request, Response};

use super::{messages::PART_BYTES, service::Files};
use crate::{
    access::RateLimit,
    bundles::Bundles,
    error::{Error, Result},
    ingest::{Example, ExamplePage, ExampleQuery, Label, Labels, Monitor, Progress, Subject},
    sides::SensorCode,
    store::{Shelf, SideRow, Truth},
    transport::failure::{Reply, opened},
};

pub(crate) struct FeedbackService {
    pub(crate) labels: Arc<Labels>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) bundles: Bundles,
    pub(crate) rate: Arc<RateLimit>,
}

#[tonic::async_trait]
impl Feedback for FeedbackService {
    type MonitorStream = Files;

    async fn put_labels(
        &self,
        request: Request<v1::PutLabelsRequest>,
    ) -> Reply<v1::PutLabelsResponse> {
        let (caller, v1::PutLabelsRequest { labels, within, cursor }) = opened(request)?;
        self.rate.charge(&caller, if cursor.is_empty() { labels.len() } else { 1 })?;
        let labels = labels.into_iter().map(read_label).collect::<Result<Vec<_>>>()?;
        let within = within.try_into().unwrap_or(i64::MAX);
        let progress = self.labels.put(&labels, within, cursor, &self.bundles.catalog()).await?;
        Ok(Response::new(write_progress(progress)))
    }

    async fn list_kept(
        &self,
        request: Request<v1::ListKeptRequest>,
    ) -> Reply<v1::ListKeptResponse> {
        let (caller, request) = opened(request)?;
        self.rate.charge(&caller, 1)?;
        Ok(Response::new(write_page(self.labels.examples(read_query(request)).await?)))
    }

    async fn monitor(&self, request: Request<v1::MonitorRequest>) -> Reply<Files> {
        let (caller, v1::MonitorRequest { since, until }) = opened(request)?;
        self.rate.charge(&caller, 1)?;
        let report = self.monitor.report(since, until).await?;
        let json =
            serde_json::to_vec(&report).map_err(|error| Error::Internal(error.to_string()))?;
        let part = |data: &[u8]| v1::FilePart { name: "monitor.json".into(), data: data.to_vec() };
        let parts: Vec<v1::FilePart> = json.chunks(PART_BYTES).map(part).collect();
        Ok(Response::new(stream::iter(parts).map(Ok).boxed()))
    }
}

fn read_label(label: v1::Label) -> Result<Label> {
    let subject = match (label.id, label.key, label.time) {
        (Some(v1::SampleId { device, epoch, seq }), key, None) if key.is_empty() => {
            Subject::Id(SampleId { source: Source { device: device.into(), epoch }, seq })
        }
        (Some(_), ..) => {
            return Err(Error::invalid("a label has an id, or else a key, and not both"));
        }
        (None, key, Some(time)) => Subject::Moment { key, time },
        (None, key, None) => Subject::Key(key),
    };
    let truth = match label.truth.and_then(|truth| truth.kind) {
        Some(Kind::Label(class)) => Truth::Class(class),
        Some(Kind::Value(number)) => Truth::Number(number),
        None => return Err(Error::invalid("a label lacks its truth")),
    };
    Ok(Label { subject, truth })
}

fn write_progress(Progress { matched, cursor }: Progress) -> v1::PutLabelsResponse {
    v1::PutLabelsResponse { matched, end: cursor.is_none(), cursor: cursor.unwrap_or_default() }
}

fn read_query(request: v1::ListKeptRequest) -> ExampleQuery {
    let v1::ListKeptRequest { cursor, since, until, side_rows, raw, sensors } = request;
    let shelf = if raw { Shelf::Raw } else { Shelf::Labels };
    ExampleQuery { shelf, cursor, since, until, side_rows: side_rows as usize, sensors }
}

fn write_example(Example { sample, side, codes }: Example) -> v1::KeptSample {
    let SampleId { source, seq } = sample.id;
    let kind = |truth| match truth {
        Truth::Class(class) => Kind::Label(class),
        Truth::Number(number) => Kind::Value(number),
    };
    v1::KeptSample {
        id: Some(v1::SampleId { device: source.device.to_string(), epoch: source.epoch, seq }),
        key: sample.key,
        time: sample.time,
        bundle: sample.origin.bundle.to_string(),
        encoder: sample.origin.encoder.map(String::from).unwrap_or_default(),
        k: sample.k,
        code: sample.code,
        truth: sample.truth.map(|truth| v1::Truth { kind: Some(kind(truth)) }),
        raw: sample.raw,
        codes: codes
            .into_iter()
            .map(|(sensor, SensorCode { encoder, k, code, .. })| v1::SensorCode {
                sensor,
                encoder: encoder.into(),
                k,
                code,
            })
            .collect(),
        side: side
            .into_iter()
            .map(|SideRow { key, time, json }| v1::SideRow { key, time, json })
            .collect(),
    }
}

fn write_page(ExamplePage { examples, cursor, end }: ExamplePage) -> v1::ListKeptResponse {
    v1::ListKeptResponse { samples: examples.into_iter().map(write_example).collect(), cursor, end }
}
