//! The protocol's REST routes.

use std::{future::ready, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::{Path, State},
    http::HeaderMap,
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use sidewire_proto::inference::{
    self as pb, infer_parameter::ParameterChoice, model_infer_request as request,
    model_metadata_response::TensorMetadata,
};

use super::tensors::{self, Inferred, Output};
use crate::{
    access::Caller,
    bundles::Bundles,
    error::{Error, Result},
    transport::{
        body::Body,
        infer::{Answering, Readiness},
    },
};

#[derive(Deserialize)]
struct Model {
    name: String,
    #[serde(default)]
    version: String,
}

pub(crate) fn probe_routes(readiness: Readiness) -> Router {
    Router::new()
        .route("/v2/health/live", get(|| ready(Json(json!({ "live": true })))))
        .route("/v2/health/ready", get(server_ready).with_state(readiness))
}

pub(crate) fn inference_routes(answering: &Arc<Answering>, readiness: &Readiness) -> Router {
    let bundles = &answering.bundles;
    let mut router =
        Router::new().route("/v2", get(server_metadata)).route("/v2/", get(server_metadata));
    for model in ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"] {
        let ready = get(model_ready).with_state((bundles.clone(), readiness.clone()));
        router = router
            .route(model, get(model_metadata).with_state(bundles.clone()))
            .route(&format!("{model}/ready"), ready)
            .route(&format!("{model}/infer"), post(model_infer).with_state(Arc::clone(answering)));
    }
    router
}

fn check_ready(readiness: &Readiness) -> Result<()> {
    if readiness.is_ready() { Ok(()) } else { Err(Error::store("it is not ready")) }
}

async fn server_ready(State(readiness): State<Readiness>) -> Result<Json<Value>> {
    check_ready(&readiness)?;
    Ok(Json(json!({ "ready": true })))
}

async fn model_ready(
    State((bundles, readiness)): State<(Bundles, Readiness)>,
    Path(model): Path<Model>,
) -> Result<Json<Value>> {
    tensors::model(&bundles.catalog(), &model.name, &model.version)?;
    check_ready(&readiness)?;
    Ok(Json(json!({ "name": model.name, "ready": true })))
}

async fn server_metadata() -> Json<Value> {
    let about = tensors::server_metadata();
    Json(json!({ "name": about.name, "version": about.version, "extensions": about.extensions }))
}

async fn model_metadata(
    State(bundles): State<Bundles>,
    Path(model): Path<Model>,
) -> Result<Json<Value>> {
    let about = tensors::model_metadata(&bundles.catalog(), &model.name, &model.version)?;
    let describe = |TensorMetadata { name, datatype, shape }| json!({ "name": name, "datatype": datatype, "shape": shape });
    Ok(Json(json!({
        "name": about.name,
        "versions": about.versions,
        "platform": about.platform,
        "inputs": about.inputs.into_iter().map(describe).collect::<Value>(),
        "outputs": about.outputs.into_iter().map(describe).collect::<Value>(),
    })))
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
fn read_request(body: &[u8], json_length: Option<usize>) -> Result<pb::ModelInferRequest> {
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

async fn model_infer(
    State(answering): State<Arc<Answering>>,
    Extension(caller): Extension<Caller>,
    Path(model): Path<Model>,
    headers: HeaderMap,
    Body(body): Body,
) -> Result<Json<Value>> {
    let json_length = headers
        .get("inference-header-content-length")
        .and_then(|length| length.to_str().ok()?.parse().ok());
    let mut request = pb::ModelInferRequest {
        model_name: model.name,
        model_version: model.version,
        ..read_request(&body, json_length)?
    };
    let Inferred { outputs, version } = tensors::infer(&answering, &caller, &mut request).await?;
    let write = |Output { tensor, data }| json!({ "name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape, "data": data });
    Ok(Json(json!({
        "model_name": request.model_name,
        "model_version": version,
        "id": request.id,
        "outputs": outputs.into_iter().map(write).collect::<Value>(),
    })))
}

/// Reads `body` as each kind of inference request. JSON ends at the first zero byte.
#[cfg(fuzzing)]
pub fn fuzz_tensors(body: &[u8]) {
    let rest = read_request(body, body.iter().position(|&byte| byte == 0));
    for mut request in rest.into_iter().chain(prost::Message::decode(body)) {
        let call = tensors::read_call(&mut request).ok();
        assert!(call.is_none_or(|call| call.codes.len() % call.count == 0));
    }
}
