//! Missing values, units, thousands and paths.

use crate::{
    room::{self, predict},
    support::{QUICK, Scratch, edge, field},
};

fn train(scratch: &Scratch, flags: &str) -> crate::support::Outcome {
    scratch.run(&format!("train rows.csv --label state --out model --json {QUICK} {flags}"))
}

#[test]
fn named_missing_values_are_remembered_by_the_bundle_on_both_sides_of_the_link() {
    let scratch = Scratch::new();
    let blank = room::text().replace(",31,", ",,").replace(",12.5,", ",,");
    scratch.write("blank.csv", &blank);
    scratch.write(
        "rows.csv",
        room::text().replace(",31,", ",Unavailable,").replace(",12.5,", ",-200.0,"),
    );
    train(&scratch, "--x temp --side rh").refused(&["Unavailable", "--missing"]);
    train(&scratch, "--x temp --side rh --missing -200,unavailable").ok();
    let expected = predict(&scratch, "blank.csv").ok().lines();
    assert_eq!(predict(&scratch, "rows.csv").ok().lines(), expected);

    let cloud = scratch.cloud("");
    scratch.ok(&format!("side rows.csv --key time --cloud {}", cloud.url));
    let served = scratch.ok(&edge(&cloud.url, "--input rows.csv --key time")).lines();
    assert_eq!(field(&served, "label"), field(&expected, "label"));
    assert_eq!(field(&served, "suspect"), ["null"; 200]);
    // A program that knows no such list must refuse the bundle, not read -200 as a temperature.
    assert!(scratch.read("model/manifest.json").contains("\"format_version\": 2"));
}

#[test]
fn numbers_with_one_unit_are_numbers_and_with_several_are_refused() {
    let scratch = room::trained();
    let answers = |file| field(&predict(&scratch, file).ok().lines(), "confidence");
    let expected = answers("room.csv");
    scratch.write(
        "rows.csv",
        room::text().replace(".5,", ".5 °C,").replace(",cool", "%,cool").replace(",warm", "%,warm"),
    );
    predict(&scratch, "rows.csv").refused(&["unit \"°C\""]);
    train(&scratch, "--x temp,rh").ok();
    assert_eq!([answers("rows.csv"), answers("room.csv")], [&*expected; 2]);

    scratch.write("rows.csv", scratch.read("rows.csv").replacen("°C", "°F", 1));
    predict(&scratch, "rows.csv").refused(&["row 2", "°F"]);
    train(&scratch, "--x temp,rh").refused(&["several units"]);
    scratch.write_lines(
        "rows.csv",
        std::iter::once("network,state".into())
            .chain((0..60).map(|n| format!("{}G,{}", 3 + n % 3, n % 3))),
    );
    assert_eq!(
        train(&scratch, "--x network").says(&["read as categories"]).json()["columns"][0]["kind"],
        "category"
    );
}

#[test]
fn a_point_that_may_mark_thousands_is_asked_about() {
    let scratch = Scratch::new();
    let sigma = |table: &str, flags: &str| {
        scratch.write("table.csv", table);
        scratch.run(&format!("analyze table.csv --crosstab --json {flags}"))
    };
    let expected = sigma(",a,b\nx,1200,950\ny,800,2100\n", "").ok().json()["correlations"].clone();
    for delimiter in [";", ",", "\t"] {
        let table = ",a,b\nx,1.200,950\ny,800,2.100\n".replace(',', delimiter);
        sigma(&table, "").refused(&["\"1.200\"", "--decimal"]);
        assert_eq!(sigma(&table, "--decimal comma").ok().json()["correlations"], expected);
    }
    // A fixed number of decimals, and one cell that can only have a decimal point.
    sigma(",a,b\nx,1.200,3.500\ny,8.000,2.100\n", "").ok();
    sigma(";a;b\nx;1.200;950\ny;0.5;2.100\n", "").ok();
}

#[test]
fn paths_of_files_that_cannot_be_read_are_not_learnt_as_categories() {
    let scratch = Scratch::new();
    (0..4).for_each(|n| scratch.write(&format!("scans/{n}.xyz"), "?"));
    let rows = (0..40).map(|n| format!("scans/{0}.xyz,gone/{0}.tiff,{n}.tif,{0}", n % 4));
    scratch
        .write_lines("rows.csv", std::iter::once("there,gone,numbered,state".into()).chain(rows));
    for column in ["there", "gone", "numbered"] {
        train(&scratch, &format!("--x {column}")).refused(&["holds paths", "--categorical"]);
    }
    train(&scratch, "--x there --categorical there").ok();
}
