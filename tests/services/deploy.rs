//! The files in deploy/: validated, and their command lines run on loopback.

use std::{fs, path::Path};

use serde_json::Value;

use crate::{
    postgres::Postgres,
    redis::Redis,
    security::certify,
    support::{Process, ROOT, Scratch, Server, field, has},
};

fn file(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join("deploy").join(name)).unwrap()
}

/// A scratch directory with what the deployments expect in /etc/sidewire.
fn machine() -> Scratch {
    let scratch = Scratch::with_bundles();
    scratch.copy("model", "etc/sidewire/model");
    scratch.write(
        "etc/sidewire/token",
        scratch.ok("token pump --tokens etc/sidewire/tokens.toml").out,
    );
    scratch
}

/// Runs a deployment's line, with its paths in the scratch directory and its ports on loopback.
fn start(scratch: &Scratch, line: &str) -> Process {
    let moved = [
        ("/etc/", "etc/"),
        ("/var/", "var/"),
        ("0.0.0.0:7433", "127.0.0.1:0"),
        ("0.0.0.0:7434", "127.0.0.1:0"),
        ("/usr/local/bin/", ""),
    ];
    let line = moved.iter().fold(line.to_owned(), |line, (from, to)| line.replace(from, to));
    Process::spawn(
        scratch.script(&format!("exec env {}", line.replacen("sidewire-", "sidewire ", 1))),
    )
}

/// The variables and the entry point of an image.
fn image(target: &str, variables: &str) -> String {
    let dockerfile = file("Dockerfile");
    let stage = |name: &str| {
        dockerfile.split_once(&format!(" AS {name}\n")).unwrap().1.split("\nFROM").next().unwrap()
    };
    let own: Vec<_> = ["base", target]
        .into_iter()
        .flat_map(|name| stage(name).lines())
        .filter_map(|line| line.strip_prefix("ENV "))
        .collect();
    let entry: Vec<String> = serde_json::from_str(
        stage(target).split_once("ENTRYPOINT ").unwrap().1.lines().next().unwrap(),
    )
    .unwrap();
    format!("{} {variables} {}", own.join(" "), entry.join(" "))
}

fn serving(process: Process, words: &str) -> Server {
    let mut server = Server::new(process, words);
    server.url = server.url.split('"').next().unwrap().to_owned();
    server
}

fn words(list: &Value) -> String {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_images_and_the_systemd_unit_deliver_a_sample() {
    if !has("python3 -c 'import onnxruntime' && systemd-analyze --version") {
        return;
    }
    let scratch = machine();
    let cloud = serving(start(&scratch, &image("cloud", "")), "listening on ");
    let variables = format!(
        "SIDEWIRE_CLOUD={} SIDEWIRE_DEVICE=pump SIDEWIRE_TOKEN_FILE=/etc/sidewire/token",
        cloud.url
    );
    let unit = file("systemd/sidewire-edge.service");
    let exec = unit.split_once("ExecStart=").unwrap().1.lines().next().unwrap();
    let exec = exec
        .replace("%S", "/var/lib")
        .replace("%H", "pump")
        .replace("${CREDENTIALS_DIRECTORY}", "/etc/sidewire");
    for (seq, line) in [image("edge", &variables), format!("SIDEWIRE_CLOUD={} {exec}", cloud.url)]
        .iter()
        .enumerate()
    {
        let mut agent = start(&scratch, line);
        agent.send(&scratch.rows(1)[0]);
        assert_eq!(field(&agent.finish().ok().lines(), "seq"), [seq.to_string()]);
    }

    scratch
        .write("sidewire-edge.service", unit.replace("/usr/local/bin/sidewire-edge", "/bin/true"));
    scratch.write("sidewire-edge.socket", file("systemd/sidewire-edge.socket"));
    assert!(
        !scratch
            .shell("systemd-analyze verify ./sidewire-edge.*")
            .ok()
            .log
            .contains("sidewire-edge")
    );
    scratch
        .shell("systemd-analyze security --offline=true --threshold=20 ./sidewire-edge.service")
        .ok();
}

#[test]
fn compose_and_kubernetes_start_a_ready_cloud_on_a_durable_store() {
    if !has(
        "python3 -c 'import onnxruntime, yaml' && docker-compose version && which kubernetes-validate",
    ) {
        return;
    }
    let scratch = machine();
    let compose = scratch
        .shell(&format!("docker-compose -f {ROOT}/deploy/compose.yaml config --format json"))
        .ok()
        .json();
    scratch.shell(&format!("kubernetes-validate --strict {ROOT}/deploy/kubernetes/*.yaml")).ok();
    let container = |name: &str| {
        let first =
            "import json, sys, yaml; print(json.dumps(next(yaml.safe_load_all(sys.stdin))))";
        let object = scratch
            .shell(&format!("python3 -c '{first}' < {ROOT}/deploy/kubernetes/{name}.yaml"))
            .ok()
            .json();
        object["spec"]["template"]["spec"]["containers"][0].clone()
    };
    certify(&scratch, "ca", &["tls"]);
    scratch.copy("model", "etc/sidewire/bundles/1");
    scratch.shell("cd etc/sidewire; mkdir tls tokens; cp tokens.toml tokens; cp ../../tls.key tls; cp ../../tls.pem tls/tls.crt").ok();

    let (services, pod) = (&compose["services"], container("cloud"));
    let store = format!("SIDEWIRE_STORE={}", services["cloud"]["environment"]["SIDEWIRE_STORE"]);
    for (valkey, line, address) in [
        (&services["valkey"], image("cloud", &store), "listening on "),
        (
            &container("valkey"),
            format!("{} {}", image("cloud", ""), words(&pod["args"])),
            "probes are on ",
        ),
    ] {
        let Some(redis) =
            Redis::with(&scratch, words(&valkey["command"]).trim_start_matches("valkey-server"))
        else {
            return;
        };
        let line = line.replace("redis://valkey:6379", redis.flag().trim_start_matches("--store "));
        let mut cloud = serving(start(&scratch, &line), address);
        for probe in ["livenessProbe", "readinessProbe"] {
            assert_eq!(
                cloud.http(pod[probe]["httpGet"]["path"].as_str().unwrap(), None, None).0,
                200
            );
        }
        assert!(!cloud.process.stop().ok().log.contains("WARN"));
    }
}

#[test]
fn compose_starts_a_ready_cloud_on_postgres() {
    if !has("python3 -c 'import onnxruntime' && docker-compose version") {
        return;
    }
    let scratch = machine();
    let Some(postgres) = Postgres::start() else { return };
    let config =
        format!("docker-compose -f {ROOT}/deploy/compose.postgres.yaml config --format json");
    let compose = scratch.shell(&format!("POSTGRES_PASSWORD=secret {config}")).ok().json();
    let variables = compose["services"]["cloud"]["environment"].as_object().unwrap();
    let variables: String =
        variables.iter().map(|(name, value)| format!("{name}={value} ")).collect();
    let variables = variables.replace("@postgres:5432", &format!("@127.0.0.1:{}", postgres.port));
    let cloud = serving(start(&scratch, &image("cloud", &variables)), "listening on ");
    assert_eq!(cloud.http("/v2/health/ready", None, None).0, 200);
}
