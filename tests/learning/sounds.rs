//! Sound and vibration, as files and as arrays.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::support::{
    QUICK, Scratch, assert_near, field, has,
    sound::{KINDS, wav, whistle},
};

fn labels(scratch: &Scratch, file: &str) -> Vec<String> {
    field(&scratch.ok(&format!("predict model {file} --bytes 1")).lines(), "label")
}

#[test]
fn a_sound_gets_one_answer_in_any_format_rate_loudness_and_place() {
    let scratch = Scratch::with_whistles();
    let truth = KINDS.repeat(10);
    assert_eq!(labels(&scratch, "new.csv"), truth);
    let column = &scratch.ok("inspect model --json").json()["columns"][0];
    assert_eq!(
        [&column["kind"], &column["sample_rate"], &column["shape"]],
        [&json!("sound"), &json!(8000), &json!([4000])]
    );

    let [ort, tract] = ["", "--runtime tract"].map(|flag| {
        let lines = scratch.ok(&format!("predict model new.csv {flag}")).lines();
        Vec::from_iter(lines.iter().map(|line| line["confidence"].as_f64().unwrap()))
    });
    assert_near(&ort, &tract, 0.02);

    let as_list = |scale: f32| -> Vec<f32> {
        whistle(90).into_iter().map(|sample| f32::from(sample) / scale).collect()
    };
    let spellings = [json!("clips/90.wav"), json!(as_list(1.0)), json!(as_list(32768.0))];
    scratch.write_lines("lists.jsonl", spellings.map(|clip| json!({ "clip": clip })));
    let confidences = field(&scratch.ok("predict model lists.jsonl").lines(), "confidence");
    assert_eq!(confidences, [&*confidences[0]; 3]);

    if !has("sox --version") {
        return;
    }
    for (ending, format, effects) in [
        ("flac", "-r 44100 -c 2 -b 24", "gain -3"),
        ("ogg", "-r 22050", "gain -3"),
        ("WAV", "-r 48000 -e floating-point", "gain -30"),
        ("wave", "-t wav -e u-law", "pad 3 2"),
    ] {
        scratch.shell(&format!(
            "for n in $(seq 90 119); do sox -R clips/$n.wav {format} clips/$n.{ending} {effects}; done"
        )).ok();
        scratch.write("saved.csv", scratch.read("new.csv").replace(".wav", &format!(".{ending}")));
        assert_eq!(labels(&scratch, "saved.csv"), truth, "{ending}");
    }
    // A WAV file that was written to a pipe does not know its length.
    scratch.shell("sox clips/90.wav -t raw - | sox -t raw -r 8000 -e signed -b 16 - -t wav - | cat > piped.wav").ok();
    scratch.write("piped.csv", "clip\npiped.wav\n");
    assert_eq!(labels(&scratch, "piped.csv"), ["rising"]);
}

#[test]
fn a_silent_empty_cut_or_unknown_file_is_refused_by_name() {
    let scratch = Scratch::new();
    scratch.write_whistles("sounds.csv", 0..30);
    let refuse = |name: &str, bytes: &[u8], cause: &str| {
        scratch.write(name, bytes);
        scratch.write("bad.csv", scratch.read("sounds.csv").replace("clips/7.wav", name));
        scratch
            .run("train bad.csv --x clip --label kind --out model")
            .refused(&["row 9", name, cause]);
    };
    let whole = wav(&whistle(7));
    refuse("silent.wav", &wav(&[3; 4000]), "is silent");
    refuse("nothing.wav", b"", "is empty");
    refuse("header.wav", &wav(&[]), "is empty");
    refuse("cut.wav", &whole[..whole.len() - 101], "cut short");
    refuse("stub.wav", &whole[..30], "cut short");
    refuse("page.wav", "<html>Not found</html>".repeat(50).as_bytes(), "another kind");
    refuse("song.mp3", &[0xff; 2000], "WAV, FLAC or Ogg");
    if has("sox --version") {
        for name in ["cut.flac", "cut.ogg"] {
            scratch.shell(&format!("sox clips/7.wav {name} repeat 8")).ok();
            let bytes = std::fs::read(scratch.path(name)).unwrap();
            refuse(name, &bytes[..bytes.len() * 3 / 4], "cut short");
        }
    }
}

#[test]
fn a_long_array_of_vibration_is_recognised_and_gives_a_number() {
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(1);
    for (name, count) in [("runs.jsonl", 300), ("new.jsonl", 60)] {
        let row = |_| {
            let hertz: f32 = rng.random_range(100.0..600.0);
            let phase: f32 = rng.random_range(0.0..6.3);
            let mut sample = |at| {
                9.8 + (phase + std::f32::consts::TAU * hertz * at as f32 / 2000.0).sin()
                    + rng.random_range(-0.5..0.5)
            };
            json!({ "shake": (0..1024).map(&mut sample).collect::<Vec<f32>>(), "hertz": hertz })
        };
        scratch.write_lines(name, (0..count).map(row));
    }
    let train = |flags: &str| {
        scratch.ok(&format!(
            "train runs.jsonl --x shake --target hertz --out model --json {QUICK} {flags}"
        ))
    };
    let guessed = train("--effort 0.001").says(&["looks like sound or vibration", "--sample-rate"]);
    assert_eq!(guessed.json()["columns"][0]["kind"], "sound");
    assert_eq!(train("--effort 0.001 --vector shake").json()["columns"][0]["kind"], "array");

    assert_eq!(train("--sample-rate 2000 --effort 0.4").json()["columns"][0]["sample_rate"], 2000);
    let errors = scratch.ok("eval model new.jsonl --json").json();
    assert!(errors["rungs"][1]["rmse"].as_f64().unwrap() < 25.0, "{errors}");
}

#[test]
fn a_sweep_on_sounds_counts_their_raw_bytes_as_pcm() {
    let scratch = Scratch::new();
    scratch.write_whistles("sounds.csv", 0..90);
    scratch.write_whistles("new.csv", 90..120);
    let flags = "--x clip --label kind --methods refined,paper,raw --k 2 --out out";
    let advice = scratch.ok(&format!("sweep sounds.csv --test new.csv {flags} {QUICK}")).out;
    assert!(advice.contains("Uploading all 8000 bytes of X"), "{advice}");
    assert!(
        scratch
            .read("out/results.csv")
            .lines()
            .any(|row| row.starts_with("refined,0,2,4,1,") && row.split(',').nth(6) == Some("1"))
    );
}
