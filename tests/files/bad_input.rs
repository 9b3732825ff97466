//! Bad input names its cause and its place, and leaves nothing half-written.

use crate::support::{LANDSAT, QUICK, Scratch, has};

#[test]
fn training_refuses_a_bad_file() {
    let scratch = Scratch::new();
    let good = "a,b,y\n1,2,p\n3,4,q\n5,6,p\n7,8,q\n";
    for (text, flags, words) in [
        (good, "--x a,bb", &["rows.csv", "no column \"bb\""][..]),
        (
            &good.replace("5,6", "5,n/a?"),
            "--x b",
            &["rows.csv, row 4, column \"b\"", "\"n/a?\" is not a number", "--categorical b"],
        ),
        (&good.replace("5,6", "\n5,inf").replace('\n', "\r\n"), "--x b", &["row 5, column \"b\""]),
        (good.replace("7,8", "\n7,inf").trim(), "--x b", &["row 6, column \"b\""]),
        (&good.replace("5,6", "5,inf").replace('\n', "\r"), "--x b", &["row 4, column \"b\""]),
        (&good.replace("5,6", "5,inf"), "--x b", &["row 4, column \"b\"", "infinite"]),
        (&good.replace("5,6,p", "5,6"), "--x b", &["row 4", "2 cells, and the header 3"]),
        (&good.replace("5,6", "5,\"1,234\""), "--x b", &["row 4", "--decimal"]),
        (&good.replace("5,6", "5,-6"), "--x a --weight b", &["row 4", "negative"]),
        (&good.replace(",q", ",p"), "--x a", &["only one class, \"p\""]),
        (&good.replace("8,q", "8,Q"), "--x a", &["--letter-case"]),
        (&good.replace("a,b", "a,a"), "--x a", &["several columns are named \"a\""]),
        ("", "--x a", &["rows.csv", "empty"]),
        ("a,b,y\n", "--x a", &["rows.csv", "empty"]),
        (good, "--x a --bits 9", &["1 to 8, or 32"]),
        (good, "--x a --validation 1.5", &["between 0 and 1"]),
        (good, "--x a --config rows.csv", &["rows.csv, line 1"]),
        (good, "--x a --backbone rows.csv", &["expected an ONNX model"]),
    ] {
        scratch.write("rows.csv", text);
        scratch.run(&format!("train rows.csv --label y --out model {flags}")).refused(words);
        assert!(!scratch.path("model").exists());
    }
}

#[test]
fn a_damaged_or_newer_bundle_is_refused_by_name() {
    let scratch = Scratch::with_bundles();
    let (manifest, graph) = (
        scratch.read("model/manifest.json"),
        std::fs::read(scratch.path("other/edge.onnx")).unwrap(),
    );
    for (file, bytes, cause) in [
        ("edge.onnx", graph, "its hash is not the manifest's"),
        ("manifest.json", manifest[..500].into(), "damaged"),
        (
            "manifest.json",
            manifest.replace("red soil", "blue soil").into(),
            "does not match its id",
        ),
        (
            "manifest.json",
            manifest.replace("\"format_version\": 1", "\"format_version\": 99").into(),
            "version 99 is newer",
        ),
    ] {
        scratch.copy("model", "broken");
        scratch.write(&format!("broken/{file}"), bytes);
        for line in [
            "inspect broken",
            "predict broken test.csv",
            "cloud --model broken --listen 127.0.0.1:0",
        ] {
            scratch.run(line).refused(&[&format!("broken/{file}"), cause]);
        }
    }
    scratch.run("predict model test.csv --k 17").refused(&["from 1 to 16"]);
}

#[test]
fn a_directory_that_is_not_ours_is_never_overwritten() {
    let scratch = Scratch::new();
    scratch.write("mine/manifest.json", "{}");
    for line in [
        format!("train train.csv {LANDSAT}"),
        format!("sweep train.csv --test test.csv {LANDSAT}"),
        "analyze train.csv --x vis_* --y cover".into(),
        "demo".into(),
    ] {
        scratch.run(&format!("{line} --out mine")).refused(&["mine", "Choose another --out"]);
    }
    assert_eq!(scratch.shell("cat mine/*; echo").out, "{}\n");
}

#[test]
fn input_past_a_limit_is_refused_within_a_cap_on_memory_and_time() {
    let scratch = Scratch::new();
    let capped = |line: &str| {
        scratch.shell(&format!("set -f; ulimit -d 1000000 -t 20; sidewire {line} --out model"))
    };
    scratch.write_lines(
        "classes.csv",
        std::iter::once("a,y".into()).chain((0..4097).map(|n| format!("1,c{n}"))),
    );
    scratch.write_lines("deep.jsonl", [format!("{{\"a\":{}", "[".repeat(100_000))]);
    scratch.shell("head -c 40M /dev/zero | tr '\\0' 1 | gzip -1 > long.jsonl.gz; echo a,y | gzip | cat - long.jsonl.gz > long.csv.gz").ok();
    scratch.shell("(echo a,y; yes 1,p | head -c 20M) | gzip -1 > bomb.csv.gz").ok();
    for (line, limit) in [
        ("classes.csv --k 257", "1 to 256"),
        ("classes.csv", "the limit is 4096"),
        ("deep.jsonl", "the limit of 32"),
        ("long.csv.gz", "the limit of 16 MiB"),
        ("long.jsonl.gz", "the limit of 16 MiB"),
        ("bomb.csv.gz --memory-limit 64MiB", "the memory limit of 64"),
    ] {
        capped(&format!("train {line} --x a --label y")).refused(&[limit]);
    }
    let device = format!("edge --model model --spool spool --device {}", "d".repeat(1025));
    scratch.run(&device).refused(&["1 KiB"]);

    if has("python3 -c 'import numpy'") {
        let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (10**12, 8)}";
        scratch.shell(&format!("python3 -c \"import zipfile, numpy; z = zipfile.ZipFile('bomb.npz', 'w'); f = z.open('a.npy', 'w'); numpy.lib.format.write_array_header_1_0(f, {header}); f.close(); z.close()\"")).ok();
        capped(&format!("train bomb.npz --x a --label y {QUICK}"))
            .refused(&["the memory limit of 4"]);
    }
}
