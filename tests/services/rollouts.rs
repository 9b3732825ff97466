//! Bundles that change while devices send.

use std::fs;

use sidewire_model::{Bundle, Graphs, Half};

use crate::{
    postgres::Postgres,
    redis::{Redis, each_store},
    relay::Relay,
    support::{QUICK, Scratch, edge, field, until},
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

    // Not loaded is not retired: the old codes wait, and block nothing.
    let newer = edge(&cloud.url, "--model other --input rows.csv --key id --again");
    let id = scratch.id("model");
    let outcome = scratch.run(&newer).refused(&[&format!("--retire {id}"), "keeps every sample"]);
    assert_eq!(field(&outcome.lines(), "seq"), ["3", "4", "5"]);
    assert_eq!(scratch.status("spool")["depth"], 3);

    drop(cloud);
    let cloud = scratch.cloud(&format!("--model other --retire {id}"));
    scratch
        .ok(&edge(&cloud.url, "--model other"))
        .says(&["3 samples from number 0 are stored as rejected"]);
    let rejected = &scratch.results(&cloud)[3..];
    let codes = scratch.ok("edge --model model --input rows.csv --bytes 2 --print-codes").lines();
    assert_eq!(field(rejected, "code"), field(&codes, "code"));
    assert!(rejected[0]["label"].is_null() && rejected[0]["reason"].is_string());
}

#[test]
fn samples_rejected_for_a_retired_bundle_are_answered_when_it_is_back() {
    let scratch = Scratch::with_bundles();
    scratch.write_samples("rows.csv", 40);
    let expected = scratch.ok("predict model rows.csv --key id").lines();
    let (redis, postgres) = (Redis::start(&scratch), Postgres::start());
    for (name, store) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        scratch.copy("other", &format!("{name}/1"));
        scratch.write(&format!("{name}/{}.retired", scratch.id("model")), "");
        let cloud = scratch.loaded_cloud(&format!("--model {name} {store}"));
        let flags = format!("--key id --spool {name}-spool");
        scratch.run(&edge(&cloud.url, &format!("{flags} --input rows.csv"))).refused(&[]);
        scratch.ok(&edge(&cloud.url, &format!("{flags} --model other")));
        let follower = scratch.spawn(&format!("results --follow --cloud {}", cloud.url));
        assert_eq!(field(&follower.lines(40), "basis"), ["rejected"; 40]);

        scratch.copy("model", &format!("{name}/0"));
        let answered = follower.lines(80).split_off(40);
        for lines in [answered, scratch.results(&cloud)] {
            for name in ["seq", "key", "label", "basis"] {
                assert_eq!(field(&lines, name), field(&expected, name));
            }
        }
    }
}

#[test]
fn a_backlog_waits_for_a_replica_that_gets_its_bundle_late() {
    let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
    let mut agent = scratch.spawn(&edge(&relay.url, "--model other --input - --update"));
    scratch.rows(20).iter().for_each(|row| agent.send(row));
    until("they are accepted", || scratch.status("spool")["depth"] == 20);

    scratch.copy("model", "bundles/1");
    let cloud = scratch.cloud("--model bundles");
    relay.point_at(&[cloud.address()]);
    agent.logs("has not loaded the bundle");
    agent.send(&scratch.rows(1)[0]);
    assert_eq!(field(&agent.lines(1), "bundle"), [scratch.id("model")]);

    scratch.copy("other", "bundles/2");
    agent.lines(21);
    assert_eq!(field(&scratch.results(&cloud)[1..], "bundle"), vec![scratch.id("other"); 20]);
    assert_eq!(cloud.metric("results_total{basis=\"rejected\"}"), 0.0);
}

fn train(scratch: &Scratch, x: &str, side: &str, out: &str) -> String {
    scratch.ok(&format!("train test.csv --x {x} --side {side} --label cover {QUICK} --out {out}"));
    scratch.id(out)
}

#[test]
fn an_edge_follows_a_rollback_and_any_bundle_after_one_that_it_declined() {
    let scratch = Scratch::with_bundles();
    train(&scratch, "vis_*,nir_b_1", "nir_a_*", "bundles/1");
    let narrow = train(&scratch, "vis_green_*", "nir_*", "narrow");
    let cloud = scratch.cloud("--model bundles");
    // Where the fetched bundle should go, there is a file.
    scratch.write("spool/bundle", "");
    scratch.write("spool/mark", "");
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --update"));
    agent.logs("not switching");

    scratch.copy("narrow", "bundles/3");
    agent.logs("keeps trying to save it");
    agent.logs(&format!("connected, with the bundle {narrow}"));
    fs::remove_file(scratch.path("spool/bundle")).unwrap();
    until("it is saved", || scratch.path("spool/bundle/edge.onnx").exists());

    scratch.copy("model", "bundles/2");
    fs::rename(scratch.path("bundles/3"), scratch.path("withdrawn")).unwrap();
    agent.logs(&format!("connected, with the bundle {}", scratch.id("model")));
    agent.send(&scratch.rows(1)[0]);
    assert_eq!(field(&agent.finish().ok().lines(), "bundle"), [scratch.id("model")]);
}

#[test]
fn any_bundle_with_the_same_encoder_answers_in_its_own_labels() {
    let scratch = Scratch::with_bundles();
    let original = Bundle::open(&scratch.path("model"), Half::Both).unwrap();
    let file = |name: &str| fs::read(scratch.path("model").join(name)).unwrap();
    let graphs = Graphs {
        edge: file("edge.onnx"),
        code_head: file("code_head.onnx"),
        side: file("side.onnx"),
        head: file("head.onnx"),
    };
    let mut description = original.manifest().description.clone();
    let shouted = description.labels.values().iter().map(|label| label.to_uppercase());
    description.labels = shouted.collect::<Vec<_>>().into();
    Bundle::new(description, graphs).unwrap().save(&scratch.path("renamed")).unwrap();

    let cloud = scratch.loaded_cloud("--model renamed");
    let expected = scratch.ok("predict renamed test.csv").lines();
    let printed = scratch.ok(&edge(&cloud.url, "--input test.csv --key id")).lines();
    for lines in [printed, scratch.results(&cloud)] {
        assert_eq!(field(&lines, "label"), field(&expected, "label"));
        assert_eq!(field(&lines, "bundle"), field(&expected, "bundle"));
    }
}

#[test]
fn a_live_side_feed_sends_the_columns_of_a_new_bundle_from_its_first_row() {
    let scratch = Scratch::with_bundles();
    train(&scratch, "vis_*", "nir_a_*", "bundles/1");
    let (cloud, rows) = (scratch.cloud("--model bundles"), scratch.rows(3));
    let mut feed = scratch.spawn(&format!("side - --key id --cloud {}", cloud.url));
    feed.send(&rows[0]);
    until("the first row", || cloud.metric("side_rows_total") == 1.0);

    scratch.copy("model", "bundles/2");
    until("both are served", || cloud.metric("bundles") == 2.0);
    feed.send(&rows[1]);
    fs::remove_dir_all(scratch.path("bundles/1")).unwrap();
    until("the old one is gone", || cloud.metric("bundles") == 1.0);
    feed.send(&rows[2]);
    feed.finish().ok().says(&["stored 3 side rows"]);

    scratch.write_lines("rows.jsonl", &rows);
    let answers = scratch.ok(&edge(&cloud.url, "--input rows.jsonl --key id")).lines();
    assert_eq!(field(&answers, "basis"), ["side_missing", "both", "both"]);
}
