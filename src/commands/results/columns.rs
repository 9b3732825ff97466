//! Results as a table. Every file has the same columns, whatever its results.

use serde_json::to_string;
use sidewire_model::{Basis, Probabilities, Suspect};
use sidewire_proto::v1::StoredResult;
use sidewire_service::{basis, delivery::suspect_from_number};

/// How a column is got from a result. `None` is an empty cell.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Text(fn(&StoredResult) -> Option<String>),
    Count(fn(&StoredResult) -> u64),
    /// Milliseconds since 1970.
    Time(fn(&StoredResult) -> Option<i64>),
    Share(fn(&StoredResult) -> Option<f32>),
    Number(fn(&StoredResult) -> Option<f64>),
}

fn is_rejected(result: &StoredResult) -> bool {
    basis(result.basis) == Basis::Rejected
}

fn has_label(result: &StoredResult) -> bool {
    !is_rejected(result) && result.estimate.is_none()
}

/// As a JSON object.
fn probabilities(result: &StoredResult) -> Option<String> {
    let (labels, each): (Vec<_>, Vec<_>) =
        result.probabilities.iter().map(|each| (each.label.clone(), each.probability)).unzip();
    to_string(&Probabilities(&labels, &each)).ok().filter(|_| !labels.is_empty())
}

fn suspect(result: &StoredResult) -> Option<String> {
    suspect_from_number(result.suspect).map(Suspect::name).map(str::to_owned)
}

/// With the names of a result line's fields.
pub(super) const COLUMNS: [(&str, Column); 20] = [
    ("device", Column::Text(|result| Some(result.device.clone()))),
    ("epoch", Column::Count(|result| result.epoch)),
    ("seq", Column::Count(|result| result.seq)),
    ("key", Column::Text(|result| Some(result.key.clone()))),
    ("time", Column::Time(|result| Some(result.time))),
    ("bundle", Column::Text(|result| Some(result.bundle.clone()))),
    ("label", Column::Text(|result| has_label(result).then(|| result.label.clone()))),
    ("confidence", Column::Share(|result| has_label(result).then_some(result.confidence))),
    ("value", Column::Number(|result| Some(result.estimate?.value))),
    ("low", Column::Number(|result| Some(result.estimate?.low))),
    ("high", Column::Number(|result| Some(result.estimate?.high))),
    ("k", Column::Count(|result| result.k.into())),
    ("basis", Column::Text(|result| Some(basis(result.basis).name().to_owned()))),
    ("side_time", Column::Time(|result| result.side_time)),
    ("suspect", Column::Text(suspect)),
    (
        "sensors",
        Column::Text(|result| Some(result.sensors.join(",")).filter(|names| !names.is_empty())),
    ),
    ("probabilities", Column::Text(probabilities)),
    ("reason", Column::Text(|result| is_rejected(result).then(|| result.reason.clone()))),
    ("code", Column::Text(|result| is_rejected(result).then(|| hex::encode(&result.code)))),
    ("cursor", Column::Text(|result| Some(result.cursor.clone()))),
];
