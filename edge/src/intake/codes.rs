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

use super::{feed::Fed, group::Group, input::Input};
use crate::{model::Model, options::Options, spool::Placement};

pub(crate) fn print_codes(path: &Path, options: &Options, model: &Arc<Model>) -> Result<()> {
    let mut input = Input::open(path, options, model, &CancellationToken::new())?;
    let mut printed = false;
    let mut bad_rows = input.bad_rows();
    while let Some(record) = input.next() {
        let group = record.and_then(|record| {
            Group::of(&record, &input.columns, Arc::clone(model), Placement::Live)
        });
        let sample = match group {
            Ok(group) => group.encode()?,
            Err(error) => {
                bad_rows.pass(error)?;
                continue;
            }
        };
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
    if input.holds_a_line {
        Fed::ToAnOpenLine.finished(path)?;
    }
    ensure!(printed || input.is_live(), Error::no_samples(input.name(), model.manifest.window));
    Ok(())
}
