//! The manual's commands, run as they are written but for the port.

use crate::support::{ROOT, Scratch, field, free_port, has, shell_blocks};

/// Runs a page's commands in `scratch`, with little training, and gives what they print.
fn run_page(scratch: &Scratch, page: &str) -> String {
    let script = shell_blocks(page)
        .concat()
        .replace("7433", &free_port().to_string())
        .replace("--effort 0.1 ", "")
        .replace("sidewire train ", "sidewire train --effort 0.1 ")
        .replace("sidewire sweep ", "sidewire sweep --effort 0.1 ")
        .replace("sidewire analyze ", "sidewire analyze --effort 0.1 ");
    scratch.shell(&format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}")).ok().out
}

#[test]
fn the_page_on_numbers_runs() {
    let scratch = Scratch::new();
    let out = run_page(&scratch, "docs/numbers.md");
    assert!(out.contains("RMSE"), "{out}");
    assert_eq!(scratch.read("answers.jsonl").matches("\"high\":").count(), 2000);
}

#[test]
fn the_page_on_sound_runs() {
    if !has("sox --version") {
        return;
    }
    let scratch = Scratch::new();
    run_page(&scratch, "docs/sound.md");
    assert_eq!(scratch.read("answers.jsonl").matches("\"label\":\"whine\"").count(), 4);
}

#[test]
fn the_page_on_several_sensors_runs() {
    let scratch = Scratch::new();
    let out = run_page(&scratch, "docs/sensors.md");
    assert!(out.contains("adds least"), "{out}");
    for device in ["north.jsonl", "south.jsonl"] {
        assert_eq!(scratch.read(device).matches(r#""sensors":["green","red"]"#).count(), 2000);
    }
}

#[test]
fn the_tutorial_runs() {
    let scratch = Scratch::new();
    let out = run_page(&scratch, "docs/tutorial.md");
    assert!(
        out.contains("of the gain over S alone") && scratch.path("analysis/report.html").exists(),
        "{out}"
    );
    assert_eq!(scratch.read("answers.jsonl").matches("\"basis\":\"both\"").count(), 2000);
}

#[test]
fn the_microcontroller_page_runs() {
    if !has("cc --version") {
        return;
    }
    let out = run_page(&Scratch::new(), "docs/microcontrollers.md");
    assert!(out.contains("the first 4 bits are") && out.ends_with("the mark is 0\n"), "{out}");
}

#[test]
fn the_page_on_thin_links_runs() {
    if !has("cc --version && curl --version") {
        return;
    }
    let scratch = Scratch::new();
    let out = run_page(&scratch, "docs/thin-links.md");
    assert!(out.contains("s on the air") && out.contains("51 bytes, tag"), "{out}");
    // No later frame repeats the last, which may be among those that are lost.
    let answered = scratch.read("answers.jsonl").matches("\"basis\":\"both\"").count();
    assert!((1930..=2000).contains(&answered), "{answered}");
}

#[test]
fn curl_grpcurl_and_tritonclient_get_predicts_labels() {
    if !has(
        "curl --version && grpcurl -version && python3 -c 'import tritonclient.grpc, tritonclient.http'",
    ) {
        return;
    }
    let scratch = Scratch::with_bundles();
    let token = scratch.ok("token pump --rights send,side --tokens tokens.toml").out;
    let cloud = scratch.cloud("--tokens tokens.toml");
    scratch.ok(&format!("side test.csv --key id --cloud {} --token {token}", cloud.url));
    scratch.copy(format!("{ROOT}/docs/examples"), "docs/examples");
    let expected = field(&scratch.ok("predict model test.csv --bytes 2").lines(), "label");

    let blocks = shell_blocks("docs/protocol.md");
    let run = |block: &String| {
        scratch
            .shell(&format!(
                "export SIDEWIRE_TOKEN={token}{}",
                block.replace("127.0.0.1:7433", cloud.address())
            ))
            .ok()
            .out
    };
    let [_, curl, grpcurl, python] = &blocks.iter().map(run).collect::<Vec<_>>()[..] else {
        panic!("the page has other blocks")
    };
    assert!(curl.contains(&expected[0]) && curl.contains("both"), "{curl}");
    assert!(grpcurl.contains(&expected[0]) && grpcurl.contains("\"SERVING\""), "{grpcurl}");
    assert_eq!(python.lines().collect::<Vec<_>>(), [&expected[..]; 2].concat());
}

#[test]
fn the_page_on_mending_runs() {
    let out = run_page(&Scratch::new(), "docs/mending.md");
    assert!(out.contains("ALARM") && out.contains("accuracy went from"), "{out}");
}
