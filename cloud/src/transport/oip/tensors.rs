//! The protocol's tensors and metadata, which gRPC and REST share.

use std::sync::Arc;

use sidewire_proto::inference::{
    self as pb, infer_parameter::ParameterChoice, model_infer_request::InferInputTensor,
    model_infer_response::InferOutputTensor, model_metadata_response::TensorMetadata,
};
use sidewire_service::delivery::Answers;

use crate::{
    access::Caller,
    bundles::{Catalog, Served},
    error::{Error, Result},
    ingest::{Call, CallSide},
    transport::infer::Answering,
};

const INPUTS: [(&str, &str); 4] =
    [("code", "UINT8"), ("key", "BYTES"), ("side", "BYTES"), ("time", "INT64")];

/// The names and types of a bundle's outputs.
fn outputs_of(served: &Served) -> Vec<(&'static str, &'static str)> {
    let mut outputs = match served.manifest().details.numeric {
        None => vec![("label", "BYTES"), ("confidence", "FP32")],
        Some(_) => vec![("value", "FP64"), ("low", "FP64"), ("high", "FP64")],
    };
    outputs.extend([("basis", "BYTES"), ("probabilities", "FP32")]);
    outputs.extend((!served.sensor_names.is_empty()).then_some(("sensors", "BYTES")));
    outputs
}

pub(super) fn model(catalog: &Catalog, name: &str, version: &str) -> Result<Arc<Served>> {
    let by_name = catalog.named(name)?;
    match (version, by_name.sensor()) {
        ("", _) => Ok(by_name),
        (version, None) => catalog.named(version),
        (version, sensor) => catalog.named(version)?.for_sensor(sensor),
    }
}

pub(super) fn server_metadata() -> pb::ServerMetadataResponse {
    pb::ServerMetadataResponse {
        name: "sidewire".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        extensions: Vec::new(),
    }
}

pub(super) fn model_metadata(
    catalog: &Catalog,
    name: &str,
    version: &str,
) -> Result<pb::ModelMetadataResponse> {
    let served = model(catalog, name, version)?;
    let tensor = |(name, datatype): (&str, &str)| {
        let row = [("code", -1), ("probabilities", served.labels.len() as i64)]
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
        versions: catalog.served.iter().map(|served| served.id().to_string()).collect(),
        platform: "sidewire".into(),
        inputs: INPUTS.map(tensor).into(),
        outputs: outputs_of(&served).into_iter().map(tensor).collect(),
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
    let contents = contents.unwrap_or_default();
    let misshapen =
        || Error::Invalid(format!("the data of {name:?} is not {datatype} of shape {shape:?}"));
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
        ("key", CallSide::Nowhere) => call.side = CallSide::Keys(strings(contents.bytes_contents)?),
        (_, CallSide::Nowhere) => call.side = CallSide::Rows(strings(contents.bytes_contents)?),
        _ => return Err(Error::invalid("give the input \"key\" or \"side\", not both")),
    }
    Ok(())
}

/// The call that a request's tensors describe.
pub(super) fn read_call(request: &mut pb::ModelInferRequest) -> Result<Call> {
    let k = match request.parameters.get("k").map(|k| k.parameter_choice) {
        None => 0,
        Some(Some(ParameterChoice::Int64Param(k @ 1..=256))) => k as u32,
        Some(_) => {
            return Err(Error::invalid("the parameter k must be a whole number from 1 to 256"));
        }
    };
    let mut call = Call { count: 0, codes: Vec::new(), k, times: None, side: CallSide::Nowhere };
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
pub(super) enum Data {
    Strings(Vec<String>),
    Numbers(Vec<f32>),
    Doubles(Vec<f64>),
}

pub(super) struct Output {
    pub(super) tensor: InferOutputTensor,
    pub(super) data: Data,
}

pub(super) struct Inferred {
    /// Those that were asked for.
    pub(super) outputs: Vec<Output>,
    /// The id of the bundle that answered.
    pub(super) version: String,
}

fn output(name: &str, datatype: &str, answers: &Answers) -> Output {
    let each = answers.each.iter();
    let estimates = each.clone().filter_map(|one| one.estimate);
    let mut shape = vec![each.len() as i64];
    let data = match name {
        "label" => {
            Data::Strings(each.map(|one| answers.labels[one.label as usize].clone()).collect())
        }
        "basis" => Data::Strings(each.map(|one| one.basis.name().to_owned()).collect()),
        "sensors" => {
            Data::Strings((0..each.len()).map(|at| answers.sensors_of(at).join(",")).collect())
        }
        "confidence" => Data::Numbers(each.map(|one| one.confidence).collect()),
        "value" => Data::Doubles(estimates.map(|estimate| estimate.value).collect()),
        "low" => Data::Doubles(estimates.map(|estimate| estimate.low).collect()),
        "high" => Data::Doubles(estimates.map(|estimate| estimate.high).collect()),
        _ => {
            shape.push(answers.labels.len() as i64);
            Data::Numbers(answers.probabilities.clone())
        }
    };
    Output {
        tensor: InferOutputTensor { name: name.into(), datatype: datatype.into(), shape },
        data,
    }
}

pub(super) async fn infer(
    answering: &Answering,
    caller: &Caller,
    request: &mut pb::ModelInferRequest,
) -> Result<Inferred> {
    let served = model(&answering.bundles.catalog(), &request.model_name, &request.model_version)?;
    let asked: Vec<String> = request.outputs.drain(..).map(|output| output.name).collect();
    let offered = outputs_of(&served);
    let names = || offered.iter().map(|&(name, _)| name);
    if let Some(unknown) = asked.iter().find(|&asked| names().all(|name| name != asked)) {
        let names: Vec<_> = names().collect();
        return Err(Error::Invalid(format!("expected outputs among {names:?}, found {unknown:?}")));
    }
    let answers = answering.answer(caller, served, read_call(request)?).await?;
    let is_wanted = |name: &str| asked.is_empty() || asked.iter().any(|asked| asked == name);
    let wanted = offered.iter().filter(|(name, _)| is_wanted(name));
    let outputs = wanted.map(|(name, datatype)| output(name, datatype, &answers)).collect();
    Ok(Inferred { outputs, version: answers.bundle.to_string() })
}
