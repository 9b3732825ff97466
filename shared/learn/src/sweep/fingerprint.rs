//! Names all that a trial depends on, so that a stale one is never reused.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use crate::{
    data::Dataset,
    error::{Error, Result},
    settings::Settings,
};

fn hash_file(path: &Path) -> Result<u64> {
    let bytes = std::fs::read(path).map_err(|error| Error::data(path.display(), error))?;
    let mut hasher = DefaultHasher::new();
    hasher.write(&bytes);
    Ok(hasher.finish())
}

/// Changes with the program itself, whatever its version number says.
pub(super) fn of_program() -> Result<u64> {
    hash_file(&std::env::current_exe().map_err(Error::output)?)
}

/// The rows are hashed as they are encoded, so the pixels behind a path count too.
pub(super) fn of_trials(program: u64, data: &Dataset, settings: &Settings) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    program.hash(&mut hasher);
    format!("{settings:?}").hash(&mut hasher);
    settings.backbone.as_deref().map(hash_file).transpose()?.hash(&mut hasher);
    let sensors = Vec::from_iter(data.sensors.iter().map(|sensor| (&sensor.name, &sensor.x.raw)));
    let schemas = serde_json::to_string(&(sensors, &data.side.raw)).map_err(Error::output)?;
    (schemas, data.target.labels.values(), &data.rows.truth.labels).hash(&mut hasher);
    data.rows.truth.values.iter().for_each(|value| hasher.write_u64(value.to_bits()));

    for value in data.rows.x.iter().flatten().chain(&data.rows.side) {
        hasher.write_u32(value.to_bits());
    }
    data.split.all.is_some().hash(&mut hasher);
    for rows in [&data.split.train, &data.split.held_out, &data.test] {
        rows.indices.hash(&mut hasher);
        rows.weights.iter().for_each(|weight| hasher.write_u64(weight.to_bits()));
    }
    Ok(hasher.finish())
}
