//! The sweep and its report.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    HOSTILE,
    support::{LANDSAT, QUICK, Scratch, has},
};

#[test]
fn a_sweep_says_what_a_day_on_a_link_costs() {
    let scratch = Scratch::new();
    let sweep = format!(
        "sweep train.csv --test test.csv {LANDSAT} {QUICK} --ks 1 --methods refined,label,raw --out out"
    );
    let said = scratch.ok(&format!("{sweep} --period 1m --link us915-dr0")).out;
    assert!(
        said.contains("X costs 28.0 times as much")
            && scratch.read("out/report.html").contains("On the link"),
        "{said}"
    );
    let costs = scratch.read("out/link.csv");
    let rows: Vec<Vec<&str>> = costs.lines().skip(1).map(|row| row.split(',').collect()).collect();
    // 14 codes in 24 bytes and 370.7 ms, and 18 labels of 3 bits.
    assert_eq!([rows[0][1], rows[0][3], rows[0][4], rows[0][5]], ["4.0", "102.9", "2469", "38.1"]);
    assert_eq!(
        [rows[1][0], rows[1][3], rows[2][0], rows[2][3]],
        ["label", "80.0", "raw", "2880.0"]
    );

    let hasty = scratch.ok(&format!("{sweep} --period 1m --link tcp --linger 0s")).says(&["kept"]);
    assert!(hasty.out.contains("does not pay"), "{}", hasty.out);
    scratch.run(&format!("{sweep} --period 1m --link eu868-dr9")).refused(&["eu868-dr6"]);
    scratch.run(&format!("{sweep} --period 0s --link 20")).refused(&["--period"]);
}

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
        (7 * 6 + 5 + 4, 12)
    );
    scratch.ok(&format!("train train.csv {LANDSAT} {QUICK} --out model"));
    let deployed =
        scratch.ok("eval model test.csv --json").json()["rungs"][3]["accuracy"].to_string();
    let swept = rows.iter().find(|row| row[..5] == ["refined", "0", "4", "4", "2"]).unwrap();
    assert!(swept[6] == deployed && swept[5].parse::<f64>().unwrap() > 2.0, "{swept:?} {deployed}");

    if has("chromium --version") {
        let seen = scratch.browse(&scratch.read("out/report.html"));
        assert_eq!((&seen["attacked"], &seen["overflow"]), (&false.into(), &false.into()));
        assert_eq!(seen["overlaps"], serde_json::json!([]));
        assert_eq!((&seen["plots"], &seen["outside"]), (&4.into(), &0.into()));
        assert!(
            [HOSTILE[0], "Confusion matrix", "Uploading all"]
                .iter()
                .all(|words| seen["text"].as_str().unwrap().contains(words))
        );
    }
}

#[test]
fn a_sweep_starts_at_one_bit_and_has_the_label_at_its_own_length() {
    let scratch = Scratch::new();
    let flags = "--methods refined,label --k 4 --out out";
    scratch.ok(&format!("sweep train.csv --test test.csv {LANDSAT} {QUICK} {flags}"));
    let results = scratch.read("out/results.csv");
    let lengths: Vec<&str> = results.lines().map(|row| row.rsplit(',').next().unwrap()).collect();
    assert_eq!(lengths, ["code_bits", "1", "2", "3", "4", "4", "8", "12", "16", "3"]);
    assert!(scratch.read("out/accuracy.svg").contains("payload bits a sample"));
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

#[test]
fn a_code_trained_with_s_beats_one_trained_without_on_every_seed() {
    // The label is the eighth that x1 is in, and a noisy sign of x2. Without S, two bits are best
    // spent on x1, but S knows that part already.
    let scratch = Scratch::new();
    let rng = &mut StdRng::seed_from_u64(1);
    for name in ["rows.csv", "new.csv"] {
        let row = |_| {
            let [known, hidden] = [(); 2].map(|()| rng.random_range(-1.0..1.0));
            let noisy_hidden = (hidden > 0.0) ^ rng.random_bool(0.1);
            format!("{known},{hidden},p{0},p{0}-{noisy_hidden}", (4.0 * (known + 1.0)) as u8)
        };
        scratch.write_lines(name, std::iter::once("x1,x2,s,y".into()).chain((0..3000).map(row)));
    }
    let flags = "--methods refined,side_blind --k 1 --bits 2 --seeds 0,1 --effort 0.4 --out out";
    scratch.ok(&format!("sweep rows.csv --test new.csv --x x* --side s --label y {flags} {QUICK}"));
    let results = scratch.read("out/results.csv");
    let accuracy = |start: &str| -> f64 {
        let row = results.lines().find(|row| row.starts_with(start)).unwrap();
        row.split(',').nth(6).unwrap().parse().unwrap()
    };
    for seed in 0..2 {
        let ours = accuracy(&format!("refined,{seed},"));
        assert!(ours > 0.85 && ours > accuracy(&format!("side_blind,{seed},")) + 0.1, "{results}");
    }
}

#[test]
fn a_trial_is_not_kept_once_an_image_or_the_program_has_changed() {
    let scratch = Scratch::new();
    let draw = |n: u8, level: u8| {
        image::GrayImage::from_pixel(4, 4, [level].into())
            .save(scratch.path(format!("{n}.png")))
            .unwrap();
    };
    (0..40).for_each(|n| draw(n, n % 2 * 200 + n));
    scratch.write_lines(
        "rows.csv",
        std::iter::once("path,y".into()).chain((0..40).map(|n| format!("{n}.png,{}", n % 2))),
    );
    let sweep = format!(
        "sweep rows.csv --test rows.csv --x path --label y --methods x_only --effort 0.01 --out out {QUICK}"
    );
    scratch.ok(&sweep);
    scratch.ok(&sweep).says(&["kept from an earlier run"]);
    draw(7, 0);
    scratch.ok(&sweep).says(&["x_only-seed-0: training"]);
    let rebuilt = format!("cp \"$(which sidewire)\" rebuilt; echo >> rebuilt; ./rebuilt {sweep}");
    scratch.shell(&rebuilt).ok().says(&["x_only-seed-0: training"]);
}
