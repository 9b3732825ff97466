//! Credentials that are renewed, certificates as people make them, and other people's HTTP clients.

use serde_json::{Value, json};

use crate::{
    relay::{Harm, Relay},
    security::{certify, token},
    support::{Scratch, edge, has, shell_blocks, until},
};

#[test]
fn renewed_certificates_and_a_renewed_token_file_need_no_restart() {
    let scratch = Scratch::with_bundles();
    certify(&scratch, "ca", &["cloud"]);
    scratch.write("pump.token", token(&scratch, "pump", "send"));
    let cloud = scratch.cloud("--tls-cert cloud.pem --tls-key cloud.key --tokens tokens.toml");
    let relay = Relay::new(&[cloud.address()]);
    let url = relay.url.replace("http", "https");
    let mut agent = scratch.spawn(&edge(&url, "--input - --tls-ca ca.pem --token-file pump.token"));
    agent.logs("connected");

    scratch.write("cloud.key", "not there yet");
    cloud.process.logs("the old certificates stay in use");
    certify(&scratch, "ca", &["cloud"]);
    scratch.write("tokens.toml", "");
    scratch.write("pump.token", token(&scratch, "pump", "send"));
    relay.harm(Harm::Reset);
    until("it connects with the new ones", || agent.log().matches("connected, with").count() > 1);
    agent.send(&scratch.rows(1)[0]);
    assert_eq!(agent.lines(1).len(), 1);
}

#[test]
fn the_usual_openssl_mistakes_are_named_and_the_manuals_recipe_works() {
    if !has("openssl version") {
        return;
    }
    let scratch = Scratch::with_bundles();
    let recipe =
        shell_blocks("docs/security.md").concat().replace("DNS:cloud.example.com", "IP:127.0.0.1");
    scratch.shell(&recipe).ok();
    let mut cloud =
        scratch.cloud("--tls-cert cloud.pem --tls-key cloud.key --tls-client-ca ca.pem");
    let as_pump =
        "--input test.csv --device pump-1 --tls-ca ca.pem --tls-key pump-1.key --tls-cert";
    scratch.ok(&edge(&cloud.url, &format!("{as_pump} pump-1.pem")));
    cloud.process.stop().ok();

    let cloud = scratch.cloud("--tls-cert ca.pem --tls-key ca.key");
    scratch.run(&format!("results --cloud {} --tls-ca ca.pem", cloud.url)).says(&["CA:FALSE"]);

    // Since 3.2, OpenSSL writes version 3 even without extensions.
    let bare = "openssl x509 -req -in cloud.csr -CA ca.pem -CAkey ca.key -out bare.pem -text";
    scratch.shell(bare).ok();
    if scratch.read("bare.pem").contains("Version: 1") {
        scratch
            .run("cloud --model model --tls-cert bare.pem --tls-key cloud.key")
            .refused(&["-extfile"]);
    }
}

#[test]
fn every_rest_reply_is_json_and_a_packed_request_is_unpacked() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    let get = |path| serde_json::from_str::<Value>(&cloud.http(path, None, None).1).unwrap();
    assert_eq!(get("/v2/health/live"), json!({ "live": true }));
    assert_eq!(get("/v2/health/ready"), json!({ "ready": true }));
    assert_eq!(get("/v2/models/sidewire/ready"), json!({ "name": "sidewire", "ready": true }));
    assert_eq!(get("/v2/"), get("/v2"));
    if !has("curl --version") {
        return;
    }
    let post = |body: &str, encoding: &str| {
        let curl = format!(
            "curl -sS -H content-encoding:{encoding} --data-binary @- {}/v1/infer",
            cloud.url
        );
        scratch.shell(&format!("{body} | {curl}")).ok().json()
    };
    assert_eq!(post("echo '{\"code\": \"88\"}' | gzip", "gzip")["k"], 2);
    for (body, encoding, cause) in [
        ("head -c 5000000 /dev/zero", "identity", "4 MiB"),
        ("head -c 5000000 /dev/zero | gzip", "gzip", "4 MiB"),
        ("echo", "br", "gzip or deflate"),
    ] {
        assert!(post(body, encoding)["error"].as_str().unwrap().contains(cause), "{body}");
    }
}
