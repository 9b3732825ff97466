//! Where each of several sensors' readings are: in the samples' own rows, or in a log of its own.
//!
//! The samples' own rows are cut into the windows of the first sensor that reads them. Any other sensor gets
//! the latest row or window of its log as of each sample's time, as it would in the cloud. A sensor that
//! reads the samples' file with other windows has that file for a log.

use std::time::Duration;

use anyhow::Result;
use sidewire_data::{Join, KeyColumns, MissingValues, Record, Table, WindowShape, Windows};
use sidewire_learn::SensorColumns;
use sidewire_model::{Manifest, SensorSet};
use sidewire_service::BadInput;

struct SensorInput {
    position: usize,
    sensor: SensorColumns,
    missing: MissingValues,
    /// The rows or windows of `--sensor-data`, once they have been cut.
    log: Option<Join>,
}

/// How rows are ordered and joined.
#[derive(Clone)]
pub(crate) struct Joining {
    pub(crate) columns: KeyColumns,
    /// A column besides the key that ends a series.
    pub(crate) group: Option<String>,
    pub(crate) max_age: Option<Duration>,
}

pub(crate) struct SensorLogs {
    sources: Vec<SensorInput>,
    joining: Joining,
}

impl Joining {
    /// Cuts the columns of `sources`, which share a window, if they have one.
    fn windows(&self, sources: &[&SensorInput], has_group: bool) -> Option<Windows> {
        let first = sources.first()?;
        let mut columns: Vec<String> =
            sources.iter().flat_map(|source| source.sensor.columns.clone()).collect();
        columns.sort();
        columns.dedup();
        let by = self.columns.key.iter().chain(self.group.iter().filter(|_| has_group)).cloned();
        let windows = Windows::new(first.sensor.window?, columns, by.collect());
        Some(
            windows
                .in_time(self.columns.time.clone(), first.sensor.max_gap)
                .with_missing(first.missing.clone()),
        )
    }

    fn has_group(&self, table: &Table) -> bool {
        self.group.as_ref().is_some_and(|group| table.columns.contains(group))
    }

    fn index(&self, source: &mut SensorInput, mut log: Table) -> Result<Join> {
        if source.sensor.window.is_some() && self.columns.time.is_none() {
            let name = &source.sensor.name;
            return Err(BadInput(format!(
                "the sensor {name:?} has windows of its own, so joining it needs --time"
            ))
            .into());
        }
        if let Some(windows) = self.windows(&[source], self.has_group(&log)) {
            source.sensor.max_gap = windows.cut_and_measure(&mut log)?;
        }
        Ok(Join::of_log(&log, self.columns.clone(), self.max_age)?)
    }
}

impl SensorLogs {
    /// `logs` has an entry for each of `sensors`.
    pub(crate) fn for_training(
        sensors: &[SensorColumns],
        logs: Vec<Option<Table>>,
        joining: Joining,
    ) -> Result<Self> {
        let sources = sensors.iter().cloned().enumerate().map(|(position, sensor)| SensorInput {
            position,
            sensor,
            missing: MissingValues::default(),
            log: None,
        });
        Self::new(sources.collect(), logs, joining)
    }

    /// Cuts windows as the bundle's training did. `max_gap` replaces training's.
    pub(crate) fn for_bundle(
        manifest: &Manifest,
        chosen: SensorSet,
        logs: Vec<Option<Table>>,
        joining: Joining,
        max_gap: Option<Duration>,
    ) -> Result<Self> {
        let used = manifest
            .details
            .sensors
            .iter()
            .enumerate()
            .filter(|(position, _)| chosen.contains(*position));
        let sources = used.map(|(position, trained)| {
            let mut sensor = SensorColumns::new(&trained.name, trained.x.readings());
            sensor.window = trained.window;
            sensor.max_gap = max_gap.or(trained.max_gap_ms.map(Duration::from_millis));
            // Training gives every column of one file the same list.
            let missing =
                trained.x.fields.first().map(|field| field.missing.clone()).unwrap_or_default();
            SensorInput { position, sensor, missing, log: None }
        });
        Self::new(sources.collect(), logs, joining)
    }

    fn new(
        mut sources: Vec<SensorInput>,
        mut logs: Vec<Option<Table>>,
        joining: Joining,
    ) -> Result<Self> {
        for source in &mut sources {
            let log = logs[source.position].take();
            source.log = log.map(|log| joining.index(source, log)).transpose()?;
        }
        Ok(Self { sources, joining })
    }

    pub(crate) fn has_logs(&self) -> bool {
        self.sources.iter().any(|source| source.log.is_some()) || self.needs_whole_file()
    }

    /// That of the samples' own rows.
    pub(crate) fn window(&self) -> Option<WindowShape> {
        self.sources.iter().find(|source| source.log.is_none())?.sensor.window
    }

    /// Whether some sensor has the samples' file for a log.
    pub(crate) fn needs_whole_file(&self) -> bool {
        self.sources
            .iter()
            .any(|source| source.log.is_none() && source.sensor.window != self.window())
    }

    fn in_own_rows(&self) -> Vec<&SensorInput> {
        self.sources
            .iter()
            .filter(|source| source.log.is_none() && source.sensor.window == self.window())
            .collect()
    }

    /// What cuts the samples' own rows as they come, if they are readings.
    pub(crate) fn windows(&self) -> Option<Windows> {
        self.joining.windows(&self.in_own_rows(), false)
    }

    /// Gives a sample the rows of the sensors that have logs.
    pub(crate) fn attach(&self, sample: &mut Record) -> sidewire_data::Result<()> {
        for SensorInput { position, log, .. } in &self.sources {
            log.iter().try_for_each(|log| log.attach(*position, sample))?;
        }
        Ok(())
    }

    /// Replaces the rows of `table` by samples that have their sensors' rows.
    pub(crate) fn prepare(&mut self, table: &mut Table) -> Result<()> {
        let window = self.window();
        let mut of_this_file = Vec::new();
        for source in &mut self.sources {
            if source.log.is_none() && source.sensor.window != window {
                of_this_file.push((source.position, self.joining.index(source, table.clone())?));
            }
        }
        if let Some(windows) =
            self.joining.windows(&self.in_own_rows(), self.joining.has_group(table))
        {
            let max_gap = windows.cut_and_measure(table)?;
            let cut = self
                .sources
                .iter_mut()
                .filter(|source| source.log.is_none() && source.sensor.window == window);
            cut.for_each(|source| source.sensor.max_gap = max_gap);
        }
        for sample in &mut table.records {
            self.attach(sample)?;
            of_this_file.iter().try_for_each(|(position, log)| log.attach(*position, sample))?;
        }
        Ok(())
    }

    /// With the longest pauses that the windows cut so far could span.
    pub(crate) fn sensors(&self) -> Vec<SensorColumns> {
        self.sources.iter().map(|source| source.sensor.clone()).collect()
    }
}
