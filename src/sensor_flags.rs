//! The flags that name sensors.

use std::path::PathBuf;

use anyhow::Result;
use sidewire_data::{InputOptions, Table};
use sidewire_model::{Manifest, SensorSet};
use sidewire_service::BadInput;

/// A flag's `NAME=VALUE`.
#[derive(Debug, Clone)]
pub(crate) struct Named<T> {
    pub(crate) name: String,
    pub(crate) value: T,
}

pub(crate) fn named<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<Named<T>, String> {
    let (name, value) =
        text.split_once('=').ok_or("expected a sensor's name, then = and a value")?;
    let value = value.trim().parse().map_err(|error: T::Err| error.to_string())?;
    Ok(Named { name: name.trim().to_owned(), value })
}

/// For each of `names`, the value that `flag` gives it.
pub(crate) fn by_position<'a, T>(
    flag: &str,
    given: &'a [Named<T>],
    names: &[String],
) -> Result<Vec<Option<&'a T>>, BadInput> {
    let mut values = vec![None; names.len()];
    for Named { name, value } in given {
        let position = names.iter().position(|own| own == name).ok_or_else(|| {
            let known = if names.is_empty() {
                "there are none".to_owned()
            } else {
                format!("they are {}", names.join(", "))
            };
            BadInput(format!("{flag} names {name:?}, which is not among the sensors: {known}"))
        })?;
        if values[position].replace(value).is_some() {
            return Err(BadInput(format!("{flag} names the sensor {name:?} twice")));
        }
    }
    Ok(values)
}

/// The flag for sensors' own logs.
#[derive(Debug, clap::Args)]
pub(crate) struct LogArgs {
    /// Take a sensor's columns from this file: each sample gets its key's latest row or window at or before its time
    #[arg(long, value_name = "NAME=FILE", value_parser = named::<PathBuf>)]
    sensor_data: Vec<Named<PathBuf>>,
}

impl LogArgs {
    /// For each of `names`, its log, if it has one.
    pub(crate) fn read(
        &self,
        names: &[String],
        options: &InputOptions,
    ) -> Result<Vec<Option<Table>>> {
        let paths = by_position("--sensor-data", &self.sensor_data, names)?;
        let read =
            |path: Option<&PathBuf>| path.map(|path| Table::read_with(path, options)).transpose();
        Ok(paths.into_iter().map(read).collect::<Result<_, _>>()?)
    }
}

/// The flag that leaves sensors out.
#[derive(Debug, clap::Args)]
pub(crate) struct SensorChoice {
    /// Use only these of the bundle's sensors, separated by commas [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', visible_alias = "sensor")]
    sensors: Vec<String>,
}

impl SensorChoice {
    pub(crate) fn of(&self, manifest: &Manifest) -> Result<SensorSet> {
        if self.sensors.is_empty() {
            return Ok(SensorSet::all(manifest.sensor_count()));
        }
        Ok(self
            .sensors
            .iter()
            .map(|name| manifest.sensor_position(name.trim()))
            .collect::<Result<_, _>>()?)
    }
}
