//! Side rows, and the list of changes through which replicas hear of them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use redis::{Pipeline, Script, cmd, pipe};

use super::connection::Connection;
use crate::{
    error::Result,
    store::contract::{ALWAYS, Changes, Found, SideExpiry, SideRow, TimedRow},
};

/// With more changes than this between two looks, a replica empties its cache.
const CHANGES_KEPT: isize = 10_000;
const HASH_BITS: u32 = 20;
/// One step of retention looks at about this many keys, and deletes at most this many rows.
const A_STEP: usize = 1000;

fn side_key(connection: &Connection, key: &str) -> String {
    connection.key(&format!("side:{key}"))
}

fn time_and_json(member: &str) -> Option<(i64, &str)> {
    let (time, json) = member.split_once(' ')?;
    Some((time.parse().ok()?, json))
}

fn only_row(members: &[String]) -> Option<(i64, &str)> {
    time_and_json(members.first()?)
}

/// The commands that store `rows`.
fn writes(connection: &Connection, rows: &[SideRow]) -> Pipeline {
    let mut writes = pipe();
    for row in rows {
        let key = side_key(connection, &row.key);
        let time = row.time.unwrap_or(ALWAYS);
        writes.zrembyscore(&key, time, time);
        writes.zadd(&key, format!("{time} {}", row.json), time);
    }
    writes
}

fn commit(connection: &mut Connection, rows: &[SideRow], mut writes: Pipeline) -> Result<()> {
    let bytes = rows.iter().map(|row| row.key.len() + row.json.len()).sum();
    writes.atomic();
    connection.add(bytes, |server| writes.exec(server))
}

pub(super) fn put_uncached(connection: &mut Connection, rows: &[SideRow]) -> Result<()> {
    commit(connection, rows, writes(connection, rows))
}

pub(super) fn put(connection: &mut Connection, rows: &[SideRow]) -> Result<()> {
    let changes = connection.key("side-changes");
    let mut writes = writes(connection, rows);
    for row in rows {
        writes.lpush(&changes, &row.key);
    }
    // A key that nothing has. It tells this write from another with the same count before it.
    writes.lpush(&changes, format!("write {:032x}", rand::random::<u128>()));
    writes.ltrim(&changes, 0, CHANGES_KEPT).incr(connection.key("side-version"), rows.len() + 1);
    commit(connection, rows, writes)
}

pub(super) fn as_of(connection: &mut Connection, wanted: &[(&str, i64)]) -> Result<Vec<Found>> {
    let mut reads = pipe();
    for &(key, time) in wanted {
        let key = side_key(connection, key);
        reads.zrevrangebyscore_limit(&key, time, "-inf", 0, 1);
        reads.zrangebyscore_limit(&key, format!("({time}"), "+inf", 0, 1);
    }
    let rows: Vec<Vec<String>> = connection.call(|server| reads.query(server))?;
    let found = rows.as_chunks().0.iter().map(|[latest, next]| Found {
        json: only_row(latest).map(|(_, json)| json.to_owned()),
        from: only_row(latest).map_or(ALWAYS, |(time, _)| time),
        until: only_row(next).map_or(i64::MAX, |(time, _)| time),
    });
    Ok(found.collect())
}

pub(super) fn rows_before(
    connection: &mut Connection,
    key: &str,
    time: i64,
    count: usize,
) -> Result<Vec<TimedRow>> {
    let mut read = cmd("ZREVRANGEBYSCORE");
    read.arg((
        side_key(connection, key),
        format!("({time}"),
        format!("({ALWAYS}"),
        "LIMIT",
        0,
        count,
    ));
    let newest_first: Vec<String> = connection.call(|server| read.query(server))?;
    let rows = newest_first.iter().rev().filter_map(|member| time_and_json(member));
    Ok(rows.map(|(time, json)| TimedRow { time, json: json.to_owned() }).collect())
}

/// The count of changes, and in the low bits a hash of the newest. After a restore or a flush, the
/// count alone could come round again.
fn version(count: u64, newest: Option<&String>) -> u64 {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(newest);
    count << HASH_BITS | hash >> (u64::BITS - HASH_BITS)
}

pub(super) fn changes(connection: &mut Connection, seen: Option<u64>) -> Result<Changes> {
    let script = Script::new(
        "local count = tonumber(redis.call('GET', KEYS[1]) or 0)
         return {count, redis.call('LRANGE', KEYS[2], 0, math.max(count - ARGV[1], 0))}",
    );
    let keys = [connection.key("side-version"), connection.key("side-changes")];
    let seen_count = seen.map_or(u64::MAX, |seen| seen >> HASH_BITS);
    let (count, mut newest_first): (u64, Vec<String>) =
        connection.call(|server| script.key(&keys).arg(seen_count).invoke(server))?;

    let now = version(count, newest_first.first());
    let newest_seen = if seen_count == 0 { None } else { newest_first.pop() };
    let is_complete = seen == Some(version(seen_count, newest_seen.as_ref()))
        && seen_count + newest_first.len() as u64 == count;
    Ok(Changes { version: now, keys: is_complete.then_some(newest_first) })
}

/// `from` is where a scan of the keys has got to.
pub(super) fn expire(
    connection: &mut Connection,
    SideExpiry { before, kept }: SideExpiry,
    from: &str,
) -> Result<Option<String>> {
    let from = if from.is_empty() { "0" } else { from };
    // The server matches, because another program's key need not be text.
    let literal =
        side_key(connection, "").chars().flat_map(|each| ['\\', each]).collect::<String>();
    let mut scan = cmd("SCAN");
    scan.arg((from, "MATCH", literal + "*", "COUNT", A_STEP, "TYPE", "zset"));
    let (next, keys): (String, Vec<Vec<u8>>) = connection.call(|server| scan.query(server))?;

    let script = Script::new(
        "local left = tonumber(ARGV[2])
         for _, key in ipairs(KEYS) do
           local replaced = math.min(redis.call('ZCOUNT', key, '-inf', ARGV[1]) - ARGV[3], left)
           if replaced > 0 then left = left - redis.call('ZREMRANGEBYRANK', key, 0, replaced - 1) end
           if left == 0 then return 0 end
         end
         return 1",
    );
    let finished: bool =
        connection.call(|server| script.key(&keys).arg((before, A_STEP, kept)).invoke(server))?;
    Ok(if finished { Some(next).filter(|next| next != "0") } else { Some(from.to_owned()) })
}
