//! How `train`, `eval` and `sweep` turn a file's rows into samples: windows of X, and S from
//! other rows.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use sidewire_data::{
    Columns, InputOptions, Join, KeyColumns, SideWindow, Table, WindowShape, Windows,
};
use sidewire_model::{Manifest, SensorSet};

use crate::{
    sensor_flags::LogArgs,
    sensor_logs::{Joining, SensorLogs},
};

/// How a file's rows become samples.
#[derive(Debug, clap::Args)]
pub(crate) struct SampleArgs {
    /// Take S from this file: each sample gets its key's latest row at or before its time
    #[arg(long, value_name = "FILE", requires = "key")]
    side_data: Option<PathBuf>,
    /// Column of keys, which joins side rows and keeps windows apart
    #[arg(long, value_name = "COL")]
    key: Option<String>,
    /// Column of times, or DATE,TIME for two. Training then holds out stretches of time
    #[arg(long, value_name = "COL")]
    time: Option<String>,
    /// Leave out samples whose newest side row, or row of --sensor-data, is older than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(crate) side_max_age: Option<Duration>,
    /// Column of counts: a row stands for that many samples
    #[arg(long, value_name = "COL")]
    pub(crate) weight: Option<String>,
    #[command(flatten)]
    pub(crate) logs: LogArgs,
    #[command(flatten)]
    pub(crate) read: InputOptions,
}

/// Reads tables of samples in one way.
pub(crate) struct SampleReader<'a> {
    args: &'a SampleArgs,
    /// The rows of `--side-data`.
    pub(crate) side_rows: Option<Table>,
    pub(crate) side_window: Option<SideWindow>,
    pub(crate) cutting: Option<Cutting<'a>>,
    /// With several sensors, it does the cutting.
    pub(crate) sensors: Option<SensorLogs>,
    /// The bundle that the samples are for, unless they are for training.
    manifest: Option<&'a Manifest>,
}

/// The column that kept training's windows apart, if it is among `columns`. It stands in for
/// `--key`, without which windows would mix the readings of all keys.
pub(crate) fn trained_key(manifest: &Manifest, columns: &Columns) -> Option<String> {
    manifest.details.window_key.clone().filter(|key| columns.contains(key))
}

/// How readings become windows.
pub(crate) enum Cutting<'a> {
    AsTrained(&'a Manifest, WindowShape),
    Anew {
        shape: WindowShape,
        columns: Vec<String>,
        /// A column besides the key that ends a series.
        group: Option<String>,
        /// Once the training rows have shown it, it holds for the other files too.
        max_gap: Option<Duration>,
    },
}

impl SampleArgs {
    pub(crate) fn key_columns(&self) -> KeyColumns {
        KeyColumns { key: self.key.clone(), time: self.time.clone() }
    }

    pub(crate) fn samples(&self) -> Result<SampleReader<'_>> {
        let side_rows = self.side_data.as_ref().map(|path| Table::read_with(path, &self.read));
        Ok(SampleReader {
            args: self,
            side_rows: side_rows.transpose()?,
            side_window: None,
            cutting: None,
            sensors: None,
            manifest: None,
        })
    }
}

impl<'a> SampleReader<'a> {
    /// Cuts windows as the bundle's training did, if it did.
    pub(crate) fn for_bundle(self, manifest: &'a Manifest) -> Self {
        let side_window = manifest.details.side_window.clone();
        Self {
            cutting: manifest.window.map(|shape| Cutting::AsTrained(manifest, shape)),
            side_window: side_window.map(|window| window.with_limits(None, self.args.side_max_age)),
            manifest: Some(manifest),
            ..self
        }
    }

    /// As [`Self::read`], for the bundle that was given. Only its `chosen` sensors' columns are needed.
    pub(crate) fn read_sensors(&mut self, path: &Path, chosen: SensorSet) -> Result<Table> {
        let SampleArgs { logs, read, side_max_age, .. } = self.args;
        let table = Table::read_with(path, read)?;
        let logs =
            logs.read(&self.manifest.map(Manifest::sensor_names).unwrap_or_default(), read)?;
        if let Some(manifest) = self.manifest.filter(|manifest| manifest.sensor_count() > 1) {
            let joining =
                Joining { columns: self.key_columns(&table), group: None, max_age: *side_max_age };
            self.sensors =
                Some(SensorLogs::for_bundle(manifest, chosen, logs, joining, read.max_gap)?);
        }
        self.prepare(table)
    }

    pub(crate) fn read(&mut self, path: &Path) -> Result<Table> {
        self.prepare(Table::read_with(path, &self.args.read)?)
    }

    /// The longest pause that the windows cut so far could span.
    pub(crate) fn max_gap(&self) -> Option<Duration> {
        match self.cutting {
            Some(Cutting::Anew { max_gap, .. }) => max_gap,
            _ => None,
        }
    }

    fn key_columns(&self, table: &Table) -> KeyColumns {
        let KeyColumns { key, time } = self.args.key_columns();
        KeyColumns { key: key.or_else(|| trained_key(self.manifest?, &table.columns)), time }
    }

    /// What gives the samples of `table` their S, if their own rows do not.
    pub(crate) fn join(&self, table: &Table) -> Result<Option<Join>> {
        let columns = self.key_columns(table);
        let max_age = self.args.side_max_age;
        Ok(match (&self.side_window, &self.side_rows) {
            (Some(window), rows) => {
                Some(Join::in_windows(rows.as_ref().unwrap_or(table), columns, window.clone())?)
            }
            (None, Some(rows)) => Some(Join::new(rows, columns, max_age)?),
            (None, None)
                if max_age.is_some()
                    && !self.sensors.as_ref().is_some_and(SensorLogs::has_logs) =>
            {
                let cause = "--side-max-age needs --side-data, --sensor-data or --side-window";
                return Err(sidewire_service::BadInput(cause.into()).into());
            }
            (None, None) => None,
        })
    }

    pub(crate) fn prepare(&mut self, mut table: Table) -> Result<Table> {
        // Cutting keeps only the last reading of each window.
        let join = self.join(&table)?;
        let read = &self.args.read;
        let KeyColumns { key, time } = self.key_columns(&table);
        let mut by: Vec<String> = key.into_iter().collect();
        match &mut self.cutting {
            None => {}
            Some(Cutting::AsTrained(manifest, shape)) => {
                manifest.windows(*shape, by, time, read.max_gap).cut(&mut table)?;
            }
            Some(Cutting::Anew { shape, columns, group, max_gap }) => {
                by.extend(group.clone().filter(|group| table.columns.contains(group)));
                let windows = Windows::new(*shape, columns.clone(), by).in_time(time, *max_gap);
                *max_gap = windows.cut_and_measure(&mut table)?;
            }
        }
        if let Some(sensors) = &mut self.sensors {
            sensors.prepare(&mut table)?;
        }
        if let Some(join) = join {
            join.apply(&mut table)?;
        }
        Ok(table)
    }
}
