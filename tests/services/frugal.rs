//! What the gRPC stream does not send.

use std::{thread::sleep, time::Duration};

use crate::{
    radio::{minutes, write_timed},
    relay::{Harm, Relay},
    security::certify,
    support::{Scratch, edge, until},
};

fn bytes(relay: &Relay) -> usize {
    let state = relay.state();
    state.carried + state.returned
}

#[test]
fn nobody_pings_a_device_that_has_not_asked_and_one_that_lingers_keeps_its_connection() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("--keepalive 300ms --max-connection-age 2s");
    let relays = [0, 1].map(|_| Relay::new(&[cloud.address()]));
    let mut quiet = scratch.spawn(&edge(&relays[0].url, "--input - --linger 1ms"));
    quiet.send(&scratch.rows(1)[0]);
    quiet.lines(1);
    let before = bytes(&relays[0]);

    // By the time that this one has been renewed twice, the other would have been pinged and renewed.
    let _other = scratch.spawn(&edge(&relays[1].url, "--input - --spool second --device other"));
    until("the other is renewed", || relays[1].state().harms.len() > 2);
    assert_eq!((bytes(&relays[0]), relays[0].state().harms.len()), (before, 1));
}

#[test]
fn a_second_connection_resumes_its_tls_session() {
    let scratch = Scratch::with_bundles();
    certify(&scratch, "ca", &["cloud"]);
    let cloud = scratch.cloud("--tls-cert cloud.pem --tls-key cloud.key");
    let relay = Relay::new(&[cloud.address()]);
    let agent =
        scratch.spawn(&edge(&relay.url.replace("http", "https"), "--input - --tls-ca ca.pem"));
    let returned_by = |connections| {
        until("it connects", || agent.log().matches("connected, with").count() == connections);
        sleep(Duration::from_millis(100));
        relay.state().returned
    };
    let first = returned_by(1);
    relay.harm(Harm::Reset);
    let second = returned_by(2) - first;
    // The certificate and its signature are left out.
    assert!(second + 300 < first, "{first} and then {second}");
}

#[test]
fn regular_times_and_a_repeated_key_add_almost_nothing_to_short_codes() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    let relay = Relay::new(&[cloud.address()]);
    write_timed(&scratch, "rows.jsonl", "a room with a long name", &minutes(20_000));
    scratch
        .ok(&edge(&relay.url, "--input rows.jsonl --key id --time at --code-bits 4 --no-results"));
    assert!(bytes(&relay) < 20_000 * 7 / 10, "{}", bytes(&relay));
    assert_eq!(scratch.results(&cloud).last().unwrap()["key"], "a room with a long name");
}
