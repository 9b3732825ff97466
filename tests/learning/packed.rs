//! The frames that the exported C builds, against the edge's.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::Value;
use sidewire_data::Time;

use crate::support::{ROOT, Scratch, field, has};

const START: i64 = 1_772_357_400_000;

/// Stretches of regular, jittered, skipping and random times, with pauses between them.
fn gaps(rng: &mut StdRng) -> Vec<u32> {
    let mut gaps = vec![0];
    for period in [60_000, 1280, 77_000, 1234, 10, 600_000] {
        gaps.extend([period; 130]);
        gaps.extend((0..40).map(|_| period + rng.random_range(0..period / 20 + 2)));
        gaps.extend((0..40).map(|_| period * rng.random_range(1..4)));
        gaps.extend((0..40).map(|_| rng.random_range(0..3 * period)));
        gaps.push(rng.random_range(0..u32::MAX));
    }
    gaps
}

#[test]
fn the_c_builds_the_edges_frames_to_the_byte() {
    if !has("arm-none-eabi-gcc --version && qemu-system-arm --version") {
        return;
    }
    let scratch = Scratch::with_bundles();
    let rng = &mut StdRng::seed_from_u64(1);
    let gaps = gaps(rng);
    let times: Vec<i64> = gaps
        .iter()
        .scan(START, |time, &gap| {
            *time += i64::from(gap);
            Some(*time)
        })
        .collect();
    let mut rows = scratch.rows(times.len());
    let column =
        rows[0].as_object().unwrap().keys().find(|name| name.starts_with("vis_")).unwrap().clone();
    for (row, &time) in rows.iter_mut().zip(&times) {
        row["at"] = serde_json::json!(Time::from_millis(time));
        match rng.random_range(0..150) {
            0 => row[&column] = Value::Null,
            1 => row[&column] = 9999.into(),
            _ => {}
        }
    }
    scratch.write_lines("rows.jsonl", rows);

    // The edge's own codes, since a feature at the edge of a cell may fall on either side.
    let edge = "edge --model model --input rows.jsonl --time at --device pump";
    let row = |(line, gap): (Value, &u32)| {
        let mark = ["missing", "out_of_range"].iter().position(|mark| line["suspect"] == *mark);
        let code = hex::decode(line["code"].as_str().unwrap()).unwrap();
        [&gap.to_le_bytes()[..], &[mark.map_or(0, |at| at as u8 + 1)], &code].concat()
    };
    let codes = scratch.ok(&format!("{edge} --print-codes")).lines();
    scratch.write("rows.bin", Vec::from_iter(codes.into_iter().zip(&gaps).flat_map(row)));

    for (target, flags) in [
        ("m4", "--bytes 1 --frame-size 11 --frame-samples 3 --repeat 2"),
        ("m0", "--code-bits 4 --frame-size 11"),
        ("host", "--code-bits 4"),
        ("host", "--code-bits 12 --repeat 1"),
        ("host", "--bytes 5 --frame-size 11"),
        ("host", "--bytes 2 --frame-size 20 --frame-pad --frame-samples 2 --repeat 3"),
        ("host", "--code-bits 4 --frame-size 20 --frame-pad --frame-clock"),
        ("host", "--bytes 1 --frame-size 222"),
    ] {
        scratch.ok(&format!("export model --c c {flags}"));
        let clock =
            if flags.contains("clock") { format!("-DCLOCK={START}") } else { String::new() };
        let sources = format!("-Ic c/sidewire_frames.c {ROOT}/tests/mcu/frames.c -DCODES {clock}");
        let from_c =
            scratch.shell(&format!("{ROOT}/tests/mcu/run {target} {sources}")).ok().lines();
        let from_edge =
            scratch.ok(&format!("{edge} --print-frames --frame-boot 5 {flags}")).lines();
        assert_eq!(field(&from_c, "frame"), field(&from_edge, "frame"), "{flags}");
    }
}
