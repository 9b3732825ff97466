//! A file as people save it gives the clean file's result.

use crate::support::{QUICK, Scratch, edge, field, has};

const HEADER: &str = "id,at,depth,tree,y";

fn rows() -> Vec<String> {
    let row = |n: usize| {
        let depth = if n.is_multiple_of(11) { String::new() } else { format!("{}.25", n % 9) };
        format!(
            "{n:03},2024-02-13T09:{:02}:00Z,{depth},{},{}",
            n % 60,
            ["oak", "elm", "red fir"][n % 3],
            (n % 9 + n % 3) / 4
        )
    };
    (0..120).map(row).collect()
}

fn train(scratch: &Scratch, file: &str) -> serde_json::Value {
    scratch
        .ok(&format!("train {file} --x depth --side tree --label y --out model --json {QUICK}"))
        .json()
}

fn clean() -> (Scratch, String) {
    let (scratch, text) = (Scratch::new(), format!("{HEADER}\n{}\n", rows().join("\n")));
    scratch.write("clean.csv", &text);
    (scratch, text)
}

fn predict(scratch: &Scratch, file: &str) -> String {
    scratch.ok(&format!("predict model {file} --key id --time at --probabilities")).out
}

#[test]
fn every_spelling_of_a_csv_file_trains_and_predicts_alike() {
    let (scratch, text) = clean();
    let (figures, expected) =
        (train(&scratch, "clean.csv")["validation"].clone(), predict(&scratch, "clean.csv"));
    assert!(expected.contains("\"key\":\"007\",\"time\":\"2024-02-13T09:07:00Z\""));
    let each_line = |change: &dyn Fn(&str) -> String| {
        text.lines().map(|line| change(line) + "\n").collect::<String>()
    };
    let variants = [
        ("semicolons and decimal commas", text.replace(',', ";").replace(".25", ",25")),
        ("tabs", text.replace(',', "\t")),
        ("a byte-order mark and CRLF", format!("\u{feff}{}", text.replace('\n', "\r\n"))),
        ("a title", format!("Survey of 2024,,,,\n,,,,\n{text}")),
        ("blank rows", text.replace("\n01", "\n\n,,,,\n01")),
        (
            "reordered and extra columns",
            each_line(&|line| format!("x,{}", line.rsplit(',').collect::<Vec<_>>().join(","))),
        ),
        ("stray spaces", text.replace(',', " , ")),
        ("quotes", each_line(&|line| format!("\"{}\"", line.replace(',', "\",\"")))),
        ("quotes and CRLF", each_line(&|line| format!("\"{}\"\r", line.replace(',', "\",\"")))),
        ("letter case", text.replace(HEADER, "ID,At,Depth,TREE,Y").replacen("oak", "Oak", 3)),
        (
            "spellings of NA",
            text.replacen("Z,,", "Z,NA,", 3)
                .replacen("Z,,", "Z,#N/A,", 3)
                .replace("Z,,", "Z,null,"),
        ),
        ("labels as 1.0", text.replacen(",1\n", ",1.0\n", 5)),
        (
            "other dates",
            text.replacen("2024-02-13T", "13.02.2024 ", 50)
                .replace("2024-02-13T", "2/13/2024 ")
                .replace(":00Z", ""),
        ),
    ];
    for (name, variant) in &variants {
        scratch.write("variant.csv", variant);
        assert_eq!(predict(&scratch, "variant.csv"), expected, "{name}");
    }
    scratch.shell("gzip -k clean.csv; iconv -t UTF-16 clean.csv > wide.csv").ok();
    assert_eq!([predict(&scratch, "clean.csv.gz"), predict(&scratch, "wide.csv")], [&*expected; 2]);
    for (name, variant) in &variants {
        scratch.write("variant.csv", variant);
        assert_eq!(train(&scratch, "variant.csv")["validation"], figures, "{name}");
    }

    scratch.write("variant.csv", text.replace("2024-02-13T", "01/02/2024 ").replace(":00Z", ""));
    scratch
        .run("predict model variant.csv --time at")
        .refused(&["row 2, column \"at\"", "--date-order"]);
    assert!(predict(&scratch, "variant.csv --date-order dmy").contains("2024-02-01T09:07"));
}

#[test]
fn side_rows_in_a_local_spelling_reach_the_cloud_as_the_same_numbers() {
    let (scratch, text) = clean();
    scratch.ok(&format!("train clean.csv --x tree --side depth --label y --out model {QUICK}"));
    scratch.write("local.csv", text.replace(',', ";").replace(".25", ",25"));
    let cloud = scratch.cloud("");
    scratch.ok(&format!("side local.csv --key id --cloud {}", cloud.url));
    let served = scratch.ok(&edge(&cloud.url, "--input local.csv --key id")).lines();
    assert_eq!(
        field(&served, "label"),
        field(&scratch.ok("predict model clean.csv").lines(), "label")
    );

    scratch.write("seven.csv", "id,tree\n7,oak\n007,oak\n");
    assert_eq!(
        field(&scratch.ok(&edge(&cloud.url, "--input seven.csv --key id")).lines(), "basis"),
        ["side_missing", "both"]
    );
}

#[test]
fn pandas_polars_and_numpy_files_predict_alike() {
    if !has("python3 -c 'import pandas, polars, pyarrow'") {
        return;
    }
    let (scratch, _) = clean();
    train(&scratch, "clean.csv");
    let script = "
import json, numpy as np, pandas as pd, polars as pl
table = pd.read_csv('clean.csv', dtype={'id': str, 'tree': 'category'}, parse_dates=['at'])
table.to_parquet('out/pandas.parquet')
table.astype({'at': 'datetime64[ns, UTC]'}).to_parquet('out/nanoseconds.parquet', compression='gzip')
table.to_json('out/pandas.jsonl', orient='records', lines=True, date_format='iso')
table.to_csv('out/pandas.csv')
rows = table.assign(note='\"NaN').astype({'at': str}).to_dict('records')
open('out/python.jsonl', 'w').writelines(json.dumps(row) + '\\n' for row in rows)
pl.from_pandas(table).write_parquet('out/polars.parquet')
for name, kind in [('half', 'f2'), ('single', 'f4'), ('big', '>f8')]:
    np.savez_compressed(f'out/{name}.npz', id=np.array(table.id, 'U'), tree=np.array(table.tree, 'S'),
        at=table['at'].dt.tz_localize(None).to_numpy(), depth=table.depth.to_numpy(kind))
";
    scratch.write("write.py", script);
    let files = scratch.shell("mkdir out; python3 write.py; ls out/*").ok().out;
    assert_eq!(files.lines().count(), 9);
    for file in files.lines() {
        assert_eq!(predict(&scratch, file), predict(&scratch, "clean.csv"), "{file}");
    }
}

#[test]
fn separate_logs_are_joined_by_key_and_time() {
    let scratch = Scratch::new();
    // The label is the state that was last logged for the key, and X says nothing.
    let state = |key: usize, time: usize| ["on", "off"][(key + time / 10) % 2];
    let samples =
        (0..400).map(|n| format!("k{},{},{},{}", n % 2, n / 2, n % 7, state(n % 2, n / 2)));
    let side =
        (0..40).rev().map(|n| format!("k{},{},{}", n % 2, n / 2 * 10, state(n % 2, n / 2 * 10)));
    scratch.write_lines("x.csv", std::iter::once("key,at,a,y".into()).chain(samples));
    scratch.write_lines("s.csv", std::iter::once("key,at,state".into()).chain(side));
    let join = "--side-data s.csv --key key --time at";
    scratch.ok(&format!("train x.csv --x a --side state --label y --out model {join} {QUICK}"));
    let scores = scratch.ok(&format!("eval model x.csv --json {join}")).json();
    assert_eq!((&scores["side_only"], &scores["samples"]), (&1.0.into(), &400.into()));
    assert_eq!(
        scratch.ok(&format!("eval model x.csv --json {join} --side-max-age 4s")).json()["samples"],
        200
    );
}
