//! Windows, images, sets and backbones, from a file to the cloud's answer.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::support::{QUICK, Scratch, edge, field, has};

/// Trains on `data`, and checks the accuracy at 1 byte and the graphs.
#[track_caller]
fn learns(scratch: &Scratch, data: &str, flags: &str) {
    let trained =
        scratch.ok(&format!("train {data} --label y --out model --json {QUICK} {flags}")).json();
    assert!(
        trained["validation"]["rungs"][1]["accuracy"].as_f64() > Some(0.9),
        "{}",
        trained["validation"]
    );
    if has("python3 -c 'import onnx'") {
        scratch.shell("python3 -c \"import glob, onnx; [onnx.checker.check_model(path, True) for path in glob.glob('model/*.onnx')]\"").ok();
    }
}

#[test]
fn windows_are_cut_alike_from_a_long_table_and_from_a_live_stream() {
    // Two machines report in turn. Only the frequency tells the states apart.
    let (scratch, rng) = (Scratch::new(), &mut StdRng::seed_from_u64(1));
    let reading = |at: usize| {
        let fast = (at / 1280 + at) % 2 == 1;
        let angle = (at / 2) as f64 * if fast { 1.3 } else { 0.4 };
        json!({ "machine": at % 2, "a": angle.sin() + rng.random_range(-0.3..0.3), "b": angle.cos(), "y": fast })
    };
    let readings: Vec<Value> = (0..12_800).map(reading).collect();
    scratch.write_lines("readings.jsonl", &readings);
    learns(&scratch, "readings.jsonl", "--x a,b --key machine --window 32");

    let cloud = scratch.cloud("");
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --key machine --window 32 --hop 8"));
    readings[..80].iter().for_each(|reading| agent.send(reading));
    assert_eq!(field(&agent.lines(4), "label"), ["false", "true", "false", "true"]);
    assert_eq!(scratch.ok("predict model readings.jsonl --key machine").lines().len(), 400);
    scratch.write_lines("short.jsonl", &readings[..40]);
    for line in [
        "predict model".into(),
        edge(&cloud.url, "--spool short --input"),
        edge(&cloud.url, "--print-codes --input"),
    ] {
        scratch
            .run(&format!("{line} short.jsonl --key machine"))
            .refused(&["no series has the 32 readings"]);
    }
    scratch
        .run(&edge(&cloud.url, "--input - --window 16 --spool new"))
        .refused(&["expects --window 32, found 16"]);
}

/// Pictures of a horizontal or a vertical line. A label in `images.csv` also needs the column `lit`.
fn draw_lines(scratch: &Scratch) {
    let (rng, mut rows) = (&mut StdRng::seed_from_u64(1), vec!["id,picture,lit,y".to_owned()]);
    for n in 0..400 {
        let (place, name) =
            (rng.random_range(2..10), format!("pictures/{n}.{}", ["png", "jpg"][n / 2 % 2]));
        let pixel = |x, y| {
            image::Rgb([
                rng.random_range(0..40),
                if [x, y][n % 2] == place { 255 } else { 0 },
                90u8,
            ])
        };
        scratch.write(&name, "");
        image::RgbImage::from_fn(12, 12, pixel).save(scratch.path(&name)).unwrap();
        rows.push(format!("{n},{name},{},{}", n / 4 % 2, n % 2 + 2 * (n / 4 % 2)));
    }
    scratch.write_lines("images.csv", rows);
}

#[test]
fn image_files_serve_as_x_or_as_s_beside_a_column() {
    let scratch = Scratch::new();
    draw_lines(&scratch);
    learns(&scratch, "images.csv", "--x lit --side picture --effort 0.4");
    let cloud = scratch.cloud("");
    scratch.ok(&format!("side images.csv --key id --cloud {}", cloud.url));
    let served = scratch.ok(&edge(&cloud.url, "--input images.csv --key id")).lines();
    assert_eq!(
        field(&served, "label"),
        field(&scratch.ok("predict model images.csv").lines(), "label")
    );

    learns(&scratch, "images.csv", "--x picture,lit --effort 0.4");
    scratch.run("export model --c c").refused(&["\"picture\" is an image"]);
    learns(&scratch, "images.csv", "--x picture,lit --effort 0.4 --edge-size 16KiB");
    assert!(std::fs::metadata(scratch.path("model/edge.onnx")).unwrap().len() <= 16 << 10);
    scratch.write("pictures/1.png", "not a picture");
    scratch
        .run("predict model images.csv")
        .refused(&["row 3, column \"picture\"", "expected a PNG or JPEG image"]);
    scratch.write_lines("small.jsonl", [json!({ "picture": [[1, 2], [3, 4]], "lit": 0 })]);
    scratch.run("predict model small.jsonl").refused(&["expected shape [12, 12, 3], found [2, 2]"]);
}

#[test]
fn a_backbone_is_merged_into_the_edge_graph() {
    if !has("python3 -c 'import onnx'") {
        return;
    }
    let scratch = Scratch::new();
    draw_lines(&scratch);
    // The brightest mean of a column, for each channel.
    scratch.write(
        "export.py",
        "
import onnx, onnx.parser
for name, batch in [('net', 'N'), ('fixed', 1)]:
    onnx.save(onnx.parser.parse_model(f'''<ir_version: 8, opset_import: [\"\": 17]>
        net (float[{batch}, 3, 12, 12] x) => (float[{batch}, 3] y) {{
            columns = ReduceMean <axes = [2], keepdims = 0> (x)
            y = ReduceMax <axes = [2], keepdims = 0> (columns) }}'''), f'{name}.onnx')
",
    );
    scratch.shell("python3 export.py").ok();
    learns(&scratch, "images.csv", "--x picture --side lit --backbone net.onnx --effort 0.4");
    scratch.run("export model --c c").refused(&["\"picture\" passes through a backbone"]);
    std::fs::remove_file(scratch.path("net.onnx")).unwrap();
    assert!(
        scratch.ok("eval model images.csv --json").json()["rungs"][1]["accuracy"].as_f64()
            > Some(0.9)
    );
    let fixed =
        scratch.run("train images.csv --x picture --label y --out model --backbone fixed.onnx");
    fixed.refused(&["expected its input", "found shape [1, 3, 12, 12]"]);
}

#[test]
fn sets_of_items_train_and_show_their_signatures() {
    let (scratch, rng) = (Scratch::new(), &mut StdRng::seed_from_u64(1));
    let recipe = |n: usize| {
        let mut items: Vec<_> = (0..rng.random_range(2..6))
            .map(|_| format!("common {}", rng.random_range(0..50)))
            .collect();
        items.push(format!("{} {}", ["miso", "feta", "lime"][n % 3], n % 4));
        json!({ "items": items, "y": n % 3 })
    };
    scratch.write_lines("recipes.jsonl", (0..1500).map(recipe));
    learns(&scratch, "recipes.jsonl", "--x items --effort 0.5");
    scratch
        .ok("analyze recipes.jsonl --x items --y y --effort 0.1 --out out")
        .says(&["method: pic"]);
    let report = scratch.read("out/report.html");
    assert!(report.split_once("Signature items").unwrap().1.contains("miso"));
}
