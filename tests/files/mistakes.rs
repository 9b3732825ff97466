//! Mistakes that get a warning, or a hint.

use crate::support::{QUICK, Scratch};

#[test]
fn training_warns_of_a_leaked_label_an_id_and_a_rare_class() {
    let scratch = Scratch::new();
    let rows = (0..100)
        .map(|n| format!("{n},u{n},{},{}", n % 7, if n == 0 { "rare" } else { ["p", "q"][n % 2] }));
    scratch.write_lines("rows.csv", std::iter::once("row,user,a,y".into()).chain(rows));
    let train =
        |x: &str| scratch.ok(&format!("train rows.csv --x {x} --label y --out model {QUICK}"));
    train("*").says(&[
        "the label \"y\" is among the inputs",
        "\"row\" looks like an id",
        "\"user\" looks like an id",
        "\"rare\" is very rare",
    ]);
    assert!(!train("a").log.contains("looks like an id"));

    scratch.write("new.csv", "a,y\n1,p\n2,novel\n");
    scratch.ok("eval model new.csv").says(&["never seen in training, such as \"novel\""]);
}

#[test]
fn a_mistyped_column_gets_the_nearest_name() {
    let outcome = Scratch::new().run("train train.csv --x vis_* --label covre --out model");
    outcome.refused(&["no column \"covre\". Did you mean \"cover\"?"]);
}

#[test]
fn unseen_categories_and_missing_values_work_with_one_warning() {
    let scratch = Scratch::new();
    let rows = (0..300).map(|n| {
        format!("{},{},{}", ["oak", "elm"][n % 2], if n % 3 == 0 { "" } else { "1.5" }, n % 3 == 0)
    });
    scratch.write_lines("rows.csv", std::iter::once("tree,size,y".into()).chain(rows));
    scratch.ok(&format!("train rows.csv --x tree,size --label y --out model {QUICK}"));
    scratch.write("new.csv", "tree,size\nash,NA\nfir,1.5\noak,\n");
    let outcome = scratch.ok("predict model new.csv");
    assert_eq!(crate::support::field(&outcome.lines(), "label"), ["true", "false", "true"]);
    assert_eq!(outcome.log.matches("unseen in training").count(), 1);
}
