//! Several devices that watch one thing.

use std::{fs, path::PathBuf, sync::OnceLock};

use serde_json::{Value, json};

use crate::{
    drift::altered,
    labels::{label, monitor},
    mosquitto::Mosquitto,
    postgres::Postgres,
    radio::{minutes, write_timed},
    redis::{Redis, each_store},
    support::{Process, QUICK, Scratch, Server, edge, field, until},
};

const NAMES: [&str; 3] = ["green", "red", "heat"];
const TRAIN: &str = "train train.csv --sensor green=vis_green_* --sensor red=vis_red_* --sensor heat=nir_a_* --label cover";
const KEYED: &str = "--key id --time at --bytes 1";

/// With `model`, which has three sensors and no S, and `rows.jsonl`, whose rows are of one key and a
/// minute apart.
fn with_sensors(count: i64) -> Scratch {
    static TRAINED: OnceLock<PathBuf> = OnceLock::new();
    let scratch = Scratch::new();
    let trained = TRAINED.get_or_init(|| {
        let out = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("sensors");
        fs::remove_dir_all(&out).ok();
        scratch.ok(&format!("{TRAIN} {QUICK} --out '{}'", out.display()));
        out
    });
    scratch.copy(trained, "model");
    write_timed(&scratch, "rows.jsonl", "field", &minutes(count));
    scratch
}

fn rows(scratch: &Scratch) -> Vec<Value> {
    scratch.shell("cat rows.jsonl").lines()
}

fn sensor(url: &str, name: &str, flags: &str) -> String {
    let spool =
        if flags.contains("--spool") { String::new() } else { format!("--spool spool-{name}") };
    edge(url, &format!("--sensor {name} --device {name} {spool} {KEYED} {flags}"))
}

fn predicted(scratch: &Scratch, flags: &str) -> Vec<Value> {
    scratch.ok(&format!("predict {flags} rows.jsonl {KEYED}")).lines()
}

fn results_of(scratch: &Scratch, cloud: &Server, device: &str) -> Vec<Value> {
    scratch.ok(&format!("results --cloud {} --device {device}", cloud.url)).lines()
}

#[track_caller]
fn assert_same(found: &[Value], expected: &[Value]) {
    for name in ["time", "sensors", "label"] {
        assert_eq!(field(found, name), field(expected, name), "{name}");
    }
}

#[test]
fn three_edges_on_replicas_of_every_store_give_predicts_answers() {
    let scratch = with_sensors(300);
    let expected = predicted(&scratch, "model");
    assert_eq!(expected[0]["sensors"], json!(NAMES));
    let redis = Redis::start(&scratch);
    let postgres = Postgres::start();
    for (store, flag) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        let flags = format!("{flag} --side-wait 25s --side-max-age 1s");
        let clouds = Vec::from_iter(
            (0..if store == "sqlite" { 1 } else { 2 }).map(|_| scratch.cloud(&flags)),
        );
        let send = |at: usize, flags: &str| {
            let flags = format!("--input rows.jsonl --spool {store}-{at} {flags}");
            scratch.spawn(&sensor(&clouds[at % clouds.len()].url, NAMES[at], &flags))
        };
        for (name, mut agent) in NAMES.into_iter().zip([0, 1, 2].map(|at| send(at, ""))) {
            assert_same(&agent.finish().ok().lines(), &expected);
            assert_same(&results_of(&scratch, &clouds[0], name), &expected);
        }
        let csv =
            scratch.ok(&format!("results --cloud {} --format csv --limit 1", clouds[0].url)).out;
        assert!(csv.contains("\"green,red,heat\""), "{csv}");
        assert_eq!(clouds[0].metric("side_rows_total"), 0.0);
    }
}

#[test]
fn a_killed_sensor_is_left_out_and_a_delayed_one_is_waited_for_only_so_long() {
    let scratch = with_sensors(4);
    let rows = rows(&scratch);
    let mut cloud = scratch.cloud("--side-wait 25s --side-max-age 1s");
    let mut agents: Vec<Process> =
        NAMES.map(|name| scratch.spawn(&sensor(&cloud.url, name, "--input -"))).into();

    // The third is late, and within the wait.
    agents[0].send(&rows[0]);
    agents[1].send(&rows[0]);
    until("two samples wait", || {
        ["spool-green", "spool-red"].iter().all(|spool| scratch.status(spool)["depth"] == 1)
    });
    assert!(scratch.results(&cloud).is_empty());
    agents[2].send(&rows[0]);
    agents
        .iter()
        .for_each(|agent| assert_same(&agent.lines(1), &predicted(&scratch, "model")[..1]));

    // The codes outlive the cloud. From here on, the third is dead, and the second later than the wait.
    agents[2].kill();
    cloud.process.stop().ok();
    let _cloud = scratch
        .cloud(&format!("--side-wait 200ms --side-max-age 90s --listen {}", cloud.address()));
    for (answered, row) in (2..).zip(&rows[1..]) {
        agents[0].send(row);
        agents[0].lines(answered);
    }
    let green = agents[0].lines(4);
    assert_eq!(green[1]["sensors"], json!(NAMES));
    assert_same(&green[2..], &predicted(&scratch, "--sensors green model")[2..]);
    agents[1].send(&rows[3]);
    assert_same(&agents[1].lines(2)[1..], &predicted(&scratch, "--sensors green,red model")[3..]);
}

#[test]
fn a_device_needs_only_its_own_columns_and_graph_and_a_faulty_one_spoils_no_answer() {
    let scratch = with_sensors(50);
    let cloud = scratch.cloud("--side-max-age 1s");
    scratch.shell("mkdir half; cp model/{manifest.json,code_head.onnx,edge-red.onnx} half").ok();
    let mut own = rows(&scratch);
    for row in &mut own {
        row.as_object_mut()
            .unwrap()
            .retain(|name, _| name.starts_with("vis_red") || ["id", "at"].contains(&&**name));
    }
    own[7]["vis_red_1"] = 1e6.into();
    scratch.write_lines("red.jsonl", own);
    scratch.run(&sensor(&cloud.url, "green", "--model half")).refused(&["edge-green.onnx"]);
    let red = scratch.ok(&sensor(&cloud.url, "red", "--model half --input red.jsonl")).lines();
    assert_eq!((&red[7]["suspect"], &red[7]["sensors"]), (&json!("out_of_range"), &json!(["red"])));

    let green = scratch.ok(&sensor(&cloud.url, "green", "--input rows.jsonl")).lines();
    let mut expected = predicted(&scratch, "--sensors green,red model");
    expected[7] = predicted(&scratch, "--sensors green model").swap_remove(7);
    assert_same(&green, &expected);

    // A call that stores nothing meets the same codes, and leaves none.
    let codes = scratch
        .ok(&format!("edge --model model --sensor heat --input rows.jsonl {KEYED} --print-codes"))
        .lines();
    let answer: Value =
        serde_json::from_str(&cloud.http("/v1/infer", Some(&codes[0].to_string()), None).1)
            .unwrap();
    assert_eq!(
        (&answer["sensors"], &answer["label"]),
        (&json!(NAMES), &predicted(&scratch, "model")[0]["label"])
    );
    let (status, body) = cloud.http("/v1/infer", Some(r#"{"code": "88"}"#), None);
    assert!(status == 400 && body.contains("has the sensors green, red, heat"), "{body}");
    let tensors =
        json!({ "inputs": [{ "name": "code", "datatype": "UINT8", "shape": [1], "data": [136] }] });
    let (status, body) =
        cloud.http("/v2/models/sidewire.red/infer", Some(&tensors.to_string()), None);
    assert!(status == 200 && body.contains(r#""data":["red"]"#), "{body}");
}

#[test]
fn a_backlog_stays_its_own_sensors_when_the_agent_becomes_another() {
    let scratch = with_sensors(20);
    let flags = format!("--input rows.jsonl {KEYED}");
    let mut offline =
        scratch.spawn(&edge("http://127.0.0.1:1", &format!("--sensor green {flags}")));
    until("they are accepted", || scratch.status("spool")["depth"] == 20);
    offline.stop();
    let cloud = scratch.cloud("");
    let lines = scratch.ok(&edge(&cloud.url, "--sensor red")).lines();
    assert_same(&lines, &predicted(&scratch, "--sensors green model"));
}

#[test]
fn frames_meet_under_their_devices_keys_and_a_repeat_never_shortens_a_shared_code() {
    let scratch = with_sensors(60);
    let Some(broker) = Mosquitto::start(&scratch) else { return };
    scratch.write("keys.csv", "device,key\nnode,field\n");
    let cloud = scratch
        .cloud(&format!("--device-keys keys.csv --side-max-age 10s --mqtt {}", broker.url()));
    // One node has two of the sensors, whose counters start together.
    for name in ["green", "red"] {
        let frames = format!(
            "edge --model model --sensor {name} --device node --input rows.jsonl --time at --bytes 1 --print-frames --frame-size 11 --repeat 2"
        );
        let (status, body) = cloud.http("/v1/frames", Some(&scratch.ok(&frames).out), None);
        assert_eq!(status, 200, "{body}");
    }
    assert_eq!((cloud.metric("results_total"), cloud.metric("conflicts_total")), (120.0, 0.0));

    until("it has subscribed", || cloud.metric("broker_connected") == 1.0);
    let flags =
        "--sensor heat --device heat --input rows.jsonl --time at --bytes 1 --fixed-key field";
    scratch.ok(&edge(&broker.url(), flags));
    until("they are stored", || cloud.metric("results_total") == 180.0);
    let heat = results_of(&scratch, &cloud, "heat");
    assert_same(&heat, &predicted(&scratch, "model"));
}

#[test]
fn a_token_sends_only_for_its_sensor_and_keys() {
    let scratch = with_sensors(5);
    let token = scratch.ok("token red --sensor red --keys barn,fie* --tokens tokens.toml").out;
    let token = token.trim();
    scratch
        .run("token red --sensor red --rights send,side --tokens tokens.toml")
        .refused(&["limit only"]);
    scratch.write("edited.toml", scratch.read("tokens.toml").replace(r#""send""#, r#""side""#));
    scratch.run("cloud --model model --tokens edited.toml").refused(&["limit only"]);
    let cloud = scratch.cloud("--tokens tokens.toml");
    let send = |spool: &str, flags: &str| {
        scratch.run(&edge(
            &cloud.url,
            &format!("--device red --token {token} --input rows.jsonl --spool {spool} {flags}"),
        ))
    };
    assert_eq!(send("own", "--sensor red --key id").ok().lines().len(), 5);
    send("posing", "--sensor green --key id")
        .refused(&["is for the sensor \"red\", and not for \"green\""]);
    send("straying", "--sensor red --fixed-key barn-2").refused(&["not for the key \"barn-2\""]);
    assert_eq!(scratch.status("straying")["depth"], 5);

    for (path, flags, words) in [
        ("/v1/frames", "--sensor green --print-frames", "for the sensor"),
        ("/v1/frames", "--sensor red --print-frames", "not for the key"),
        ("/v1/infer", "--sensor green --key id --print-codes", "for the sensor"),
        ("/v1/infer", "--sensor red --print-codes", "not for the key"),
    ] {
        let line = scratch
            .ok(&format!("edge --model model --device red --input rows.jsonl --bytes 1 {flags}"))
            .lines()
            .remove(0);
        let (status, body) = cloud.http(path, Some(&line.to_string()), Some(token));
        assert!(
            status == if path == "/v1/frames" { 400 } else { 403 } && body.contains(words),
            "{flags}: {body}"
        );
    }
}

#[test]
fn a_frame_outside_a_gateways_limits_spoils_no_other() {
    let scratch = with_sensors(5);
    let token = scratch.ok("token site --rights gateway --sensor red --tokens tokens.toml").out;
    let cloud = scratch.cloud("--tokens tokens.toml");
    let frames = ["green", "red"].map(|name| {
        let flags = "--device node --input rows.jsonl --time at --bytes 1 --print-frames";
        scratch.ok(&format!("edge --model model --sensor {name} {flags}")).out
    });
    let (_, body) = cloud.http("/v1/frames", Some(&frames.concat()), Some(token.trim()));
    let reply: Value = serde_json::from_str(&body).unwrap();
    assert!(reply["stored"] == 1 && reply["bad"] == 1, "{reply}");
}

#[test]
fn sensors_whose_spools_were_restored_still_meet_each_others_codes() {
    let scratch = with_sensors(40);
    let rows = rows(&scratch);
    scratch.write_lines("first.jsonl", &rows[..1]);
    scratch.write_lines("lost.jsonl", &rows[1..20]);
    scratch.write_lines("after.jsonl", &rows[20..]);
    let cloud = scratch.cloud("--side-wait 25s --side-max-age 1s");
    let send = |flags: &str| {
        let flags = |name| flags.replace("NAME", name);
        let agents = NAMES.map(|name| scratch.spawn(&sensor(&cloud.url, name, &flags(name))));
        agents.map(|mut agent| agent.finish().ok().lines())
    };
    send("--input first.jsonl");
    NAMES.iter().for_each(|name| scratch.copy(format!("spool-{name}"), &format!("backup-{name}")));
    send("--input lost.jsonl");

    // With the link down, the restored spools use their numbers again.
    for name in NAMES {
        let flags = format!("--input after.jsonl --spool backup-{name}");
        let mut offline = scratch.spawn(&sensor("http://127.0.0.1:1", name, &flags));
        until("they are accepted", || scratch.status(&format!("backup-{name}"))["depth"] == 20);
        offline.stop();
    }
    for lines in send("--spool backup-NAME") {
        assert_same(&lines, &predicted(&scratch, "model")[20..]);
    }
    assert!(cloud.metric("conflicts_total") > 0.0);
}

#[test]
fn late_answers_of_a_retired_bundle_use_the_other_sensors_codes() {
    let scratch = with_sensors(20);
    scratch.ok(&format!("{TRAIN} {QUICK} --seed 1 --out bundles/2"));
    let retired = field(&predicted(&scratch, "model"), "bundle").remove(0);
    let cloud = scratch.cloud(&format!("--model bundles --retire {retired} --side-max-age 1s"));
    for name in NAMES {
        let mut offline = scratch.spawn(&sensor("http://127.0.0.1:1", name, "--input rows.jsonl"));
        until("they are accepted", || scratch.status(&format!("spool-{name}"))["depth"] == 20);
        offline.stop();
        let lines = scratch.ok(&sensor(&cloud.url, name, "--model bundles/2")).lines();
        assert_eq!(field(&lines, "basis"), ["rejected"; 20]);
    }
    scratch.copy("model", "bundles/1");
    until("they are answered", || cloud.metric("late_answers_total") == 60.0);
    for name in NAMES {
        assert_same(&results_of(&scratch, &cloud, name), &predicted(&scratch, "model"));
    }
}

#[test]
fn during_a_rollout_only_codes_of_the_answering_bundles_encoders_are_used() {
    let scratch = with_sensors(20);
    scratch.copy("model", "bundles/1");
    scratch.ok(&format!("{TRAIN} {QUICK} --seed 1 --out bundles/2"));
    let cloud = scratch.cloud("--model bundles --side-max-age 1s");
    scratch.ok(&sensor(&cloud.url, "green", "--input rows.jsonl"));
    scratch.ok(&sensor(&cloud.url, "heat", "--input rows.jsonl --model bundles/2"));

    let mut red = scratch.spawn(&sensor(&cloud.url, "red", "--input - --update"));
    red.logs("switched to the bundle");
    rows(&scratch).iter().for_each(|row| red.send(row));
    assert_same(&red.finish().ok().lines(), &predicted(&scratch, "--sensors red,heat bundles/2"));
    assert_eq!(
        scratch.shell("cd spool-red/bundle; echo *.onnx").out,
        "code_head.onnx edge-red.onnx\n"
    );
}

/// The rows in a mixed order, with their times in order, and `fault` applied to the red band.
fn with_faulty_red(scratch: &Scratch, fault: impl Fn(&str, f64) -> f64) -> Vec<Value> {
    let sound = rows(scratch);
    let read =
        |name: &str, value| if name.starts_with("vis_red") { fault(name, value) } else { value };
    let faulty = (0..sound.len()).map(|at| {
        let mut row = altered(sound[at * 761 % sound.len()].clone(), read);
        row["at"] = sound[at]["at"].clone();
        row
    });
    faulty.collect()
}

#[test]
fn only_the_stuck_sensor_alarms() {
    let scratch = with_sensors(2000);
    let cloud = scratch.cloud("--side-max-age 1s --monitor-interval 100ms");
    let first = rows(&scratch).remove(0);
    let stuck = with_faulty_red(&scratch, |name, _| first[name].as_f64().unwrap());
    scratch.write_lines("rows.jsonl", &stuck[..600]);
    for name in ["red", "green", "heat"] {
        scratch.ok(&sensor(&cloud.url, name, "--input rows.jsonl --no-results"));
    }
    let devices = monitor(&scratch, &cloud, "")["devices"].as_array().unwrap().clone();
    assert!(devices.len() == 3 && devices.iter().all(|device| device["drift"].is_number()));
    let alarmed = Vec::from_iter(devices.into_iter().filter(|device| device["alarm"] == true));
    assert_eq!(field(&alarmed, "device"), ["red"]);
}

#[test]
fn a_refit_mends_the_joint_answer_when_one_sensor_has_faded() {
    let scratch = with_sensors(2000);
    scratch.copy("model", "bundles/1");
    let cloud = scratch.cloud("--model bundles --side-max-age 1s");
    let faded = with_faulty_red(&scratch, |_, value| 0.7 * value);
    scratch.write_lines("rows.jsonl", &faded[..1200]);
    scratch.write_lines("later.jsonl", &faded[1200..]);
    for name in NAMES {
        scratch.ok(&sensor(&cloud.url, name, "--input rows.jsonl --no-results"));
    }
    label(&scratch, &cloud, "rows.jsonl --key id --time at --label cover").ok();

    let summary =
        scratch.ok(&format!("refit model --cloud {} --out bundles/2 --json", cloud.url)).json();
    assert_eq!(summary["refit"]["labels"], 1200);
    let [old, new] = ["model", "bundles/2"].map(|bundle| {
        scratch.ok(&format!("eval {bundle} later.jsonl --json")).json()["rungs"][1]["accuracy"]
            .as_f64()
            .unwrap()
    });
    assert!(new > 0.75 && new > old + 0.05, "{old} and then {new}");

    until("it is served", || cloud.metric("bundles") == 2.0);
    scratch.shell("cp later.jsonl rows.jsonl").ok();
    let lines =
        NAMES.map(|name| scratch.ok(&sensor(&cloud.url, name, "--input rows.jsonl")).lines());
    assert_same(&lines[2], &predicted(&scratch, "bundles/2"));
    assert_eq!(lines[2][0]["bundle"], summary["id"]);
}
