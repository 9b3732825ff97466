//! `--print-codes`: lines that `POST /v1/infer` takes as they are.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use serde_json::json;
use sidewire_data::Time;
use tokio_util::sync::CancellationToken;

use super::direct::encode_each;
use crate::{model::Model, options::Options};

pub(crate) fn print_codes(path: &Path, options: &Options, model: &Arc<Model>) -> Result<()> {
    encode_each(path, options, model, &CancellationToken::new(), |sample| {
        let mut line = json!({
            "key": sample.keys.first().or(options.device.as_ref()),
            "time": Time::from_millis(sample.times[0]),
            "bundle": model.manifest.id,
            "k": sample.codes.k,
            "code": hex::encode(sample.codes.bytes),
        });
        if let Some(sensor) = model.manifest.sensor() {
            line["sensor"] = sensor.name.as_str().into();
        }
        if let Some(Some(suspect)) = sample.suspects.first() {
            line["suspect"] = suspect.name().into();
        }
        Ok(writeln!(io::stdout(), "{line}")?)
    })
}
