//! The messages of the unary calls, to and from the core's types.

use std::sync::Arc;

use sidewire_model::{Estimate, Half};
use sidewire_proto::v1::{self, infer_request};
use sidewire_service::delivery::{Answers, basis_number, suspect_number};

use crate::{
    bundles::Served,
    ingest::{Call, CallSide},
    store::{Page, PageQuery, SideRow, StoredResult},
};

pub(super) const PART_BYTES: usize = 64 << 10;

pub(super) fn read_call(request: v1::InferRequest) -> Call {
    let side = match request.side {
        Some(infer_request::Side::Key(key)) => CallSide::Keys(vec![key]),
        Some(infer_request::Side::SideJson(json)) => CallSide::Rows(vec![json]),
        None => CallSide::Nowhere,
    };
    let times = request.time.map(|time| vec![time]);
    Call { count: 1, codes: request.code, k: request.k, times, side }
}

fn write_probability((label, probability): (String, f32)) -> v1::Probability {
    v1::Probability { label, probability }
}

fn write_estimate(Estimate { value, low, high, .. }: Estimate) -> v1::Estimate {
    v1::Estimate { value, low, high }
}

/// `answers` are to one sample.
pub(super) fn write_answer(answers: &Answers, with_probabilities: bool) -> v1::InferResponse {
    let probabilities = if with_probabilities { answers.probabilities_of(0) } else { &[] };
    let named = probabilities.iter().zip(answers.labels.iter());
    v1::InferResponse {
        bundle: answers.bundle.to_string(),
        label: answers.label(0).unwrap_or_default().to_owned(),
        confidence: answers.each[0].confidence,
        estimate: answers.each[0].estimate.map(write_estimate),
        sensors: answers.sensors_of(0),
        k: answers.k,
        basis: basis_number(answers.each[0].basis),
        probabilities: named
            .map(|(&each, label)| write_probability((label.clone(), each)))
            .collect(),
    }
}

pub(super) fn read_side_row(v1::SideRow { key, time, json }: v1::SideRow) -> SideRow {
    SideRow { key, time, json }
}

pub(super) fn read_query(request: v1::ListResultsRequest) -> PageQuery {
    let v1::ListResultsRequest { cursor, device, since, until, limit, probabilities, .. } = request;
    let limit = if limit == 0 { 1000 } else { limit.min(10_000) as usize };
    PageQuery { cursor, device, since, until, limit, probabilities }
}

fn write_result((result, cursor): (StoredResult, String)) -> v1::StoredResult {
    v1::StoredResult {
        device: result.id.source.device.to_string(),
        epoch: result.id.source.epoch,
        seq: result.id.seq,
        key: result.key,
        time: result.time,
        bundle: result.bundle.to_string(),
        label: result.label,
        label_index: result.answer.label,
        confidence: result.answer.confidence,
        estimate: result.answer.estimate.map(write_estimate),
        k: result.k,
        basis: basis_number(result.answer.basis),
        probabilities: result.probabilities.into_iter().map(write_probability).collect(),
        reason: result.reason,
        code: result.code,
        cursor,
        side_time: result.answer.side_time,
        suspect: suspect_number(result.suspect),
        sensors: result.sensors,
    }
}

pub(super) fn write_page(Page { results, cursor, end }: Page) -> v1::ListResultsResponse {
    v1::ListResultsResponse {
        results: results.into_iter().map(write_result).collect(),
        cursor,
        end,
    }
}

/// The parts of a bundle's `file`, under `name`. Each is copied only when the client is ready for it.
pub(super) fn file_parts(
    served: Arc<Served>,
    file: String,
    name: String,
) -> impl Iterator<Item = v1::FilePart> {
    (0..).map_while(move |number| {
        let (_, bytes) = served.bundle.files(Half::Edge).find(|(own, _)| *own == file)?;
        let data = bytes.chunks(PART_BYTES).nth(number)?.to_vec();
        Some(v1::FilePart { name: name.clone(), data })
    })
}
