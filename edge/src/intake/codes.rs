//! `--print-codes`: lines that `POST /v1/infer` takes as they are.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use anyhow::{Result, ensure};
use serde_json::json;
use sidewire_data::{Error, Time};
use tokio_util::sync::CancellationToken;

use super::input::{Group, Input};
use crate::{model::Model, options::Options, spool::Placement};

pub(crate) fn print_codes(path: &Path, options: &Options, model: &Arc<Model>) -> Result<()> {
    let mut input = Input::open(path, options, model, &CancellationToken::new())?;
    let mut printed = false;
    while let Some(record) = input.next() {
        let mut group = Group::new(Arc::clone(model), Placement::Live);
        match record.and_then(|record| input.add(&record, &mut group)) {
            Ok(()) => {}
            Err(error) if input.is_live() => {
                tracing::warn!("skipped {error}");
                continue;
            }
            Err(error) => return Err(error.into()),
        }
        let sample = group.encode()?;
        let mut line = json!({
            "key": sample.keys.first().or(options.device.as_ref()),
            "time": Time::from_millis(sample.times[0]),
            "bundle": model.manifest.id,
            "k": sample.codes.k,
            "code": hex::encode(sample.codes.bytes),
        });
        if let Some(Some(suspect)) = sample.suspects.first() {
            line["suspect"] = suspect.name().into();
        }
        writeln!(io::stdout(), "{line}")?;
        printed = true;
    }
    ensure!(printed || input.is_live(), Error::no_samples(input.name(), model.manifest.window));
    Ok(())
}
