//! What the cloud answers, and what it stores.

use serde_json::{Value, json};

use crate::{
    relay::Relay,
    support::{Scratch, assert_near, edge, field, until},
};

fn confidences(lines: &[Value]) -> Vec<f64> {
    lines.iter().map(|line| line["confidence"].as_f64().unwrap()).collect()
}

/// X from one row and S from another, with a key and a time.
fn mixed(x: &Value, side: &Value, time: impl Into<Value>) -> Value {
    let mut row = x.clone();
    let columns = side.as_object().unwrap().iter().filter(|(name, _)| name.starts_with("nir_"));
    columns.for_each(|(name, value)| row[name] = value.clone());
    (row["id"], row["at"]) = ("007".into(), time.into());
    row
}

#[test]
fn labels_served_over_grpc_equal_predicts_at_each_rung() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.loaded_cloud("");
    for (device, rung) in [("a", "--bytes 1"), ("b", "--k 3"), ("c", "")] {
        let expected = scratch.ok(&format!("predict model test.csv --key id {rung}")).lines();
        let flags = format!("--input test.csv --key id --spool {device} --device {device} {rung}");
        let printed = scratch.ok(&edge(&cloud.url, &flags)).lines();
        let stored =
            scratch.ok(&format!("results --cloud {} --device {device}", cloud.url)).lines();
        for lines in [&printed, &stored] {
            for name in ["seq", "key", "label", "k", "basis", "bundle"] {
                assert_eq!(field(lines, name), field(&expected, name));
            }
            assert_near(&confidences(lines), &confidences(&expected), 1e-4);
        }
    }
    assert_eq!(cloud.metric("results_total{basis=\"both\"}"), 6000.0);
    assert_eq!(cloud.metric("payload_bytes_total"), 2000.0 * (1.0 + 2.0 + 8.0));
}

#[test]
fn a_live_line_is_answered_at_once_and_a_bad_one_is_skipped() {
    let scratch = Scratch::with_bundles();
    let (cloud, rows) = (scratch.loaded_cloud(""), scratch.rows(2));
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --key id --probabilities"));
    agent.send(&rows[0]);
    let probabilities = agent.lines(1)[0]["probabilities"].as_object().unwrap().clone();
    assert_near(&[probabilities.values().map(|p| p.as_f64().unwrap()).sum()], &[1.0], 1e-4);

    agent.send("{not json");
    agent.send(rows[1].to_string().replace("\"vis_red_1\":102", "\"vis_red_1\":1e99"));
    agent.send(&rows[1]);
    assert_eq!(field(&agent.lines(2), "key"), ["r04435", "r04436"]);
    agent.finish().ok().says(&[
        "skipped standard input, row 2",
        "row 3, column \"vis_red_1\"",
        "infinite",
    ]);
}

#[test]
fn backlog_is_joined_with_the_side_row_of_its_own_time() {
    let scratch = Scratch::with_bundles();
    let (cloud, rows) = (scratch.cloud("--side-max-age 1h"), scratch.rows(2000));
    let (x, early, late) = (&rows[500], &rows[0], &rows[1999]);
    scratch.write_lines(
        "side.jsonl",
        [mixed(x, late, "2024-01-01T01:00:00Z"), mixed(x, early, 1_704_067_200)],
    );
    scratch.ok(&format!("side side.jsonl --key id --time at --cloud {}", cloud.url));

    let at = |clock: &str| format!("2024-01-01T{clock}Z");
    let samples = [
        (early, at("00:59:59.999")),
        (late, at("01:00:00")),
        (early, at("00:00:00")),
        (late, at("02:00:01")),
        (early, "2023-12-31".into()),
    ];
    scratch.write_lines("samples.jsonl", samples.map(|(side, time)| mixed(x, side, time)));
    let served = scratch.ok(&edge(&cloud.url, "--input samples.jsonl --key id --time at")).lines();
    assert_eq!(field(&served, "basis"), ["both", "both", "both", "side_stale", "side_missing"]);

    let [with, without] = ["", "--without-side"].map(|flag| {
        confidences(&scratch.ok(&format!("predict model samples.jsonl {flag}")).lines())
    });
    assert!((with[0] - with[1]).abs() > 1e-3, "the two side rows must differ");
    assert_near(&confidences(&served), &[&with[..3], &without[3..]].concat(), 1e-4);

    let between = format!(
        "results --cloud {} --since {} --until {}",
        cloud.url,
        at("00:00:00"),
        at("01:00:00")
    );
    assert_eq!(field(&scratch.ok(&between).lines(), "seq"), ["0", "2"]);
}

#[test]
fn a_sample_waits_for_a_side_row_that_is_streamed_after_it() {
    let scratch = Scratch::with_bundles();
    let (cloud, row) = (scratch.cloud("--side-wait 100s"), &scratch.rows(1)[0]);
    let mut side = scratch.spawn(&format!("side - --key id --cloud {}", cloud.url));
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --key id --ack-timeout 200s"));
    agent.send(row);
    until("the sample has looked for S", || cloud.metric("cache_misses_total") > 0.0);
    side.send(row);
    assert_eq!(field(&agent.lines(1), "basis"), ["both"]);
}

#[test]
fn a_sample_waits_for_a_newer_side_row_and_says_which_it_used() {
    let scratch = Scratch::with_bundles();
    let (cloud, row) = (scratch.cloud("--side-wait 100s"), &scratch.rows(1)[0]);
    let mut side = scratch.spawn(&format!("side - --key id --time at --cloud {}", cloud.url));
    side.send(mixed(row, row, "2024-01-01T00:00:00Z"));
    until("the old row is there", || cloud.metric("side_rows_total") == 1.0);
    let mut agent =
        scratch.spawn(&edge(&cloud.url, "--input - --key id --time at --ack-timeout 200s"));
    agent.send(mixed(row, row, "2024-01-01T00:10:00Z"));
    until("the sample has looked twice", || cloud.metric("cache_hits_total") > 0.0);

    side.send(mixed(row, row, "2024-01-01T00:09:00Z"));
    side.send(mixed(row, row, "2024-01-01T00:11:00Z"));
    for lines in [agent.lines(1), scratch.results(&cloud)] {
        assert_eq!(field(&lines, "side_time"), ["2024-01-01T00:09:00Z"]);
    }
}

#[test]
fn a_late_cloud_gets_an_offline_answer_first_and_the_final_one_later() {
    let scratch = Scratch::with_bundles();
    let relay = Relay::new(&[]);
    let mut agent = scratch.spawn(&edge(&relay.url, "--input - --key id --deadline 50ms"));
    agent.send(&scratch.rows(1)[0]);
    let alone = scratch.ok("predict model test.csv --without-side").lines();
    assert_near(&confidences(&alone), &confidences(&agent.lines(1)), 1e-4);

    let cloud = scratch.loaded_cloud("");
    relay.point_at(&[cloud.address()]);
    let lines = agent.finish().ok().lines();
    assert_eq!(
        (field(&lines, "basis"), field(&lines, "seq")),
        (vec!["offline".into(), "both".into()], vec!["0".to_owned(); 2])
    );
}

#[test]
fn results_follow_from_a_cursor_and_outlive_a_restart() {
    let scratch = Scratch::with_bundles();
    let (mut cloud, rows) = (scratch.loaded_cloud(""), scratch.rows(3));
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --key id"));
    rows[..2].iter().for_each(|row| agent.send(row));
    agent.lines(2);
    let first = scratch.ok(&format!("results --cloud {} --limit 1", cloud.url)).json();
    let follower = scratch
        .spawn(&format!("results --cloud {} --follow --cursor {}", cloud.url, first["cursor"]));
    follower.lines(1);
    agent.send(&rows[2]);
    assert_eq!(field(&follower.lines(2), "seq"), ["1", "2"]);

    // Neither open stream, nor a peer that says nothing, holds up the shutdown.
    let _silent = std::net::TcpStream::connect(cloud.address()).unwrap();
    cloud.process.stop().ok().says(&["stopped"]);
    let cloud = scratch.cloud("");
    assert_eq!(scratch.ok(&format!("results --cloud {}", cloud.url)).lines().len(), 3);
}

#[test]
fn retention_deletes_old_results() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("--results-retention 1s");
    assert_eq!(scratch.ok(&edge(&cloud.url, "--input test.csv")).lines().len(), 2000);
    until("no results", || scratch.ok(&format!("results --cloud {}", cloud.url)).out.is_empty());
}

#[test]
fn a_printed_code_can_be_posted_with_its_key_or_with_s_itself() {
    let scratch = Scratch::with_bundles();
    let (cloud, row) = (scratch.loaded_cloud(""), &scratch.rows(1)[0]);
    let line = scratch
        .ok("edge --model model --input test.csv --key id --bytes 2 --print-codes")
        .lines()
        .remove(0);
    let expected = scratch.ok("predict model test.csv --bytes 2").lines();
    for body in [line.clone(), json!({ "code": line["code"], "side": row })] {
        let answer: Value =
            serde_json::from_str(&cloud.http("/v1/infer", Some(&body.to_string()), None).1)
                .unwrap();
        assert_eq!((&answer["label"], &answer["basis"]), (&expected[0]["label"], &json!("both")));
        assert_near(&confidences(&expected), &confidences(&[answer]), 1e-4);
    }
    for (body, status, cause) in [
        (json!({ "code": "00", "k": 4 }), 400, "wrong code length"),
        (json!({ "code": "00", "bundle": scratch.id("other") }), 404, "does not serve the bundle"),
        (json!({ "code": "00", "side": { "nir_a_1": "wet" } }), 400, "is not a number"),
        (json!({ "code": "zz" }), 400, "hexadecimal"),
    ] {
        let (found, message) = cloud.http("/v1/infer", Some(&body.to_string()), None);
        assert!(found == status && message.contains(cause), "{found} {message}");
    }
    assert!(scratch.ok(&format!("results --cloud {}", cloud.url)).out.is_empty());
}

#[test]
fn framing_costs_at_most_3_bytes_in_batches_and_30_singly() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    let relay = Relay::new(&[cloud.address()]);
    let log = scratch.ok(&edge(&relay.url, "--input test.csv --bytes 2")).log;
    let reported: usize =
        log.split("socket_bytes=").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    let carried = relay.state().carried;
    assert!(carried <= 2000 * (2 + 3) && reported.abs_diff(carried) < 100, "{reported} {carried}");

    let mut agent = scratch.spawn(&edge(&relay.url, "--input - --bytes 2"));
    let mut before = 0;
    for (count, row) in (1..).zip(scratch.rows(21)) {
        agent.send(row);
        agent.lines(count);
        before = if count == 1 { relay.state().carried } else { before };
    }
    assert!(relay.state().carried - before <= 20 * (2 + 30));
}

#[test]
fn a_byte_budget_sends_the_backlog_as_shorter_prefixes() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.loaded_cloud("");
    let served = scratch.ok(&edge(&cloud.url, "--input test.csv --key id --max-rate 6KB")).lines();
    assert!(served[0]["k"] == 2 && served[1999]["k"] == 16, "{} {}", served[0], served[1999]);
    let at_one_byte = scratch.ok("predict model test.csv --bytes 1").lines();
    let short = served.iter().take_while(|line| line["k"] == 2).count();
    assert_eq!(field(&served[..short], "label"), field(&at_one_byte[..short], "label"));
}
