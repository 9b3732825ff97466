//! A number as the answer, on every route and store.

use serde_json::{Value, json};
use sidewire_proto::v1::{InferRequest, infer_request::Side};

use crate::{
    grpc::{block_on, client},
    postgres::Postgres,
    redis::{Redis, each_store},
    support::{QUICK, Scratch, assert_near, edge, field},
};

fn figures(lines: &[Value]) -> Vec<f64> {
    assert!(lines.iter().all(|line| line.get("label").or(line.get("confidence")).is_none()));
    let of_line = |line: &Value| ["value", "low", "high"].map(|name| line[name].as_f64().unwrap());
    lines.iter().flat_map(of_line).collect()
}

#[test]
fn every_route_and_store_gives_the_value_and_interval_of_predict() {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "train train.csv --x vis_green_* --side nir_* --target vis_red_5 --out model {QUICK}"
    ));
    scratch.write_samples("few.csv", 50);
    let predict =
        |flags| figures(&scratch.ok(&format!("predict model few.csv --bytes 1 {flags}")).lines());
    let expected = predict("");
    let code = scratch
        .ok("edge --model model --input few.csv --key id --bytes 1 --print-codes")
        .lines()
        .remove(0);
    let bytes = hex::decode(code["code"].as_str().unwrap()).unwrap();

    let (redis, postgres) = (Redis::start(&scratch), Postgres::start());
    for (name, store) in each_store(&redis).chain(postgres.iter().map(Postgres::named)) {
        let mut cloud = scratch.loaded_cloud(&store);
        let flags = format!("--input few.csv --key id --bytes 1 --spool {name}");
        assert_near(&figures(&scratch.ok(&edge(&cloud.url, &flags)).lines()), &expected, 0.01);
        assert!(cloud.http("/", None, None).1.contains("Value nearest to"));
        cloud.process.stop().ok();
        let cloud = scratch.cloud(&store);
        assert_near(&figures(&scratch.results(&cloud)), &expected, 0.01);

        let post = |path, body: &Value| -> Value {
            serde_json::from_str(&cloud.http(path, Some(&body.to_string()), None).1).unwrap()
        };
        assert_near(&figures(&[post("/v1/infer", &code)]), &expected[..3], 0.01);
        let inputs = json!({ "inputs": [
            { "name": "code", "datatype": "UINT8", "shape": [1, 1], "data": bytes },
            { "name": "key", "datatype": "BYTES", "shape": [1], "data": [code["key"]] },
        ]});
        let outputs =
            post("/v2/models/sidewire/infer", &inputs)["outputs"].as_array().unwrap().clone();
        assert_eq!(field(&outputs, "name"), ["value", "low", "high", "basis", "probabilities"]);
        let first = |output: &Value| output["data"][0].as_f64().unwrap();
        assert_near(&Vec::from_iter(outputs[..3].iter().map(first)), &expected[..3], 0.01);

        let side = Some(Side::Key(code["key"].as_str().unwrap().to_owned()));
        let request = InferRequest { code: bytes.clone(), side, ..InferRequest::default() };
        let reply =
            block_on(async { client(&cloud).await.infer(request).await.unwrap().into_inner() });
        let estimate = reply.estimate.unwrap();
        assert_near(&[estimate.value, estimate.low, estimate.high], &expected[..3], 0.01);
    }

    let agent =
        scratch.spawn(&edge("http://127.0.0.1:1", "--input few.csv --bytes 1 --deadline 10ms"));
    assert_near(&figures(&agent.lines(50)), &predict("--without-side"), 0.01);
}
