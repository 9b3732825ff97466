//! `results --format`.

use std::fs::File;

use parquet::{
    file::reader::{FileReader, SerializedFileReader},
    record::Field,
};
use serde_json::{Value, json};

use crate::{
    radio::millis,
    support::{Scratch, edge, field},
};

const KEYS: [&str; 4] = ["=1+1", "007", "a,\"b\"\nc", "-5"];

/// Stores results with `KEYS` and then ordinary ones, saves them as `results`, and returns their lines.
fn export(scratch: &Scratch, format: &str, count: usize) -> Vec<Value> {
    let cloud = scratch.loaded_cloud("");
    let mut rows = scratch.rows(KEYS.len());
    rows.iter_mut().zip(KEYS).for_each(|(row, key)| row["id"] = json!(key));
    scratch.write_lines("odd.jsonl", rows);
    scratch.write_samples("rows.csv", count);
    for input in ["odd.jsonl", "rows.csv"] {
        scratch.ok(&edge(&cloud.url, &format!("--input {input} --key id --no-results")));
    }
    let results = format!("results --cloud {} --probabilities", cloud.url);
    scratch.shell(&format!("sidewire {results} --format {format} > results")).ok();
    scratch.ok(&results).lines()
}

#[test]
fn a_csv_file_has_every_field_of_the_lines_and_no_formula() {
    let scratch = Scratch::with_bundles();
    let lines = export(&scratch, "csv", 50);
    let mut file = csv::Reader::from_path(scratch.path("results")).unwrap();
    let names = file.headers().unwrap().clone();
    let rows: Vec<_> = file.records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 54);

    for (row, line) in rows.iter().zip(&lines) {
        assert!(line.as_object().unwrap().keys().all(|key| names.iter().any(|name| name == key)));
        for (name, cell) in names.iter().zip(row) {
            match &line[name] {
                Value::Null => assert_eq!(cell, "", "{name}"),
                Value::String(text) if text == "=1+1" => assert_eq!(cell, "'=1+1"),
                Value::String(text) => assert_eq!(cell, text),
                Value::Number(number) => assert_eq!(cell.parse().ok(), number.as_f64()),
                other => assert_eq!(&cell.parse::<Value>().unwrap(), other),
            }
        }
    }
}

#[test]
fn a_parquet_file_of_several_groups_keeps_text_and_types() {
    let scratch = Scratch::with_bundles();
    let lines = export(&scratch, "parquet", 80_000);
    assert_eq!(field(&lines[..KEYS.len()], "key"), KEYS);
    let file = SerializedFileReader::new(File::open(scratch.path("results")).unwrap()).unwrap();
    assert_eq!((file.num_row_groups(), file.metadata().file_metadata().num_rows()), (2, 80_004));

    for (row, line) in file.get_row_iter(None).unwrap().zip(&lines) {
        for (name, cell) in row.unwrap().get_column_iter() {
            match (name.as_str(), cell) {
                ("probabilities", Field::Str(json)) => {
                    assert_eq!(json.parse::<Value>().unwrap(), line[name])
                }
                ("time", cell) => assert_eq!(cell, &Field::TimestampMillis(millis(line))),
                (_, Field::Null) => assert!(line[name].is_null(), "{name}"),
                (_, Field::Str(text)) => assert_eq!(line[name], *text),
                (_, Field::ULong(count)) => assert_eq!(line[name], *count),
                (_, Field::Float(share)) => assert_eq!(line[name].as_f64().unwrap() as f32, *share),
                other => panic!("{other:?}"),
            }
        }
    }
}

#[test]
fn a_parquet_file_without_an_end_is_refused() {
    let endless = "results --cloud http://127.0.0.1:1 --format parquet --follow";
    Scratch::new().run(endless).refused(&["--limit"]);
}
