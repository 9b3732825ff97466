//! The C export, on the host under the sanitisers and on emulated microcontrollers.

use std::fs;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use sidewire_data::{ReadOptions, Table};
use sidewire_model::{Bundle, Decoder, Encoder, Half, Runtime};

use crate::support::{LANDSAT, QUICK, ROOT, Scratch, assert_near, field, has, sound::whistle};

const TOOLS: &str = "arm-none-eabi-gcc --version && qemu-system-arm --version && c++ --version";
const STRICT: &str = "-pedantic -Wall -Wextra -Wconversion -Wshadow -Wdouble-promotion -Werror";

fn share_equal(found: &[String], expected: &[String]) -> f64 {
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).filter(|(a, b)| a == b).count() as f64 / found.len() as f64
}

/// A scratch directory whose `model` has been exported to `c`.
struct Exported {
    scratch: Scratch,
    bundle: Bundle,
}

impl Exported {
    fn new(scratch: Scratch, flags: &str) -> Self {
        scratch.ok(&format!("export model --c c {flags}"));
        scratch.shell(&format!("cc -std=c99 -O1 {STRICT} -c c/*.c")).ok();
        let bundle = Bundle::open(&scratch.path("model"), Half::Both).unwrap();
        Self { scratch, bundle }
    }

    fn trained(scratch: Scratch, flags: &str) -> Self {
        scratch.ok(&format!("train {flags} --out model {QUICK}"));
        Self::new(scratch, "--offline")
    }

    fn samples(&self, data: &str) -> Vec<f32> {
        let table = Table::read(&self.scratch.path(data), &ReadOptions::default()).unwrap();
        self.bundle.manifest().x.encode_all(&table.records).unwrap()
    }

    fn run(&self, target: &str, numbers: &[f32], flags: &str) -> Vec<Value> {
        let bytes: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        self.scratch.write("rows.bin", bytes);
        let line =
            format!("{ROOT}/tests/mcu/run {target} -Ic c/*.c {ROOT}/tests/mcu/driver.c {flags}");
        self.scratch.shell(&line).ok().lines()
    }

    /// The body of a C++ `main`, linked with the C. Returns what it prints.
    fn call(&self, body: &str) -> String {
        let program =
            format!("#include <cstdio>\n#include \"sidewire.h\"\nint main() {{ {body} }}\n");
        self.scratch.write("main.cpp", program);
        self.scratch
            .shell("c++ -Wall -Wextra -Werror -Ic main.cpp sidewire.o -o main && ./main")
            .ok()
            .out
    }

    /// What `printf(arguments)` makes of the offline `answer` to the code of each of `lines`.
    fn offline_answers(&self, lines: &[Value], arguments: &str) -> Vec<String> {
        let printed = self.call(&format!(
            "for (int byte = 0; byte < 256; byte++) {{
                const uint8_t code[SIDEWIRE_CODE_BYTES] = {{uint8_t(byte), 0xff}};
                const sidewire_answer answer = sidewire_offline(code);
                std::printf({arguments});
                std::putchar('|');
            }}"
        ));
        let by_byte: Vec<&str> = printed.split('|').collect();
        let answer =
            |code: &String| by_byte[usize::from_str_radix(&code[..2], 16).unwrap()].to_owned();
        field(lines, "code").iter().map(answer).collect()
    }

    fn answers_without_side(&self, data: &str) -> Vec<Value> {
        self.scratch.ok(&format!("predict model {data} --bytes 1 --without-side")).lines()
    }

    /// Runs `numbers` on the host, and on the M4 with the DSP instructions and without. All must give
    /// the same codes, and those that the edge gives for `data`.
    #[track_caller]
    fn matches_the_edge(&self, data: &str, numbers: &[f32], flags: &str) -> Vec<Value> {
        let on_m4 = self.run("m4", numbers, flags);
        let codes = field(&on_m4, "code");
        assert_eq!(field(&self.run("host", numbers, flags), "code"), codes);
        assert_eq!(
            field(&self.run("m4", numbers, &format!("{flags} -DSIDEWIRE_PORTABLE")), "code"),
            codes
        );
        assert!(on_m4.iter().all(|line| (1..512).contains(&line["stack"].as_u64().unwrap())));

        let edge =
            self.scratch.ok(&format!("edge --model model --input {data} --print-codes")).lines();
        assert_eq!(edge.len(), codes.len());
        let agreeing = |digits: usize| {
            let pairs = field(&edge, "code").into_iter().zip(&codes);
            pairs.filter(|(a, b)| a[..digits] == b[..digits]).count() as f64 / codes.len() as f64
        };
        assert!(agreeing(2) >= 0.99 && agreeing(4) >= 0.95, "{} {}", agreeing(2), agreeing(4));

        let mark = |line: &Value| {
            ["null", "missing", "out_of_range"][line["mark"].as_u64().unwrap() as usize]
        };
        assert_eq!(on_m4.iter().map(mark).collect::<Vec<_>>(), field(&edge, "suspect"));
        on_m4
    }

    /// Samples in which some, or all, numbers are NaN, infinite or extreme.
    fn survives_any_number(&self, samples: &[f32], flags: &str) {
        let rng = &mut StdRng::seed_from_u64(1);
        let odd =
            [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 1e-42, -0.5, 1e9];
        let sample = &samples[..self.bundle.manifest().x.width()];
        let mut numbers: Vec<f32> =
            odd.iter().flat_map(|&number| vec![number; sample.len()]).collect();
        for share in [0.01, 0.1, 0.5, 1.0].repeat(5) {
            let spoil = |&number: &f32| {
                if rng.random_bool(share) { *odd.choose(rng).unwrap() } else { number }
            };
            numbers.extend(sample.iter().map(spoil));
        }
        let lines = self.run("host", &numbers, flags);
        assert_eq!(lines.len(), 28);
        assert_eq!(lines[0]["mark"], 1);
        assert_eq!(field(&self.run("m4", &numbers, flags), "code"), field(&lines, "code"));
    }

    /// The object file's sections are as the header says, and it calls nothing outside itself.
    fn takes_what_it_states(&self, most_code: usize) {
        let line = "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -O2 -fdata-sections -c c/sidewire.c -o m4.o
            arm-none-eabi-nm -u m4.o; arm-none-eabi-size -A m4.o; cat c/sidewire.h";
        let report = self.scratch.shell(line).ok().out;
        let after = |name: &str| -> usize {
            report
                .split_whitespace()
                .skip_while(|word| *word != name)
                .nth(1)
                .unwrap()
                .parse()
                .unwrap()
        };
        assert!(report.starts_with("m4.o"), "{report}");
        assert_eq!(after(".rodata.model"), after("SIDEWIRE_FLASH_BYTES"));
        assert_eq!(after(".bss.memory"), after("SIDEWIRE_RAM_BYTES"));
        assert!(after(".text") <= most_code, "{}", after(".text"));
    }
}

#[test]
fn a_table_gives_the_edges_codes_and_accuracy_on_an_m4_and_an_m0() {
    if !has(TOOLS) {
        return;
    }
    let scratch = Scratch::new();
    scratch.ok(&format!("train train.csv {LANDSAT} --effort 0.15 --edge-size 16KiB --out model"));
    let exported = Exported::new(scratch, "--offline");
    let samples = exported.samples("test.csv");
    let lines = exported.matches_the_edge("test.csv", &samples, "");
    let codes = field(&lines, "code");
    assert_eq!(field(&exported.run("m0", &samples, ""), "code"), codes);
    exported.survives_any_number(&samples, "");
    exported.takes_what_it_states(6 << 10);
    // The assembly leaves enough registers for a debug build, and is right in one for size.
    let width = exported.bundle.manifest().x.width();
    for level in ["-O0", "-Os"] {
        assert_eq!(field(&exported.run("m4", &samples[..50 * width], level), "code"), codes[..50]);
    }

    let Exported { scratch, bundle } = &exported;
    let manifest = bundle.manifest();
    let decoder = Decoder::new(bundle, &Runtime::TRACT).unwrap();
    let records = Table::read(&scratch.path("test.csv"), &ReadOptions::default()).unwrap().records;
    let tables = decoder.side_tables(&manifest.side.encode_all(&records).unwrap()).unwrap();
    let bytes: Vec<u8> =
        codes.iter().map(|code| u8::from_str_radix(&code[..2], 16).unwrap()).collect();
    let rung = manifest.quantiser.within(1).unwrap();
    let received = bytes.chunks(1).map(|byte| manifest.quantiser.code(byte, rung).unwrap());
    let posteriors =
        decoder.decode(&received.zip(tables.iter().map(Some)).collect::<Vec<_>>()).unwrap();
    let answers = posteriors.iter().map(|each| &manifest.labels.values()[each.best().0]);
    let right = answers.zip(field(&scratch.rows(2000), "cover")).filter(|(a, b)| *a == b).count();
    let scores = scratch.ok("eval model test.csv --json").json();
    assert!(
        (right as f64 / 2000.0 - scores["rungs"][1]["accuracy"].as_f64().unwrap()).abs() <= 0.002
    );

    let offline = exported.offline_answers(&lines, r#""%s", answer.label"#);
    assert!(
        share_equal(&offline, &field(&exported.answers_without_side("test.csv"), "label")) >= 0.99
    );
}

#[test]
fn every_objective_and_width_of_feature_gives_the_edges_codes() {
    if !has(TOOLS) {
        return;
    }
    for flags in
        ["--code-bits 3 --bits 1", "--bits 3 --k 7", "--objective paper", "--objective conditional"]
    {
        let exported = Exported::trained(Scratch::new(), &format!("train.csv {LANDSAT} {flags}"));
        let has_rung =
            exported.scratch.read("c/sidewire.h").contains("#define SIDEWIRE_RUNG_BITS 3\n");
        assert_eq!(has_rung, flags.contains("--code-bits 3"));
        exported.scratch.write_samples("some.csv", 500);
        exported.matches_the_edge("some.csv", &exported.samples("some.csv"), "");
    }
}

/// Text that would end a comment or a string, start one, or continue a line.
const HOSTILE: [&str; 5] = ["*/ #error", "/* \"a\\", "two\nlines ??/", "größe %s", "*/ #ERROR!"];

#[test]
fn categories_sets_times_and_gaps_give_the_edges_codes_whatever_their_names() {
    if !has(TOOLS) {
        return;
    }
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(1);
    let mut row = |number: usize| {
        let items: Vec<&str> = ["p", "q", "r"].into_iter().filter(|_| rng.random()).collect();
        json!({
            HOSTILE[0]: number as f64 % 4.0 + rng.random::<f64>(),
            HOSTILE[1]: HOSTILE[number % 4],
            HOSTILE[2]: (!number.is_multiple_of(5)).then(|| rng.random::<f64>()),
            HOSTILE[3]: (!number.is_multiple_of(7)).then(|| ["oak", "ash"][number / 4 % 2]),
            HOSTILE[4]: items,
            "at": format!("2026-03-{:02}T{:02}:30:00Z", 2 + number % 7, number % 24),
            "y": HOSTILE[number % 4],
        })
    };
    let mut rows: Vec<Value> = (0..900).map(&mut row).collect();
    scratch.write_lines("rows.jsonl", rows.drain(300..));
    rows[1][HOSTILE[0]] = Value::Null;
    rows[2][HOSTILE[0]] = 9999.into();
    rows[3][HOSTILE[1]] = "unseen".into();
    scratch.write_lines("new.jsonl", &rows);
    let exported = Exported::trained(scratch, "rows.jsonl --x [!y]* --label y --effort 0.5");

    let samples = exported.samples("new.jsonl");
    let lines = exported.matches_the_edge("new.jsonl", &samples, "");
    assert_eq!(field(&lines[..5], "mark"), ["0", "1", "2", "2", "0"]);
    exported.survives_any_number(&samples, "");

    exported.takes_what_it_states(6 << 10);

    // The device can make the first sample's tokens and time for itself.
    let printed = exported.call(
        r#"float clock[11];
        sidewire_clock(0.5f, 0, clock);
        for (int at = 0; at < 11; at++) std::printf("%d %g\n", SIDEWIRE_X_AT + at, clock[at]);
        std::printf("%d %g\n", SIDEWIRE_X_A, sidewire_token(SIDEWIRE_X_A, "*/ #error"));
        std::printf("%d %g\n", SIDEWIRE_X_GR_E_S, sidewire_token(SIDEWIRE_X_GR_E_S, ""));
        return sidewire_token(SIDEWIRE_X_A, "oak") != 0;"#,
    );
    assert_eq!(printed.lines().count(), 13);
    for (input, number) in printed.lines().map(|line| line.split_once(' ').unwrap()) {
        let expected = samples[input.parse::<usize>().unwrap()];
        assert!((number.parse::<f32>().unwrap() - expected).abs() < 1e-5, "{input}: {number}");
    }

    let labels = exported.offline_answers(&lines, r#""%s", answer.label"#);
    assert!(
        share_equal(&labels, &field(&exported.answers_without_side("new.jsonl"), "label")) >= 0.99
    );
}

/// Three channels, whose frequency and level follow `y`.
fn readings(count: usize, rng: &mut StdRng) -> Vec<Value> {
    let reading = |at: usize| {
        let y = (at / 600 % 3) as f32;
        let wave = (at as f32 * (0.3 + 0.4 * y)).sin();
        let [a, b, c] = [wave, 500.0 + y + wave, at as f32 % 150.0]
            .map(|mean| mean + rng.random_range(-0.3..0.3));
        json!({ "a": a, "b": b, "c": c, "y": y + at as f32 % 600.0 / 600.0, "state": format!("s{y}") })
    };
    (0..count).map(reading).collect()
}

#[test]
fn a_ring_buffer_cuts_the_edges_windows() {
    if !has(TOOLS) {
        return;
    }
    // They cover several frames, a padded frame, a hop longer than the window, and a trend.
    for flags in ["--window 150 --hop 25 --label state", "--window 21 --hop 30 --target y"] {
        let scratch = Scratch::new();
        let rng = &mut StdRng::seed_from_u64(1);
        scratch.write_lines("rows.jsonl", readings(18_000, rng));
        let new = readings(9000, rng);
        scratch.write_lines("new.jsonl", &new);
        let exported = Exported::trained(scratch, &format!("rows.jsonl --x a,b,c {flags}"));

        let channels = new.iter().flat_map(|reading| ["a", "b", "c"].map(|name| &reading[name]));
        let numbers: Vec<f32> = channels.map(|number| number.as_f64().unwrap() as f32).collect();
        let lines = exported.matches_the_edge("new.jsonl", &numbers, "-DREADINGS");
        if flags.contains("--target") {
            let offline = exported.offline_answers(
                &lines,
                r#""[%g, %g, %g]", answer.value, answer.low, answer.high"#,
            );
            let agrees = |(found, line): &(&String, Value)| {
                let found: [f64; 3] = serde_json::from_str(found).unwrap();
                let expected = ["value", "low", "high"].map(|name| line[name].as_f64().unwrap());
                found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.01)
            };
            let agreeing =
                offline.iter().zip(exported.answers_without_side("new.jsonl")).filter(agrees);
            assert!(agreeing.count() as f64 >= 0.99 * lines.len() as f64);
        }
        exported.survives_any_number(&numbers, "");
        exported.takes_what_it_states(12 << 10);
    }
}

#[test]
fn an_array_of_time_and_channels_gives_the_edges_codes_whole_or_by_readings() {
    if !has(TOOLS) {
        return;
    }
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(1);
    // Only the place of the bump tells the gestures apart, so the time course is kept.
    let mut gesture = |number: usize| {
        let reading = |time: usize| {
            [f32::from(time / 10 == number % 3), 0.0].map(|mean| mean + rng.random_range(-0.2..0.2))
        };
        json!({ "wrist": (0..30).map(reading).collect::<Vec<_>>(), "y": format!("g{}", number % 3) })
    };
    scratch.write_lines("rows.jsonl", (0..600).map(&mut gesture));
    scratch.write_lines("new.jsonl", (0..300).map(&mut gesture));
    let exported = Exported::trained(scratch, "rows.jsonl --x wrist --label y");
    assert!(exported.scratch.read("c/sidewire.c").contains("follow_course("));
    for flags in ["", "-DREADINGS"] {
        exported.matches_the_edge("new.jsonl", &exported.samples("new.jsonl"), flags);
    }
}

#[test]
fn a_sound_gives_the_edges_codes_whole_or_in_pieces_and_with_any_offset() {
    if !has(TOOLS) {
        return;
    }
    let scratch = Scratch::new();
    for (name, numbers) in [("sounds.csv", 0..90), ("new.csv", 90..290)] {
        scratch.write_whistles(name, numbers);
        let text = scratch.read(name);
        let wind = |(row, line): (usize, &str)| {
            if row == 0 { format!("{line},wind") } else { format!("{line},{}.5", row % 7) }
        };
        scratch.write_lines(name, text.lines().enumerate().map(wind));
    }
    let exported = Exported::trained(scratch, "sounds.csv --x clip,wind --label kind");
    let samples = exported.samples("new.csv");
    exported.matches_the_edge("new.csv", &samples, "");
    exported.survives_any_number(&samples, "");
    exported.survives_any_number(&samples, "-DPIECES");
    exported.takes_what_it_states(12 << 10);

    // Whole numbers are PCM, and a gap is silence.
    let gappy = |number: usize| {
        let present =
            |(at, level): (usize, i16)| (at >= 100 && at % 50 != 0).then_some(level / 2 + 900);
        let mut clip: Vec<Option<i16>> =
            whistle(number).into_iter().enumerate().map(present).collect();
        clip.resize(4000, None);
        clip
    };
    let clips: Vec<Vec<Option<i16>>> = (90..290).map(gappy).collect();
    exported
        .scratch
        .write_lines("gaps.jsonl", clips.iter().map(|clip| json!({ "clip": clip, "wind": 2.5 })));
    let as_numbers = |clip: &Vec<Option<i16>>| {
        Vec::from_iter(clip.iter().map(|level| level.map_or(f32::NAN, f32::from)).chain([2.5]))
    };
    exported.matches_the_edge(
        "gaps.jsonl",
        &clips.iter().flat_map(as_numbers).collect::<Vec<_>>(),
        "",
    );

    // A microphone's offset is in what is heard, and not in the silence that follows.
    let mut offset = samples;
    for sample in offset.chunks_mut(exported.bundle.manifest().x.width()) {
        let (_wind, clip) = sample.split_last_mut().unwrap();
        let heard = clip.iter().rposition(|&level| level != 0.0).unwrap();
        clip[..=heard].iter_mut().for_each(|level| *level += 0.25);
    }
    let lines = exported.matches_the_edge("new.csv", &offset, "-DPIECES");

    let pcm = whistle(90).iter().map(i16::to_string).collect::<Vec<_>>().join(",");
    let first_byte = exported.call(&format!(
        r#"static const int16_t pcm[] = {{{pcm}}};
        const float wind = 1.5f;
        uint8_t code[SIDEWIRE_CODE_BYTES];
        sidewire_hear_pcm(pcm, sizeof pcm / sizeof *pcm);
        sidewire_encode_heard(&wind, code);
        std::printf("%02x", code[0]);"#
    ));
    assert_eq!(first_byte, field(&lines, "code")[0][..2]);
}

#[test]
fn the_self_test_fails_on_a_wrong_build() {
    if !has(TOOLS) {
        return;
    }
    let Exported { scratch, .. } = Exported::new(Scratch::with_bundles(), "");
    scratch.write(
        "main.c",
        "#include \"sidewire.h\"\nint main(void) { return sidewire_self_test(); }\n",
    );
    let wrong_cases =
        || scratch.shell("cc -O3 -ffast-math -Ic c/*.c main.c -o main; ./main || echo $?").ok().out;
    assert_eq!(wrong_cases(), "");
    scratch.write("c/sidewire.c", scratch.read("c/sidewire.c").replacen("RELU", "LINEAR", 1));
    assert_ne!(wrong_cases(), "");
}

#[test]
fn a_code_that_is_not_quantised_has_the_edges_features() {
    if !has(TOOLS) {
        return;
    }
    let scratch = Scratch::new();
    scratch.ok(&format!("train train.csv {LANDSAT} {QUICK} --bits 32 --k 3 --out model"));
    let exported = Exported::new(scratch, "");
    let samples = exported.samples("test.csv");
    let codes = hex::decode(field(&exported.run("host", &samples, ""), "code").concat()).unwrap();
    let found = codes.chunks(4).map(|bytes| f32::from_be_bytes(bytes.try_into().unwrap()).into());
    let encoder = Encoder::new(&exported.bundle, &Runtime::TRACT).unwrap();
    let expected = encoder.features(&samples).unwrap().into_iter().map(f64::from);
    assert_near(&found.collect::<Vec<_>>(), &expected.collect::<Vec<_>>(), 1e-4);
}

#[test]
fn two_models_link_into_one_sketch() {
    if !has(TOOLS) {
        return;
    }
    let scratch = Scratch::with_bundles();
    scratch.ok("export model --c c --name soil");
    scratch.ok("export other --c c --name Crop2");
    scratch.write(
        "main.cpp",
        "#include <cstdio>\n#include \"Crop2.h\"\nconst int HEX = 16;\nvoid delay(int) {}
        struct { void begin(int) {} void println(const char *line) { puts(line); } void println(int, int) {} } Serial;
        #include \"examples/soil_example/soil_example.ino\"
        int main() { setup(); loop(); return Crop2_self_test(); }\n",
    );
    let run = scratch
        .shell("cc -c c/*.c; c++ -Wall -Wextra -Werror -Ic main.cpp *.o -o main; ./main")
        .ok();
    assert_eq!(run.out, "The self-test passed\n");
}

#[test]
fn what_cannot_be_exported_or_replaced_is_refused_by_name() {
    let scratch = Scratch::with_bundles();
    scratch.run("export model --c c --name 2fast").refused(&["--name is \"2fast\""]);
    scratch
        .run("export model --c c --offline --offline-bits 16")
        .refused(&["--offline-bits is 16"]);
    scratch
        .run(&format!("export {ROOT}/tests/fixtures/v1/model --c c"))
        .refused(&["earlier release"]);
    assert!(!scratch.path("c").exists());

    scratch.ok("export model --c c");
    scratch.ok("export other --c c");
    scratch.write("c/sidewire.c", "int mine;\n");
    scratch.run("export model --c c").refused(&["c/sidewire.c", "not replaced"]);
    assert!(scratch.read("c/sidewire.h").contains(&scratch.id("other")));

    fs::copy(scratch.path("other/layers.json"), scratch.path("model/layers.json")).unwrap();
    scratch.run("export model --c new").refused(&["layers.json", "missing or damaged"]);
    fs::remove_file(scratch.path("model/layers.json")).unwrap();
    scratch.ok("eval model test.csv");
}
