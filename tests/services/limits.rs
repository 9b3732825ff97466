//! The cloud at its limits, and with clients that misbehave.

use std::time::Duration;

use sidewire_proto::v1::{Basis, Batch, InferRequest, Open, PutSideRequest, Reply, SideRow};
use tokio::{task::JoinSet, time::timeout};
use tonic::Code;

use crate::{
    grpc::{Stream, batch, block_on, client, open},
    support::{Scratch, edge, until},
};

fn request() -> InferRequest {
    InferRequest { code: vec![0x88], ..InferRequest::default() }
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let scratch = Scratch::with_bundles();
    let (cloud, usual) = (scratch.cloud(""), open(&scratch, "pump"));
    block_on(async {
        let mut client = client(&cloud).await;
        let long =
            Stream::new(&mut client, Open { device: "d".repeat(1025), ..usual.clone() }).await;
        assert!(long.err().unwrap().message().contains("the limit is 1 KiB"));
        for (key, json, cause) in [
            ("k".repeat(1025), "{}".to_owned(), "the limit is 1 KiB"),
            ("k".to_owned(), " ".repeat(4 << 20), "the limit is: 4194304"),
            (
                "k".to_owned(),
                format!("{{\"a\":{}{}}}", "[".repeat(32), "]".repeat(32)),
                "the limit of 32",
            ),
        ] {
            let rows = vec![SideRow { key, time: None, json }];
            let status = client.put_side(PutSideRequest { rows }).await.unwrap_err();
            assert!(status.message().contains(cause), "{status}");
        }
        let mut stream = Stream::new(&mut client, usual.clone()).await.unwrap();
        let short =
            stream.ask(Batch { codes: vec![0], ..batch(0, 1) }).await.unwrap().answers.remove(0);
        assert!(short.bases().eq([Basis::Rejected]) && short.reason.contains("wrong code length"));
        assert_eq!(stream.ask(batch(0, 1)).await.unwrap_err().code(), Code::InvalidArgument);

        let mut stream = Stream::new(&mut client, usual).await.unwrap();
        let huge = stream.ask(Batch { codes: vec![0; 2 << 20], ..batch(1, 1) }).await.unwrap_err();
        assert!(huge.message().contains("the limit is 1 KiB"), "{huge}");
    });
}

#[test]
fn overload_and_a_clients_rate_get_resource_exhausted() {
    let scratch = Scratch::with_bundles();
    for (flag, limit) in [("--queue 16KiB", "queue"), ("--client-rate 5", "rate")] {
        let cloud = scratch.cloud(flag);
        let codes: Vec<Code> = block_on(async {
            let client = client(&cloud).await;
            let call = |mut client: sidewire_proto::v1::sidewire_client::SidewireClient<_>| async move {
                client.infer(request()).await.map_or_else(|status| status.code(), |_| Code::Ok)
            };
            (0..2000).map(|_| call(client.clone())).collect::<JoinSet<_>>().join_all().await
        });
        let count = |wanted| codes.iter().filter(|&&code| code == wanted).count();
        assert!(count(Code::Ok) > 0 && count(Code::ResourceExhausted) > 0);
        assert_eq!(count(Code::Ok) + count(Code::ResourceExhausted), 2000);
        assert_eq!(
            cloud.metric(&format!("refusals_total{{limit=\"{limit}\"}}")),
            count(Code::ResourceExhausted) as f64
        );
    }
}

#[test]
fn cancelled_calls_and_streams_leave_no_task_or_memory_behind() {
    let scratch = Scratch::with_bundles();
    let (cloud, usual) = (scratch.cloud(""), open(&scratch, "pump"));
    let baseline = cloud.metric("tasks");
    block_on(async {
        for round in 0..40 {
            let mut client = client(&cloud).await;
            let stream =
                Stream::new(&mut client, Open { epoch: round, ..usual.clone() }).await.unwrap();
            stream.send(batch(0, 2000)).await;
            for micros in 0..20 {
                timeout(Duration::from_micros(20 * micros), client.infer(request())).await.ok();
            }
        }
    });
    until("the baseline", || {
        cloud.metric("tasks") <= baseline
            && cloud.metric("streams") + cloud.metric("queue_bytes") == 0.0
    });
    assert_eq!(scratch.ok(&edge(&cloud.url, "--input test.csv")).lines().len(), 2000);
}

#[test]
fn a_client_that_stops_reading_is_no_longer_read_from() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    block_on(async {
        let deaf = Open { reply: Reply::Probabilities.into(), ..open(&scratch, "pump") };
        let stream = Stream::new(&mut client(&cloud).await, deaf).await.unwrap();
        let mut sent = 0;
        while timeout(Duration::from_secs(2), stream.send(batch(sent, 4096))).await.is_ok() {
            sent += 4096;
            assert!(sent < 2_000_000, "the cloud reads on, and its replies pile up");
        }
        assert!(cloud.metric("results_total") < sent as f64);
        assert_eq!(
            scratch.ok(&edge(&cloud.url, "--input test.csv --device fan")).lines().len(),
            2000
        );
    });
}

#[test]
fn a_devices_fifth_stream_ends_its_first_and_a_wrong_clock_is_reported() {
    let scratch = Scratch::with_bundles();
    let (cloud, usual) = (scratch.cloud(""), Open { time: 0, ..open(&scratch, "pump") });
    block_on(async {
        let (mut client, mut streams) = (client(&cloud).await, Vec::new());
        for _ in 0..5 {
            streams.push(Stream::new(&mut client, usual.clone()).await.unwrap());
        }
        assert_eq!(streams[0].down.message().await.unwrap_err().code(), Code::ResourceExhausted);
        assert_eq!(streams[1].ask(batch(0, 1)).await.unwrap().acknowledged, 1);
    });
    cloud.process.logs("the clock of the device \"pump\"");
}

#[test]
fn an_old_connection_is_renewed_without_loss() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("--max-connection-age 300ms");
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input -"));
    let (row, mut sent) = (&scratch.rows(1)[0], 0);
    until("three connections", || {
        agent.send(row);
        sent += 1;
        agent.log().matches("connected, with").count() >= 3
    });
    assert_eq!(agent.finish().ok().lines().len(), sent);
    assert_eq!(cloud.metric("results_total"), sent as f64);
}

#[test]
fn the_cache_stays_within_its_limit_under_a_simulated_fleet() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("--cache 64KiB");
    let report = scratch
        .ok(&format!(
            "bench --cloud {} --devices 20 --keys 2000 --batch 16 --duration 500ms",
            cloud.url
        ))
        .json();
    assert_eq!((&report["errors"], &report["without_side"]), (&0.into(), &0.into()));
    assert_eq!(Some(cloud.metric("results_total")), report["samples"].as_f64());
    assert!(cloud.metric("cache_evictions_total") > 0.0 && cloud.metric("cache_bytes") <= 65536.0);
}

#[test]
fn samples_that_linger_longer_than_a_connection_lasts_are_still_sent() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("--max-connection-age 300ms");
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --linger 1s"));
    agent.send(&scratch.rows(1)[0]);
    assert_eq!(agent.lines(1).len(), 1);
}

#[test]
fn idle_followers_hold_none_of_the_queue() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("--queue 2MiB");
    let follow = |number| {
        scratch.spawn(&format!("results --follow --device {number} --cloud {}", cloud.url))
    };
    let _followers: Vec<_> = (0..8).map(follow).collect();
    until("they are connected", || cloud.metric("connections") > 8.0);
    scratch.ok(&format!("side test.csv --key id --cloud {}", cloud.url));
    assert_eq!(cloud.metric("refusals_total") + cloud.metric("queue_bytes"), 0.0);
}

#[test]
fn side_rows_count_against_the_rate_and_all_arrive() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("--client-rate 500");
    scratch.ok(&format!("side test.csv --key id --cloud {} --ack-timeout 3s", cloud.url));
    assert_eq!(cloud.metric("side_rows_total"), 2000.0);
    assert!(cloud.metric("refusals_total{limit=\"rate\"}") > 0.0);
}
