//! `analyze --method svd` against published tables and the `prince` package.

use serde_json::Value;

use crate::{
    HOSTILE,
    support::{Scratch, assert_near, has, numbers},
};

/// Snee, 1974.
const HAIR: &str = "hair,brown,blue,hazel,green\nblack,68,20,15,5\nbrown,119,84,54,29\nred,26,17,14,14\nblond,7,94,10,16\n";
/// Greenacre, 1984.
const SMOKING: &str = "staff,none,light,medium,heavy\nSM,4,2,3,2\nJM,4,3,7,4\nSE,25,10,12,4\nJE,18,24,33,13\nSC,10,6,7,2\n";

fn analyse(scratch: &Scratch, table: &str, flags: &str) -> Value {
    scratch.write("table.csv", table);
    scratch.ok(&format!("analyze table.csv --crosstab --json {flags}")).json()
}

fn all(categories: &Value, name: &str) -> Vec<f64> {
    categories.as_array().unwrap().iter().flat_map(|category| numbers(&category[name])).collect()
}

#[test]
fn published_tables_give_their_published_values() {
    let scratch = Scratch::new();
    assert_near(
        &numbers(&analyse(&scratch, SMOKING, "")["correlations"]),
        &[0.27342111, 0.10008587, 0.02033652],
        1e-6,
    );
    assert_near(
        &numbers(&analyse(&scratch, HAIR, "")["correlations"]),
        &[0.45691646, 0.14908593, 0.05097489],
        1e-6,
    );
    let first = analyse(&scratch, HAIR, "--dims 1");
    assert_near(&all(&first["x"], "standard"), &[-1.104277, -0.324463, -0.283473, 1.828229], 1e-6);
    assert_near(&[first["chi_squared"]["statistic"].as_f64().unwrap()], &[138.29], 0.005);
    assert_eq!(first["chi_squared"]["degrees_of_freedom"], 9.0);
}

#[test]
fn coordinates_contributions_and_cosines_agree_with_prince() {
    if !has("python3 -c 'import prince'") {
        return;
    }
    let scratch = Scratch::new();
    let found =
        analyse(&scratch, &format!("{SMOKING}nation,42,29,20,9\n"), "--supplementary nation");
    scratch.write(
        "peer.py",
        "
import json, pandas, prince
whole = pandas.read_csv('table.csv', index_col=0)
table = whole.drop('nation')
ca = prince.CA(n_components=3, engine='scipy').fit(table)
parts = [ca.row_coordinates(whole), ca.row_contributions_, ca.row_cosine_similarities(whole),
    ca.column_coordinates(table), ca.column_contributions_, ca.column_cosine_similarities(table)]
print(json.dumps([abs(part).to_numpy().ravel().tolist() for part in parts]))
",
    );
    let expected = scratch.shell("python3 peer.py").ok().json();
    let figures = ["x", "y"]
        .into_iter()
        .flat_map(|side| ["principal", "contribution", "cos2"].map(|name| all(&found[side], name)));
    for (at, ours) in figures.enumerate() {
        assert_near(
            &ours.iter().map(|value| value.abs()).collect::<Vec<_>>(),
            &numbers(&expected[at]),
            1e-9,
        );
    }
}

#[test]
fn the_full_rank_reconstitutes_the_table_and_saved_functions_place_new_rows() {
    let scratch = Scratch::new();
    let found = analyse(&scratch, HAIR, "--out out");
    let counts = |text: &str| {
        text.split([',', '\n']).filter_map(|cell| cell.parse().ok()).collect::<Vec<f64>>()
    };
    assert_near(&counts(&scratch.read("out/reconstitution.csv")), &counts(HAIR), 1e-9);

    scratch.write("new.csv", "hair\nblond\ngreen\n");
    let placed = scratch.ok("project out new.csv").says(&["\"green\" is unseen"]).lines();
    assert_near(&numbers(&placed[0]["principal"]), &numbers(&found["x"][3]["principal"]), 1e-6);
    assert_eq!(numbers(&placed[1]["principal"]), [0.0; 3]);
}

#[test]
fn degenerate_tables_get_a_message_and_never_a_nan() {
    let scratch = Scratch::new();
    let run = |table: &str, flags: &str| {
        scratch.write("table.csv", table);
        scratch.run(&format!("analyze table.csv --json --out out {flags}"))
    };
    run(&HAIR.replace(",7,", ",-7,"), "--crosstab").refused(&["row 5", "negative"]);
    run(HAIR, "--crosstab --dims 4").refused(&["rank", "at most 3"]);
    run("a,b\nu,p\nu,q\n", "--x a --y b").refused(&["\"a\" is constant"]);
    let totalled = run("a,b,n\nu,p,1\nu,q,1\nv,p,1\nv,q,1\n,,4\n", "--x a --y b")
        .ok()
        .says(&["neither X nor Y"]);
    assert!(numbers(&totalled.json()["correlations"]).is_empty());
    run("a,b\nu,p\nu,q\nu.,p\n", "--x a --y b").ok().says(&["\"u.\" occurs only once"]);
    let dropped = run(&format!("{HAIR}grey,0,0,0,0\n"), "--crosstab")
        .ok()
        .says(&["empty categories", "grey"]);
    assert_near(&numbers(&dropped.json()["correlations"]), &[0.45691646], 1e-6);
    for table in ["x,p,q\nu,10,20\nv,20,40\n", "x,p,q,r\nu,9,0,0\nv,0,9,0\nw,0,0,9\n"] {
        let written =
            run(table, "--crosstab").ok().out + &scratch.shell("cat out/*.csv out/*.html").ok().out;
        assert!(!written.contains("NaN") && !written.contains("null"), "{written}");
    }
}

#[test]
fn the_report_shows_categories_as_text() {
    let scratch = Scratch::new();
    analyse(&scratch, &HAIR.replace("black", HOSTILE[0]).replace("red", HOSTILE[1]), "--out out");
    assert!(scratch.read("out/x.csv").contains("\n'=1+1,"));
    if has("chromium --version") {
        let seen = scratch.browse(&scratch.read("out/report.html"));
        assert_eq!(
            (&seen["attacked"], &seen["overflow"], &seen["plots"]),
            (&false.into(), &false.into(), &2.into())
        );
        assert!(seen["text"].as_str().unwrap().contains("0.4569"));
    }
}
