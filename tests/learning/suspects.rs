//! Samples that are unlike the training rows are marked, wherever their answers go.

use crate::support::{QUICK, Scratch, edge, field};

const MARKS: [&str; 7] =
    ["null", "null", "missing", "out_of_range", "missing", "out_of_range", "null"];

#[test]
fn a_dead_sensor_is_marked_by_predict_the_edge_the_store_the_metrics_and_the_page() {
    let scratch = Scratch::new();
    let row = |n: usize| {
        let light = if n.is_multiple_of(9) { String::new() } else { (n % 13).to_string() };
        format!("{},{light},{},{}", 420 + n * 7 % 900, ["open", "shut"][n % 2], n * 7 % 900 > 400)
    };
    scratch.write_lines(
        "rows.csv",
        std::iter::once("co2,light,door,y".into()).chain((0..600).map(row)),
    );
    scratch.ok(&format!("train rows.csv --x co2,light,door --label y --out model {QUICK}"));
    scratch.write(
        "log.csv",
        "co2,light,door\n900,3,open\n900,,shut\n,3,open\n65535,3,open\n900,3,\n900,3,E17\n1500,3,open\n",
    );

    let cloud = scratch.cloud("");
    for command in [
        "predict model log.csv",
        "edge --model model --input log.csv --print-codes",
        &edge(&cloud.url, "--input log.csv"),
    ] {
        assert_eq!(field(&scratch.ok(command).lines(), "suspect"), MARKS, "{command}");
    }
    assert_eq!(field(&scratch.results(&cloud), "suspect"), MARKS);
    for mark in ["missing", "out_of_range"] {
        assert_eq!(cloud.metric(&format!("suspect_results_total{{suspect=\"{mark}\"}}")), 2.0);
    }
    assert!(cloud.http("/", None, None).1.contains("<b class=\"bad\">4</b>"));
}

#[test]
fn a_gap_or_a_spike_inside_a_window_is_marked() {
    let scratch = Scratch::new();
    let rows = (0..2000).map(|n| format!("{},{}", n % 7 * (1 + n / 100 % 2), n / 100 % 2));
    scratch.write_lines("rows.csv", std::iter::once("level,y".into()).chain(rows));
    scratch.ok(&format!("train rows.csv --x level --label y --window 10 --out model {QUICK}"));
    let reading = |n: usize| {
        [(13, "NA"), (25, "-999")].iter().find(|(at, _)| *at == n).map_or("3", |(_, cell)| cell)
    };
    scratch.write_lines("log.csv", std::iter::once("level").chain((0..30).map(reading)));
    assert_eq!(
        field(&scratch.ok("predict model log.csv").lines(), "suspect"),
        ["null", "missing", "out_of_range"]
    );
}

#[test]
fn ordinary_rows_are_not_marked() {
    let share = &Scratch::with_bundles().ok("eval model test.csv --json").json()["suspect"];
    assert!(share.as_f64().unwrap() <= 0.005, "{share}");
}
