//! A bundle with several sensors, as each of their devices sees it.

use sidewire_data::Record;

use super::Manifest;
use crate::{Error, Result, Sensor, SensorSet, files, frame::Tag};

impl Manifest {
    /// The number of codes that an answer can use.
    pub fn sensor_count(&self) -> usize {
        self.details.sensors.len().max(1)
    }

    /// In order. A bundle with one sensor has none.
    pub fn sensor_names(&self) -> Vec<String> {
        self.details.sensors.iter().map(|sensor| sensor.name.clone()).collect()
    }

    /// The position of the sensor called `name`.
    pub fn sensor_position(&self, name: &str) -> Result<usize> {
        let position = self.details.sensors.iter().position(|sensor| sensor.name == name);
        position.ok_or_else(|| {
            let others = match &self.sensor_names()[..] {
                [] => "It was trained with --x, so leave the name out".to_owned(),
                names => format!("Its sensors are {}", names.join(", ")),
            };
            Error::Code(format!("the bundle {} has no sensor {name:.80?}. {others}", self.id))
        })
    }

    /// The bundle as a device of the sensor `name` sees it. A bundle with one sensor takes no name.
    pub fn for_sensor(&self, name: Option<&str>) -> Result<Self> {
        match name {
            Some(name) => Ok(self.of_sensor(self.sensor_position(name)?)),
            None if self.details.sensors.is_empty() => Ok(self.clone()),
            None => Err(Error::Code(format!(
                "the bundle {} has the sensors {}. Name one, as --sensor does",
                self.id,
                self.sensor_names().join(", ")
            ))),
        }
    }

    /// [`Self::for_sensor`] for each sensor in turn. There is at least one.
    pub fn sensor_views(&self) -> Vec<Self> {
        if self.details.sensors.is_empty() {
            return vec![self.clone()];
        }
        (0..self.sensor_count()).map(|position| self.of_sensor(position)).collect()
    }

    /// The sensor that [`Self::for_sensor`] chose.
    pub fn sensor(&self) -> Option<&Sensor> {
        self.details.sensors.get(self.own_sensor?)
    }

    /// The row that holds this device's X for `record`. One of several sensors may have none.
    pub fn own_row<'a>(&self, record: &'a Record) -> sidewire_data::Result<Option<&'a Record>> {
        match self.own_sensor {
            Some(position) => record.sensor_row(position, self.x.columns()),
            None => Ok(Some(record)),
        }
    }

    /// The position of [`Self::sensor`], or else 0.
    pub fn own_position(&self) -> usize {
        self.own_sensor.unwrap_or(0)
    }

    /// The set of [`Self::sensor`] alone, or else an empty one.
    pub fn own_sensors(&self) -> SensorSet {
        self.own_sensor.into_iter().collect()
    }

    fn of_sensor(&self, position: usize) -> Self {
        let sensor = self.details.sensors[position].clone();
        let mut own = self.clone();
        own.own_sensor = Some(position);
        own.description.x = sensor.x;
        own.description.window = sensor.window;
        own.details.max_gap_ms = sensor.max_gap_ms;
        own.details.x_extractors = sensor.x_extractors;
        own.details.gains = sensor.gains;
        own
    }

    /// Raises salts until a frame can tell every sensor's encoder from the others.
    pub(super) fn make_tags_distinct(&mut self) {
        let mut taken = Vec::new();
        for position in 0..self.details.sensors.len() {
            let tag = |manifest: &Self| Tag::short(manifest.of_sensor(position).encoder());
            while taken.contains(&tag(self)) {
                self.details.sensors[position].salt += 1;
            }
            taken.push(tag(self));
        }
    }

    pub(crate) fn edge_file(&self) -> String {
        files::edge(self.sensor())
    }

    pub(crate) fn layers_file(&self) -> String {
        files::layers(self.sensor())
    }
}
