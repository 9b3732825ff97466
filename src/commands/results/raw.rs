//! Raw samples with their S and late labels, as rows that `train` reads.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde_json::{Map, Value, json};
use sidewire_data::Time;
use sidewire_model::Manifest;
use sidewire_proto::v1::{KeptSample, ListKeptRequest, truth::Kind};

use crate::{
    kept::{self, Encoders},
    remote::Remote,
};

/// `manifest` names the label's column. A column of X or S keeps its name, whatever else would have it.
fn row(sample: KeptSample, manifest: &Manifest) -> Result<Map<String, Value>> {
    let mut row: Map<String, Value> = serde_json::from_str(&sample.raw)?;
    let side = kept::side_record(manifest, &sample.side);
    let side_cells =
        side.iter().flat_map(|record| record.cells()).map(|cell| (cell.column(), cell.to_json()));
    let truth = match sample.truth.and_then(|truth| truth.kind) {
        Some(Kind::Label(class)) => json!(class),
        Some(Kind::Value(number)) => json!(number),
        None => Value::Null,
    };
    let others = [
        (manifest.label.as_str(), truth),
        ("device", json!(sample.id.map(|id| id.device))),
        ("key", json!(sample.key)),
        ("time", json!(Time::from_millis(sample.time))),
    ];
    let absent = manifest.side.columns().map(|column| (column, Value::Null));
    for (column, value) in side_cells.chain(absent).chain(others) {
        row.entry(column).or_insert(value);
    }
    Ok(row)
}

/// `device` is empty for all. `request` has the times.
pub(super) fn print(remote: &mut Remote, request: ListKeptRequest, device: &str) -> Result<()> {
    let served = remote.manifests()?;
    let side_rows = served.iter().map(kept::side_rows).max().unwrap_or(1);
    let encoders: Vec<Encoders> = served.iter().map(Encoders::of).collect();
    let mut out = BufWriter::new(io::stdout());
    let [mut rows, mut labelled] = [0; 2];
    kept::for_each(remote, ListKeptRequest { raw: true, side_rows, ..request }, |sample| {
        let is_wanted =
            device.is_empty() || sample.id.as_ref().is_some_and(|id| id.device == device);
        let maker = encoders.iter().position(|own| own.maker(&sample).is_some());
        let manifest = maker.map(|at| &served[at]).or(served.last());
        let Some(manifest) = manifest.filter(|_| is_wanted) else { return Ok(()) };
        rows += 1;
        labelled += u64::from(sample.truth.is_some());
        Ok(writeln!(out, "{}", Value::Object(row(sample, manifest)?))?)
    })?;
    tracing::info!("{rows} raw samples, of which {labelled} have a late label");
    Ok(out.flush()?)
}
