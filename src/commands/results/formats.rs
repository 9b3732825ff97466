//! Results on standard output, as JSON Lines, CSV or Parquet.

use std::{
    io::{self, Stdout, Write},
    sync::Arc,
};

use anyhow::{Context, Result};
use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType, DataType, DoubleType, FloatType, Int64Type},
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};
use sidewire_data::{Time, spreadsheet_text};
use sidewire_model::{Basis, Estimate, Probabilities, Remarks, ResultLine};
use sidewire_proto::v1::StoredResult;
use sidewire_service::delivery::suspect_from_number;

use super::columns::{COLUMNS, Column};

/// So many results wait in memory for their row group.
const ROWS_A_GROUP: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Jsonl,
    Csv,
    Parquet,
}

pub(super) enum Output {
    Jsonl,
    Csv(Box<csv::Writer<Stdout>>),
    Parquet { file: Box<SerializedFileWriter<Stdout>>, waiting: Vec<StoredResult> },
}

fn write_line(result: StoredResult, out: &mut Vec<u8>) -> Result<()> {
    let (labels, probabilities): (Vec<_>, Vec<_>) =
        result.probabilities.into_iter().map(|each| (each.label, each.probability)).unzip();
    let basis = sidewire_service::basis(result.basis);
    let rejected = basis == Basis::Rejected;
    let line = ResultLine {
        device: &result.device,
        epoch: result.epoch,
        seq: result.seq,
        key: &result.key,
        time: Time::from_millis(result.time),
        bundle: result.bundle.parse().map_err(anyhow::Error::msg)?,
        label: (!rejected).then_some(&result.label),
        confidence: (!rejected).then_some(result.confidence),
        k: result.k as usize,
        basis,
        probabilities: (!labels.is_empty()).then_some(Probabilities(&labels, &probabilities)),
        reason: rejected.then_some(&result.reason),
        code: rejected.then(|| hex::encode(&result.code)),
        cursor: Some(&result.cursor),
    };
    let side_time = result.side_time.and_then(Time::from_millis);
    let estimate =
        result.estimate.map(|stored| Estimate::new(stored.value, stored.low, stored.high));
    let remarks = Remarks::new(side_time, suspect_from_number(result.suspect));
    Ok(line.write_with(remarks.with_estimate(estimate).with_sensors(result.sensors), out)?)
}

fn csv_cell(column: Column, result: &StoredResult) -> String {
    let cell = match column {
        Column::Text(get) => get(result).map(|text| spreadsheet_text(&text)),
        Column::Count(get) => Some(get(result).to_string()),
        Column::Time(get) => get(result).and_then(Time::from_millis).map(|time| time.to_string()),
        Column::Share(get) => get(result).map(|share| share.to_string()),
        Column::Number(get) => get(result).map(|number| number.to_string()),
    };
    cell.unwrap_or_default()
}

fn start_parquet() -> Result<SerializedFileWriter<Stdout>> {
    let fields = COLUMNS.map(|(name, column)| match column {
        Column::Text(_) => format!("optional binary {name} (STRING);"),
        Column::Count(_) => format!("optional int64 {name} (INTEGER(64, false));"),
        Column::Time(_) => format!("optional int64 {name} (TIMESTAMP(MILLIS, true));"),
        Column::Share(_) => format!("optional float {name};"),
        Column::Number(_) => format!("optional double {name};"),
    });
    let schema = parse_message_type(&format!("message results {{ {} }}", fields.join(" ")))?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    Ok(SerializedFileWriter::new(io::stdout(), Arc::new(schema), Arc::new(properties))?)
}

fn write_cells<T: DataType>(
    mut writer: SerializedColumnWriter<'_>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let mut is_present = Vec::new();
    let values: Vec<T::T> =
        cells.inspect(|cell| is_present.push(i16::from(cell.is_some()))).flatten().collect();
    writer.typed::<T>().write_batch(&values, Some(&is_present), None)?;
    Ok(writer.close()?)
}

fn write_group(file: &mut SerializedFileWriter<Stdout>, results: &[StoredResult]) -> Result<()> {
    let mut group = file.next_row_group()?;
    for (_, column) in COLUMNS {
        let writer = group.next_column()?.context("the schema lacks a column")?;
        let rows = results.iter();
        match column {
            Column::Text(get) => {
                let bytes = |result| get(result).map(|text| ByteArray::from(text.into_bytes()));
                write_cells::<ByteArrayType>(writer, rows.map(bytes))?;
            }
            Column::Count(get) => {
                write_cells::<Int64Type>(writer, rows.map(|result| Some(get(result) as i64)))?;
            }
            Column::Time(get) => write_cells::<Int64Type>(writer, rows.map(get))?,
            Column::Share(get) => write_cells::<FloatType>(writer, rows.map(get))?,
            Column::Number(get) => write_cells::<DoubleType>(writer, rows.map(get))?,
        }
    }
    group.close()?;
    Ok(())
}

impl Output {
    pub(super) fn start(format: Format) -> Result<Self> {
        Ok(match format {
            Format::Jsonl => Self::Jsonl,
            Format::Csv => {
                let mut file = csv::Writer::from_writer(io::stdout());
                file.write_record(COLUMNS.map(|(name, _)| name))?;
                Self::Csv(Box::new(file))
            }
            Format::Parquet => {
                Self::Parquet { file: Box::new(start_parquet()?), waiting: Vec::new() }
            }
        })
    }

    pub(super) fn write(&mut self, results: Vec<StoredResult>) -> Result<()> {
        match self {
            Self::Jsonl => {
                let mut lines = Vec::new();
                results.into_iter().try_for_each(|result| write_line(result, &mut lines))?;
                io::stdout().write_all(&lines)?;
            }
            Self::Csv(file) => {
                for result in &results {
                    file.write_record(COLUMNS.map(|(_, column)| csv_cell(column, result)))?;
                }
                file.flush()?;
            }
            Self::Parquet { file, waiting } => {
                waiting.extend(results);
                if waiting.len() >= ROWS_A_GROUP {
                    write_group(file, &std::mem::take(waiting))?;
                }
            }
        }
        Ok(())
    }

    /// Without this, a Parquet file cannot be read. So one that was cut short never passes for whole.
    pub(super) fn finish(self) -> Result<()> {
        if let Self::Parquet { mut file, waiting } = self {
            if !waiting.is_empty() {
                write_group(&mut file, &waiting)?;
            }
            file.close()?;
        }
        Ok(io::stdout().flush()?)
    }
}
