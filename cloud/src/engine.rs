//! The model threads. Each takes whatever queries wait, from any streams and calls, and runs
//! them as one batch. There is no timer: a lone query runs at once.

use std::{
    sync::{Arc, Mutex},
    task::Poll,
};

use sidewire_data::Time;
use sidewire_model::{Decoder, Rung, SideTable};
use sidewire_proto::{
    Samples,
    v1::{Answers, Basis},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::{
    Error, Result,
    access::check_name,
    lock,
    options::Limits,
    registry::Served,
    sides::Sides,
    store::{Address, Store},
};

/// The queries that wait, at most. The queue's memory is the tighter bound.
const QUEUE: usize = 1 << 14;
const QUERIES_A_BATCH: usize = 256;
/// Samples decoded together, few enough to stay in the processor's cache.
const SAMPLES_A_RUN: usize = 256;
/// What a waiting call holds besides its samples.
const CALL_BYTES: usize = 16 << 10;

/// Where the S of a query's samples comes from.
pub(crate) enum Side {
    /// The store, by the samples' keys or else this one.
    Keys(Arc<str>),
    /// These encoded rows.
    Rows(Vec<f32>),
    Nowhere,
}

/// Samples that the bundle can decode.
pub(crate) struct Query {
    pub(crate) served: Arc<Served>,
    pub(crate) samples: Samples,
    rung: Rung,
    side: Side,
}

/// Fails unless each time and key is within its limit.
pub(crate) fn check_samples(samples: &Samples) -> Result<()> {
    if let Some(time) = samples.times.iter().find(|&&time| Time::from_millis(time).is_none()) {
        return Err(Error::Invalid(format!("{time} is not a time in milliseconds")));
    }
    samples.keys.iter().filter(|key| !key.is_empty()).try_for_each(|key| check_name("key", key))
}

impl Query {
    /// Returns the samples with the error if the bundle cannot decode them.
    pub(crate) fn new(
        served: Arc<Served>,
        samples: Samples,
        side: Side,
    ) -> Result<Self, Box<(Samples, Error)>> {
        let quantiser = served.manifest().quantiser;
        let checked = quantiser.rung(samples.k as usize).and_then(|rung| {
            (0..samples.count())
                .try_for_each(|at| quantiser.code(samples.code(at), rung).map(drop))?;
            Ok(rung)
        });
        match checked {
            Ok(rung) => Ok(Self { served, samples, rung, side }),
            Err(error) => Err(Box::new((samples, error.into()))),
        }
    }

    /// About the most memory that answering takes.
    pub(crate) fn bytes(&self) -> usize {
        let manifest = self.served.manifest();
        let numbers = manifest.side_table_width + 2 * manifest.labels.values().len();
        self.samples.count() * (64 + 4 * numbers)
            + self.samples.keys.iter().map(String::len).sum::<usize>()
    }
}

/// A share of the queue's memory. It travels with the work, so a cancelled call frees it only
/// when the work is gone.
pub(crate) type Room = OwnedSemaphorePermit;

pub(crate) struct Answered {
    pub(crate) query: Query,
    pub(crate) room: Room,
    pub(crate) answers: Answers,
}

struct Job(Query, Room, oneshot::Sender<Result<Answered>>);

pub(crate) struct Engine {
    jobs: mpsc::Sender<Job>,
    sides: Arc<Sides>,
    room: Arc<Semaphore>,
    /// In KiB, as permits are.
    capacity: usize,
}

impl Engine {
    pub(crate) fn start(
        address: &Address,
        sides: &Arc<Sides>,
        limits: &Limits,
    ) -> anyhow::Result<Self> {
        let (jobs, queue) = mpsc::channel(QUEUE);
        let queue = Arc::new(Mutex::new(queue));
        for number in 0..limits.threads() {
            let (worker, queue) = (
                Worker { number, store: address.connect()?, sides: Arc::clone(sides) },
                Arc::clone(&queue),
            );
            std::thread::Builder::new().name("model".into()).spawn(move || worker.run(&queue))?;
        }
        let capacity = (limits.queue.as_u64() >> 10).clamp(1, u32::MAX.into()) as usize;
        Ok(Self {
            jobs,
            sides: Arc::clone(sides),
            room: Arc::new(Semaphore::new(capacity)),
            capacity,
        })
    }

    fn permits(&self, bytes: usize) -> u32 {
        bytes.div_ceil(1024).min(self.capacity) as u32
    }

    /// Room for a call, at once or not at all.
    pub(crate) fn try_room(&self, bytes: usize) -> Result<Room> {
        let room = Arc::clone(&self.room).try_acquire_many_owned(self.permits(bytes + CALL_BYTES));
        room.map_err(|_| Error::Overloaded("its queue is full. Try again later"))
    }

    /// Room for a stream, which waits for it.
    pub(crate) async fn room(&self, bytes: usize) -> Result<Room> {
        Arc::clone(&self.room)
            .acquire_many_owned(self.permits(bytes))
            .await
            .map_err(|_| Error::Stopping)
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        (self.capacity - self.room.available_permits()) << 10
    }

    /// Answers a call. One sample whose S is cached, with no other work about, is decoded on the
    /// caller's thread: waking a model thread and being woken by it would take several times longer.
    pub(crate) async fn answer_call(&self, query: Query, room: Room) -> Result<Answers> {
        let alone = || self.room.available_permits() + room.num_permits() == self.capacity;
        if let (Side::Keys(usual), &[time], true) = (&query.side, &query.samples.times[..], alone())
        {
            // Calls that arrived with this one take their room now, and then all are one batch.
            after_ready_tasks().await;
            if alone()
                && let Some(table) = self.sides.find_cached(
                    query.served.bundle.id(),
                    query.samples.key(0, usual),
                    time,
                )
            {
                return Ok(decode(&query.served.decoders[0], &[&query], &[table])?
                    .pop()
                    .unwrap_or_default());
            }
        }
        Ok(self.answer(query, room).await?.answers)
    }

    pub(crate) async fn answer(&self, query: Query, room: Room) -> Result<Answered> {
        let (reply, answered) = oneshot::channel();
        self.jobs.send(Job(query, room, reply)).await.map_err(|_| Error::Stopping)?;
        answered.await.map_err(|_| Error::Stopping)?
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

struct Worker {
    number: usize,
    store: Box<dyn Store>,
    sides: Arc<Sides>,
}

impl Worker {
    fn run(mut self, queue: &Mutex<mpsc::Receiver<Job>>) {
        let mut jobs = Vec::new();
        while lock(queue).blocking_recv_many(&mut jobs, QUERIES_A_BATCH) > 0 {
            while let Some(Job(first, ..)) = jobs.first() {
                let kind =
                    |query: &Query| (query.served.bundle.id(), std::mem::discriminant(&query.side));
                let first = kind(first);
                let alike: Vec<Job> = jobs.extract_if(.., |job| kind(&job.0) == first).collect();
                let mut answers = self
                    .answer(&alike.iter().map(|job| &job.0).collect::<Vec<_>>())
                    .map(Vec::into_iter);
                for Job(query, room, reply) in alike {
                    let answers = answers
                        .as_mut()
                        .map(|all| all.next().unwrap_or_default())
                        .map_err(|error| error.clone());
                    reply.send(answers.map(|answers| Answered { query, room, answers })).ok();
                }
            }
        }
    }

    fn tables(&mut self, queries: &[&Query]) -> Result<Vec<(Option<SideTable>, Basis)>> {
        let (served, count) =
            (&queries[0].served, queries.iter().map(|query| query.samples.count()).sum());
        let (decoder, mut keyed, mut rows) =
            (&served.decoders[self.number], Vec::new(), Vec::new());
        if served.manifest().side.fields.is_empty() {
            return Ok(vec![(decoder.side_tables(&[0.0])?.pop(), Basis::Both); count]);
        }
        for Query { samples, side, .. } in queries {
            match side {
                Side::Keys(usual) => keyed.extend(
                    samples
                        .times
                        .iter()
                        .enumerate()
                        .map(|(at, &time)| (samples.key(at, usual), time)),
                ),
                Side::Rows(own) => rows.extend_from_slice(own),
                Side::Nowhere => {}
            }
        }
        match queries[0].side {
            Side::Keys(_) => self.sides.find(&mut *self.store, served, decoder, &keyed),
            Side::Rows(_) => Ok(decoder
                .side_tables(&rows)?
                .into_iter()
                .map(|table| (Some(table), Basis::Both))
                .collect()),
            Side::Nowhere => Ok(vec![(None, Basis::SideMissing); count]),
        }
    }

    /// The queries share a bundle and a kind of side.
    fn answer(&mut self, queries: &[&Query]) -> Result<Vec<Answers>> {
        decode(&queries[0].served.decoders[self.number], queries, &self.tables(queries)?)
    }
}

/// `tables` has one entry for each sample of the queries, which share a bundle.
fn decode(
    decoder: &Decoder,
    queries: &[&Query],
    tables: &[(Option<SideTable>, Basis)],
) -> Result<Vec<Answers>> {
    let served = &queries[0].served;
    let quantiser = served.manifest().quantiser;
    let codes = queries.iter().flat_map(|query| {
        (0..query.samples.count()).map(|at| quantiser.code(query.samples.code(at), query.rung))
    });
    let samples = codes.zip(tables).map(|(code, (table, _))| Ok((code?, table.as_ref())));
    let mut posteriors = Vec::with_capacity(tables.len());
    for run in samples.collect::<Result<Vec<_>>>()?.chunks(SAMPLES_A_RUN) {
        posteriors.extend(decoder.decode(run)?);
    }
    let mut answered = posteriors.iter().zip(tables);
    let answers = queries.iter().map(|Query { samples, .. }| {
        let probabilities = Vec::with_capacity(samples.count() * served.labels().len());
        let mut answers = Answers {
            first_seq: samples.first_seq,
            k: samples.k,
            probabilities,
            ..Answers::default()
        };
        for (posterior, (_, basis)) in answered.by_ref().take(samples.count()) {
            let (label, confidence) = posterior.best();
            answers.push_bases(*basis);
            answers.labels.push(label as u32);
            answers.confidences.push(confidence);
            answers.probabilities.extend_from_slice(&posterior.0);
        }
        answers
    });
    Ok(answers.collect())
}
