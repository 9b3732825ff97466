//! A result as an entry of the stream `results`. Other programs read these fields.

use std::collections::HashMap;

use sidewire_model::{EncoderId, Estimate};
use sidewire_service::delivery::{Answer, Origin, SampleId, Source};

use crate::{
    error::{Error, Result},
    store::{
        page::Position,
        run::{Run, StoredResult, basis_named, suspect_named},
        skim::Glance,
    },
};

/// An id, and the fields.
pub(super) type Entry = (String, HashMap<String, String>);

/// An id, and the fields that `skim.lua` lists. One that the entry lacks is empty.
pub(super) type SkimmedEntry = [String; 13];

pub(super) fn position_of(id: &str) -> Result<Position> {
    let read = || {
        let (millis, number) = id.split_once('-')?;
        Some(Position { major: millis.parse().ok()?, minor: number.parse().ok()? })
    };
    read().ok_or_else(|| Error::Store(format!("{id:?} is not an entry's id")))
}

pub(super) fn id_of(position: Position) -> String {
    format!("{}-{}", position.major, position.minor)
}

pub(super) fn source_name(source: &Source) -> String {
    format!("{} {}", source.epoch, source.device)
}

pub(super) fn origin_name(origin: Origin) -> String {
    format!("{} {}", origin.bundle, EncoderId(origin.encoder_number()))
}

pub(super) fn origin_named(name: &str) -> Option<Origin> {
    let (bundle, encoder) = name.split_once(' ')?;
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    Some(Origin::from_numbers(number(bundle)?, number(encoder)?))
}

/// Names and values in turn. `stored.lua` needs the seq first.
fn fields(result: StoredResult) -> Vec<String> {
    let always = [
        ("seq", result.id.seq.to_string()),
        ("device", result.id.source.device.to_string()),
        ("epoch", result.id.source.epoch.to_string()),
        ("key", result.key),
        ("time", result.time.to_string()),
        ("bundle", result.bundle.to_string()),
        ("label", result.label),
        ("label_index", result.answer.label.to_string()),
        ("confidence", result.answer.confidence.to_string()),
        ("k", result.k.to_string()),
        ("basis", result.answer.basis.name().to_owned()),
        ("probabilities", serde_json::to_string(&result.probabilities).unwrap_or_default()),
        ("reason", result.reason),
        ("code", hex::encode(result.code)),
    ];
    let made_by = result.origin.bundle;
    let estimate = result.answer.estimate;
    let sometimes = [
        ("value", estimate.map(|estimate| estimate.value.to_string())),
        ("low", estimate.map(|estimate| estimate.low.to_string())),
        ("high", estimate.map(|estimate| estimate.high.to_string())),
        ("encoder", result.origin.encoder.map(|encoder| encoder.to_string())),
        ("made_by", (made_by != result.bundle).then(|| made_by.to_string())),
        ("side_time", result.answer.side_time.map(|time| time.to_string())),
        ("sensors", (!result.sensors.is_empty()).then(|| result.sensors.join(","))),
        ("suspect", result.suspect.map(|suspect| suspect.name().to_owned())),
    ];
    let present = sometimes.into_iter().filter_map(|(name, value)| Some((name, value?)));
    always.into_iter().chain(present).flat_map(|(name, value)| [name.to_owned(), value]).collect()
}

/// The run's results, as `add_results` in `common.lua` takes them.
pub(super) fn results_json(run: &Run) -> Result<String> {
    let results: Vec<_> =
        (0..run.batch.count()).map(|index| fields(run.whole_result(index))).collect();
    serde_json::to_string(&results).map_err(Error::store)
}

fn read_fields(mut fields: HashMap<String, String>) -> Option<StoredResult> {
    let mut take = |name: &str| fields.remove(name);
    let source = Source { device: take("device")?.into(), epoch: take("epoch")?.parse().ok()? };
    let bundle = take("bundle")?.parse().ok()?;
    let origin = Origin {
        bundle: take("made_by").map_or(Ok(bundle), |id| id.parse()).ok()?,
        encoder: take("encoder").map(|id| id.parse()).transpose().ok()?,
    };
    let basis = take("basis")?;
    let estimate = match ["value", "low", "high"].map(&mut take) {
        [Some(value), Some(low), Some(high)] => {
            Some(Estimate::new(value.parse().ok()?, low.parse().ok()?, high.parse().ok()?))
        }
        _ => None,
    };
    let answer = Answer {
        estimate,
        basis: basis_named(&basis)?,
        label: take("label_index")?.parse().ok()?,
        confidence: take("confidence")?.parse().ok()?,
        side_time: take("side_time").map(|time| time.parse()).transpose().ok()?,
        ..Answer::REJECTED
    };
    let suspect = take("suspect").as_deref().map(suspect_named);
    Some(StoredResult {
        id: SampleId { source, seq: take("seq")?.parse().ok()? },
        key: take("key")?,
        time: take("time")?.parse().ok()?,
        origin,
        k: take("k")?.parse().ok()?,
        code: hex::decode(take("code")?).ok()?,
        suspect,
        bundle,
        answer,
        sensors: take("sensors")
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::to_owned)
            .collect(),
        label: take("label")?,
        probabilities: serde_json::from_str(&take("probabilities")?).ok()?,
        reason: take("reason")?,
    })
}

pub(super) fn read((id, fields): Entry) -> Result<(Position, StoredResult)> {
    let result = read_fields(fields)
        .ok_or_else(|| Error::Store(format!("the entry {id} is not a result")))?;
    Ok((position_of(&id)?, result))
}

/// Shows `see` the entry, and returns its position. `None` if it is not a result.
pub(super) fn glance(entry: &SkimmedEntry, see: &mut dyn FnMut(Glance<'_>)) -> Option<Position> {
    let [
        id,
        device,
        time,
        bundle,
        k,
        code,
        basis,
        label,
        label_index,
        confidence,
        value,
        suspect,
        encoder,
    ] = entry;
    let answer = Answer {
        basis: basis_named(basis)?,
        label: label_index.parse().ok()?,
        confidence: confidence.parse().ok()?,
        estimate: value.parse().ok().map(|value| Estimate::new(value, value, value)),
        ..Answer::REJECTED
    };
    let position = position_of(id).ok()?;
    see(Glance {
        position,
        device,
        time: time.parse().ok()?,
        bundle: bundle.parse().ok()?,
        encoder: encoder.parse().ok(),
        k: k.parse().ok()?,
        code: &hex::decode(code).ok()?,
        is_suspect: !suspect.is_empty(),
        answer: &answer,
        label,
    });
    Some(position)
}
