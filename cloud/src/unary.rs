//! Inference that stores nothing, behind the unary call, REST and the Open Inference Protocol.

use std::{sync::Arc, time::Instant};

use sidewire_data::{Record, Time};
use sidewire_proto::{BATCH_SAMPLES, Samples, v1::Answers};

use crate::{
    Error, Result,
    access::{Caller, check_name},
    cloud::Cloud,
    engine::{self, Query, check_samples},
    registry::Served,
};

/// The most probabilities in one call's answer.
const PROBABILITIES: usize = 1 << 19;

pub(crate) enum Side {
    Keys(Vec<String>),
    /// JSON objects.
    Rows(Vec<String>),
    Nowhere,
}

pub(crate) struct Call {
    pub(crate) count: usize,
    pub(crate) codes: Vec<u8>,
    /// 0 means as many features as a code's bytes hold.
    pub(crate) k: u32,
    pub(crate) times: Option<Vec<i64>>,
    pub(crate) side: Side,
}

impl Call {
    pub(crate) async fn answer(
        self,
        cloud: &Cloud,
        caller: &Caller,
        served: &Arc<Served>,
    ) -> Result<Answers> {
        let (started, count) = (Instant::now(), self.count);
        let query = self.query(served)?;
        let room = cloud.admit(caller, count, query.bytes())?;
        let answers = cloud.engine.answer_call(query, room).await?;
        cloud.metrics.inferences.inc_by(count as u64);
        cloud.metrics.infer_seconds.observe(started.elapsed().as_secs_f64());
        Ok(answers)
    }

    fn query(self, served: &Arc<Served>) -> Result<Query> {
        let (Self { count, codes, k, times, side }, manifest) = (self, served.manifest());
        let most = BATCH_SAMPLES.min(PROBABILITIES / served.labels().len());
        if !(1..=most).contains(&count) {
            return Err(Error::Invalid(format!(
                "a call has {count} samples; the limit for this bundle is 1 to {most}"
            )));
        }
        let times = times.unwrap_or_else(|| vec![Time::now().millis(); count]);
        let sides =
            if let Side::Keys(each) | Side::Rows(each) = &side { each.len() } else { count };
        if codes.len() % count != 0 || times.len() != count || sides != count {
            return Err(Error::Invalid(format!(
                "each input needs one entry for each of the {count} codes"
            )));
        }
        let k = if k == 0 { manifest.quantiser.within(codes.len() / count)?.k() as u32 } else { k };
        let mut samples =
            Samples { first_seq: 0, bundle: manifest.id.0, k, codes, times, keys: Vec::new() };
        let side = match side {
            Side::Keys(keys) => {
                keys.iter().try_for_each(|key| check_name("key", key))?;
                samples.keys = keys;
                engine::Side::Keys(Arc::default())
            }
            Side::Rows(objects) => {
                let mut rows = Vec::new();
                for json in &objects {
                    manifest
                        .side
                        .encode(&Record::from_json(json.as_bytes(), "the side row")?, &mut rows)?;
                }
                engine::Side::Rows(rows)
            }
            Side::Nowhere => engine::Side::Nowhere,
        };
        check_samples(&samples)?;
        Query::new(Arc::clone(served), samples, side).map_err(|refused| refused.1)
    }
}
