use std::{path::PathBuf, sync::mpsc::sync_channel};

use anyhow::Result;
use sidewire_data::{Error, KeyColumns, ReadOptions, Reader, Record, Time, limits::MESSAGE_BYTES};
use sidewire_model::Schema;
use sidewire_proto::v1::{PutSideRequest, SideRow};
use sidewire_service::{BadInput, CloudOptions};

use crate::remote::Remote;

const ROWS_A_CALL: usize = 5000;
const BYTES_A_CALL: usize = MESSAGE_BYTES / 8;

/// Load side rows into the cloud, from a file or a live pipe
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidewire side test.csv --cloud http://127.0.0.1:7433 --key id")]
pub(crate) struct Args {
    /// The side rows, or - for JSON Lines on standard input
    data: PathBuf,
    /// Column of keys
    #[arg(long, value_name = "COL")]
    key: String,
    /// Column of times, as RFC 3339 or Unix time [default: a row holds until one with a time does]
    #[arg(long, value_name = "COL")]
    time: Option<String>,
    /// Columns to send [default: those that the cloud's bundles use]
    #[arg(long, value_name = "COLS")]
    side: Option<String>,
    #[command(flatten)]
    cloud: CloudOptions,
    #[command(flatten)]
    read: ReadOptions,
}

/// Turns records into side rows for the cloud's bundles.
struct Rows {
    keys: KeyColumns,
    chosen: Option<String>,
    schemas: Vec<Schema>,
}

impl Rows {
    fn row(&self, record: &Record) -> sidewire_data::Result<SideRow> {
        // Checked here as well as in the cloud, because only here is the row's place known.
        let mut checks = self.schemas.iter().map(|schema| schema.encode(record, &mut Vec::new()));
        if let Some(Err(error)) = checks.next()
            && !checks.any(|check| check.is_ok())
        {
            return Err(error);
        }
        let columns = match &self.chosen {
            Some(list) => record.columns().select(list, &record.to_string())?,
            None => self
                .schemas
                .iter()
                .flat_map(Schema::columns)
                .filter(|name| record.columns().contains(name))
                .map(str::to_owned)
                .collect(),
        };
        let mut object = serde_json::Map::new();
        for column in columns {
            let cell = record.cell(&column)?;
            let reader = self
                .schemas
                .iter()
                .find(|schema| schema.columns().any(|name| name.eq_ignore_ascii_case(&column)));
            let value = reader.map_or(Ok(cell.to_json()), |schema| schema.portable(cell))?;
            object.insert(column, value);
        }
        let json = serde_json::Value::Object(object).to_string();
        if json.len() > MESSAGE_BYTES - 4096 {
            return Err(Error::new(
                record,
                format!("as JSON it has {} bytes; the limit is 4 MiB a message", json.len()),
            ));
        }
        let key = self.keys.key(record)?.unwrap_or_default().into_owned();
        Ok(SideRow { key, time: self.keys.side_time(record)?.map(Time::millis), json })
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (reader, keys) = (
        Reader::open(&args.data, &args.read)?,
        KeyColumns { key: Some(args.key), time: args.time },
    );
    reader.require(keys.names())?;
    let (live, name) = (reader.is_live(), reader.name().to_owned());
    let remote = Remote::connect(&args.cloud, live)?;
    let schemas: Vec<Schema> = remote
        .manifests()?
        .into_iter()
        .map(|manifest| manifest.description.side)
        .filter(|side| !side.fields.is_empty())
        .collect();
    if schemas.is_empty() && args.side.is_none() {
        return Err(BadInput(
            "the cloud's bundles use no side columns. Name the columns to send with --side".into(),
        )
        .into());
    }
    let width = schemas.iter().map(Schema::width).max().unwrap_or(1);
    let (rows, (sender, ready)) = (
        Rows { keys, chosen: args.side, schemas },
        sync_channel(((1 << 20) / width).clamp(1, ROWS_A_CALL)),
    );
    std::thread::spawn(move || {
        reader.map(|record| rows.row(&record?)).try_for_each(|row| sender.send(row)).ok()
    });

    let (mut batch, mut bytes, mut stored) = (Vec::<SideRow>::new(), 0, 0);
    loop {
        // A live row goes at once, with any that arrived during the last call.
        let next =
            if live && !batch.is_empty() { ready.try_recv().ok() } else { ready.recv().ok() };
        let idle = next.is_none() && batch.is_empty();
        let fits = |row: &SideRow| {
            batch.len() < ROWS_A_CALL && bytes + row.json.len() + row.key.len() < BYTES_A_CALL
        };
        if !batch.is_empty() && !matches!(&next, Some(Ok(row)) if fits(row)) {
            let request = PutSideRequest { rows: std::mem::take(&mut batch) };
            remote.call(async |client| client.put_side(request.clone()).await)?;
            (stored, bytes) = (stored + request.rows.len(), 0);
        }
        match next {
            Some(Ok(row)) => {
                bytes += row.json.len() + row.key.len();
                batch.push(row);
            }
            Some(Err(error)) if live => tracing::warn!("skipped {error}"),
            Some(Err(error)) if stored > 0 => {
                return Err(error.advise(format!("The {stored} rows before it are stored")).into());
            }
            Some(Err(error)) => return Err(error.into()),
            None if idle && stored == 0 => {
                return Err(Error::no_samples(&name, None).into());
            }
            None if idle => break,
            None => {}
        }
    }
    tracing::info!("stored {stored} side rows");
    Ok(())
}
