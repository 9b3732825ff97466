//! The manual's commands, run as they are written but for the port.

use crate::support::{ROOT, Scratch, field, free_port, has, shell_blocks};

#[test]
fn the_tutorial_runs() {
    let scratch = Scratch::new();
    let script =
        shell_blocks("docs/tutorial.md").concat().replace("7433", &free_port().to_string());
    let out = scratch
        .shell(&format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"))
        .ok()
        .out;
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
    let script = shell_blocks("docs/microcontrollers.md").concat();
    let out =
        Scratch::new().shell(&script.replace("--out model", "--effort 0.1 --out model")).ok().out;
    assert!(out.contains("the first 4 bits are") && out.ends_with("the mark is 0\n"), "{out}");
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
