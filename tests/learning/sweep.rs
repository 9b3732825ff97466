//! The sweep and its report.

use std::collections::BTreeSet;

use crate::{
    HOSTILE,
    support::{LANDSAT, QUICK, Scratch, has},
};

#[test]
fn an_interrupted_sweep_resumes_and_its_report_reads_on_a_phone() {
    let scratch = Scratch::new();
    for name in ["train.csv", "test.csv"] {
        scratch.write(
            name,
            scratch.read(name).replace("red soil", HOSTILE[0]).replace("cotton crop", HOSTILE[1]),
        );
    }
    let sweep = |out: &str| {
        format!(
            "sweep train.csv --test test.csv {LANDSAT} {QUICK} --ks 1,2,4 --bits 2,4 --out {out}"
        )
    };
    let mut interrupted = scratch.spawn(&sweep("out"));
    interrupted.logs("end_to_end-4-bits-seed-0: training");
    interrupted.kill();
    let resumed = scratch.ok(&sweep("out")).says(&["refined-4-bits-seed-0: kept"]);
    assert!(resumed.out.contains("Uploading all 72 bytes"), "{}", resumed.out);
    scratch.ok(&sweep("whole"));
    let results = scratch.read("out/results.csv");
    assert_eq!(results, scratch.read("whole/results.csv"));

    assert!(results.starts_with("method,seed,k,bits,bytes,socket_bytes,accuracy,"));
    let rows: Vec<Vec<&str>> =
        results.lines().skip(1).map(|row| row.split(',').collect()).collect();
    assert_eq!(
        (rows.len(), rows.iter().map(|row| row[0]).collect::<BTreeSet<_>>().len()),
        (5 * 6 + 4, 9)
    );
    scratch.ok(&format!("train train.csv {LANDSAT} {QUICK} --out model"));
    let deployed =
        scratch.ok("eval model test.csv --json").json()["rungs"][3]["accuracy"].to_string();
    let swept = rows.iter().find(|row| row[..5] == ["refined", "0", "4", "4", "2"]).unwrap();
    assert!(swept[6] == deployed && swept[5].parse::<f64>().unwrap() > 2.0, "{swept:?} {deployed}");

    if has("chromium --version") {
        let seen = scratch.browse(&scratch.read("out/report.html"));
        assert_eq!((&seen["attacked"], &seen["overflow"]), (&false.into(), &false.into()));
        assert_eq!((&seen["plots"], &seen["outside"]), (&4.into(), &0.into()));
        assert!(
            [HOSTILE[0], "Confusion matrix", "Uploading all"]
                .iter()
                .all(|words| seen["text"].as_str().unwrap().contains(words))
        );
    }
}

#[test]
fn the_report_says_when_s_does_not_help() {
    let scratch = Scratch::new();
    let rows = (0..600).map(|n| format!("{},{},{}", n % 5, n % 7, n % 5 > 1));
    scratch.write_lines("rows.csv", std::iter::once("x,s,y".into()).chain(rows));
    let flags = "--methods refined,x_only,side_only --k 2 --out out";
    let advice = scratch
        .ok(&format!("sweep rows.csv --test rows.csv --x x --side s --label y {flags} {QUICK}"))
        .out;
    assert!(advice.contains("S does not help here"), "{advice}");
}
