//! Frames that the edge prints, and the routes that take them.

use std::{fs, path::Path};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};
use sidewire_model::{
    Bundle, Graphs, Half,
    frame::{Frame, Numbering, Tag},
};

use crate::{
    postgres::Postgres,
    radio::{
        EUI, START, by_row, chirpstack, load, millis, minutes, predicted, print_frames,
        things_stack, time, write_timed,
    },
    redis::{Redis, each_store},
    security::token,
    support::{ROOT, Scratch, Server, edge, field, until},
};

const THREE_AND_REPEATS: &str = "--bytes 1 --frame-size 11 --frame-samples 3 --repeat 2";

fn post(cloud: &Server, path: &str, lines: &[Value]) -> (u16, Value) {
    let body: String = lines.iter().map(|line| format!("{line}\n")).collect();
    let (status, reply) = cloud.http(path, Some(&body), None);
    (status, serde_json::from_str(&reply).unwrap())
}

#[track_caller]
fn send(cloud: &Server, lines: &[Value]) {
    let (status, reply) = post(cloud, "/v1/frames", lines);
    assert_eq!((status, &reply["stored"]), (200, &json!(lines.len())), "{reply}");
}

fn frames(cloud: &Server, outcome: &str) -> f64 {
    cloud.metric(&format!("frames_total{{outcome=\"{outcome}\"}}"))
}

fn missing(cloud: &Server) -> f64 {
    cloud.metric("gap_samples_total") - cloud.metric("gap_samples_filled_total")
}

#[test]
fn with_a_third_of_the_frames_lost_nearly_every_sample_has_one_result_of_its_own_time() {
    let scratch = Scratch::with_bundles();
    let (redis, postgres) = (Redis::start(&scratch), Postgres::start());
    let times = minutes(3000);
    for (store, flag) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        let clouds: Vec<Server> =
            (0..1 + usize::from(store != "sqlite")).map(|_| scratch.cloud(&flag)).collect();
        load(&scratch, &clouds[0], EUI, &times);
        let printed = print_frames(&scratch, THREE_AND_REPEATS);
        assert_eq!(printed.len(), 1000);
        assert!(field(&printed, "frame").iter().all(|frame| frame.len() <= 22));

        let rng = &mut StdRng::seed_from_u64(1);
        let mut carried: Vec<Value> =
            printed.into_iter().filter(|_| rng.random_bool(0.7)).collect();
        carried.extend(carried.clone().into_iter().step_by(5));
        carried.shuffle(rng);
        std::thread::scope(|threads| {
            for (lane, lines) in carried.chunks(carried.len() / 4).enumerate() {
                let cloud = &clouds[lane % clouds.len()];
                threads.spawn(move || lines.chunks(1).for_each(|line| send(cloud, line)));
            }
        });

        let rows = by_row(scratch.results(&clouds[0]), &times);
        assert!(rows.len() >= 2880, "{}", rows.len());
        let expected = ["--k 1", "--k 2"].map(|rung| predicted(&scratch, rung));
        for (&row, result) in &rows {
            assert_eq!((millis(result), &result["side_time"]), (times[row], &result["time"]));
            assert_eq!(result["label"], expected[result["k"].as_u64().unwrap() as usize - 1][row]);
        }
        let span = rows.keys().last().unwrap() + 1 - rows.keys().next().unwrap();
        let counted: f64 = clouds.iter().map(missing).sum();
        // A gap at the start of the first lap that arrived lies between two epochs.
        assert!((0.0..10.0).contains(&((span - rows.len()) as f64 - counted)), "{counted}");
    }
}

#[test]
fn a_reboot_starts_an_epoch_and_a_restart_of_the_cloud_does_not() {
    let scratch = Scratch::with_bundles();
    let times = minutes(120);
    let mut cloud = scratch.cloud("");
    // The same codes under the same numbers, and the same number for the boot.
    let boots = [&times[..60], &times[60..]].map(|times| {
        write_timed(&scratch, "rows.jsonl", EUI, times);
        print_frames(&scratch, &format!("{THREE_AND_REPEATS} --frame-boot 3"))
    });
    assert_eq!(field(&boots[0], "frame"), field(&boots[1], "frame"));
    send(&cloud, &[&boots[0][..5], &boots[0][9..], &boots[1][..10]].concat());
    assert_eq!(missing(&cloud), 6.0);

    cloud.process.kill();
    let cloud = scratch.cloud("");
    send(&cloud, &boots.concat());
    let rows = by_row(scratch.results(&cloud), &times);
    assert_eq!(rows.len(), 120);
    assert!(rows.iter().all(|(&row, result)| result["seq"] == row % 60));
    assert_ne!(rows[&0]["epoch"], rows[&60]["epoch"]);
    assert_eq!(cloud.metric("gap_samples_filled_total"), 6.0);
    assert!(cloud.http("/", None, None).1.contains("sends frames"));
}

#[test]
fn uneven_times_marks_keys_and_a_clock_survive_the_trip() {
    let scratch = Scratch::with_bundles();
    let rng = &mut StdRng::seed_from_u64(1);
    let gaps = (0..300).map(|_| rng.random_range(7_000..400_000));
    let times: Vec<i64> =
        gaps.scan(START, |at, gap| Some(std::mem::replace(at, *at + gap))).collect();
    let mut rows = scratch.rows(300);
    for (number, row) in rows.iter_mut().enumerate() {
        row["at"] = time(times[number]);
    }
    let column =
        rows[0].as_object().unwrap().keys().find(|name| name.starts_with("vis_")).unwrap().clone();
    rows[7][&column] = Value::Null;
    scratch.write_lines("rows.jsonl", &rows);

    let cloud = scratch.loaded_cloud("");
    for (device, flags) in
        [("small", "--frame-size 11 --repeat 1"), ("keyed", "--key id --frame-clock --frame-pad")]
    {
        let mut lines = print_frames(&scratch, &format!("--bytes 1 --device {device} {flags}"));
        if device == "keyed" {
            assert!(field(&lines, "frame").iter().all(|frame| frame.len() == 102));
            lines.iter_mut().for_each(|line| line["time"] = Value::Null);
        }
        send(&cloud, &lines);
        let results =
            scratch.ok(&format!("results --cloud {} --device {device}", cloud.url)).lines();
        let results: Vec<Value> = by_row(results, &times).into_values().collect();
        assert_eq!(
            field(&results, "suspect"),
            field(&scratch.ok("predict model rows.jsonl").lines(), "suspect")
        );
        assert_eq!(results[7]["suspect"], "missing");
        if device == "keyed" {
            assert_eq!(field(&results, "label"), predicted(&scratch, "--bytes 1"));
        }
    }
}

#[test]
fn a_clock_that_is_ahead_is_reported_once() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    let tomorrow = sidewire_data::Time::now().millis() + 86_400_000;
    write_timed(&scratch, "rows.jsonl", EUI, &[tomorrow, tomorrow + 60_000]);
    let lines = print_frames(&scratch, "--bytes 1 --frame-samples 1 --frame-clock");
    lines.chunks(1).for_each(|line| send(&cloud, line));
    cloud.process.logs("s ahead of the cloud's");
    assert_eq!(cloud.metric("wrong_clocks_total"), 1.0);
}

#[test]
fn webhooks_and_raw_bodies_are_stored_and_other_ports_and_events_are_counted() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("--frame-port 7,9");
    let times = minutes(42);
    load(&scratch, &cloud, EUI, &times);
    let lines = print_frames(&scratch, "--code-bits 4 --frame-size 11");
    let mut join = things_stack(&lines[0], 7);
    join["join_accept"] = join.as_object_mut().unwrap().remove("uplink_message").unwrap();
    let mut commands_only = things_stack(&lines[0], 7);
    commands_only["uplink_message"] = json!({});
    for (path, message) in [
        ("/v1/things-stack", things_stack(&lines[0], 1)),
        ("/v1/things-stack", commands_only),
        ("/v1/things-stack", join),
        ("/v1/chirpstack?event=txack", chirpstack(&lines[0], 7)),
    ] {
        assert_eq!(post(&cloud, path, &[message]).1["ignored"], 1);
    }
    assert_eq!((frames(&cloud, "other_port"), frames(&cloud, "other_event")), (2.0, 2.0));
    assert_eq!(scratch.results(&cloud).len(), 0);

    assert_eq!(post(&cloud, "/v1/things-stack", &[things_stack(&lines[0], 7)]).0, 200);
    assert_eq!(post(&cloud, "/v1/chirpstack?event=up", &[chirpstack(&lines[1], 9)]).0, 200);
    let raw = hex::decode(lines[2]["frame"].as_str().unwrap()).unwrap();
    let sent_at = lines[2]["time"].as_str().unwrap().replace('Z', "+00:00");
    ureq::Agent::config_builder()
        .proxy(None)
        .build()
        .new_agent()
        .post(format!("{}/v1/frames?device={EUI}&time={sent_at}", cloud.url))
        .send(&raw)
        .unwrap();
    let results: Vec<Value> = by_row(scratch.results(&cloud), &times).into_values().collect();
    assert_eq!(field(&results, "label"), predicted(&scratch, "--code-bits 4"));
}

#[test]
fn a_bad_frame_is_named_and_counted_and_blocks_nothing() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    write_timed(&scratch, "rows.jsonl", EUI, &minutes(28));
    let good = print_frames(&scratch, "--code-bits 4 --frame-size 11");
    let tag = &field(&good, "frame")[0][..2];
    let with = |name: &str, value: Value| {
        let mut line = good[0].clone();
        line[name] = value;
        line
    };
    for (bad, cause) in [
        (with("frame", json!("a7")), "ends in the middle"),
        (with("frame", json!("no")), "not hexadecimal"),
        (with("frame", json!("00".repeat(5000))), "4,096 bytes"),
        (with("frame", json!(format!("{tag}000000ff"))), "no code of 1 bits"),
        (with("device", json!("")), "name is empty"),
        (with("time", json!("soon")), "soon"),
        (json!({ "frame": "00" }), "missing field `device`"),
    ] {
        let (status, reply) = post(&cloud, "/v1/frames", &[good[0].clone(), bad, good[1].clone()]);
        let error = reply["error"].as_str().unwrap();
        assert!(
            status == 400
                && reply["stored"] == 2
                && error.starts_with("frame 2")
                && error.contains(cause),
            "{reply}"
        );
    }
    assert_eq!(cloud.http("/v1/frames", Some(&format!("{{\"dev\n{}", good[0])), None).0, 400);
    assert_eq!(post(&cloud, "/v1/chirpstack", &[things_stack(&good[0], 1)]).0, 400);
    let (status, reply) =
        post(&cloud, "/v1/chirpstack", &[chirpstack(&with("frame", json!("a7")), 1)]);
    assert_eq!((status, &reply["bad"]), (202, &json!(1)));
    assert_eq!((frames(&cloud, "bad"), scratch.results(&cloud).len()), (10.0, 28));
    assert!(cloud.http("/v1/frames", Some(&"1\n".repeat(70_000)), None).1.contains("65,536"));
}

/// Saves a bundle like `model`, whose other encoder has the same short tag.
fn save_twin(scratch: &Scratch, name: &str) {
    let bundle = Bundle::open(&scratch.path("model"), Half::Both).unwrap();
    let read = |file: &str| fs::read(scratch.path("model").join(file)).unwrap();
    let tag = Tag::short(bundle.manifest().encoder());
    let twins = (0..).map(|number: u32| {
        // A doc_string at the end of the graph's file changes only its hash.
        let note = [&[0x32, 8][..], format!("{number:08}").as_bytes()].concat();
        let [code_head, side, head] = ["code_head.onnx", "side.onnx", "head.onnx"].map(read);
        let graphs = Graphs { edge: [read("edge.onnx"), note].concat(), code_head, side, head };
        Bundle::new(serde_json::from_str(&scratch.read("model/manifest.json")).unwrap(), graphs)
            .unwrap()
    });
    let twin = twins.into_iter().find(|twin| tag.fits(twin.manifest().encoder()));
    twin.unwrap().save(&scratch.path(name)).unwrap();
}

#[test]
fn a_frame_is_held_until_its_own_encoder_and_no_other_with_its_tag_is_served() {
    let scratch = Scratch::with_bundles();
    let (redis, postgres) = (Redis::start(&scratch), Postgres::start());
    save_twin(&scratch, "twin");
    let times = minutes(42);
    for (store, flag) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        scratch.copy("model", &format!("{store}/1"));
        scratch.copy("twin", &format!("{store}/2"));
        let flags = format!("--model {store} {flag}");
        let mut cloud = scratch.cloud(flags.trim());
        cloud.process.logs("so neither is served to frames");
        load(&scratch, &cloud, EUI, &times);
        let lines = print_frames(&scratch, "--code-bits 4 --frame-size 11");
        let (status, reply) = post(&cloud, "/v1/frames", &lines[..2]);
        assert!(status == 404 && reply["held"] == 2, "{reply}");
        assert_eq!(post(&cloud, "/v1/chirpstack", &[chirpstack(&lines[2], 1)]).0, 202);
        assert_eq!(scratch.results(&cloud).len(), 0);

        cloud.process.kill();
        fs::remove_dir_all(scratch.path(format!("{store}/2"))).unwrap();
        let mut cloud = scratch.cloud(flags.trim());
        let foreign = print_frames(&scratch, "--model other --bytes 1 --device other");
        let reply = post(&cloud, "/v1/frames", &foreign).1;
        assert!(reply["error"].as_str().unwrap().contains("no served bundle has the tag"));
        scratch.copy("other", &format!("{store}/3"));
        until("the other's are answered", || scratch.results(&cloud).len() >= 42);
        assert_eq!(field(&scratch.results(&cloud), "device"), ["other"; 42]);

        // Only the operator knows that no device ran the twin.
        cloud.process.stop().ok();
        let cloud = scratch.cloud(&format!(
            "--release-tag {} {}",
            &field(&lines, "frame")[0][..2],
            flags.trim()
        ));
        until("they are answered", || scratch.results(&cloud).len() == 84);
        let labels = field(&scratch.results(&cloud)[42..], "label");
        assert_eq!(labels, predicted(&scratch, "--code-bits 4"));
    }
}

#[test]
fn a_device_sends_only_its_own_frames_and_a_gateway_anyones() {
    let scratch = Scratch::with_bundles();
    let tokens = [(EUI, "send"), ("pump", "send"), ("site", "gateway")]
        .map(|(name, rights)| token(&scratch, name, rights));
    let cloud = scratch.cloud("--tokens tokens.toml");
    write_timed(&scratch, "rows.jsonl", EUI, &minutes(3));
    let line = print_frames(&scratch, "--bytes 1")[0].to_string();
    assert_eq!(
        tokens.map(|token| cloud.http("/v1/frames", Some(&line), Some(&token)).0),
        [200, 403, 200]
    );
}

#[test]
fn a_live_input_gives_a_frame_when_it_has_lingered_and_when_it_is_stopped() {
    let scratch = Scratch::with_bundles();
    let samples = |line: &Value| {
        Frame::read(&hex::decode(line["frame"].as_str().unwrap()).unwrap(), millis(line))
            .unwrap()
            .samples
            .len()
    };
    let printing = "edge --model model --input - --device pump --bytes 1 --print-frames";
    let mut hasty = scratch.spawn(&format!("{printing} --linger 100ms"));
    hasty.send(&scratch.rows(1)[0]);
    assert_eq!(samples(&hasty.lines(1)[0]), 1);

    let mut patient = scratch.spawn(&format!("{printing} --frame-samples 3"));
    patient.send(Vec::from_iter(scratch.rows(5).iter().map(Value::to_string)).join("\n"));
    patient.lines(1);
    assert_eq!(Vec::from_iter(patient.stop().ok().lines().iter().map(samples)), [3, 2]);
}

#[test]
fn flags_that_no_frame_can_meet_are_refused_by_name() {
    let scratch = Scratch::with_bundles();
    let printing = "edge --model model --input test.csv --device pump --print-frames";
    for (flags, cause) in [
        ("--frame-size 10", "the limit is 11 to 4096"),
        ("--frame-size 11", "holds 0 new codes of 64 bits"),
        ("--frame-size 11 --bytes 1 --frame-samples 8", "holds 7 new codes"),
        ("--frame-samples 0", "--frame-samples is 0"),
        ("--repeat 9", "--repeat is 9"),
        ("--frame-size 11 --bytes 1 --key id", "Without --key"),
    ] {
        scratch.run(&format!("{printing} {flags}")).refused(&[cause]);
    }
    scratch.run(&edge("127.0.0.1:1", "--input test.csv --repeat 1")).refused(&["--print-frames"]);
    scratch.run("export model --c c --frame-size 11").refused(&["holds 0 new codes"]);
}

#[test]
fn the_specifications_vectors_are_read_as_it_says() {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/frames.md")).unwrap();
    let vectors = page.split("```json\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(vectors.lines().count() >= 5);
    for vector in vectors.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let frame =
            Frame::read(&hex::decode(vector["frame"].as_str().unwrap()).unwrap(), START).unwrap();
        let each = |of: &dyn Fn(&sidewire_model::frame::Sample) -> Value| {
            frame.samples.iter().map(of).collect::<Value>()
        };
        let mut read = json!({
            "frame": vector["frame"],
            "tag": frame.tag.to_string(),
            "ages": each(&|sample| json!(START - sample.time)),
            "codes": each(&|sample| json!(hex::encode(&sample.code))),
        });
        match frame.numbering {
            Numbering::Counter { boot, counter } => {
                (read["boot"], read["counter"]) = (json!(boot), json!(counter))
            }
            Numbering::Whole { epoch, seq, .. } => {
                (read["epoch"], read["seq"]) = (json!(epoch), json!(seq))
            }
        }
        if frame.samples.iter().any(|sample| sample.suspect.is_some()) {
            read["marks"] = each(&|sample| json!(sample.suspect));
        }
        if frame.samples.iter().any(|sample| !sample.key.is_empty()) {
            read["keys"] = each(&|sample| json!(sample.key));
        }
        assert_eq!(read, vector);
    }
}

#[test]
fn frames_without_times_that_come_together_are_dated_back_from_the_last() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    write_timed(&scratch, "rows.jsonl", EUI, &minutes(1500));
    let mut printed = print_frames(&scratch, THREE_AND_REPEATS);
    printed.iter_mut().for_each(|line| drop(line.as_object_mut().unwrap().remove("time")));
    printed.remove(100);
    send(&cloud, &printed[1..]);

    let mut results = scratch.results(&cloud);
    results.sort_by_key(|result| result["seq"].as_u64());
    assert_eq!(results.len(), 1500);
    let is_a_minute =
        |pair: &[Value]| (millis(&pair[1]) - millis(&pair[0])).abs_diff(60_000) < 3000;
    assert!(results.windows(2).all(is_a_minute));
}

#[test]
fn a_misplaced_time_and_a_printed_frame_sent_as_raw_are_refused_by_name() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    write_timed(&scratch, "rows.jsonl", EUI, &minutes(3));
    let line = print_frames(&scratch, THREE_AND_REPEATS).remove(0);
    let misspelt = line.to_string().replace("\"time\"", "\"timestamp\"");
    let hexadecimal = line["frame"].as_str().unwrap().to_owned();
    for (query, body, cause) in [
        ("", misspelt, "timestamp"),
        ("?time=1772357400", line.to_string(), "is for a raw frame"),
        ("?device=d&at=1772357400", "abcdefg".to_owned(), "unknown field"),
        ("?device=d", line.to_string(), "own bytes are wanted"),
        ("?device=d", hexadecimal.repeat(2), "own bytes are wanted"),
    ] {
        let (status, reply) = cloud.http(&format!("/v1/frames{query}"), Some(&body), None);
        assert!(status == 400 && reply.contains(cause), "{query}: {reply}");
    }
    assert_eq!((scratch.results(&cloud).len(), frames(&cloud, "held")), (0, 0.0));
}
