//! Checks side rows, and stores them.

use std::sync::Arc;

use sidewire_data::Record;

use super::{queue::Queue, writer::Writer};
use crate::{
    bundles::Catalog,
    error::{Error, Result, check_time},
    sides::check_key,
    store::SideRow,
};

/// Rows of more bytes than this are checked on a thread of their own, to keep the network moving.
const CHECKED_IN_PLACE: usize = 4 << 10;

pub(crate) struct SideRows {
    pub(super) queue: Queue,
    pub(super) writer: Writer,
}

/// Fails unless some bundle that uses S can read the row.
fn check_row(row: &SideRow, catalog: &Catalog) -> Result<()> {
    check_key(&row.key)?;
    row.time.map(check_time).transpose()?;
    let record = Record::from_json(row.json.as_bytes(), &format!("the side row of {:?}", row.key))?;
    let schemas = catalog.served.iter().map(|served| &served.side_row);
    let mut outcome = Ok(());
    for schema in schemas.filter(|schema| !schema.fields.is_empty()) {
        outcome = schema.encode(&record, &mut Vec::new());
        if outcome.is_ok() {
            break;
        }
    }
    Ok(outcome?)
}

impl SideRows {
    /// Stores all of the rows or none, and returns once they are durable.
    pub(crate) async fn put(&self, rows: Vec<SideRow>, catalog: Arc<Catalog>) -> Result<()> {
        let count = rows.len();
        let bytes: usize = rows.iter().map(|row| row.key.len() + row.json.len()).sum();
        let permit = self.queue.try_acquire(2 * bytes + 64 * count)?;
        let check = move || {
            rows.iter().try_for_each(|row| check_row(row, &catalog)).map(|()| (rows, permit))
        };
        let (rows, permit) = if bytes <= CHECKED_IN_PLACE {
            check()?
        } else {
            tokio::task::spawn_blocking(check).await.map_err(|_| Error::Stopping)??
        };
        self.writer.put_side(rows, permit).await
    }
}
