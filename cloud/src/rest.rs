//! REST: the Open Inference Protocol, and `/v1/infer` for one code.

use std::sync::Arc;

use axum::{
    Extension, Json,
    body::Bytes,
    extract::{Path, State},
    http::HeaderMap,
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use sidewire_data::Time;
use sidewire_model::Probabilities;
use sidewire_proto::{
    inference::{
        self as pb, infer_parameter::ParameterChoice, model_infer_request as request,
        model_metadata_response::TensorMetadata,
    },
    v1::{InferRequest, infer_request::Side},
};

use crate::{Error, Result, access::Caller, cloud::Cloud, grpc, oip};

type Shared = State<Arc<Cloud>>;

#[derive(Deserialize)]
pub(crate) struct Model {
    name: String,
    #[serde(default)]
    version: String,
}

pub(crate) async fn ready(State(cloud): Shared) -> Result<()> {
    if cloud.is_ready() { Ok(()) } else { Err(Error::store("it is not ready")) }
}

pub(crate) async fn model_ready(cloud: Shared, Path(model): Path<Model>) -> Result<()> {
    oip::model(&cloud, &model.name, &model.version)?;
    ready(cloud).await
}

pub(crate) async fn server_metadata() -> Json<Value> {
    let about = oip::server_metadata();
    Json(json!({ "name": about.name, "version": about.version, "extensions": about.extensions }))
}

pub(crate) async fn model_metadata(
    State(cloud): Shared,
    Path(model): Path<Model>,
) -> Result<Json<Value>> {
    let about = oip::model_metadata(&cloud, &model.name, &model.version)?;
    let tensor = |tensor: &TensorMetadata| json!({ "name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape });
    let [inputs, outputs] = [&about.inputs, &about.outputs]
        .map(|tensors| tensors.iter().map(tensor).collect::<Value>());
    Ok(Json(
        json!({ "name": about.name, "versions": about.versions, "platform": about.platform, "inputs": inputs, "outputs": outputs }),
    ))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    k: Option<i64>,
    binary_data_size: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tensor {
    name: String,
    datatype: String,
    shape: Vec<i64>,
    data: Value,
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tensors {
    id: String,
    parameters: Parameters,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

/// Adds flat or nested `data` to the list for its type.
fn flatten(data: Value, datatype: &str, into: &mut pb::InferTensorContents) -> Option<()> {
    match (data, datatype) {
        (Value::Null, _) => {}
        (Value::Array(items), _) => {
            items.into_iter().try_for_each(|item| flatten(item, datatype, into))?
        }
        (Value::String(text), "BYTES") => into.bytes_contents.push(text.into_bytes()),
        (number, "UINT8") => into.uint_contents.push(number.as_u64()?.try_into().ok()?),
        (number, "INT64") => into.int64_contents.push(number.as_i64()?),
        _ => return None,
    }
    Some(())
}

/// Reads a request. Binary tensors, if there are any, follow `json_length` bytes of JSON.
pub(crate) fn read_request(
    body: &[u8],
    json_length: Option<usize>,
) -> Result<pb::ModelInferRequest> {
    let short = || Error::invalid("the body is shorter than its stated parts");
    let (json, mut binary) =
        body.split_at_checked(json_length.unwrap_or(body.len())).ok_or_else(short)?;
    let Tensors { id, parameters, inputs, outputs } =
        serde_json::from_slice(json).map_err(Error::invalid)?;
    let k = parameters.k.map(|k| {
        (
            "k".to_owned(),
            pb::InferParameter { parameter_choice: Some(ParameterChoice::Int64Param(k)) },
        )
    });
    let outputs = outputs
        .into_iter()
        .map(|output| request::InferRequestedOutputTensor { name: output.name })
        .collect();
    let mut request = pb::ModelInferRequest {
        id,
        parameters: k.into_iter().collect(),
        outputs,
        ..Default::default()
    };
    for Tensor { name, datatype, shape, data, parameters } in inputs {
        let mut contents = pb::InferTensorContents::default();
        let mistyped = || {
            Error::Invalid(format!(
                "expected the data of {name:?} to be UINT8, INT64 or BYTES, and to match {datatype:?}"
            ))
        };
        flatten(data, &datatype, &mut contents).ok_or_else(mistyped)?;
        request
            .raw_input_contents
            .push(binary.split_off(..parameters.binary_data_size).ok_or_else(short)?.to_vec());
        request.inputs.push(request::InferInputTensor {
            name,
            datatype,
            shape,
            contents: Some(contents),
        });
    }
    Ok(request)
}

pub(crate) async fn model_infer(
    State(cloud): Shared,
    Extension(caller): Extension<Caller>,
    Path(model): Path<Model>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Json<Value>> {
    let json_length = headers
        .get("inference-header-content-length")
        .and_then(|length| length.to_str().ok()?.parse().ok());
    let mut request = pb::ModelInferRequest {
        model_name: model.name,
        model_version: model.version,
        ..read_request(&body, json_length)?
    };
    let (outputs, version) = oip::infer(&cloud, &caller, &mut request).await?;
    let outputs = outputs.iter().map(|(tensor, data)| json!({ "name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape, "data": data }));
    Ok(Json(
        json!({ "model_name": request.model_name, "model_version": version, "id": request.id, "outputs": outputs.collect::<Value>() }),
    ))
}

/// A line that `edge --print-codes` printed, perhaps with S in place of the key.
#[derive(Deserialize)]
struct CodeLine {
    code: String,
    #[serde(default)]
    bundle: String,
    #[serde(default)]
    k: u32,
    key: Option<String>,
    side: Option<Box<RawValue>>,
    time: Option<Value>,
}

#[derive(serde::Serialize)]
struct Answer<'a> {
    bundle: &'a str,
    label: &'a str,
    confidence: f32,
    k: u32,
    basis: sidewire_model::Basis,
    probabilities: Probabilities<'a>,
}

pub(crate) async fn infer(
    State(cloud): Shared,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<axum::response::Response> {
    let line: CodeLine = serde_json::from_slice(&body).map_err(Error::invalid)?;
    let time = line
        .time
        .map(|time| time.as_str().map_or_else(|| time.to_string(), str::to_owned).parse::<Time>());
    let request = InferRequest {
        code: hex::decode(&line.code)
            .map_err(|error| Error::Invalid(format!("the code is not hexadecimal: {error}")))?,
        side: line
            .side
            .map(|json| Side::SideJson(json.get().to_owned()))
            .or(line.key.map(Side::Key)),
        time: time.transpose().map_err(Error::Invalid)?.map(Time::millis),
        bundle: line.bundle,
        k: line.k,
        probabilities: true,
    };
    let answer = grpc::infer_one(&cloud, &caller, request).await?;
    let (labels, probabilities): (Vec<_>, Vec<_>) =
        answer.probabilities.into_iter().map(|each| (each.label, each.probability)).unzip();
    Ok(axum::response::IntoResponse::into_response(Json(Answer {
        bundle: &answer.bundle,
        label: &answer.label,
        confidence: answer.confidence,
        k: answer.k,
        basis: sidewire_service::basis(answer.basis),
        probabilities: Probabilities(&labels, &probabilities),
    })))
}
