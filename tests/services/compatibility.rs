//! What each format version stored still opens, and its clients still work.
//!
//! The files in tests/fixtures never change. A new format version adds a directory.

use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorSet};
use serde_json::Value;

use crate::{
    labels::monitor,
    postgres::Postgres,
    redis::{Redis, each_store},
    support::{Process, ROOT, Scratch, Server, assert_near, edge, field, until},
};

fn fixtures(version: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.shell(&format!("cp -r {ROOT}/tests/fixtures/{version}/. .; chmod -R u+w .")).ok();
    scratch
}

fn numbers(lines: &[Value], name: &str) -> Vec<f64> {
    lines.iter().map(|line| line[name].as_f64().unwrap()).collect()
}

#[test]
fn a_bundle_a_spool_and_a_store_of_version_1_open_whole() {
    // The store holds the side rows and the first 10 results. The spool holds the next 10.
    let scratch = fixtures("v1");
    let expected = scratch.shell("cat expected.jsonl").lines();
    let predicted = scratch.ok("predict model samples.csv --key id --bytes 2").lines();

    let redis = Redis::with(&scratch, "--dbfilename cloud.rdb");
    for (_, store) in each_store(&redis) {
        let cloud = scratch.cloud(&store);
        scratch.copy("spool", "copy");
        let resumed =
            scratch.ok(&edge(&cloud.url, "--input samples.csv --key id --spool copy")).lines();
        assert_eq!(field(&resumed, "seq"), field(&expected[10..], "seq"));
        std::fs::remove_dir_all(scratch.path("copy")).unwrap();

        let stored = scratch.ok(&format!("results --cloud {}", cloud.url)).lines();
        for lines in [&stored, &predicted] {
            for name in ["seq", "key", "bundle", "label", "k", "basis"] {
                assert_eq!(field(lines, name), field(&expected, name));
            }
            assert_near(&numbers(lines, "confidence"), &numbers(&expected, "confidence"), 1e-4);
        }
    }
}

#[test]
fn bundles_a_spool_stores_and_tokens_of_version_2_open_whole() {
    // Each store holds the side rows, red's 20 results with their raw X, green's first 10, the labels of
    // both sensors' first 10, and a held frame for the bundle `number`. The spool holds green's next 10.
    let scratch = fixtures("v2");
    let expected = scratch.shell("cat expected.jsonl").lines();
    let predict =
        |bundle| scratch.ok(&format!("predict {bundle} samples.csv --key id --time at")).lines();
    let estimates = scratch.shell("cat expected-number.jsonl").lines();
    for name in ["value", "low", "high"] {
        assert_near(&numbers(&predict("number"), name), &numbers(&estimates, name), 0.01);
    }

    let redis = Redis::with(&scratch, "--dbfilename cloud.rdb");
    let postgres = Postgres::start();
    postgres.iter().for_each(|postgres| drop(postgres.sql(&scratch.read("cloud.sql"))));
    for (name, store) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        let mut cloud = scratch.cloud(&format!("{store} --tokens tokens.toml"));
        scratch.copy("spool", name);
        let flags = format!("--device green --token-file green.token --spool {name}");
        assert_eq!(
            scratch.ok(&edge(&cloud.url, &format!("--sensor green {flags}"))).lines().len(),
            10
        );
        cloud.process.stop().ok();

        let cloud = scratch.cloud(&format!("{store} --model number --model model"));
        let results = |flags| scratch.ok(&format!("results --cloud {} {flags}", cloud.url)).lines();
        for lines in [results("--device green"), predict("model")] {
            for name in ["seq", "key", "time", "bundle", "label", "k", "basis", "sensors"] {
                assert_eq!(field(&lines, name), field(&expected, name));
            }
            assert_near(&numbers(&lines, "confidence"), &numbers(&expected, "confidence"), 1e-4);
        }
        assert_eq!(results("--raw").len(), 20);
        assert_eq!(monitor(&scratch, &cloud, "")["labelled"], 20);
        until("the held frame is answered", || results("--device meter").len() == 20);
    }
}

#[test]
fn a_cursor_of_version_1_goes_on_where_it_stopped() {
    let scratch = fixtures("v1");
    let redis = Redis::with(&scratch, "--dbfilename cloud.rdb");
    for (name, store) in each_store(&redis) {
        let cloud = scratch.cloud(&store);
        scratch.ok(&edge(&cloud.url, &format!("--input samples.csv --spool {name}")));
        let all = scratch.results(&cloud);
        // Version 1 wrote the two numbers of a position, and no history.
        let cursor = field(&all, "cursor")[3].split('-').take(2).collect::<Vec<_>>().join("-");
        let rest = scratch.ok(&format!("results --cloud {} --cursor {cursor}", cloud.url)).lines();
        assert_eq!(rest, all[4..]);
    }
}

/// `SIDEWIRE_RELEASED` names the `sidewire` program of an earlier release.
#[test]
#[ignore = "it needs a build of an earlier release"]
fn a_released_edge_and_a_released_cloud_work_with_these() {
    let released = std::env::var("SIDEWIRE_RELEASED").unwrap();
    for (edge_program, cloud_program) in [(&*released, "sidewire"), ("sidewire", &*released)] {
        let scratch = fixtures("v1");
        let line = format!(
            "exec {cloud_program} cloud --model model --store cloud.db --listen 127.0.0.1:0"
        );
        let cloud = Server::new(Process::spawn(scratch.script(&line)), "listening on ");
        let send = |url: &str, flags: &str| {
            Process::spawn(scratch.script(&format!("exec {edge_program} {}", edge(url, flags))))
        };
        send(&cloud.url, "--input samples.csv --key id").finish().ok();
        let expected = scratch.shell("cat expected.jsonl").lines();
        assert_eq!(field(&scratch.results(&cloud), "label"), field(&expected, "label"));
        // The edge of version 1 discards a restored backlog, whichever cloud it meets.
        if edge_program == released {
            continue;
        }

        // The spool is backed up, goes on, is restored, and takes samples while the link is down.
        scratch.copy("spool", "backup");
        send(&cloud.url, "--input test.csv").finish().ok();
        let mut offline = send("http://127.0.0.1:1", "--input - --spool backup");
        scratch.rows(5).iter().for_each(|row| offline.send(row));
        until("they are accepted", || scratch.status("backup")["depth"] == 5);
        offline.stop();
        send(&cloud.url, "--spool backup").finish().ok();
        assert_eq!(scratch.results(&cloud).len(), expected.len() + 2005);
    }
}

#[test]
fn a_newer_spool_or_store_is_refused_and_left_as_it_is() {
    let scratch = fixtures("v1");
    for (file, line) in [
        ("cloud.db", "cloud --model model --store cloud.db".to_owned()),
        ("spool/spool.db", edge("http://127.0.0.1:1", "")),
    ] {
        rusqlite::Connection::open(scratch.path(file))
            .unwrap()
            .pragma_update(None, "user_version", 99)
            .unwrap();
        let before = std::fs::read(scratch.path(file)).unwrap();
        scratch.run(&line).refused(&["version 99 is newer"]);
        assert!(before == std::fs::read(scratch.path(file)).unwrap());
    }
}

/// Everything about a protocol that a client depends on, one fact a line.
fn facts(descriptor: &[u8]) -> Vec<String> {
    fn of_message(scope: &str, message: &DescriptorProto, facts: &mut Vec<String>) {
        let scope = format!("{scope}.{}", message.name());
        facts.extend(message.field.iter().map(|field| format!("{scope} {field:?}")));
        message.nested_type.iter().for_each(|inner| of_message(&scope, inner, facts));
    }
    let mut facts = Vec::new();
    for file in FileDescriptorSet::decode(descriptor).unwrap().file {
        file.message_type
            .iter()
            .for_each(|message| of_message(file.package(), message, &mut facts));
        for kind in &file.enum_type {
            facts.extend(
                kind.value
                    .iter()
                    .map(|value| format!("{}.{} {value:?}", file.package(), kind.name())),
            );
        }
        for service in &file.service {
            facts.extend(
                service
                    .method
                    .iter()
                    .map(|method| format!("{}.{} {method:?}", file.package(), service.name())),
            );
        }
    }
    facts
}

#[test]
fn the_protocol_has_only_been_added_to() {
    let current = facts(sidewire_proto::DESCRIPTOR);
    let v1 = facts(include_bytes!("../fixtures/v1/descriptor.bin"));
    let v2 = facts(include_bytes!("../fixtures/v2/descriptor.bin"));
    assert!(100 < v1.len() && v1.len() < v2.len());
    for fact in v1.iter().chain(&v2) {
        assert!(current.contains(fact), "this is changed or gone: {fact}");
    }
}
