//! Replicas that share a real Redis server.

use serde_json::json;

use crate::support::{Process, Scratch, edge, field, has, until};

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
    let Some(redis) = Redis::with(&scratch, "") else { return };
    let outcome = scratch.cloud(&redis.flag()).process.stop();
    outcome.ok().says(&["Set `appendonly yes`", "Set `appendfsync always`"]);
}
