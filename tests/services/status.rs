//! The status page, metrics and logs.

use crate::support::{Scratch, Server, edge, has};

#[test]
fn the_status_page_shows_devices_as_text_and_fits_a_phone() {
    let (scratch, name) = (Scratch::with_bundles(), "<script>attacked=1</script>");
    let cloud = scratch.loaded_cloud("");
    scratch
        .ok(&edge(&cloud.url, &format!("--input test.csv --key id --bytes 2 --device '{name}'")));
    scratch.ok(&format!("label test.csv --key id --label cover --cloud {}", cloud.url));
    assert_eq!(cloud.http("/?since=soon", None, None).0, 400);
    assert!(
        cloud.http("/v1/monitor?until=2020-01-01", None, None).1.starts_with("{\"samples\":0,")
    );
    assert!(!cloud.http("/metrics", None, None).1.contains("attacked"));
    if has("chromium --version") {
        let seen = scratch.browse(&cloud.http("/", None, None).1);
        assert_eq!((&seen["attacked"], &seen["overflow"]), (&false.into(), &false.into()));
        assert_eq!(seen["plots"], 4);
        for words in [
            name,
            "Accuracy on late labels",
            "Ready",
            "2000\t0\t0\t4000",
            "cotton crop",
            &scratch.id("model"),
        ] {
            assert!(seen["text"].as_str().unwrap().contains(words), "{words} is not in {seen}");
        }
    }
}

#[test]
fn both_sides_count_a_sample_and_can_log_json() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    let mut agent = Server::new(
        scratch.spawn(&edge(&cloud.url, "--input - --k 3 --metrics-listen 127.0.0.1:0")),
        "metrics are on ",
    );
    for side in [&cloud, &agent] {
        let page = side.http("/metrics", None, None).1;
        assert!(
            page.contains("results_total{basis=\"rejected\"} 0") && page.contains("{k=\"3\"} 0")
        );
    }
    agent.process.send(&scratch.rows(1)[0]);
    crate::support::until("it is acknowledged", || agent.metric("ack_seconds_count") == 1.0);
    for side in [&cloud, &agent] {
        let counted = [
            "results_total{basis=\"side_missing\"}",
            "rung_samples_total{k=\"3\"}",
            "payload_bytes_total",
        ];
        assert_eq!(counted.map(|name| side.metric(name)), [1.0, 1.0, 2.0]);
    }
    assert_eq!(cloud.metric("stream_seconds_count"), 1.0);

    let log = scratch.ok(&edge(&cloud.url, "--input test.csv --spool second --log-json")).log;
    let entries: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(entries.last().unwrap()["samples"], 2000);
}
