//! What the tests of frames share: a device's timed rows, and the network servers' messages.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use sidewire_data::Time;

use crate::support::{Scratch, Server, field};

pub(crate) const START: i64 = 1_772_357_400_000;
pub(crate) const EUI: &str = "70b3d57ed0000001";

pub(crate) fn millis(line: &Value) -> i64 {
    line["time"].as_str().unwrap().parse::<Time>().unwrap().millis()
}

pub(crate) fn time(millis: i64) -> Value {
    json!(Time::from_millis(millis))
}

pub(crate) fn minutes(count: i64) -> Vec<i64> {
    (0..count).map(|minute| START + 60_000 * minute).collect()
}

/// Writes test rows with these times in `at`, and the device's name in `id`.
pub(crate) fn write_timed(scratch: &Scratch, name: &str, device: &str, times: &[i64]) {
    let rows = scratch.rows(times.len()).into_iter().cycle().zip(times).map(|(mut row, &at)| {
        row["id"] = device.into();
        row["at"] = time(at);
        row
    });
    scratch.write_lines(name, rows);
}

/// Writes `rows.jsonl`, and loads its side rows.
pub(crate) fn load(scratch: &Scratch, cloud: &Server, device: &str, times: &[i64]) {
    write_timed(scratch, "rows.jsonl", device, times);
    scratch.ok(&format!("side rows.jsonl --key id --time at --cloud {}", cloud.url));
}

pub(crate) fn print_frames(scratch: &Scratch, flags: &str) -> Vec<Value> {
    let usual = [("--model", "model"), ("--input", "rows.jsonl"), ("--device", EUI)];
    let unset = usual.iter().filter(|(flag, _)| !flags.contains(flag));
    let usual: String = unset.map(|(flag, value)| format!("{flag} {value} ")).collect();
    scratch.ok(&format!("edge --print-frames --time at {usual}{flags}")).lines()
}

pub(crate) fn predicted(scratch: &Scratch, rung: &str) -> Vec<String> {
    field(&scratch.ok(&format!("predict model rows.jsonl {rung}")).lines(), "label")
}

/// Each result by the row of `times` that is within 3 s of it. No two share one.
#[track_caller]
pub(crate) fn by_row(results: Vec<Value>, times: &[i64]) -> BTreeMap<usize, Value> {
    let mut rows = BTreeMap::new();
    for result in results {
        let row = times.partition_point(|&at| at < millis(&result) - 3000);
        assert!(times[row].abs_diff(millis(&result)) <= 3000, "{result}");
        assert_eq!(rows.insert(row, result), None, "row {row} has two results");
    }
    rows
}

fn payload(line: &Value) -> String {
    BASE64_STANDARD.encode(hex::decode(line["frame"].as_str().unwrap()).unwrap())
}

/// A printed frame as The Things Stack delivers it.
pub(crate) fn things_stack(line: &Value, port: u8) -> Value {
    json!({
        "end_device_ids": {
            "device_id": line["device"],
            "application_ids": { "application_id": "fields" },
            "dev_eui": "70B3D57ED00000FF",
        },
        "received_at": line["time"],
        "uplink_message": { "f_port": port, "frm_payload": payload(line), "rx_metadata": [{ "rssi": -90 }] },
    })
}

/// The same, as ChirpStack does.
pub(crate) fn chirpstack(line: &Value, port: u8) -> Value {
    json!({
        "time": line["time"].as_str().unwrap().replace('Z', "+00:00"),
        "deviceInfo": { "deviceName": "Any name", "devEui": line["device"] },
        "fCnt": 0,
        "fPort": port,
        "data": payload(line),
        "rxInfo": [{ "rssi": -90 }],
    })
}
