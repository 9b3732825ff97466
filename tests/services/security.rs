//! Credentials, rights and TLS.

use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tonic::{Code, Request, client::Grpc};

use crate::{
    grpc::{block_on, channel},
    support::{Scratch, Server, edge, until},
};

/// Each RPC and route, and the rights that each let a caller in. Health needs none.
const DOORS: &[(&str, &str)] = &[
    ("/sidewire.v1.Sidewire/Stream", "send"),
    ("/sidewire.v1.Sidewire/Infer", "send"),
    ("/sidewire.v1.Sidewire/FetchEdgeHalf", "send"),
    ("/sidewire.v1.Sidewire/PutSide", "side"),
    ("/sidewire.v1.Sidewire/ListResults", "read"),
    ("/sidewire.v1.Sidewire/ListBundles", "send side read gateway label"),
    ("/inference.GRPCInferenceService/ModelInfer", "send"),
    ("/inference.GRPCInferenceService/ModelReady", "send side read gateway label"),
    ("/inference.GRPCInferenceService/ModelMetadata", "send side read gateway label"),
    ("/inference.GRPCInferenceService/ServerMetadata", "send side read gateway label"),
    ("/inference.GRPCInferenceService/ServerLive", ""),
    ("/inference.GRPCInferenceService/ServerReady", ""),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "send side read gateway label"),
    (
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "send side read gateway label",
    ),
    ("/grpc.health.v1.Health/Check", ""),
    ("/sidewire.v1.Feedback/PutLabels", "label"),
    ("/sidewire.v1.Feedback/ListKept", "read"),
    ("/sidewire.v1.Feedback/Monitor", "read"),
    ("/", "read"),
    ("/v1/monitor", "read"),
    ("/metrics", "read"),
    ("/v1/infer", "send"),
    ("/v1/frames", "send gateway"),
    ("/v1/things-stack", "gateway"),
    ("/v1/chirpstack", "gateway"),
    ("/v2", "send side read gateway label"),
    ("/v2/models/sidewire", "send side read gateway label"),
    ("/v2/models/sidewire/ready", "send side read gateway label"),
    ("/v2/models/sidewire/infer", "send"),
    ("/v2/models/sidewire/versions/sidewire", "send side read gateway label"),
    ("/v2/models/sidewire/versions/sidewire/ready", "send side read gateway label"),
    ("/v2/models/sidewire/versions/sidewire/infer", "send"),
    ("/v2/health/live", ""),
    ("/v2/health/ready", ""),
];

/// 401, 403, or 200 for a caller that got as far as the service.
fn knock(cloud: &Server, path: &str, token: Option<&str>) -> u16 {
    if !path.contains('.') {
        let is_post =
            path.ends_with("infer") || (path.starts_with("/v1/") && path != "/v1/monitor");
        let status = cloud.http(path, is_post.then_some("{}"), token).0;
        return if status == 400 { 200 } else { status };
    }
    block_on(async {
        let (mut grpc, mut request) =
            (Grpc::new(channel(cloud).await), Request::new(tokio_stream::once(())));
        if let Some(token) = token {
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        grpc.ready().await.unwrap();
        let reply = grpc.streaming(
            request,
            path.parse().unwrap(),
            tonic_prost::ProstCodec::<(), ()>::default(),
        );
        match reply.await.map_err(|status| status.code()) {
            Ok(_) | Err(Code::InvalidArgument) => 200,
            Err(Code::Unauthenticated) => 401,
            Err(Code::PermissionDenied) => 403,
            Err(other) => panic!("{path}: {other}"),
        }
    })
}

pub(crate) fn token(scratch: &Scratch, name: &str, rights: &str) -> String {
    scratch
        .ok(&format!("token {name} --rights {rights} --tokens tokens.toml"))
        .out
        .trim()
        .to_owned()
}

#[test]
fn everything_but_health_refuses_a_missing_wrong_or_under_privileged_token() {
    for file in prost_types::FileDescriptorSet::decode(sidewire_proto::DESCRIPTOR).unwrap().file {
        for (service, method) in file
            .service
            .iter()
            .flat_map(|service| service.method.iter().map(move |method| (service, method)))
        {
            let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
            assert!(DOORS.iter().any(|(door, _)| *door == path), "{path} is not in the table");
        }
    }
    let scratch = Scratch::with_bundles();
    let tokens = ["send", "side", "read", "gateway", "label"]
        .map(|right| (right, token(&scratch, right, right)));
    let mut cloud = scratch.cloud("--tokens tokens.toml --log debug --admin-listen 127.0.0.1:0");
    for &(path, rights) in DOORS {
        let stranger = if rights.is_empty() { 200 } else { 401 };
        assert_eq!(
            [None, Some("sw_wrong")].map(|token| knock(&cloud, path, token)),
            [stranger; 2],
            "{path}"
        );
        for (right, token) in &tokens {
            let expected = if rights.is_empty() || rights.contains(right) { 200 } else { 403 };
            assert_eq!(knock(&cloud, path, Some(token)), expected, "{path} with {right}");
        }
    }
    cloud.url = cloud.process.logs("probes are on ");
    assert_eq!(
        ["/v2/health/ready", "/metrics", "/"].map(|path| knock(&cloud, path, None)),
        [200, 401, 401]
    );

    let written = cloud.process.stop().ok().log + &scratch.read("tokens.toml");
    assert!(
        tokens.iter().all(|(_, token)| !written.contains(&token[3..]))
            && !written.contains("sw_wrong")
    );
}

#[test]
fn a_device_cannot_act_as_another_or_go_on_once_revoked() {
    let scratch = Scratch::with_bundles();
    let (pump, row) = (token(&scratch, "pump", "send"), &scratch.rows(1)[0]);
    scratch.write("pump.token", format!("\u{feff}{pump}\r\n"));
    let cloud = scratch.cloud("--tokens tokens.toml");
    let as_fan = scratch.run(&edge(
        &cloud.url,
        &format!("--input test.csv --token {pump} --device fan --spool fan --log debug"),
    ));
    assert!(!as_fan.refused(&["\"pump\" cannot act as the device \"fan\""]).log.contains(&pump));

    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --token-file pump.token"));
    agent.send(row);
    agent.lines(1);
    scratch.write("tokens.toml", "");
    until("the token is revoked", || knock(&cloud, "/v2", Some(&pump)) == 401);
    agent.send(row);
    assert_eq!(agent.finish().refused(&["a valid token"]).lines().len(), 1);
}

#[test]
fn a_token_works_only_while_it_can_be_read_in_its_file() {
    let scratch = Scratch::with_bundles();
    let kept = token(&scratch, "kept", "read");
    let only_kept = scratch.read("tokens.toml");
    let revoked = token(&scratch, "revoked", "read");
    scratch.write("tokens/1.toml", scratch.read("tokens.toml"));
    let cloud = scratch.cloud("--tokens tokens");
    let statuses = || [&kept, &revoked].map(|token| knock(&cloud, "/v2", Some(token)));
    assert_eq!(statuses(), [200, 200]);

    scratch.write("tokens/1.toml", format!("{only_kept}\n[[token"));
    until("the revocation holds, despite the mistake", || statuses() == [200, 401]);
    scratch.shell("rm -r tokens").ok();
    until("no token outlives the file", || statuses() == [401, 401]);
    scratch.write("tokens/2.toml", only_kept);
    until("it is read again", || statuses() == [200, 401]);
}

#[test]
fn listening_beyond_loopback_needs_authentication_or_a_flag() {
    let scratch = Scratch::with_bundles();
    for flag in ["--listen", "--admin-listen"] {
        scratch
            .run(&format!("cloud --model model {flag} 0.0.0.0:0"))
            .refused(&["--allow-unauthenticated"]);
    }
    let bad_store = scratch
        .run("cloud --model model --store http://:hunter2@127.0.0.1:1")
        .refused(&["--store must be"]);
    assert!(!bad_store.log.contains("hunter2"));
}

/// Writes `AUTHORITY.pem`, and `NAME.pem` and `NAME.key` for each name.
pub(crate) fn certify(scratch: &Scratch, authority: &str, names: &[&str]) {
    let named = |name: &str| {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let mut own = named(authority);
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
    scratch.write(&format!("{authority}.pem"), issuer.pem());
    for name in names {
        let key = KeyPair::generate().unwrap();
        scratch.write(&format!("{name}.pem"), named(name).signed_by(&key, &issuer).unwrap().pem());
        scratch.write(&format!("{name}.key"), key.serialize_pem());
    }
}

#[test]
fn mutual_tls_names_the_device_and_keeps_strangers_out() {
    let scratch = Scratch::with_bundles();
    certify(&scratch, "ca", &["cloud", "pump", "operator"]);
    certify(&scratch, "elsewhere", &["stranger"]);
    let mut cloud = scratch.cloud(
        "--tls-cert cloud.pem --tls-key cloud.key --tls-client-ca ca.pem --tls-operator operator \
         --admin-listen 127.0.0.1:0",
    );
    let of = |name: &str| format!("--tls-ca ca.pem --tls-cert {name}.pem --tls-key {name}.key");
    let results = |flags: &str| scratch.run(&format!("results --cloud {} {flags}", cloud.url));

    scratch.ok(&edge(&cloud.url, &format!("--input test.csv {}", of("pump"))));
    assert_eq!(results(&of("operator")).ok().lines().len(), 2000);
    results(&of("pump")).refused(&["lacks the right read"]);
    scratch
        .run(&edge(&cloud.url, &format!("--input test.csv --device fan {}", of("pump"))))
        .refused(&["cannot act as"]);
    for flags in [of("stranger"), "--tls-ca ca.pem".into()] {
        let flags = format!("--input test.csv --spool stranger {flags}");
        scratch.run(&edge(&cloud.url, &flags)).refused(&["refuses this client's certificate"]);
    }
    cloud.process.logs("TLS with 127.0.0.1");
    let distrustful = results(&of("operator").replace("ca.pem", "elsewhere.pem"));
    assert_eq!(distrustful.says(&["--tls-ca"]).status, Some(1));

    cloud.url = cloud.process.logs("probes are on ");
    assert_eq!(["/metrics", "/"].map(|path| knock(&cloud, path, None)), [200, 401]);
}
