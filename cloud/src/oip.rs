//! The Open Inference Protocol, version 2: its tensors, and its gRPC service.
//!
//! The model `sidewire` is the current bundle. A bundle's id is both a model and a version.

use std::sync::Arc;

use sidewire_proto::inference::{
    self as pb, grpc_inference_service_server::GrpcInferenceService,
    infer_parameter::ParameterChoice, model_infer_request::InferInputTensor,
    model_infer_response::InferOutputTensor, model_metadata_response::TensorMetadata,
};
use tonic::{Request, Response};

use crate::{
    Error, Result,
    access::Caller,
    cloud::Cloud,
    grpc::{Grpc, Reply, opened},
    registry::Served,
    unary::{Call, Side},
};

const INPUTS: [(&str, &str); 4] =
    [("code", "UINT8"), ("key", "BYTES"), ("side", "BYTES"), ("time", "INT64")];
const OUTPUTS: [&str; 4] = ["label", "confidence", "basis", "probabilities"];

pub(crate) fn model(cloud: &Cloud, name: &str, version: &str) -> Result<Arc<Served>> {
    let by_name = cloud.registry.named(name)?;
    if version.is_empty() { Ok(by_name) } else { cloud.registry.named(version) }
}

pub(crate) fn server_metadata() -> pb::ServerMetadataResponse {
    pb::ServerMetadataResponse {
        name: "sidewire".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        extensions: Vec::new(),
    }
}

pub(crate) fn model_metadata(
    cloud: &Cloud,
    name: &str,
    version: &str,
) -> Result<pb::ModelMetadataResponse> {
    let served = model(cloud, name, version)?;
    let tensor = |(name, datatype): (&str, &str)| {
        let row = [("code", -1), ("probabilities", served.labels().len() as i64)]
            .into_iter()
            .filter(|(wide, _)| *wide == name);
        TensorMetadata {
            name: name.into(),
            datatype: datatype.into(),
            shape: std::iter::once(-1).chain(row.map(|(_, width)| width)).collect(),
        }
    };
    Ok(pb::ModelMetadataResponse {
        name: name.to_owned(),
        versions: cloud
            .registry
            .served
            .borrow()
            .iter()
            .map(|served| served.bundle.id().to_string())
            .collect(),
        platform: "sidewire".into(),
        inputs: INPUTS.map(tensor).into(),
        outputs: OUTPUTS.into_iter().zip(["BYTES", "FP32", "BYTES", "FP32"]).map(tensor).collect(),
    })
}

/// In raw form, each string follows its length, as 4 little-endian bytes.
fn split_strings(mut raw: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut strings = Vec::new();
    while !raw.is_empty() {
        let (length, rest) = raw.split_first_chunk()?;
        let (string, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        strings.push(string.to_vec());
        raw = rest;
    }
    Some(strings)
}

/// Puts `input` into `call`, from `raw` if that is not empty.
fn read_input(call: &mut Call, input: InferInputTensor, raw: &[u8]) -> Result<()> {
    let InferInputTensor { name, datatype, shape, contents } = input;
    if !INPUTS.contains(&(&name, &datatype)) {
        return Err(Error::Invalid(format!(
            "expected inputs among {INPUTS:?}, found {:?}",
            (name, datatype)
        )));
    }
    let (contents, misshapen) = (contents.unwrap_or_default(), || {
        Error::Invalid(format!("the data of {name:?} is not {datatype} of shape {shape:?}"))
    });
    let strings = |listed| {
        let strings = if raw.is_empty() { Some(listed) } else { split_strings(raw) };
        strings
            .and_then(|all| all.into_iter().map(|bytes| String::from_utf8(bytes).ok()).collect())
            .ok_or_else(misshapen)
    };
    match (&*name, &call.side) {
        ("code", _) => {
            let listed = contents
                .uint_contents
                .iter()
                .map(|&byte| u8::try_from(byte).map_err(|_| misshapen()));
            call.codes = if raw.is_empty() { listed.collect::<Result<_>>()? } else { raw.to_vec() };
            call.count = match shape[..] {
                [rows @ (1..), width]
                    if rows.checked_mul(width) == Some(call.codes.len() as i64) =>
                {
                    rows as usize
                }
                [width] if width == call.codes.len() as i64 => 1,
                _ => return Err(misshapen()),
            };
        }
        ("time", _) => match raw.as_chunks() {
            ([], []) => call.times = Some(contents.int64_contents),
            (times, []) => {
                call.times = Some(times.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect())
            }
            _ => return Err(misshapen()),
        },
        ("key", Side::Nowhere) => call.side = Side::Keys(strings(contents.bytes_contents)?),
        (_, Side::Nowhere) => call.side = Side::Rows(strings(contents.bytes_contents)?),
        _ => return Err(Error::invalid("give the input \"key\" or \"side\", not both")),
    }
    Ok(())
}

/// The call that a request's tensors describe.
pub(crate) fn read_call(request: &mut pb::ModelInferRequest) -> Result<Call> {
    let k = match request.parameters.get("k").map(|k| k.parameter_choice) {
        None => 0,
        Some(Some(ParameterChoice::Int64Param(k @ 1..=256))) => k as u32,
        Some(_) => {
            return Err(Error::invalid("the parameter k must be a whole number from 1 to 256"));
        }
    };
    let mut call = Call { count: 0, codes: Vec::new(), k, times: None, side: Side::Nowhere };
    for (at, input) in request.inputs.drain(..).enumerate() {
        read_input(
            &mut call,
            input,
            request.raw_input_contents.get(at).map_or(&[], Vec::as_slice),
        )?;
    }
    if call.count == 0 { Err(Error::invalid("the input \"code\" is missing")) } else { Ok(call) }
}

#[derive(serde::Serialize)]
#[serde(untagged)]
pub(crate) enum Data {
    Strings(Vec<String>),
    Numbers(Vec<f32>),
}

/// The outputs that were asked for, and the id of the bundle that answered.
pub(crate) async fn infer(
    cloud: &Cloud,
    caller: &Caller,
    request: &mut pb::ModelInferRequest,
) -> Result<(Vec<(InferOutputTensor, Data)>, String)> {
    let served = model(cloud, &request.model_name, &request.model_version)?;
    let asked: Vec<String> = request.outputs.drain(..).map(|output| output.name).collect();
    if let Some(unknown) = asked.iter().find(|name| !OUTPUTS.contains(&name.as_str())) {
        return Err(Error::Invalid(format!(
            "expected outputs among {OUTPUTS:?}, found {unknown:?}"
        )));
    }
    let answers = read_call(request)?.answer(cloud, caller, &served).await?;
    let (rows, labels) = (answers.labels.len() as i64, served.labels());
    let output = |name: &str| {
        let (datatype, shape, data) = match name {
            "label" => (
                "BYTES",
                vec![rows],
                Data::Strings(
                    answers.labels.iter().map(|&at| labels[at as usize].clone()).collect(),
                ),
            ),
            "basis" => (
                "BYTES",
                vec![rows],
                Data::Strings(
                    answers
                        .bases
                        .iter()
                        .map(|&basis| sidewire_service::basis(basis).name().into())
                        .collect(),
                ),
            ),
            "confidence" => ("FP32", vec![rows], Data::Numbers(answers.confidences.clone())),
            _ => (
                "FP32",
                vec![rows, labels.len() as i64],
                Data::Numbers(answers.probabilities.clone()),
            ),
        };
        (InferOutputTensor { name: name.into(), datatype: datatype.into(), shape }, data)
    };
    let wanted = OUTPUTS
        .into_iter()
        .filter(|name| asked.is_empty() || asked.iter().any(|asked| asked == name));
    Ok((wanted.map(output).collect(), served.bundle.id().to_string()))
}

fn raw(data: Data) -> Vec<u8> {
    match data {
        Data::Numbers(numbers) => numbers.iter().flat_map(|number| number.to_le_bytes()).collect(),
        Data::Strings(strings) => strings
            .iter()
            .flat_map(|text| (text.len() as u32).to_le_bytes().into_iter().chain(text.bytes()))
            .collect(),
    }
}

#[tonic::async_trait]
impl GrpcInferenceService for Grpc {
    async fn server_live(
        &self,
        _: Request<pb::ServerLiveRequest>,
    ) -> Reply<pb::ServerLiveResponse> {
        Ok(Response::new(pb::ServerLiveResponse { live: true }))
    }

    async fn server_ready(
        &self,
        _: Request<pb::ServerReadyRequest>,
    ) -> Reply<pb::ServerReadyResponse> {
        Ok(Response::new(pb::ServerReadyResponse { ready: self.0.is_ready() }))
    }

    async fn model_ready(
        &self,
        request: Request<pb::ModelReadyRequest>,
    ) -> Reply<pb::ModelReadyResponse> {
        let pb::ModelReadyRequest { name, version } = request.get_ref();
        Ok(Response::new(pb::ModelReadyResponse {
            ready: model(&self.0, name, version).is_ok() && self.0.is_ready(),
        }))
    }

    async fn server_metadata(
        &self,
        _: Request<pb::ServerMetadataRequest>,
    ) -> Reply<pb::ServerMetadataResponse> {
        Ok(Response::new(server_metadata()))
    }

    async fn model_metadata(
        &self,
        request: Request<pb::ModelMetadataRequest>,
    ) -> Reply<pb::ModelMetadataResponse> {
        let pb::ModelMetadataRequest { name, version } = request.get_ref();
        Ok(Response::new(model_metadata(&self.0, name, version)?))
    }

    async fn model_infer(
        &self,
        request: Request<pb::ModelInferRequest>,
    ) -> Reply<pb::ModelInferResponse> {
        let (caller, mut request) = opened(request)?;
        let (outputs, model_version) = infer(&self.0, &caller, &mut request).await?;
        let (outputs, raw_output_contents) =
            outputs.into_iter().map(|(tensor, data)| (tensor, raw(data))).unzip();
        Ok(Response::new(pb::ModelInferResponse {
            model_name: request.model_name,
            model_version,
            id: request.id,
            outputs,
            raw_output_contents,
        }))
    }
}
