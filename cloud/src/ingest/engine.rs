//! The model threads. Each takes whatever queries wait, from any streams and calls, and runs
//! them as one batch. There is no timer: a lone query runs at once.

use std::{mem::discriminant, sync::Arc, task::Poll};

use sidewire_model::Rung;
use sidewire_service::delivery::{Answers, Batch};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::{
    queue::{Permit, Queue},
    worker::Worker,
};
use crate::{
    bundles::{CloudHalf, Served},
    error::{Error, Result, check_name, check_time},
    sides::{Joined, Sides},
    store::Store,
};

/// The queries that wait, at most. The queue's memory is the tighter bound.
const WAITING_QUERIES: usize = 1 << 14;
const QUERIES_A_BATCH: usize = 256;
/// Samples decoded together, few enough to stay in the processor's cache.
const SAMPLES_A_DECODE: usize = 256;

/// Where the S of a query's samples comes from.
pub(super) enum Side {
    /// The store, by the samples' keys or else this one.
    Keys(Arc<str>),
    /// These encoded rows.
    Rows(Vec<f32>),
    Nowhere,
}

/// Samples that the bundle can decode at `rung`.
pub(super) struct Query {
    pub(super) served: Arc<Served>,
    pub(super) batch: Batch,
    pub(super) rung: Rung,
    pub(super) side: Side,
}

/// Fails unless each time and key is within its limit.
pub(super) fn check_samples(batch: &Batch) -> Result<()> {
    batch.times.iter().copied().try_for_each(check_time)?;
    batch.keys.iter().filter(|key| !key.is_empty()).try_for_each(|key| check_name("key", key))
}

/// The rung of the batch's codes, or why the bundle cannot decode them.
pub(super) fn rung_of(batch: &Batch, served: &Served) -> Result<Rung> {
    let quantiser = served.manifest().quantiser;
    let rung = quantiser.rung(batch.codes.k as usize)?;
    (0..batch.count()).try_for_each(|index| quantiser.code(batch.code(index), rung).map(drop))?;
    Ok(rung)
}

impl Query {
    /// About the most memory that answering takes.
    pub(super) fn bytes(&self) -> usize {
        let numbers = self.served.manifest().side_table_width + 2 * self.served.labels.len();
        self.batch.count() * (64 + 4 * numbers) + self.batch.key_bytes()
    }

    /// Whether the two can run as one batch.
    fn is_like(&self, other: &Self) -> bool {
        self.served.id() == other.served.id()
            && discriminant(&self.side) == discriminant(&other.side)
    }
}

pub(super) struct Decoded {
    pub(super) answers: Answers,
    /// Whether a better side row for some sample may still be on its way.
    pub(super) worth_waiting: bool,
}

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
        if let Side::Keys(usual_key) = &query.side
            && query.batch.count() == 1
            && self.queue.holds_only(&permit)
        {
            // Calls that arrived with this one take their permits now, and then all are one batch.
            after_ready_tasks().await;
            let sample = query.batch.sample(0, usual_key);
            if self.queue.holds_only(&permit)
                && let Some(side) =
                    self.sides.find_cached(query.served.manifest(), sample.key, sample.time)
                && let Some(decoded) = decode(&*query.served.halves[0], &[&query], &[side])?.pop()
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

    /// The jobs share a bundle and a kind of side.
    fn answer(&mut self, jobs: Vec<Job>) {
        let queries: Vec<&Query> = jobs.iter().map(|job| &job.query).collect();
        let half = &*queries[0].served.halves[self.number];
        match self.join(half, &queries).and_then(|joined| decode(half, &queries, &joined)) {
            Ok(all) => {
                for (Job { query, permit, reply }, decoded) in jobs.into_iter().zip(all) {
                    reply.send(Ok(Answered { query, permit, decoded })).ok();
                }
            }
            Err(error) => jobs.into_iter().for_each(|job| drop(job.reply.send(Err(error.clone())))),
        }
    }

    /// The S of each sample of the queries.
    fn join(&mut self, half: &dyn CloudHalf, queries: &[&Query]) -> Result<Vec<Joined>> {
        let served = &queries[0].served;
        let count = queries.iter().map(|query| query.batch.count()).sum();
        if served.manifest().side.fields.is_empty() {
            return Ok(vec![Joined::given(half.side_tables(&[0.0])?.pop()); count]);
        }
        let mut wanted = Vec::new();
        let mut rows = Vec::new();
        for Query { batch, side, .. } in queries {
            match side {
                Side::Keys(usual_key) => {
                    wanted.extend(batch.samples(usual_key).map(|sample| (sample.key, sample.time)));
                }
                Side::Rows(own) => rows.extend_from_slice(own),
                Side::Nowhere => {}
            }
        }
        match queries[0].side {
            Side::Keys(_) => self.sides.find(&mut *self.store, served, half, &wanted),
            Side::Rows(_) => {
                Ok(half.side_tables(&rows)?.into_iter().map(Some).map(Joined::given).collect())
            }
            Side::Nowhere => Ok(vec![Joined::given(None); count]),
        }
    }
}

/// `joined` has an entry for each sample of the queries, which share a bundle.
fn decode(half: &dyn CloudHalf, queries: &[&Query], joined: &[Joined]) -> Result<Vec<Decoded>> {
    let served = &queries[0].served;
    let quantiser = served.manifest().quantiser;
    let codes = queries.iter().flat_map(|Query { batch, rung, .. }| {
        (0..batch.count()).map(|index| quantiser.code(batch.code(index), *rung))
    });
    let samples = codes.zip(joined).map(|(code, side)| Ok((code?, side.table.as_ref())));
    let mut posteriors = Vec::with_capacity(joined.len());
    for some in samples.collect::<Result<Vec<_>>>()?.chunks(SAMPLES_A_DECODE) {
        posteriors.extend(half.decode(some)?);
    }

    let mut answered = posteriors.iter().zip(joined);
    let decoded = queries.iter().map(|Query { batch, .. }| {
        let labels = Arc::clone(&served.labels);
        let mut answers = Answers::new(batch.first_seq, batch.codes.k, served.id(), labels);
        answers.each.reserve_exact(batch.count());
        answers.probabilities.reserve_exact(batch.count() * served.labels.len());
        let mut worth_waiting = false;
        for (posterior, side) in answered.by_ref().take(batch.count()) {
            answers.push(served.manifest(), posterior, side.basis, side.side_time);
            worth_waiting |= side.worth_waiting;
        }
        Decoded { answers, worth_waiting }
    });
    Ok(decoded.collect())
}
