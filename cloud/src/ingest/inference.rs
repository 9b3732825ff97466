//! Inference that stores nothing, behind the unary call, REST and the Open Inference Protocol.

use std::{sync::Arc, time::Instant};

use sidewire_data::{Record, Time};
use sidewire_service::delivery::{Answers, BATCH_SAMPLES, Batch, Codes};

use super::{
    engine::Engine,
    query::{Query, Side, check_samples, rung_of},
    queue::Queue,
};
use crate::{
    bundles::Served,
    error::{Error, Result},
    metrics::Metrics,
    sides::check_key,
};

/// The most probabilities in one call's answer.
const PROBABILITIES: usize = 1 << 19;

/// Where the S of a call's samples comes from.
pub(crate) enum CallSide {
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
    /// `None` means now.
    pub(crate) times: Option<Vec<i64>>,
    pub(crate) side: CallSide,
}

pub(crate) struct Inference {
    pub(super) engine: Engine,
    pub(super) queue: Queue,
    pub(super) metrics: Arc<Metrics>,
}

impl Inference {
    pub(crate) async fn answer(&self, served: Arc<Served>, call: Call) -> Result<Answers> {
        let started = Instant::now();
        let query = call.into_query(served)?;
        let permit = self.queue.try_acquire(query.bytes())?;
        let answers = self.engine.answer_call(query, permit).await?;
        self.metrics.inferences.inc_by(answers.each.len() as u64);
        self.metrics.infer_seconds.observe(started.elapsed().as_secs_f64());
        Ok(answers)
    }
}

impl Call {
    fn check_counts(&self, labels: usize) -> Result<()> {
        let count = self.count;
        let most = BATCH_SAMPLES.min(PROBABILITIES / labels);
        if !(1..=most).contains(&count) {
            return Err(Error::Invalid(format!(
                "a call has {count} samples; the limit for this bundle is 1 to {most}"
            )));
        }
        let times = self.times.as_ref().map_or(count, Vec::len);
        let sides = match &self.side {
            CallSide::Keys(each) | CallSide::Rows(each) => each.len(),
            CallSide::Nowhere => count,
        };
        if !self.codes.len().is_multiple_of(count) || times != count || sides != count {
            return Err(Error::Invalid(format!(
                "each input needs one entry for each of the {count} codes"
            )));
        }
        Ok(())
    }

    fn into_query(self, served: Arc<Served>) -> Result<Query> {
        self.check_counts(served.labels.len())?;
        let manifest = served.manifest();
        let k = match self.k {
            0 => manifest.quantiser.within(self.codes.len() / self.count)?.k() as u32,
            k => k,
        };
        let times = self.times.unwrap_or_else(|| vec![Time::now().millis(); self.count]);
        let mut batch = Batch::new(served.origin, Codes { k, bytes: self.codes }, times);

        let side = match self.side {
            CallSide::Keys(keys) => {
                keys.iter().try_for_each(|key| check_key(key))?;
                batch.keys = keys;
                Side::Keys(Arc::default())
            }
            CallSide::Rows(objects) => {
                let mut rows = Vec::new();
                for json in &objects {
                    let record = Record::from_json(json.as_bytes(), "the side row")?;
                    manifest.side.encode(&record, &mut rows)?;
                }
                Side::Rows(rows)
            }
            CallSide::Nowhere => Side::Nowhere,
        };
        check_samples(&batch)?;
        let rung = rung_of(&batch, &served)?;
        Ok(Query { served, batch, rung, side })
    }
}
