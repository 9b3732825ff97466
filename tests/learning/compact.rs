//! Codes of a few bits, and extractors of a few kilobytes.

use std::fs;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::support::{LANDSAT, QUICK, Scratch, edge, field, has};

fn accuracy_at(scores: &Value, code_bits: u64) -> f64 {
    let rungs = scores["rungs"].as_array().unwrap();
    rungs.iter().find(|rung| rung["code_bits"] == code_bits).unwrap()["accuracy"].as_f64().unwrap()
}

/// Sixteen classes far apart, of which S tells the group of four.
fn write_clusters(scratch: &Scratch) {
    let rng = &mut StdRng::seed_from_u64(1);
    let centres: Vec<[f32; 6]> = (0..16).map(|_| rng.random()).collect();
    for name in ["rows.jsonl", "new.jsonl"] {
        let row = |number: usize| {
            let class = number % 16;
            let x = centres[class].map(|centre| centre + rng.random_range(-0.05..0.05));
            json!({ "x": x, "group": format!("g{}", class / 4), "y": format!("c{class}") })
        };
        scratch.write_lines(name, (0..1600).map(row));
    }
}

#[test]
fn a_code_as_long_as_what_s_leaves_open_tells_the_classes_apart() {
    let scratch = Scratch::new();
    write_clusters(&scratch);
    for (side, code_bits) in [("", 5), ("--side group", 2)] {
        let flags = format!("--x x --label y {side} --code-bits {code_bits} {QUICK} --effort 1");
        scratch.ok(&format!("train rows.jsonl {flags} --out model"));
        let scores = scratch.ok("eval model new.jsonl --json").json();
        assert!(accuracy_at(&scores, code_bits) > 0.97, "{scores}");
    }
}

#[test]
fn a_rung_in_bits_is_a_prefix_of_the_whole_code_and_is_served() {
    let scratch = Scratch::new();
    scratch.ok(&format!("train train.csv {LANDSAT} {QUICK} --code-bits 3 --bits 1 --out model"));
    let codes = |flags: &str| -> Vec<u32> {
        let lines =
            scratch.ok(&format!("edge --model model --input test.csv --print-codes {flags}"));
        let codes = field(&lines.lines(), "code");
        codes.iter().map(|code| u32::from_str_radix(code, 16).unwrap()).collect()
    };
    let prefixes: Vec<u32> = codes("").iter().map(|whole| whole >> 8 & 0b1110_0000).collect();
    assert_eq!(codes("--code-bits 3"), prefixes);

    let cloud = scratch.loaded_cloud("");
    let served = scratch.ok(&edge(&cloud.url, "--input test.csv --key id --code-bits 3")).lines();
    let predicted = scratch.ok("predict model test.csv --code-bits 3").lines();
    assert_eq!(field(&served, "label"), field(&predicted, "label"));
    assert_eq!(served[0]["k"], 3);

    // The symbol is chosen alike by both runtimes.
    let by_tract = codes("--code-bits 3 --runtime tract");
    assert!(by_tract.iter().zip(&prefixes).filter(|(a, b)| a != b).count() <= 2);
}

#[test]
fn a_length_that_no_rung_has_is_refused() {
    let scratch = Scratch::with_bundles();
    scratch.run("predict model test.csv --code-bits 3").refused(&["shortest rung has 4 bits"]);
    assert_eq!(scratch.ok("predict model test.csv --code-bits 11").lines()[0]["k"], 2);
    let train = |flags: &str| scratch.run(&format!("train train.csv {LANDSAT} --out new {flags}"));
    train("--code-bits 0").refused(&["--code-bits is 0"]);
    train("--code-bits 17").refused(&["--code-bits is 17", "--k"]);
    train("--code-bits 6 --bits 4").refused(&["--code-bits is 6", "--bits"]);
    train("--edge-size 8KiB --objective paper").refused(&["--objective refined"]);
    train("--edge-size 500").refused(&["--edge-size is 500 bytes", "the smallest f"]);
}

fn edge_size(scratch: &Scratch) -> u64 {
    fs::metadata(scratch.path("model/edge.onnx")).unwrap().len()
}

#[test]
fn the_graph_fills_its_budget_with_eight_bit_weights() {
    let scratch = Scratch::new();
    scratch.write("small.toml", "effort = 0.15\nnoise = 0.05\nvariation = 0\nbins = 4\nedge-size = \"6KiB\"\ncode-bits = 4\n");
    let trained = scratch
        .ok(&format!("train train.csv {LANDSAT} --config small.toml --out model --json"))
        .json();
    assert!((5 << 10..=6 << 10).contains(&edge_size(&scratch)), "{}", edge_size(&scratch));
    assert_eq!(trained["edge_size"], edge_size(&scratch));
    assert!(accuracy_at(&scratch.ok("eval model test.csv --json").json(), 4) > 0.85);

    if has("python3 -c 'import onnx'") {
        let script = "import onnx; model = onnx.load('model/edge.onnx'); onnx.checker.check_model(model, True); \
            print({t.data_type for t in model.graph.initializer if len(t.raw_data) > 600})";
        assert_eq!(scratch.shell(&format!("python3 -c \"{script}\"")).ok().out.trim(), "{3}");
    }
}

#[test]
fn the_budget_covers_the_front_end_and_the_convolutions_of_a_sound() {
    let scratch = Scratch::new();
    scratch.write_whistles("sounds.csv", 0..90);
    scratch.write_whistles("new.csv", 90..120);
    scratch
        .ok(&format!(
            "train sounds.csv --x clip --label kind --edge-size 20KiB --out model {QUICK}"
        ))
        .says(&["distilling"]);
    assert!(edge_size(&scratch) <= 20 << 10);
    assert!(accuracy_at(&scratch.ok("eval model new.csv --json").json(), 8) > 0.9);
}
