//! The model threads. Each takes whatever queries wait, from any streams and calls, and runs
//! them as one batch. There is no timer: a lone query runs at once.

use std::{sync::Arc, task::Poll};

use sidewire_service::delivery::Answers;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::{
    decode::{Decoded, decode},
    query::{Query, Side},
    queue::{Permit, Queue},
    worker::Worker,
};
use crate::{
    bundles::CloudHalf,
    error::{Error, Result},
    sides::{FoundCode, Joined, Sides, find_codes},
    store::Store,
};

/// The queries that wait, at most. The queue's memory is the tighter bound.
const WAITING_QUERIES: usize = 1 << 14;
const QUERIES_A_BATCH: usize = 256;

pub(super) struct Answered {
    pub(super) query: Query,
    pub(super) permit: Permit,
    pub(super) decoded: Decoded,
}

struct Job {
    query: Query,
    permit: Permit,
    reply: oneshot::Sender<Result<Answered>>,
}

#[derive(Clone)]
pub(super) struct Engine {
    jobs: mpsc::Sender<Job>,
    sides: Arc<Sides>,
    queue: Queue,
}

impl Engine {
    /// With one model thread for each of `stores`.
    pub(super) fn new(
        stores: Vec<Box<dyn Store>>,
        sides: Arc<Sides>,
        queue: Queue,
    ) -> (Self, Vec<Worker>) {
        let (jobs, waiting) = mpsc::channel(WAITING_QUERIES);
        let waiting = Arc::new(Mutex::new(waiting));
        let workers = stores.into_iter().enumerate().map(|(number, store)| {
            let thread = ModelThread { number, store, sides: Arc::clone(&sides) };
            Worker::new("model", thread.run(Arc::clone(&waiting)))
        });
        let workers = workers.collect();
        (Self { jobs, sides, queue }, workers)
    }

    pub(super) async fn answer(&self, query: Query, permit: Permit) -> Result<Answered> {
        let (reply, answered) = oneshot::channel();
        self.jobs.send(Job { query, permit, reply }).await.map_err(|_| Error::Stopping)?;
        answered.await.map_err(|_| Error::Stopping)?
    }

    /// Answers a call. One sample whose S is cached, with no other work about, is decoded on the
    /// caller's thread: waking a model thread and being woken by it would take several times longer.
    pub(super) async fn answer_call(&self, query: Query, permit: Permit) -> Result<Answers> {
        // Calls that arrived with this one are read first, so that all reach the model as one batch.
        after_ready_tasks().await;
        if let Side::Keys(usual_key) = &query.side
            && query.batch.count() == 1
            && query.served.sensor().is_none()
            && self.queue.holds_only(&permit)
        {
            let sample = query.batch.sample(0, usual_key);
            if let Some(side) =
                self.sides.find_cached(query.served.manifest(), sample.key, sample.time)
                && let Some(decoded) =
                    decode(&*query.served.halves[0], &[&query], &[side], &[])?.pop()
            {
                return Ok(decoded.answers);
            }
        }
        Ok(self.answer(query, permit).await?.decoded.answers)
    }
}

/// Unlike `yield_now`, it costs no system call to look for more.
async fn after_ready_tasks() {
    let mut waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

struct ModelThread {
    number: usize,
    store: Box<dyn Store>,
    sides: Arc<Sides>,
}

impl ModelThread {
    async fn run(mut self, waiting: Arc<Mutex<mpsc::Receiver<Job>>>) {
        let mut jobs = Vec::new();
        while waiting.lock().await.recv_many(&mut jobs, QUERIES_A_BATCH).await > 0 {
            while !jobs.is_empty() {
                let first = jobs.remove(0);
                let mut alike: Vec<Job> =
                    jobs.extract_if(.., |job| job.query.is_like(&first.query)).collect();
                alike.insert(0, first);
                self.answer(alike);
            }
        }
    }

    /// The jobs share a bundle, a sensor and a kind of side.
    fn answer(&mut self, jobs: Vec<Job>) {
        let queries: Vec<&Query> = jobs.iter().map(|job| &job.query).collect();
        let half = &*queries[0].served.halves[self.number];
        let decoded = self
            .join(half, &queries)
            .and_then(|joined| decode(half, &queries, &joined, &self.other_codes(&queries)?));
        match decoded {
            Ok(all) => {
                for (Job { query, permit, reply }, decoded) in jobs.into_iter().zip(all) {
                    reply.send(Ok(Answered { query, permit, decoded })).ok();
                }
            }
            Err(error) => jobs.into_iter().for_each(|job| drop(job.reply.send(Err(error.clone())))),
        }
    }

    /// For each of the bundle's sensors, its code for each sample of the queries. The queries' own sensor
    /// has none, and neither has any for samples without keys.
    fn other_codes(&mut self, queries: &[&Query]) -> Result<Vec<Vec<FoundCode>>> {
        let served = &queries[0].served;
        let Some(own) = served.sensor() else { return Ok(Vec::new()) };
        let wanted = keys_and_times(queries);
        let of_sensor = |name: &String| match name == own || wanted.is_empty() {
            true => Ok(Vec::new()),
            false => find_codes(&mut *self.store, name, &wanted, self.sides.freshness),
        };
        served.sensor_names.iter().map(of_sensor).collect()
    }

    /// The S of each sample of the queries.
    fn join(&mut self, half: &dyn CloudHalf, queries: &[&Query]) -> Result<Vec<Joined>> {
        let served = &queries[0].served;
        let count = queries.iter().map(|query| query.batch.count()).sum();
        if served.manifest().side.fields.is_empty() {
            return Ok(vec![Joined::given(half.side_tables(&[0.0])?.pop()); count]);
        }
        match queries[0].side {
            Side::Keys(_) => {
                self.sides.find(&mut *self.store, served, half, &keys_and_times(queries))
            }
            Side::Rows(_) => {
                let rows = queries.iter().flat_map(|query| match &query.side {
                    Side::Rows(own) => &own[..],
                    _ => &[],
                });
                let tables = half.side_tables(&Vec::from_iter(rows.copied()))?;
                Ok(tables.into_iter().map(Some).map(Joined::given).collect())
            }
            Side::Nowhere => Ok(vec![Joined::given(None); count]),
        }
    }
}

/// Of the samples whose S is in the store.
fn keys_and_times<'a>(queries: &[&'a Query]) -> Vec<(&'a str, i64)> {
    let mut wanted = Vec::new();
    for Query { batch, side, .. } in queries {
        if let Side::Keys(usual_key) = side {
            wanted.extend(batch.samples(usual_key).map(|sample| (sample.key, sample.time)));
        }
    }
    wanted
}
