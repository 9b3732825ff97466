//! Where new results go, and how old ones leave: a partition at a time.
//!
//! Retention hides the results that have expired, and drops a partition once all of its own have. It also
//! ends the newest partition when that has an expired result, so none spans much more than the retention.

use std::{ops::Range, time::SystemTime};

use super::connection::Session;
use crate::{
    error::Result,
    store::{contract::Expiry, page::Position},
};

/// An id's bits below its partition's number.
const PARTITION_SHIFT: u32 = 32;
const RESULTS_A_PARTITION: i64 = 4_000_000;
/// One step of retention looks at this many stamps.
const STAMPS_A_STEP: i64 = 100_000;

pub(super) fn position(id: i64) -> Position {
    Position { major: id as u64, minor: 0 }
}

/// The head, locked until the transaction ends.
pub(super) struct Head {
    /// Its oid.
    table: u32,
    last_id: i64,
    /// Whether the partition of `last_id` takes more results.
    is_open: bool,
    /// By the server's clock, so that one replica's wrong clock deletes nothing.
    pub(super) now: SystemTime,
}

impl Head {
    pub(super) fn lock(session: &mut Session) -> Result<Self> {
        // It is a write even if nothing is then stored. So the commit waits for any synchronous standby,
        // which then also has the results that duplicates are compared with.
        let row = session.query_one(
            "UPDATE head SET format = format
               RETURNING last_id, coalesce(partition_since > now() - interval '7 days', false), clock_timestamp(), tableoid",
            &[],
        )?;
        Ok(Self {
            last_id: row.try_get(0)?,
            is_open: row.try_get(1)?,
            now: row.try_get(2)?,
            table: row.try_get(3)?,
        })
    }

    /// The ids of the next `count` results.
    pub(super) fn allot(self, session: &mut Session, count: usize) -> Result<Range<i64>> {
        if session.named_in.replace(self.table) != Some(self.table) {
            let name: i64 = rand::random_range(1..1 << 40);
            session
                .execute("INSERT INTO history VALUES ($1, $2)", &[&(self.last_id + 1), &name])?;
        }
        let number = self.last_id >> PARTITION_SHIFT;
        let has_room = self.last_id - (number << PARTITION_SHIFT) < RESULTS_A_PARTITION;
        let first = match self.is_open && has_room {
            true => self.last_id + 1,
            false => self.start_partition(session, number + 1)?,
        };
        let ids = first..first + count as i64;
        session.execute("UPDATE head SET last_id = $1", &[&(ids.end - 1)])?;
        Ok(ids)
    }

    /// Returns its first id. Attaching a table, unlike creating it in place, waits for no reader.
    fn start_partition(&self, session: &mut Session, number: i64) -> Result<i64> {
        let [start, end] = [number, number + 1].map(|number| number << PARTITION_SHIFT);
        session.script(&format!(
            "CREATE TABLE results_{number} (LIKE stored_results);
             ALTER TABLE stored_results ATTACH PARTITION results_{number} FOR VALUES FROM ({start}) TO ({end});
             UPDATE partitions SET last_id = {} WHERE last_id IS NULL;
             INSERT INTO partitions VALUES ({number}, NULL);
             UPDATE head SET partition_since = now()",
            self.last_id
        ))?;
        Ok(start)
    }
}

/// The greatest id up to which the results are expired by their stamps, and whether more may be.
fn expired_by_stamp(session: &mut Session, expiry: Expiry) -> Result<(i64, bool)> {
    let row = session.query_one(
        "SELECT min(id) FILTER (WHERE extract(epoch FROM stored_at) * 1000 >= $2::bigint), max(id), count(*)
           FROM (SELECT id, stored_at FROM results WHERE id <= $1 ORDER BY id LIMIT $3) AS oldest",
        &[&(expiry.by_stamp_through.major as i64), &expiry.stamped_before, &STAMPS_A_STEP],
    )?;
    Ok(match row.try_get::<_, Option<i64>>(0)? {
        Some(first_young) => (first_young - 1, false),
        None => (
            row.try_get::<_, Option<i64>>(1)?.unwrap_or(0),
            row.try_get::<_, i64>(2)? == STAMPS_A_STEP,
        ),
    })
}

/// Returns whether more may have expired.
pub(super) fn expire(session: &mut Session, expiry: Expiry) -> Result<bool> {
    let (by_stamp, has_more) = expired_by_stamp(session, expiry)?;
    let through = by_stamp.max(expiry.through.major as i64);
    session.execute(
        "UPDATE head SET expired_through = least($1, last_id),
           partition_since = CASE WHEN $1 >> 32 < last_id >> 32 THEN partition_since END
         WHERE expired_through < least($1, last_id)",
        &[&through],
    )?;
    session
        .execute("DELETE FROM awaiting WHERE last_id <= (SELECT expired_through FROM head)", &[])?;

    let expired = session.query(
        "SELECT number FROM partitions, head
           WHERE coalesce(partitions.last_id, head.last_id) <= expired_through
             AND (partitions.last_id IS NOT NULL OR partition_since IS NULL)",
        &[],
    )?;
    for row in expired {
        let number: i32 = row.try_get(0)?;
        // While it waits for a long query to end, every write waits behind it. It is tried at the next pass.
        session.script(&format!(
            "DO $$ BEGIN
               SET LOCAL lock_timeout = '200ms';
               PERFORM FROM head FOR UPDATE;
               DROP TABLE IF EXISTS results_{number};
               DELETE FROM partitions WHERE number = {number};
             EXCEPTION WHEN lock_not_available THEN NULL;
             END $$"
        ))?;
    }
    Ok(has_more)
}
