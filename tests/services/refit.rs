//! Mending a model from the cloud: refits, and raw samples to train on.

use serde_json::{Value, json};

use crate::{
    drift::altered,
    labels::{label, monitor},
    postgres::Postgres,
    redis::{Redis, each_store},
    support::{LANDSAT, Outcome, QUICK, Scratch, Server, edge, field, until},
};

/// The test rows in a fixed, mixed order.
fn mixed(scratch: &Scratch) -> Vec<Value> {
    let rows = scratch.rows(2000);
    (0..2000).map(|row| rows[row * 761 % 2000].clone()).collect()
}

/// Sends `rows`, and gives them their labels.
fn send_and_label(scratch: &Scratch, cloud: &Server, rows: &[Value], answer: &str) {
    scratch.write_lines("rows.jsonl", rows);
    scratch.ok(&edge(&cloud.url, "--input rows.jsonl --key id --bytes 2 --again --no-results"));
    label(scratch, cloud, &format!("rows.jsonl --key id {answer}")).ok();
}

fn refit(scratch: &Scratch, cloud: &Server, flags: &str) -> Outcome {
    scratch.run(&format!("refit --cloud {} --json {flags}", cloud.url))
}

fn score(scratch: &Scratch, bundle: &str, name: &str) -> f64 {
    let figures = scratch.ok(&format!("eval {bundle} later.jsonl --json")).json();
    figures["rungs"][3][name].as_f64().unwrap()
}

#[test]
fn a_refit_mends_a_drifted_sensor_and_serves_the_device_as_it_is() {
    let scratch = Scratch::with_bundles();
    scratch.copy("model", "bundles/1");
    let cloud = scratch.loaded_cloud("--model bundles");
    let rows: Vec<Value> =
        mixed(&scratch).into_iter().map(|row| altered(row, |_, value| 0.75 * value)).collect();
    scratch.write_lines("later.jsonl", &rows[1200..]);
    send_and_label(&scratch, &cloud, &rows[..1200], "--label cover");
    assert_eq!(monitor(&scratch, &cloud, "")["devices"][0]["alarm"], true);

    refit(&scratch, &cloud, "model --out bundles/1").refused(&["holds a bundle"]);
    let summary = refit(&scratch, &cloud, "model --out refitted").ok().json();
    assert_eq!(summary["encoder"], scratch.ok("inspect model --json").json()["encoder"]);
    assert_eq!(
        (&summary["refit"]["is_better"], &summary["refit"]["labels"]),
        (&json!(true), &json!(1200))
    );
    assert_eq!(refit(&scratch, &cloud, "model --out again").ok().json()["id"], summary["id"]);
    let [old, new] = ["model", "refitted"].map(|bundle| score(&scratch, bundle, "accuracy"));
    assert!(new > 0.8 && new > old + 0.1, "{old} and then {new}");
    scratch.ok("export refitted --c firmware");

    scratch.shell("mv refitted bundles/2").ok();
    until("it is served", || cloud.metric("bundles") == 2.0);
    let lines = scratch.ok(&edge(&cloud.url, "--input later.jsonl --key id --bytes 2")).lines();
    let predicted = scratch.ok("predict bundles/2 later.jsonl --bytes 2").lines();
    assert_eq!(field(&lines, "label"), field(&predicted, "label"));
    assert_eq!(lines[0]["bundle"], summary["id"]);
    assert_eq!(monitor(&scratch, &cloud, "")["devices"][0]["alarm"], false);
}

#[test]
fn a_refit_learns_a_new_class_and_a_second_one_says_that_it_is_no_better() {
    let scratch = Scratch::new();
    scratch.shell("grep -v cotton train.csv > known.csv").ok();
    scratch.ok(&format!("train known.csv {LANDSAT} {QUICK} --objective conditional --out model"));
    let cloud = scratch.loaded_cloud("");
    let mut rows = mixed(&scratch);
    rows[7]["cover"] = "red siol".into();
    scratch.write_lines(
        "later.jsonl",
        rows[1200..].iter().filter(|row| row["cover"] == "cotton crop"),
    );
    send_and_label(&scratch, &cloud, &rows[..1200], "--label cover");

    let summary = refit(&scratch, &cloud, "model --out first").ok().says(&["red siol"]).json();
    assert_eq!(summary["labels"].as_array().unwrap()[5..], ["cotton crop"]);
    assert!(score(&scratch, "first", "accuracy") > 0.8);
    refit(&scratch, &cloud, "first --out second").ok().says(&["no better"]);
    assert!(score(&scratch, "second", "accuracy") > 0.8);
}

#[test]
fn a_refit_of_a_number_reaches_values_past_those_of_training() {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "train train.csv --x vis_green_* --side nir_* --target vis_red_5 --out model {QUICK}"
    ));
    let cloud = scratch.loaded_cloud("");
    let mut rows = mixed(&scratch);
    rows.iter_mut()
        .for_each(|row| row["vis_red_5"] = (row["vis_red_5"].as_f64().unwrap() + 60.0).into());
    scratch.write_lines("later.jsonl", &rows[1200..]);
    send_and_label(&scratch, &cloud, &rows[..1200], "--target vis_red_5");
    let live = monitor(&scratch, &cloud, "");
    assert!(
        (live["rmse"].as_f64().unwrap() - 60.0).abs() < 3.0 && live["accuracy"].is_null(),
        "{live}"
    );

    refit(&scratch, &cloud, "model --out refitted").ok();
    let [rmse, coverage] = ["rmse", "coverage"].map(|name| score(&scratch, "refitted", name));
    assert!(rmse < 10.0 && (0.8..0.97).contains(&coverage), "{rmse} {coverage}");
}

#[test]
fn a_refit_says_what_it_lacks() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    let refused = |flags: &str, words: &[&str]| {
        refit(&scratch, &cloud, &format!("{flags} --out new")).refused(words)
    };
    refused("model", &["only 0 labelled", "50 or more"]);
    let (red, others): (Vec<Value>, Vec<Value>) =
        mixed(&scratch).into_iter().partition(|row| row["cover"] == "red soil");
    send_and_label(&scratch, &cloud, &red[..60], "--label cover");
    refused("model", &["all 60 labels are of one class", "2 different"]);
    refused("other", &["60 labelled samples are left out", "only 0"]);
    refused("model --until 2020-01-01", &["only 0"]);
    send_and_label(&scratch, &cloud, &others[..60], "--label cover");
    refused("model", &["only 0 have a side row", "sidewire side"]);
    assert!(!scratch.path("new").exists());
}

#[test]
fn raw_samples_wait_in_the_spool_and_come_out_as_rows_that_train_reads() {
    let scratch = Scratch::with_bundles();
    let (redis, postgres) = (Redis::start(&scratch), Postgres::start());
    let rows = scratch.rows(2000);
    for (name, store) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        let cloud = scratch.loaded_cloud(&store);
        let raw = || scratch.ok(&format!("results --raw --cloud {}", cloud.url));
        scratch.ok(&edge(
            &cloud.url,
            &format!("--input test.csv --spool plain-{name} --device plain"),
        ));
        assert!(raw().out.is_empty());

        let flags = format!("--input test.csv --key id --raw-share 0.25 --spool {name}");
        let mut offline = scratch.spawn(&edge("http://127.0.0.1:1", &flags));
        until("every sample is accepted", || scratch.status(name)["depth"] == 2000);
        offline.kill();
        scratch.ok(&edge(&cloud.url, &format!("--spool {name}")));
        scratch.write_lines("labels.jsonl", &rows[..1900]);
        label(&scratch, &cloud, "labels.jsonl --key id --label cover").ok();

        let exported = raw();
        assert!((400..600).contains(&exported.lines().len()));
        for line in exported.lines() {
            let at = rows.iter().position(|row| row["id"] == line["key"]).unwrap();
            let numbers = rows[at].as_object().unwrap().iter().filter(|(_, cell)| cell.is_number());
            assert!(
                numbers.into_iter().all(|(name, cell)| line[name].as_f64() == cell.as_f64()),
                "{line}"
            );
            assert_eq!(
                line["cover"],
                if at < 1900 { rows[at]["cover"].clone() } else { Value::Null }
            );
        }
        scratch.write("raw.jsonl", exported.out);
    }
    scratch.ok(&format!("train raw.jsonl {LANDSAT} {QUICK} --out retrained"));
    scratch
        .run(&edge("mqtt://127.0.0.1:1", "--input test.csv --raw-share 0.1"))
        .refused(&["--raw-share needs gRPC"]);
    scratch
        .run(&edge("http://127.0.0.1:1", "--input test.csv --raw-share 5"))
        .refused(&["from 0 to 1"]);
}

#[test]
fn the_raw_samples_of_a_cloned_device_each_keep_their_own_label() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    let rows = mixed(&scratch);
    for (spool, row) in [("spool", 0), ("spool", 1), ("clone", 2)] {
        scratch.write_lines("row.jsonl", [&rows[row]]);
        scratch.ok(&edge(
            &cloud.url,
            &format!("--input row.jsonl --key id --raw-share 1 --again --spool {spool}"),
        ));
        label(&scratch, &cloud, "row.jsonl --key id --label cover").ok();
        if row == 0 {
            scratch.copy("spool", "clone");
        }
    }
    assert_eq!(cloud.metric("conflicts_total"), 1.0);
    let exported = scratch.ok(&format!("results --raw --cloud {}", cloud.url)).lines();
    assert_eq!(field(&exported, "cover"), field(&rows[..3], "cover"));
}
