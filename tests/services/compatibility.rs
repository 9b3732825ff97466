//! What format version 1 stored still opens, and its clients still work.
//!
//! The files in tests/fixtures/v1 never change. A new format version adds a directory.

use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorSet};

use crate::{
    redis::Redis,
    support::{ROOT, Scratch, assert_near, edge, field},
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
    for store in redis.iter().map(Redis::flag).chain([String::new()]) {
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
