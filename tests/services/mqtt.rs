//! Frames through a real broker: from the edge's spool, and from LoRaWAN's network servers.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sidewire_data::{ReadOptions, Table};
use sidewire_model::{Bundle, Half};

use crate::{
    mosquitto::Mosquitto,
    radio::{
        EUI, by_row, chirpstack, load, minutes, predicted, print_frames, things_stack, time,
        write_timed,
    },
    redis::Redis,
    security::certify,
    support::{ROOT, Scratch, Server, edge, field, has, until},
};

const THINGS_STACK: &str = "v3/fields@ttn/devices/any/up";
const CHIRPSTACK: &str = "application/7/device/any/event/up";

fn subscribed(scratch: &Scratch, broker: &Mosquitto, flags: &str) -> Server {
    let cloud = scratch.cloud(format!("--mqtt {} {flags}", broker.url()).trim());
    cloud.process.logs("subscribed to");
    cloud
}

fn stored(cloud: &Server) -> usize {
    cloud.metric("results_total") as usize
}

#[track_caller]
fn assert_each_once(scratch: &Scratch, cloud: &Server, count: usize) -> Vec<Value> {
    until("every sample has a result", || scratch.results(cloud).len() >= count);
    let mut results = scratch.results(cloud);
    results.sort_by_key(|result| result["seq"].as_u64());
    assert_eq!(field(&results, "seq"), Vec::from_iter((0..count).map(|seq| seq.to_string())));
    results
}

#[test]
fn frames_from_the_emulated_m4_reach_the_store_in_each_servers_format() {
    let scratch = Scratch::with_bundles();
    let Some(broker) = Mosquitto::start(&scratch) else { return };
    if !has("arm-none-eabi-gcc --version && qemu-system-arm --version") {
        return;
    }
    let cloud = subscribed(&scratch, &broker, "");
    let times = minutes(1500);
    load(&scratch, &cloud, "by-things-stack", &times);
    load(&scratch, &cloud, EUI, &times);

    let bundle = Bundle::open(&scratch.path("model"), Half::Edge).unwrap();
    let table = Table::read(&scratch.path("rows.jsonl"), &ReadOptions::default()).unwrap();
    let samples = bundle.manifest().x.encode_all(&table.records).unwrap();
    let row = |sample: &[f32]| {
        let numbers = sample.iter().flat_map(|number| number.to_le_bytes());
        Vec::from_iter(60_000u32.to_le_bytes().into_iter().chain(numbers))
    };
    scratch.write(
        "rows.bin",
        Vec::from_iter(samples.chunks(bundle.manifest().x.width()).flat_map(row)),
    );
    scratch.ok("export model --c c --bytes 1 --frame-size 11 --repeat 2");
    let made = scratch
        .shell(&format!("{ROOT}/tests/mcu/run m4 -Ic c/*.c {ROOT}/tests/mcu/frames.c"))
        .ok()
        .lines();
    let lines =
        |device: &'static str| {
            let sent_at = |made: &Value| time(times[made["row"].as_u64().unwrap() as usize]);
            Vec::from_iter(made.iter().map(
                |made| json!({ "device": device, "frame": made["frame"], "time": sent_at(made) }),
            ))
        };

    broker.publish(
        &scratch,
        THINGS_STACK,
        lines("by-things-stack").iter().map(|line| things_stack(line, 1)),
    );
    broker.publish(&scratch, CHIRPSTACK, lines(EUI).iter().map(|line| chirpstack(line, 1)));
    until("all are stored", || stored(&cloud) == 2 * times.len());
    let expected = predicted(&scratch, "--bytes 1");
    for device in ["by-things-stack", EUI] {
        let results =
            scratch.ok(&format!("results --cloud {} --device {device}", cloud.url)).lines();
        let equal = by_row(results, &times)
            .into_iter()
            .filter(|(row, result)| result["label"] == expected[*row]);
        assert!(equal.count() >= 1485);
    }
}

#[test]
fn killing_the_cloud_the_broker_or_the_edge_loses_and_repeats_nothing() {
    let scratch = Scratch::with_bundles();
    let Some(mut broker) = Mosquitto::start(&scratch) else { return };
    let mut cloud = subscribed(&scratch, &broker, "");
    scratch.ok(&format!("side test.csv --key id --cloud {}", cloud.url));
    scratch.write_samples("rows.csv", 12_000);
    let line = edge(&broker.url(), "--input rows.csv --key id --bytes 2 --frame-samples 8");
    let mut agent = scratch.spawn(&line);

    until("some are stored", || stored(&cloud) > 500);
    cloud.process.kill();
    agent.kill();
    let mut agent = scratch.spawn(&line);
    cloud = subscribed(&scratch, &broker, "");
    until("more are stored", || stored(&cloud) > 500 || !agent.is_running());
    cloud.process.kill();
    agent.finish().ok();
    assert_eq!(scratch.status("spool")["depth"], 0);

    // It answers this only after it has saved what it had acknowledged before.
    broker.publish(&scratch, "elsewhere", [json!(0)]);
    broker.process.kill();
    let cloud = scratch.cloud(&format!("--mqtt {}", broker.url()));
    cloud.process.logs("The cloud keeps trying");
    broker.restart(&scratch);
    let results = assert_each_once(&scratch, &cloud, 12_000);
    let expected = scratch.ok("predict model rows.csv --bytes 2").lines();
    assert_eq!(field(&results, "label"), field(&expected, "label"));
}

#[test]
fn nothing_is_acknowledged_to_the_broker_while_the_store_is_full() {
    let scratch = Scratch::with_bundles();
    let Some(broker) = Mosquitto::start(&scratch) else { return };
    let mut cloud = subscribed(&scratch, &broker, "");
    cloud.process.limit_files(Some(1));
    scratch.ok(&edge(&broker.url(), "--input test.csv --frame-samples 100"));
    cloud.process.logs("not ready");
    cloud.process.kill();
    assert_each_once(&scratch, &subscribed(&scratch, &broker, ""), 2000);
}

#[test]
fn replicas_take_turns_with_one_session_and_publish_every_result() {
    let scratch = Scratch::with_bundles();
    let (Some(broker), Some(redis)) = (Mosquitto::start(&scratch), Redis::start(&scratch)) else {
        return;
    };
    let reader = broker.subscribe(&scratch, "answers/a%2F%2B%23");
    let flags = format!("{} --mqtt-results answers/{{device}}", redis.flag());
    let mut first = subscribed(&scratch, &broker, &flags);
    let second = scratch.cloud(&format!("--mqtt {} {flags}", broker.url()));
    second.process.logs("standing by");

    let mut agent = scratch.spawn(&edge(&broker.url(), "--input - --device a/+#"));
    let rows = scratch.rows(200);
    rows[..100].iter().for_each(|row| agent.send(row));
    reader.lines(100);
    first.process.kill();
    rows[100..].iter().for_each(|row| agent.send(row));
    agent.finish().ok();

    let results = assert_each_once(&scratch, &second, 200);
    assert_eq!(results[0]["device"], "a/+#");
    let distinct = |lines: &[Value]| BTreeSet::from_iter(lines.iter().map(Value::to_string));
    until("each is published", || distinct(&reader.lines(200)) == distinct(&results));
}

#[test]
fn replicas_with_sessions_of_their_own_store_each_sample_once() {
    let scratch = Scratch::with_bundles();
    let (Some(broker), Some(redis)) = (Mosquitto::start(&scratch), Redis::start(&scratch)) else {
        return;
    };
    let clouds = ["a", "b"].map(|id| {
        subscribed(&scratch, &broker, &format!("{} --mqtt-client-id {id}", redis.flag()))
    });
    write_timed(&scratch, "rows.jsonl", EUI, &minutes(1200));
    let lines = print_frames(&scratch, "--bytes 1 --frame-size 11 --repeat 2");
    broker.publish(&scratch, CHIRPSTACK, lines.iter().map(|line| chirpstack(line, 1)));
    for cloud in &clouds {
        until("it has taken all", || cloud.metric("frames_total") == lines.len() as f64);
    }
    assert_each_once(&scratch, &clouds[0], 1200);
}

#[test]
fn bad_and_foreign_messages_are_counted_and_block_nothing() {
    let scratch = Scratch::with_bundles();
    let Some(broker) = Mosquitto::start(&scratch) else { return };
    let mut cloud = subscribed(&scratch, &broker, "");
    // More than the broker keeps in flight, so that they would stop it if they went unacknowledged.
    broker.publish(&scratch, "sidewire/pump/frames", vec![json!(1); 300]);
    broker.publish(&scratch, THINGS_STACK, [json!("x".repeat(5 << 20))]);
    broker.publish(&scratch, "application/7/device/any/event/join", [json!({})]);
    scratch.ok(&edge(
        &broker.url(),
        "--model other --input test.csv --spool early --frame-samples 100",
    ));
    write_timed(&scratch, "rows.jsonl", EUI, &minutes(50));
    scratch.ok(&edge(
        &broker.url(),
        "--input rows.jsonl --time at --bytes 1 --frame-size 20 --device small",
    ));

    until("the good ones are stored", || stored(&cloud) == 50);
    let counts = ["bad", "other_event", "held"]
        .map(|outcome| format!("frames_total{{outcome=\"{outcome}\"}}"));
    until("the others are counted", || {
        counts.each_ref().map(|name| cloud.metric(name)) == [301.0, 1.0, 20.0]
    });
    assert_eq!(by_row(scratch.results(&cloud), &minutes(50)).len(), 50);

    cloud.process.stop().ok();
    let cloud = scratch.cloud("--model other");
    until("the held ones are stored", || stored(&cloud) == 2000);
}

#[test]
fn a_filter_that_is_no_longer_given_no_longer_delivers() {
    let scratch = Scratch::with_bundles();
    let Some(broker) = Mosquitto::start(&scratch) else { return };
    subscribed(&scratch, &broker, "").process.stop().ok();
    let cloud = subscribed(&scratch, &broker, "--mqtt-topic sidewire/+/frames");
    broker.publish(&scratch, CHIRPSTACK, [json!("not wanted")]);
    scratch.ok(&edge(&broker.url(), "--input test.csv"));
    assert_each_once(&scratch, &cloud, 2000);
    assert_eq!(cloud.metric("frames_total{outcome=\"bad\"}"), 0.0);
}

#[test]
fn a_spool_that_is_smaller_than_a_frame_still_drains() {
    let scratch = Scratch::with_bundles();
    let Some(broker) = Mosquitto::start(&scratch) else { return };
    let cloud = subscribed(&scratch, &broker, "");
    let mut agent = scratch
        .spawn(&edge(&broker.url(), "--input - --bytes 1 --frame-samples 500 --spool-max 200B"));
    scratch.rows(60).iter().for_each(|row| agent.send(row));
    until("some are stored", || stored(&cloud) >= 20);
}

#[test]
fn tls_and_passwords_work_and_a_wrong_one_is_named_and_never_shown() {
    let scratch = Scratch::with_bundles();
    if !has("command -v mosquitto_passwd") {
        return;
    }
    certify(&scratch, "ca", &["cloud", "pump"]);
    scratch.shell("mosquitto_passwd -c -b passwords app@ttn s3cr/et").ok();
    scratch.write("password", "s3cr/et\r\n");
    let settings = "password_file passwords\ncafile ca.pem\ncertfile cloud.pem\nkeyfile cloud.key\nrequire_certificate true";
    let Some(broker) = Mosquitto::with(&scratch, settings) else { return };
    let url =
        |password: &str| format!("mqtts://app@ttn{password}@127.0.0.1:{}/site/7", broker.port);
    let files =
        "--mqtt-password-file password --mqtt-ca ca.pem --mqtt-cert pump.pem --mqtt-key pump.key";
    let cloud = scratch.cloud(&format!("--mqtt {} {files}", url("")));
    cloud.process.logs("subscribed to site/7/+/frames");

    let flags = "--input test.csv --tls-ca ca.pem --tls-cert pump.pem --tls-key pump.key";
    let refused = scratch
        .run(&edge(&url(":w7ong"), flags))
        .refused(&["refuses the user name, password", "keeps every sample"]);
    let sent = scratch.ok(&edge(&url(":s3cr%2Fet"), flags));
    assert_each_once(&scratch, &cloud, 2000);
    assert!(!refused.log.contains("w7ong") && !(sent.log + &cloud.process.log()).contains("s3cr"));

    scratch.run(&edge(&url(""), &format!("{flags} --update"))).refused(&["--update needs gRPC"]);
    scratch
        .run(&format!("cloud --model model --mqtt {} --mqtt-results a/#", url("")))
        .refused(&["--mqtt-results"]);
}

#[test]
fn a_spool_that_is_sent_by_both_transports_is_stored_once() {
    let scratch = Scratch::with_bundles();
    let Some(broker) = Mosquitto::start(&scratch) else { return };
    let cloud = subscribed(&scratch, &broker, "");
    let mut offline = scratch.spawn(&edge("mqtt://127.0.0.1:1", "--input test.csv --key id"));
    until("it is spooled", || scratch.status("spool")["depth"] == 2000);
    offline.stop().unfinished();
    scratch.copy("spool", "copy");

    scratch.ok(&edge(&cloud.url, ""));
    scratch.ok(&edge(&broker.url(), "--spool copy"));
    until("the copy has arrived", || cloud.metric("duplicates_total") == 2000.0);
    assert_each_once(&scratch, &cloud, 2000);
}
