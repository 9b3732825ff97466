//! Replicas that share a real Redis server.

use serde_json::json;

use crate::{
    security::certify,
    support::{Process, Scratch, edge, field, free_port, has, until},
};

pub(crate) struct Redis {
    pub(crate) process: Process,
    socket: String,
}

fn launch(scratch: &Scratch, settings: &str) -> Process {
    let process = Process::spawn(scratch.script(&format!(
        "exec redis-server --port 0 --unixsocket redis.sock --save '' {settings} >&2"
    )));
    process.logs("to accept connections");
    process
}

impl Redis {
    const DURABLE: &str = "--appendonly yes --appendfsync always";

    pub(crate) fn with(scratch: &Scratch, settings: &str) -> Option<Self> {
        let socket = scratch.path("redis.sock").display().to_string();
        has("redis-server --version").then(|| Self { process: launch(scratch, settings), socket })
    }

    pub(crate) fn start(scratch: &Scratch) -> Option<Self> {
        Self::with(scratch, Self::DURABLE)
    }

    pub(crate) fn restart(&mut self, scratch: &Scratch) {
        self.process = launch(scratch, Self::DURABLE);
    }

    pub(crate) fn flag(&self) -> String {
        format!("--store unix://{}", self.socket)
    }
}

/// A name for each store that is at hand, and the cloud's flag for it.
pub(crate) fn each_store(redis: &Option<Redis>) -> impl Iterator<Item = (&'static str, String)> {
    let shared = redis.iter().map(|redis| ("redis", redis.flag()));
    [("sqlite", String::new())].into_iter().chain(shared)
}

#[test]
fn a_side_row_written_on_one_replica_replaces_the_cached_one_on_another() {
    let scratch = Scratch::with_bundles();
    let Some(redis) = Redis::start(&scratch) else { return };
    let (first, second) = (scratch.loaded_cloud(&redis.flag()), scratch.cloud(&redis.flag()));
    let ask = json!({ "code": "88", "key": "r04435" }).to_string();
    let before = second.http("/v1/infer", Some(&ask), None);

    let mut row = scratch.rows(2000).pop().unwrap();
    row["id"] = "r04435".into();
    scratch.write_lines("row.jsonl", [row]);
    scratch.ok(&format!("side row.jsonl --key id --cloud {}", first.url));
    let after = first.http("/v1/infer", Some(&ask), None);
    assert_ne!(before, after);
    until("the other replica sees the row", || second.http("/v1/infer", Some(&ask), None) == after);
    assert!(!first.process.log().contains("can lose"));
}

#[test]
fn while_the_store_is_down_the_cloud_is_not_ready_and_acknowledges_nothing() {
    let scratch = Scratch::with_bundles();
    let Some(mut redis) = Redis::start(&scratch) else { return };
    let cloud = scratch.loaded_cloud(&redis.flag());
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --key id"));
    agent.logs("connected");
    redis.process.kill();
    until("not ready", || cloud.http("/v2/health/ready", None, None).0 == 503);
    assert_eq!(cloud.http("/v2/health/live", None, None).0, 200);

    agent.send(&scratch.rows(1)[0]);
    agent.logs("the store failed");
    assert_eq!(scratch.ok("edge --spool spool --status").json()["depth"], 1);
    assert!(agent.lines(0).is_empty());

    redis.restart(&scratch);
    assert_eq!(field(&agent.finish().ok().lines(), "basis"), ["both"]);
    until("ready", || cloud.http("/v2/health/ready", None, None).0 == 200);
    let entry = scratch.shell("redis-cli -s redis.sock XRANGE '{sidewire}:results' - +").ok().out;
    assert!(entry.contains("device\npump\n") && entry.contains("key\nr04435\n"), "{entry}");
}

#[test]
fn a_store_that_does_not_sync_is_warned_of() {
    let scratch = Scratch::with_bundles();
    let Some(redis) = Redis::with(&scratch, "--no-appendfsync-on-rewrite yes") else { return };
    let outcome = scratch.cloud(&redis.flag()).process.stop();
    outcome.ok().says(&[
        "Set `appendonly yes`",
        "Set `appendfsync always`",
        "Set `no-appendfsync-on-rewrite no`",
    ]);
}

#[test]
fn a_server_over_its_memory_limit_can_be_read_and_trimmed() {
    let scratch = Scratch::with_bundles();
    let Some(redis) = Redis::start(&scratch) else { return };
    let mut cloud = scratch.cloud(&redis.flag());
    scratch.write_samples("rows.csv", 20_000);
    scratch.ok(&edge(&cloud.url, "--input rows.csv --no-results"));
    cloud.process.stop().ok();
    let foreign_key = r"printf '\xff\xfe' | redis-cli -s redis.sock -X KEY ZADD KEY 1 x";
    scratch.shell(&format!("{foreign_key}; redis-cli -s redis.sock CONFIG SET maxmemory 5mb")).ok();

    let cloud = scratch.cloud(&redis.flag());
    assert_eq!(cloud.http("/v2/health/ready", None, None).0, 503);
    assert_eq!(scratch.results(&cloud).len(), 20_000);

    let cloud =
        scratch.cloud(&format!("{} --results-retention 1s --side-retention 1s", redis.flag()));
    until("ready", || cloud.http("/v2/health/ready", None, None).0 == 200);
    assert_eq!(scratch.ok(&edge(&cloud.url, "--input test.csv --again")).lines().len(), 2000);
    assert!(!cloud.process.log().contains("retention waits"));
}

#[test]
fn a_server_is_reached_over_tls_only_if_its_authority_is_trusted() {
    let (scratch, port) = (Scratch::with_bundles(), free_port());
    certify(&scratch, "ca", &["redis"]);
    let tls = "--tls-cert-file redis.pem --tls-key-file redis.key --tls-auth-clients no";
    let Some(_redis) = Redis::with(&scratch, &format!("--bind 127.0.0.1 --tls-port {port} {tls}"))
    else {
        return;
    };
    let store = format!("--store rediss://127.0.0.1:{port}");
    assert!(scratch.cloud(&store).process.logs("not ready").contains("--store-ca"));
    let cloud = scratch.loaded_cloud(&format!("{store} --store-ca ca.pem"));
    scratch.ok(&edge(&cloud.url, "--input test.csv --key id"));
    assert_eq!(field(&scratch.results(&cloud), "basis"), ["both"; 2000]);
}

#[test]
fn a_replica_forgets_side_rows_that_were_flushed_and_loaded_anew_through_another() {
    let scratch = Scratch::with_bundles();
    let Some(redis) = Redis::start(&scratch) else { return };
    let [idle, other] = [(); 2].map(|()| scratch.cloud(&redis.flag()));
    scratch.write_samples("few.csv", 20);
    let answers = |flags: &str| {
        let line = edge(&idle.url, "--input few.csv --key id --again");
        let served = field(&scratch.ok(&line).lines(), "label");
        served
            == field(
                &scratch.ok(&format!("predict model few.csv --key id {flags}")).lines(),
                "label",
            )
    };
    scratch.ok(&format!("side few.csv --key id --cloud {}", other.url));
    assert!(answers(""));

    // The same keys, each with the row of another.
    let mut rows = scratch.rows(2000).split_off(1980);
    rows.iter_mut().zip(scratch.rows(20)).for_each(|(row, own)| row["id"] = own["id"].clone());
    scratch.write_lines("swapped.jsonl", rows);
    scratch.shell("redis-cli -s redis.sock flushall").ok();
    scratch.ok(&format!("side swapped.jsonl --key id --cloud {}", other.url));
    until("the new rows are used", || answers("--side-data swapped.jsonl"));
    assert!(!answers(""));
}
