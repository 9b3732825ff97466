//! The shared store, in Valkey or Redis. Every key starts with `{NAME}:`, so a Cluster keeps
//! them in one slot, as the scripts need.
//!
//! | Key | Type | Holds |
//! |---|---|---|
//! | `format` | string | the format version |
//! | `results` | stream | one entry a result |
//! | `sources` | hash | for each `EPOCH DEVICE`, its next number and last entry |
//! | `side:KEY` | sorted set | `TIME JSON`, scored by time |
//! | `side-version`, `side-changes` | number, list | the rows written, and the latest keys |

use std::{collections::HashMap, ops::Range, sync::Once, time::Duration};

use redis::{Client, Connection, RedisResult, Script, cmd, pipe};
use sidewire_proto::v1::{
    Basis, ListResultsRequest, ListResultsResponse, Probability, SideRow, StoredResult,
};

use super::{
    ALWAYS, Changes, FORMAT_VERSION, Found, Page, REPLAY_SAMPLES, Run, STEP, Source, Store,
    parse_cursor, too_new,
};
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);
/// With more changes than this between two looks, a replica empties its cache.
const CHANGES_KEPT: u64 = 10_000;
/// Results in one call to a script, during which the server does nothing else.
const RESULTS_A_CALL: usize = 4096;
/// What the promise "acknowledged means durable" needs of the server.
const SETTINGS: [(&str, &str); 3] =
    [("appendonly", "yes"), ("appendfsync", "always"), ("maxmemory-policy", "noeviction")];

type Entry = (String, HashMap<String, String>);

pub(super) struct Redis {
    client: Client,
    connection: Option<Connection>,
    prefix: String,
    append: Script,
}

fn warn_of_settings(connection: &mut Connection) {
    for (name, needed) in SETTINGS {
        match cmd("CONFIG").arg("GET").arg(name).query::<(String, String)>(connection) {
            Ok((_, value)) if value == needed => {}
            Ok((_, value)) => tracing::warn!(
                "the store has `{name} {value}`, so it can lose acknowledged results. Set `{name} {needed}`"
            ),
            Err(_) => tracing::warn!(
                "the store does not show its settings. Durable results need `{name} {needed}`"
            ),
        }
    }
}

fn name(source: &Source) -> String {
    format!("{} {}", source.epoch, source.device)
}

/// An entry's fields. `stored.lua` needs the seq first.
fn fields(result: StoredResult) -> Vec<String> {
    let probabilities: Vec<_> =
        result.probabilities.iter().map(|each| (&each.label, each.probability)).collect();
    let fields = [
        ("seq", result.seq.to_string()),
        ("device", result.device),
        ("epoch", result.epoch.to_string()),
        ("key", result.key),
        ("time", result.time.to_string()),
        ("bundle", result.bundle),
        ("label", result.label),
        ("label_index", result.label_index.to_string()),
        ("confidence", result.confidence.to_string()),
        ("k", result.k.to_string()),
        ("basis", sidewire_service::basis(result.basis).name().to_owned()),
        ("probabilities", serde_json::to_string(&probabilities).unwrap_or_default()),
        ("reason", result.reason),
        ("code", hex::encode(result.code)),
    ];
    fields.into_iter().flat_map(|(name, value)| [name.to_owned(), value]).collect()
}

fn result((id, mut fields): Entry) -> Result<StoredResult> {
    let mut read = || {
        let mut take = |name: &str| fields.remove(name);
        let probabilities: Vec<(String, f32)> =
            serde_json::from_str(&take("probabilities")?).ok()?;
        Some(StoredResult {
            device: take("device")?,
            epoch: take("epoch")?.parse().ok()?,
            seq: take("seq")?.parse().ok()?,
            key: take("key")?,
            time: take("time")?.parse().ok()?,
            bundle: take("bundle")?,
            label: take("label")?,
            label_index: take("label_index")?.parse().ok()?,
            confidence: take("confidence")?.parse().ok()?,
            k: take("k")?.parse().ok()?,
            basis: Basis::from_str_name(&format!("BASIS_{}", take("basis")?.to_uppercase()))?
                .into(),
            probabilities: probabilities
                .into_iter()
                .map(|(label, probability)| Probability { label, probability })
                .collect(),
            reason: take("reason")?,
            code: hex::decode(take("code")?).ok()?,
            cursor: id.clone(),
        })
    };
    read().ok_or_else(|| Error::Store(format!("the entry {id} is not a result")))
}

/// A side row's time and JSON.
fn side_row(members: &[String]) -> Option<(i64, &str)> {
    let (time, json) = members.first()?.split_once(' ')?;
    Some((time.parse().ok()?, json))
}

impl Redis {
    pub(super) fn new(client: Client, name: &str) -> Self {
        Self {
            client,
            connection: None,
            prefix: format!("{{{name}}}:"),
            append: Script::new(include_str!("append.lua")),
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn side_key(&self, key: &str) -> String {
        format!("{}side:{key}", self.prefix)
    }

    fn connect(&self) -> RedisResult<(Connection, u32)> {
        static WARNED: Once = Once::new();
        let (mut connection, key) =
            (self.client.get_connection_with_timeout(TIMEOUT)?, self.key("format"));
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        let (version,) =
            pipe().set_nx(&key, FORMAT_VERSION).ignore().get(&key).query(&mut connection)?;
        WARNED.call_once(|| warn_of_settings(&mut connection));
        Ok((connection, version))
    }

    /// Every call is safe to repeat, so one that finds its connection closed is tried on a new one.
    fn call<T>(&mut self, call: impl Fn(&mut Connection) -> RedisResult<T>) -> Result<T> {
        let reused = self.connection.is_some();
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => match self.connect().map_err(Error::store)? {
                (connection, ..=FORMAT_VERSION) => connection,
                (_, version) => return Err(Error::Invalid(too_new(version))),
            },
        };
        match call(&mut connection) {
            Ok(value) => {
                self.connection = Some(connection);
                Ok(value)
            }
            Err(error) if reused && error.is_connection_dropped() => self.call(call),
            Err(error) => Err(Error::store(error)),
        }
    }
}

impl Store for Redis {
    /// It changes nothing, but a full or read-only server refuses it.
    fn probe(&mut self) -> Result<()> {
        let key = self.key("format");
        self.call(|server| cmd("SETNX").arg(&key).arg(FORMAT_VERSION).exec(server))
    }

    fn put_side(&mut self, rows: &[SideRow]) -> Result<()> {
        let (mut writes, changes) = (pipe(), self.key("side-changes"));
        for row in rows {
            let (key, time) = (self.side_key(&row.key), row.time.unwrap_or(ALWAYS));
            writes
                .zrembyscore(&key, time, time)
                .zadd(&key, format!("{time} {}", row.json), time)
                .lpush(&changes, &row.key);
        }
        writes
            .atomic()
            .ltrim(&changes, 0, CHANGES_KEPT as isize)
            .incr(self.key("side-version"), rows.len());
        self.call(|server| writes.exec(server))
    }

    fn as_of(&mut self, wanted: &[(&str, i64)]) -> Result<Vec<Found>> {
        let mut reads = pipe();
        for &(key, time) in wanted {
            let key = self.side_key(key);
            reads.zrevrangebyscore_limit(&key, time, "-inf", 0, 1).zrangebyscore_limit(
                &key,
                format!("({time}"),
                "+inf",
                0,
                1,
            );
        }
        let rows: Vec<Vec<String>> = self.call(|server| reads.query(server))?;
        let found = rows.as_chunks().0.iter().map(|[latest, next]| Found {
            json: side_row(latest).map(|(_, json)| json.to_owned()),
            from: side_row(latest).map_or(ALWAYS, |(time, _)| time),
            until: side_row(next).map_or(i64::MAX, |(time, _)| time),
        });
        Ok(found.collect())
    }

    fn changes(&mut self, seen: Option<u64>) -> Result<Changes> {
        let script = Script::new(
            "local version = tonumber(redis.call('GET', KEYS[1]) or 0)
             local count = version - ARGV[1]
             return {version, count > 0 and redis.call('LRANGE', KEYS[2], 0, count - 1) or {}}",
        );
        let keys = [self.key("side-version"), self.key("side-changes")];
        let (version, keys): (u64, Vec<String>) =
            self.call(|server| script.key(&keys).arg(seen.unwrap_or(u64::MAX)).invoke(server))?;
        Ok(Changes {
            version,
            keys: (seen.map(|seen| seen + keys.len() as u64) == Some(version)).then_some(keys),
        })
    }

    fn next_seq(&mut self, source: &Source) -> Result<u64> {
        let key = self.key("sources");
        let mark: Option<String> =
            self.call(|server| cmd("HGET").arg(&key).arg(name(source)).query(server))?;
        Ok(mark.and_then(|mark| mark.split_once(' ')?.0.parse().ok()).unwrap_or(0))
    }

    fn append(&mut self, runs: &[Run]) -> Result<Vec<u64>> {
        let (script, keys, mut marks) =
            (self.append.clone(), [self.key("results"), self.key("sources")], Vec::new());
        while marks.len() < runs.len() {
            let (mut call, mut count) = (script.key(&keys), 0);
            for run in &runs[marks.len()..] {
                let results: Vec<_> =
                    (0..run.samples.count()).map(|at| fields(run.result(at, true))).collect();
                call.arg(name(&run.source))
                    .arg(run.samples.first_seq)
                    .arg(serde_json::to_string(&results).map_err(Error::store)?);
                count += results.len();
                if count >= RESULTS_A_CALL {
                    break;
                }
            }
            marks.extend(self.call(|server| call.invoke::<Vec<u64>>(server))?);
        }
        Ok(marks)
    }

    fn stored(&mut self, source: &Source, seqs: Range<u64>) -> Result<Vec<StoredResult>> {
        let (script, keys) =
            (Script::new(include_str!("stored.lua")), [self.key("results"), self.key("sources")]);
        let entries: Vec<Entry> = self.call(|server| {
            script
                .key(&keys)
                .arg((name(source), seqs.start, seqs.end, REPLAY_SAMPLES))
                .invoke(server)
        })?;
        entries.into_iter().rev().map(result).collect()
    }

    /// A cursor is an entry's id.
    fn page(&mut self, request: &ListResultsRequest) -> Result<ListResultsResponse> {
        let ((millis, number), key, mut page) =
            (parse_cursor(&request.cursor)?, self.key("results"), Page::new(request));
        let count = (request.limit as usize).clamp(100, 1000);
        let entries: Vec<Entry> = self.call(|server| {
            cmd("XRANGE")
                .arg((&key, format!("({millis}-{number}"), "+", "COUNT", count))
                .query(server)
        })?;
        let end = entries.len() < count;
        for entry in entries {
            if !page.offer(result(entry)?) {
                return Ok(page.response);
            }
        }
        Ok(ListResultsResponse { end, ..page.response })
    }

    fn expire_results(&mut self, before: i64) -> Result<bool> {
        let key = self.key("results");
        // Whole blocks first, in bounded steps. The exact trim then has less than a block to do.
        let trimmed: usize = self.call(|server| {
            cmd("XTRIM").arg((&key, "MINID", "~", before, "LIMIT", STEP)).query(server)
        })?;
        if trimmed == 0 {
            self.call(|server| cmd("XTRIM").arg((&key, "MINID", before)).exec(server))?;
        }
        Ok(trimmed > 0)
    }

    fn expire_side(&mut self, before: i64, from: &str) -> Result<Option<String>> {
        let (from, prefix) = (if from.is_empty() { "0" } else { from }, self.side_key(""));
        let (next, mut keys): (String, Vec<String>) = self
            .call(|server| cmd("SCAN").arg((from, "COUNT", 1000, "TYPE", "zset")).query(server))?;
        keys.retain(|key| key.starts_with(&prefix));
        let script = Script::new(
            "for _, key in ipairs(KEYS) do
               local old = redis.call('ZCOUNT', key, '-inf', ARGV[1])
               if old > 1 then redis.call('ZREMRANGEBYRANK', key, 0, old - 2) end
             end",
        );
        self.call(|server| script.key(&keys).arg(before).invoke::<()>(server))?;
        Ok(Some(next).filter(|next| next != "0"))
    }
}
