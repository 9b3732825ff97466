//! What format version 1 stored still opens, and its clients still work.
//!
//! The files in tests/fixtures/v1 never change. A new format version adds a directory.

use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorSet};

use crate::{
    redis::{Redis, each_store},
    support::{Process, ROOT, Scratch, Server, assert_near, edge, field, until},
};

fn fixtures() -> Scratch {
    let scratch = Scratch::new();
    scratch.shell(&format!("cp -r {ROOT}/tests/fixtures/v1/. .; chmod -R u+w .")).ok();
    scratch
}

#[test]
fn a_bundle_a_spool_and_a_store_of_version_1_open_whole() {
    // The store holds the side rows and the first 10 results. The spool holds the next 10.
    let scratch = fixtures();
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
            let [found, expected] = [lines, &expected].map(|lines| {
                lines.iter().map(|line| line["confidence"].as_f64().unwrap()).collect::<Vec<_>>()
            });
            assert_near(&found, &expected, 1e-4);
        }
    }
}

#[test]
fn a_cursor_of_version_1_goes_on_where_it_stopped() {
    let scratch = fixtures();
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
        let scratch = fixtures();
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
    let scratch = fixtures();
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
    let (released, current) =
        (facts(include_bytes!("../fixtures/v1/descriptor.bin")), facts(sidewire_proto::DESCRIPTOR));
    assert!(released.len() > 100);
    for fact in released {
        assert!(current.contains(&fact), "this is changed or gone: {fact}");
    }
}
