//! Samples that go from the input straight through f, with no spool.

use std::{path::Path, sync::Arc};

use anyhow::{Result, ensure};
use sidewire_data::Error;
use sidewire_service::delivery::Batch;
use tokio_util::sync::CancellationToken;

use super::{feed::Fed, group::Group, input::Input};
use crate::{model::Model, options::Options, spool::Placement};

/// Gives `take` each sample as a batch of one, until the input ends or `stop` is cancelled.
pub(super) fn encode_each(
    path: &Path,
    options: &Options,
    model: &Arc<Model>,
    stop: &CancellationToken,
    mut take: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let mut input = Input::open(path, options, model, stop)?;
    let mut any = false;
    let mut bad_rows = input.bad_rows();
    while let Some(record) = input.next() {
        if stop.is_cancelled() && !input.is_live() {
            Fed::Stopped.finished(path)?;
        }
        let group = record.and_then(|record| {
            Group::of(&record, &input.columns, Arc::clone(model), Placement::Live)
        });
        match group {
            Ok(group) => {
                take(group.encode()?)?;
                any = true;
            }
            Err(error) => bad_rows.pass(error)?,
        }
    }
    if input.holds_a_line {
        Fed::ToAnOpenLine.finished(path)?;
    }
    ensure!(any || input.is_live(), Error::no_samples(input.name(), model.manifest.window));
    Ok(())
}
