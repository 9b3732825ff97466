//! Bundles: their accuracy, their repeatability, and their graphs.

use crate::support::{LANDSAT, QUICK, Scratch, field, has};

#[test]
fn the_demo_beats_either_half_alone_with_two_bytes() {
    let found = Scratch::new().ok("demo --json --out demo").json();
    let figure = |name: &str| found[name].as_f64().unwrap();
    assert_eq!((figure("samples"), figure("bytes_per_sample")), (2000.0, 2.0));
    assert!(
        figure("accuracy") >= 0.895
            && figure("accuracy") > figure("x_only").max(figure("side_only")),
        "{found}"
    );
    assert!(figure("socket_bytes_per_sample") > 2.0 && figure("edge_size") > 1000.0);

    let [side, label, _, byte, _, raw] = &found["rows"].as_array().unwrap()[..] else {
        panic!("{found}")
    };
    let of = |row: &serde_json::Value, name: &str| row[name].as_f64().unwrap();
    assert!(
        of(side, "accuracy") < of(label, "accuracy")
            && of(label, "accuracy") < of(byte, "accuracy"),
        "{found}"
    );
    assert!(of(raw, "accuracy") - of(byte, "accuracy") < 0.02, "{found}");
    assert!(
        (1.0..1.5).contains(&of(byte, "lorawan_bytes")) && of(raw, "lorawan_bytes") > 10.0,
        "{found}"
    );
}

#[test]
fn one_seed_gives_one_bundle_on_any_number_of_threads() {
    let scratch = Scratch::with_bundles();
    scratch
        .shell(&format!(
            "set -f; RAYON_NUM_THREADS=1 sidewire train train.csv {LANDSAT} {QUICK} --out again"
        ))
        .ok();
    assert_eq!(scratch.id("again"), scratch.id("model"));
    assert_ne!(scratch.id("other"), scratch.id("model"));
}

#[test]
fn eval_counts_what_predict_prints_for_every_objective_and_any_width() {
    let scratch = Scratch::new();
    let truth = field(&scratch.rows(2000), "cover");
    for (flags, bytes) in [
        ("--side nir_* --bits 3", 2),
        ("--side nir_* --objective paper --bits 8", 5),
        ("--side nir_* --objective conditional", 3),
        ("--bits 1", 1),
        ("--objective paper --bits 32", 20),
    ] {
        scratch.ok(&format!(
            "train train.csv --x vis_* --label cover --k 5 --out model {QUICK} {flags}"
        ));
        let rung = &scratch.ok("eval model test.csv --json").json()["rungs"][4];
        let labels = field(&scratch.ok("predict model test.csv").lines(), "label");
        let right = labels.iter().zip(&truth).filter(|(label, truth)| label == truth).count()
            as f64
            / 2000.0;
        assert!(
            (rung["accuracy"].as_f64().unwrap() - right).abs() < 0.002
                && right > 0.7
                && rung["bytes"] == bytes,
            "{flags}: {rung}, {right}"
        );
    }
}

#[test]
fn a_few_hundred_rows_are_enough() {
    let scratch = Scratch::new();
    scratch.write_lines("few.csv", scratch.read("train.csv").lines().step_by(15));
    scratch.ok(&format!("train few.csv {LANDSAT} --out model"));
    let scores = scratch.ok("eval model test.csv --json").json();
    assert!(scores["rungs"][1]["accuracy"].as_f64() > Some(0.82), "{scores}");
}

#[test]
fn pythons_onnx_accepts_the_graphs_and_its_runtime_gives_the_same_answers() {
    if !has("python3 -c 'import onnx, onnxruntime'") {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("check.py", "
import glob, json, sys, numpy as np, onnx, onnxruntime, pandas
for path in glob.glob('model/*.onnx'):
    onnx.checker.check_model(path, full_check=True)
run = lambda name, **inputs: onnxruntime.InferenceSession(f'model/{name}.onnx').run(None, inputs)[0]
manifest, rows = json.load(open('model/manifest.json')), pandas.read_csv('test.csv')
x, side = (rows[[field['column'] for field in manifest[half]]].to_numpy('f4') for half in ['x', 'side'])
features = run('edge', x=x)
found = run('head', code=np.hstack([features, np.ones_like(features)]), table=run('side', side=side))
expected = [list(json.loads(line)['probabilities'].values()) for line in sys.stdin]
np.testing.assert_allclose(found, expected, atol=1e-4)
");
    for objective in ["refined", "conditional", "paper"] {
        scratch.ok(&format!(
            "train train.csv {LANDSAT} {QUICK} --bits 32 --objective {objective} --out model"
        ));
        scratch.shell("sidewire predict model test.csv --probabilities | python3 check.py").ok();
    }
}
