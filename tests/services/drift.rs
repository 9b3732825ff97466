//! Drift with no labels.

use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::Value;

use crate::{
    labels::monitor,
    support::{LANDSAT, QUICK, ROOT, Scratch, Server, edge, field, has, until},
};

/// From a column's name and value to what a sensor reads.
type Fault<'a> = &'a dyn Fn(&str, f64) -> f64;

/// Changes X's cells.
pub(crate) fn altered(mut row: Value, change: impl Fn(&str, f64) -> f64) -> Value {
    for (name, cell) in
        row.as_object_mut().unwrap().iter_mut().filter(|(name, _)| name.starts_with("vis_"))
    {
        *cell = change(name, cell.as_f64().unwrap()).into();
    }
    row
}

fn send(scratch: &Scratch, cloud: &Server, device: &str, rows: Vec<Value>) {
    scratch.write_lines("rows.jsonl", rows);
    let flags = format!(
        "--input rows.jsonl --key id --bytes 2 --no-results --again --spool {device} --device {device}"
    );
    scratch.ok(&edge(&cloud.url, &flags));
}

#[test]
fn a_faulty_sensor_alarms_within_300_samples_and_one_that_stays_in_a_class_does_not() {
    let scratch = Scratch::with_bundles();
    let mut cloud = scratch.loaded_cloud("--monitor-interval 100ms");
    let rng = &mut StdRng::seed_from_u64(0);
    let all = scratch.rows(2000);
    let cotton: Vec<Value> =
        all.iter().filter(|row| row["cover"] == "cotton crop").cloned().collect();
    let mut draw = |rows: &[Value], count| {
        Vec::from_iter((0..count).map(|_| rows.choose(rng).unwrap().clone()))
    };

    send(&scratch, &cloud, "healthy", draw(&all, 3000));
    send(&scratch, &cloud, "cotton", [draw(&all, 500), draw(&cotton, 1000)].concat());
    let faults: [(&str, Fault<'_>); 3] = [
        ("offset", &|name, value| if name.starts_with("vis_green") { value + 14.0 } else { value }),
        ("stuck", &|name, _| all[0][name].as_f64().unwrap()),
        ("unit", &|name, value| if name == "vis_green_5" { 10.0 * value } else { value }),
    ];
    for (device, fault) in faults {
        let faulty = draw(&all, 300).into_iter().map(|row| altered(row, fault));
        send(&scratch, &cloud, device, [draw(&all, 1000), faulty.collect()].concat());
    }

    until("the metrics show it", || cloud.metric("drifting_devices") == 3.0);
    cloud.process.logs("\"stuck\" has drifted");
    assert_eq!(cloud.metric("watched_devices"), 5.0);
    assert!(cloud.http("/", None, None).1.contains("Drifting devices: 3."));
    cloud.process.kill();
    let cloud = scratch.cloud("");
    let devices = monitor(&scratch, &cloud, "")["devices"].as_array().unwrap().clone();
    assert_eq!(field(&devices, "alarm"), ["true", "true", "true", "false", "false"], "{devices:?}");
    assert!(
        field(&devices[3..], "device").iter().all(|name| name == "healthy" || name == "cotton")
    );

    send(&scratch, &cloud, "stuck", draw(&all, 600));
    let devices = monitor(&scratch, &cloud, "")["devices"].as_array().unwrap().clone();
    assert_eq!(devices.iter().find(|device| device["device"] == "stuck").unwrap()["alarm"], false);
}

#[test]
fn with_features_of_one_or_two_bits_only_the_faulty_sensor_alarms() {
    for flags in ["--bits 1", "--bits 2", "--bits 2 --code-bits 4 --edge-size 16KiB"] {
        let scratch = Scratch::new();
        scratch.ok(&format!("train train.csv {LANDSAT} {QUICK} {flags} --out model"));
        let cloud = scratch.loaded_cloud("--monitor-interval 100ms");
        let rng = &mut StdRng::seed_from_u64(0);
        let all = scratch.rows(2000);
        let healthy = Vec::from_iter((0..1000).map(|_| all.choose(rng).unwrap().clone()));
        let halved = healthy.iter().map(|row| altered(row.clone(), |_, value| value / 2.0));
        send(&scratch, &cloud, "halved", halved.collect());
        send(&scratch, &cloud, "healthy", healthy);

        let devices = monitor(&scratch, &cloud, "")["devices"].as_array().unwrap().clone();
        assert_eq!(field(&devices, "device"), ["halved", "healthy"], "{flags}: {devices:?}");
        assert_eq!(field(&devices, "alarm"), ["true", "false"], "{flags}: {devices:?}");
    }
}

#[test]
fn samples_that_meet_no_side_row_are_warned_of_once_and_counted() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.loaded_cloud("--monitor-interval 100ms");
    let warnings = |flags: &str| {
        let log = scratch.ok(&edge(&cloud.url, &format!("--input test.csv {flags}"))).log;
        log.matches("no side row for the key \"pump\"").count()
    };
    let table = || scratch.ok(&format!("monitor --cloud {}", cloud.url)).out;
    assert_eq!(warnings("--key id"), 0);
    assert!(!table().contains("without_side"));
    assert_eq!(warnings("--again"), 1);
    assert!(table().contains("without_side"));
}

#[test]
fn a_bundle_that_has_lost_its_thresholds_is_served_and_says_so() {
    let scratch = Scratch::with_bundles();
    std::fs::remove_file(scratch.path("model/drift.json")).unwrap();
    let cloud = scratch.cloud("");
    cloud.process.logs("no drift is measured");
    send(&scratch, &cloud, "pump", scratch.rows(500));
    let device = &monitor(&scratch, &cloud, "")["devices"][0];
    assert!(device["samples"] == 500 && device["drift"].is_null() && device["alarm"] == false);
}

#[test]
fn the_alert_rules_pass_their_tests_and_name_only_metrics_that_exist() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    let agent = Server::new(
        scratch.spawn(&edge(&cloud.url, "--input - --metrics-listen 127.0.0.1:0")),
        "metrics are on ",
    );
    let pages = [&cloud, &agent].map(|side| side.http("/metrics", None, None).1).concat();
    let rules = scratch.read(&format!("{ROOT}/deploy/prometheus/alerts.yaml"));
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let names: Vec<&str> = words.filter(|word| word.starts_with("sidewire_")).collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(pages.lines().any(|line| line.split([' ', '{']).next() == Some(name)), "{name}");
    }
    if has("promtool --version") {
        let check = "promtool check rules alerts.yaml && promtool test rules alerts_test.yaml";
        scratch.shell(&format!("cd {ROOT}/deploy/prometheus; {check}")).ok();
    }
}
