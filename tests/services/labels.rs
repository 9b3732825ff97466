//! Late labels, and what `monitor` makes of them.

use serde_json::{Value, json};

use crate::{
    postgres::Postgres,
    radio::{START, load, minutes, time},
    redis::{Redis, each_store},
    security::token,
    support::{Outcome, Scratch, Server, edge, field, until},
};

pub(crate) fn label(scratch: &Scratch, cloud: &Server, flags: &str) -> Outcome {
    scratch.run(&format!("label --cloud {} --json {flags}", cloud.url))
}

pub(crate) fn monitor(scratch: &Scratch, cloud: &Server, flags: &str) -> Value {
    scratch.ok(&format!("monitor --cloud {} --json {flags}", cloud.url)).json()
}

/// Of `lines`, which answer the test rows in turn.
fn accuracy(scratch: &Scratch, lines: &[Value], first_row: usize) -> f64 {
    let rows = scratch.rows(2000);
    let pairs = lines.iter().zip(rows.iter().cycle().skip(first_row));
    pairs.filter(|(line, row)| line["label"] == row["cover"]).count() as f64 / lines.len() as f64
}

#[test]
fn labels_match_by_key_and_time_or_by_id_and_a_later_one_corrects_an_earlier() {
    let scratch = Scratch::with_bundles();
    let (redis, postgres) = (Redis::start(&scratch), Postgres::start());
    for (name, store) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        let mut cloud = scratch.cloud(&store);
        load(&scratch, &cloud, "pump", &minutes(12_000));
        let lines = scratch
            .ok(&edge(&cloud.url, &format!("--input rows.jsonl --time at --spool {name}")))
            .lines();
        let counts =
            label(&scratch, &cloud, "rows.jsonl --label cover --key id --time at").ok().json();
        assert_eq!(
            counts,
            json!({ "labels": 12_000, "matched": 12_000, "unmatched": 0, "empty": 0 })
        );
        let bundle = &monitor(&scratch, &cloud, "")["bundles"][0];
        assert_eq!([&bundle["samples"], &bundle["labelled"]], [12_000; 2]);
        assert_eq!(bundle["accuracy"], accuracy(&scratch, &lines, 0));
        assert_eq!(cloud.metric("labelled_right_total") / 12_000.0, accuracy(&scratch, &lines, 0));

        // The pages that the first search read are passed over, but for the one with this time.
        let late =
            json!({ "at": time(START + 60_000 * 7000 + 2000), "cover": lines[7000]["label"] });
        scratch.write_lines("late.jsonl", [late]);
        let by_time = "late.jsonl --label cover --device pump --time at";
        label(&scratch, &cloud, by_time).refused(&["late.jsonl", "--within"]);
        assert_eq!(
            label(&scratch, &cloud, &format!("{by_time} --within 3s")).ok().json()["matched"],
            1
        );

        // The sample keeps its nearer label.
        assert_eq!(cloud.metric("labelled_classes_total"), 12_000.0);

        let mut own = lines.clone();
        own[3]["seq"] = 99_999.into();
        own[4]["label"] = Value::Null;
        own[5]["label"] = own[5]["label"].as_str().unwrap().to_uppercase().into();
        scratch.write_lines("own.jsonl", own);
        let outcome = label(&scratch, &cloud, "own.jsonl --label label")
            .ok()
            .says(&["row 4", "no stored result matches"]);
        assert_eq!(
            outcome.json(),
            json!({ "labels": 11_999, "matched": 11_998, "unmatched": 1, "empty": 1 })
        );

        cloud.process.kill();
        let cloud = scratch.cloud(&store);
        let later = monitor(&scratch, &cloud, &format!("--since {}", START + 5 * 60_000));
        assert_eq!([&later["labelled"], &later["accuracy"]], [11_995.0, 1.0]);
        scratch
            .run(&format!("monitor --cloud {} --since 2027", cloud.url))
            .refused(&["2027-01-01"]);
    }
}

#[test]
fn a_report_for_any_times_is_exact_across_segments_replicas_and_restarts() {
    let scratch = Scratch::with_bundles();
    let (redis, postgres) = (Redis::start(&scratch), Postgres::start());
    let rows = scratch.rows(2000);
    let timed = |minute: usize| {
        let row = rows[minute % 2000].as_object().unwrap();
        let cells = row
            .iter()
            .filter(|(name, _)| name.starts_with("vis_"))
            .map(|(_, cell)| cell.to_string());
        format!("{},{}", START / 1000 + 60 * minute as i64, cells.collect::<Vec<_>>().join(","))
    };
    let names = rows[0].as_object().unwrap().keys().filter(|name| name.starts_with("vis_"));
    let header = format!("at,{}", names.cloned().collect::<Vec<_>>().join(","));
    scratch.write_lines("long.csv", [header].into_iter().chain((0..75_000).map(timed)));

    for (name, store) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        let mut cloud = scratch.cloud(&store);
        let send = |cloud: &Server, device| {
            let flags = format!(
                "--input long.csv --time at --bytes 1 --device {device} --spool {name}-{device}"
            );
            scratch.ok(&edge(&cloud.url, &flags)).lines()
        };
        let lines = send(&cloud, "a");
        assert_eq!(monitor(&scratch, &cloud, "")["samples"], 75_000);
        if name == "sqlite" {
            cloud.process.kill();
        }
        let other = scratch.cloud(&store);
        send(&other, "b");

        for (first, end) in [(0, 75_000), (1, 74_999), (70_001, 70_008)] {
            let report = monitor(
                &scratch,
                &other,
                &format!("--since {} --until {}", START + 60_000 * first, START + 60_000 * end),
            );
            assert_eq!(
                field(report["devices"].as_array().unwrap(), "samples"),
                vec![(end - first).to_string(); 2]
            );
            let steps = report["timeline"].as_array().unwrap().iter();
            assert_eq!(
                steps.map(|step| step["samples"].as_i64().unwrap()).sum::<i64>(),
                2 * (end - first)
            );
            let commonest = &report["bundles"][0]["mix"][0];
            let same = lines[first as usize..end as usize]
                .iter()
                .filter(|line| line["label"] == commonest["label"]);
            assert_eq!(commonest["samples"], 2 * same.count());
        }
        if name != "sqlite" {
            assert_eq!(monitor(&scratch, &cloud, ""), monitor(&scratch, &other, ""));
        }

        drop((cloud, other));
        let cloud =
            scratch.cloud(&format!("{store} --results-retention 1s --monitor-interval 100ms"));
        until("the results have expired", || monitor(&scratch, &cloud, "")["samples"] == 0);
    }
}

#[test]
fn a_report_follows_a_store_that_is_restored_under_it() {
    let scratch = Scratch::with_bundles();
    let Some(redis) = Redis::start(&scratch) else { return };
    let cloud = scratch.cloud(&redis.flag());
    scratch.write_samples("rows.csv", 70_000);
    for command in ["FLUSHALL", "DEL '{sidewire}:results' '{sidewire}:history'"] {
        scratch.ok(&edge(&cloud.url, "--input rows.csv --no-results --again"));
        assert!(monitor(&scratch, &cloud, "")["samples"].as_u64() >= Some(70_000));
        scratch.shell(&format!("redis-cli -s redis.sock {command}")).ok();
        let flags = "--input test.csv --no-results --again --spool second --device second";
        scratch.ok(&edge(&cloud.url, flags));
        assert_eq!(monitor(&scratch, &cloud, "")["samples"], 2000);
    }
}

#[test]
fn a_live_label_is_stored_at_once_and_needs_its_own_right() {
    let scratch = Scratch::with_bundles();
    for (name, rights) in [("pump", "send"), ("reader", "read,side"), ("checker", "label")] {
        scratch.write(&format!("{name}.token"), token(&scratch, name, rights));
    }
    let cloud = scratch.cloud("--tokens tokens.toml");
    scratch.ok(&edge(&cloud.url, "--input test.csv --key id --no-results --token-file pump.token"));
    let flags = "--label cover --key id --token-file";
    label(&scratch, &cloud, &format!("test.csv {flags} reader.token")).refused(&["right label"]);
    label(&scratch, &cloud, "test.csv --target cover --key id --token-file checker.token")
        .refused(&["--label"]);
    label(&scratch, &cloud, "test.csv --label id --key id --token-file checker.token")
        .refused(&["the right column", "0 labels are stored"]);
    label(&scratch, &cloud, "test.csv --label cover --token-file checker.token")
        .refused(&["--key"]);
    scratch
        .run(&format!("monitor --cloud {} --token-file checker.token", cloud.url))
        .refused(&["right read"]);

    let mut feed = scratch.spawn(&format!("label - --cloud {} {flags} checker.token", cloud.url));
    feed.send(json!({ "id": "r04435", "cover": "snow" }));
    feed.logs("no served bundle has the class \"snow\"");
    until("it is stored", || {
        monitor(&scratch, &cloud, "--token-file reader.token")["labelled"] == 1
    });
    feed.stop().ok().says(&["stored 1 labels"]);
    let text = scratch.ok(&format!("monitor --cloud {} --token-file reader.token", cloud.url)).out;
    assert!(text.contains("accuracy") && text.contains("0.0%") && text.contains("pump"), "{text}");
}

#[test]
fn labels_outlive_their_results_until_their_own_retention() {
    let scratch = Scratch::with_bundles();
    let mut cloud = scratch.cloud("");
    scratch.ok(&edge(&cloud.url, "--input test.csv --key id --no-results"));
    label(&scratch, &cloud, "test.csv --label cover --key id").ok();
    for (flag, labelled) in [("--results-retention", 2000), ("--label-retention", 0)] {
        cloud.process.stop().ok();
        cloud = scratch.cloud(&format!("{flag} 1s"));
        until("they have expired", || {
            let report = monitor(&scratch, &cloud, "");
            report["samples"] == 0 && report["labelled"] == labelled
        });
    }
}

#[test]
fn a_sample_takes_its_nearest_label_in_whatever_order_they_come() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    load(&scratch, &cloud, "pump", &minutes(1));
    let answer =
        scratch.ok(&edge(&cloud.url, "--input rows.jsonl --time at")).json()["label"].clone();
    for (seconds, class) in [(-2, json!("snow")), (-1, answer), (2, json!("snow"))] {
        scratch.write_lines(
            "one.jsonl",
            [json!({ "at": time(START + 1000 * seconds), "cover": class })],
        );
        label(&scratch, &cloud, "one.jsonl --label cover --device pump --time at --within 3s").ok();
    }
    assert_eq!(monitor(&scratch, &cloud, "")["accuracy"], 1.0);
}
