//! What the calls that store nothing share, and `POST /v1/infer`.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::State,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use sidewire_data::Time;
use sidewire_model::{Basis, BundleId, Estimate, Probabilities, Suspect};
use sidewire_service::delivery::Answers;
use tokio_util::sync::CancellationToken;

use super::body::Body;
use crate::{
    access::{Caller, RateLimit},
    bundles::{Bundles, Served},
    error::{Error, Result},
    ingest::{Call, CallSide, Inference, Writer},
};

/// Whether this replica should be sent work.
#[derive(Clone)]
pub(crate) struct Readiness {
    pub(crate) writer: Writer,
    pub(crate) stopping: CancellationToken,
}

impl Readiness {
    pub(crate) fn is_ready(&self) -> bool {
        self.writer.is_working() && !self.stopping.is_cancelled()
    }
}

/// The parts that answer a call.
pub(crate) struct Answering {
    pub(crate) bundles: Bundles,
    pub(crate) rate: Arc<RateLimit>,
    pub(crate) inference: Arc<Inference>,
}

impl Answering {
    pub(super) async fn answer(
        &self,
        caller: &Caller,
        served: Arc<Served>,
        call: Call,
    ) -> Result<Answers> {
        self.rate.charge(caller, call.count)?;
        let served = served.for_sensor(None)?;
        if let Some(scope) = &caller.scope {
            scope.check_sensor(served.sensor())?;
            if let CallSide::Keys(keys) = &call.side {
                scope.check_keys(keys.iter().map(String::as_str))?;
            }
        }
        self.inference.answer(served, call).await
    }
}

/// A line that `edge --print-codes` printed, perhaps with S in place of the key.
#[derive(Deserialize)]
struct CodeLine {
    code: String,
    #[serde(default)]
    bundle: String,
    #[serde(default)]
    k: u32,
    sensor: Option<String>,
    key: Option<String>,
    side: Option<Box<RawValue>>,
    time: Option<Value>,
    suspect: Option<Suspect>,
}

#[derive(Serialize)]
struct AnswerLine<'a> {
    bundle: BundleId,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<f32>,
    #[serde(flatten)]
    estimate: Option<Estimate>,
    k: u32,
    basis: Basis,
    probabilities: Probabilities<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    suspect: Option<Suspect>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sensors: Vec<String>,
}

pub(super) fn read_time(time: Value) -> Result<i64> {
    let text = time.as_str().map_or_else(|| time.to_string(), str::to_owned);
    text.parse().map(Time::millis).map_err(Error::Invalid)
}

pub(super) async fn code_line(
    State(answering): State<Arc<Answering>>,
    Extension(caller): Extension<Caller>,
    Body(body): Body,
) -> Result<Response> {
    let line: CodeLine = serde_json::from_slice(&body).map_err(Error::invalid)?;
    let codes = hex::decode(&line.code)
        .map_err(|error| Error::Invalid(format!("the code is not hexadecimal: {error}")))?;
    let side = match (line.side, line.key) {
        (Some(json), _) => CallSide::Rows(vec![json.get().to_owned()]),
        (None, Some(key)) => CallSide::Keys(vec![key]),
        (None, None) => CallSide::Nowhere,
    };
    let times = line.time.map(read_time).transpose()?.map(|time| vec![time]);
    let call = Call { count: 1, codes, k: line.k, times, side };

    let served =
        answering.bundles.catalog().named(&line.bundle)?.for_sensor(line.sensor.as_deref())?;
    let answers = answering.answer(&caller, served, call).await?;
    let answer = answers.each[0];
    let line = AnswerLine {
        bundle: answers.bundle,
        label: answers.label(0),
        confidence: answer.has_label().then_some(answer.confidence),
        estimate: answer.estimate,
        k: answers.k,
        basis: answer.basis,
        probabilities: Probabilities(&answers.labels, &answers.probabilities),
        suspect: line.suspect,
        sensors: answers.sensors_of(0),
    };
    Ok(Json(line).into_response())
}
