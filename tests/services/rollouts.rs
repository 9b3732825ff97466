//! Bundles that change while devices send.

use std::fs;

use crate::{
    relay::Relay,
    support::{Scratch, edge, field, until},
};

#[test]
fn a_new_bundle_is_served_with_no_stream_dropped_and_a_bad_one_changes_nothing() {
    let scratch = Scratch::with_bundles();
    scratch.copy("model", "bundles/1");
    let (cloud, row) = (scratch.loaded_cloud("--model bundles"), &scratch.rows(1)[0]);
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --key id"));
    agent.logs("connected");

    scratch.copy("other", "half");
    scratch.write("half/head.onnx", "half copied");
    fs::rename(scratch.path("half"), scratch.path("bundles/2")).unwrap();
    assert!(cloud.process.logs("not reloaded").contains("head.onnx"));
    assert_eq!(cloud.metric("bundles"), 1.0);
    scratch.copy("other", "bundles/2");
    until("both are served", || cloud.metric("bundles") == 2.0);

    agent.send(row);
    let outcome = agent.finish().ok();
    assert_eq!(field(&outcome.lines(), "bundle"), [scratch.id("model")]);
    assert_eq!(outcome.log.matches("connected").count(), 1);
}

#[test]
fn an_edge_fetches_the_current_bundle_and_its_backlog_keeps_its_own() {
    let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
    let (ids, rows) = (["model", "other"].map(|name| scratch.id(name)), scratch.rows(2));
    scratch.copy("model", "edge-half");
    ["head", "side"]
        .iter()
        .for_each(|name| fs::remove_file(scratch.path(format!("edge-half/{name}.onnx"))).unwrap());
    let line = edge(&relay.url, "--model edge-half --input - --key id --update");
    let mut agent = scratch.spawn(&line);
    agent.send(&rows[0]);
    until("it is accepted", || {
        scratch.run("edge --spool spool --status").out.contains("\"depth\":1")
    });

    let cloud = scratch.loaded_cloud("--model model --model other");
    relay.point_at(&[cloud.address()]);
    agent.logs("switched");
    agent.send(&rows[1]);
    let lines = agent.finish().ok().lines();
    assert_eq!(field(&lines, "bundle"), ids);
    for (at, name) in ["model", "other"].into_iter().enumerate() {
        let expected = &scratch.ok(&format!("predict {name} test.csv")).lines()[at];
        assert!(
            (lines[at]["confidence"].as_f64().unwrap() - expected["confidence"].as_f64().unwrap())
                .abs()
                < 1e-4
        );
    }
    assert!(scratch.spawn(&line).logs("connected").contains(&ids[1]));
}

#[test]
fn an_edge_whose_bundle_the_cloud_lacks_keeps_its_spool_until_it_has_another() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.loaded_cloud("--model other");
    scratch.write_samples("rows.csv", 3);
    let refusal = scratch.run(&edge(&cloud.url, "--input rows.csv --key id --bytes 2"));
    refusal.refused(&[
        &format!("does not serve the bundle {}", scratch.id("model")),
        "keeps every sample",
    ]);
    assert_eq!(scratch.ok("edge --spool spool --status").json()["depth"], 3);

    // The old codes can never be decoded. They are stored as they are, and block nothing.
    scratch
        .ok(&edge(&cloud.url, "--model other --input rows.csv --key id --again"))
        .says(&["3 samples from number 0 are stored as rejected"]);
    let stored = scratch.ok(&format!("results --cloud {}", cloud.url)).lines();
    assert_eq!(
        field(&stored, "basis"),
        ["rejected", "rejected", "rejected", "both", "both", "both"]
    );
    let codes = scratch.ok("edge --model model --input rows.csv --bytes 2 --print-codes").lines();
    assert_eq!(field(&stored[..3], "code"), field(&codes, "code"));
    assert!(stored[0]["label"].is_null() && stored[0]["reason"].is_string());
}
