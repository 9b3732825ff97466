//! The columns of X, sensor by sensor. A task with `--x` has one sensor, without a name.

use std::time::Duration;

use sidewire_data::{Record, Table, WindowShape};
use sidewire_model::{Kind, Schema};

use super::{columns::Hints, condenser::Condenser, task::Task};
use crate::{
    error::{Error, Result},
    export::Backbone,
    settings::{Recipe, SensorColumns},
};

pub(crate) struct SensorData {
    /// There is none if the sensor is the only one.
    pub(crate) name: Option<String>,
    pub(crate) x: Condenser,
    pub(crate) window: Option<WindowShape>,
    pub(crate) max_gap: Option<Duration>,
    pub(crate) has_backbone: bool,
}

fn schema(
    columns: &[String],
    records: &[&Record],
    window: Option<WindowShape>,
    mut hints: Hints,
) -> Result<Schema> {
    hints.readings = if window.is_some() { columns.to_vec() } else { Vec::new() };
    hints.schema(records, columns)
}

impl SensorData {
    /// One for each of the recipe's sensors, or else one for the task's X. `records` have them all.
    pub(super) fn learn(
        task: &Task,
        recipe: &Recipe,
        records: &[&Record],
        mut hints: Hints,
        backbone: Option<&Backbone>,
    ) -> Result<Vec<Self>> {
        hints.image_shape = backbone.and_then(Backbone::image_shape);
        if recipe.sensors.is_empty() {
            // A backbone takes an array as it is, even a waveform.
            if let (Some(sounds), Some(_)) = (&mut hints.sounds, backbone) {
                sounds.vectors.clone_from(&task.x);
            }
            return Ok(vec![Self {
                name: None,
                x: Condenser::new(schema(&task.x, records, task.window, hints)?)?,
                window: task.window,
                max_gap: recipe.max_gap,
                has_backbone: backbone.is_some(),
            }]);
        }

        let mut sensors = Vec::new();
        for (position, sensor) in recipe.sensors.iter().enumerate() {
            let rows = rows_of(records, position, &sensor.columns)?;
            let schema = schema(&sensor.columns, &rows, sensor.window, hints.clone())?;
            let has_image =
                schema.fields.iter().any(|field| matches!(field.kind, Kind::Image { .. }));
            sensors.push(Self {
                name: Some(sensor.name.clone()),
                x: Condenser::new(schema)?,
                window: sensor.window,
                max_gap: sensor.max_gap,
                has_backbone: has_image && backbone.is_some(),
            });
        }
        if backbone.is_some() && !sensors.iter().any(|sensor| sensor.has_backbone) {
            let cause = "with --sensor, --backbone reads the sensors' images, and none has one";
            return Err(Error::Setting(cause.into()));
        }
        Ok(sensors)
    }

    /// The rows that hold the columns of this sensor, which is at `position`. `records` all have one.
    pub(crate) fn rows<'a>(
        &self,
        position: usize,
        records: &[&'a Record],
    ) -> Result<Vec<&'a Record>> {
        match self.name {
            Some(_) => {
                rows_of(records, position, &Vec::from_iter(self.x.raw.columns().map(str::to_owned)))
            }
            None => Ok(records.to_vec()),
        }
    }
}

fn rows_of<'a>(
    records: &[&'a Record],
    position: usize,
    columns: &[String],
) -> Result<Vec<&'a Record>> {
    let mut rows = Vec::with_capacity(records.len());
    for record in records {
        rows.extend(record.sensor_row(position, columns.iter().map(String::as_str))?);
    }
    Ok(rows)
}

/// The records of `table` that have every one of `sensors`. The others are left out, with a warning.
pub(super) fn complete_records<'a>(
    table: &'a Table,
    sensors: &[SensorColumns],
) -> Result<Vec<&'a Record>> {
    let mut records: Vec<&Record> = table.records.iter().collect();
    for (position, SensorColumns { name, columns, .. }) in sensors.iter().enumerate() {
        let total = records.len();
        for record in std::mem::take(&mut records) {
            let row = record.sensor_row(position, columns.iter().map(String::as_str))?;
            records.extend(row.map(|_| record));
        }
        if records.is_empty() {
            let cause = format!(
                "no row has a reading of the sensor {name:?} at its key and time, beside those of the \
                 sensors before it. Keys are compared as text: 007 is not 7"
            );
            return Err(Error::data(&table.name, cause));
        }
        if records.len() < total {
            tracing::warn!(
                "{}: {} of {total} rows have no reading of the sensor {name:?}, and are left out",
                table.name,
                total - records.len()
            );
        }
    }
    Ok(records)
}
