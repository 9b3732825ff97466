//! The one way in for samples that are to be stored, whichever transport brought them.

use std::{ops::Range, sync::Arc, time::Duration};

use sidewire_service::delivery::{Answer, Answers, Batch, CODE_BYTES, Receipt, Source, Span};
use tokio::time::{Instant, sleep};

use super::{
    duplicates::{Finding, Held, Likeness, next_epoch},
    engine::{Answered, Engine},
    fleet::DeviceCounts,
    query::{Query, Side, check_samples, rung_of},
    queue::{Permit, Queue},
    raw,
    reader::Reader,
    sharing::SensorCodes,
    tally::Tally,
    writer::{Appended, Writer},
};
use crate::{
    access::Scope,
    bundles::{Bundles, Catalog, Served, Standing},
    error::{Error, Result},
    metrics::Metrics,
    store::{Admission, Kept, Run, Shelf},
};

/// How soon a wait for a side row looks again.
const SIDE_RETRY: Duration = Duration::from_millis(20);
/// A sample moves on from one taken epoch to the next at most this often.
const MOST_EPOCH_MOVES: usize = 64;
pub(super) const SAMPLES_A_SUBMISSION: usize = 4096;
/// Keeps a receipt's probabilities within 1 MiB.
const PROBABILITIES_A_SUBMISSION: usize = 1 << 18;

/// The most of this bundle's samples that one submission should hold.
pub(super) fn most_samples(served: &Served) -> usize {
    SAMPLES_A_SUBMISSION.min(PROBABILITIES_A_SUBMISSION / served.labels.len())
}

pub(super) struct Submission {
    pub(super) source: Source,
    pub(super) usual_key: Arc<str>,
    pub(super) batch: Batch,
    pub(super) likeness: Likeness,
    /// A number of this source that the sender has been told is stored. If the store has lost it,
    /// the submission fails, and the sender can find out what else has gone.
    pub(super) follows: Option<u64>,
    /// The limits of the sender's token, unless they have been checked.
    pub(super) scope: Option<Scope>,
    pub(super) arrived: Instant,
    pub(super) device: DeviceCounts,
}

pub(super) struct Submitter {
    pub(super) bundles: Bundles,
    pub(super) queue: Queue,
    pub(super) engine: Engine,
    pub(super) writer: Writer,
    pub(super) lookups: Reader,
    pub(super) metrics: Arc<Metrics>,
    pub(super) side_wait: Duration,
}

/// The same answer, for want of a bundle or of a sound code, to every sample of `batch`.
pub(super) fn rejection(batch: &Batch, reason: String) -> Answers {
    let empty = Answers::new(batch.first_seq, batch.codes.k, batch.origin.bundle, Arc::default());
    Answers { each: vec![Answer::REJECTED; batch.count()], reason, ..empty }
}

impl Submitter {
    /// Gives each sample one durable result. Samples can come in any order, with gaps, and any
    /// number of times. After a failure, some may be stored: send them all again.
    pub(super) async fn submit(&self, mut submission: Submission) -> Result<Receipt> {
        check_samples(&submission.batch)?;
        if let Some(scope) = &submission.scope {
            scope.check_keys(submission.batch.samples(&submission.usual_key).map(|one| one.key))?;
        }
        let code_bytes = submission.batch.code_bytes();
        if code_bytes > CODE_BYTES {
            return Err(Error::Invalid(format!(
                "a code has {code_bytes} bytes; the limit is 1 KiB"
            )));
        }
        let raws = raw::take(&mut submission.batch, &submission.source, &submission.usual_key)?;
        let arrived = submission.arrived;
        let likeness = submission.likeness;
        let tally = Tally {
            sent_as: submission.source.epoch,
            catalog: self.bundles.catalog(),
            device: submission.device.clone(),
        };
        if let Standing::Served(served) = tally.catalog.standing(submission.batch.origin) {
            submission.scope.iter().try_for_each(|scope| scope.check_sensor(served.sensor()))?;
            // Before any wait, or two sensors would wait for each other.
            self.store_codes(&submission, served).await?;
        }
        let (run, permit) = self.answer(submission, &tally.catalog).await?;
        let receipt = self.store(run, permit, &tally, likeness, arrived).await?;
        self.keep_raw(raws, &receipt).await?;
        Ok(receipt)
    }

    /// Lets the bundle's other sensors find the codes. A sample that has come before may now have a
    /// shorter code, which must not replace its first.
    async fn store_codes(&self, submission: &Submission, served: &Served) -> Result<()> {
        let Submission { source, usual_key, batch, likeness, .. } = submission;
        let Some(codes) = SensorCodes::of(batch, usual_key, served) else { return Ok(()) };
        let quantiser = Some(served.manifest().quantiser);

        let mut new = Vec::new();
        let mut pending = vec![Span { epoch: source.epoch, seqs: batch.seqs() }];
        for _ in 0..MOST_EPOCH_MOVES {
            for Span { epoch, seqs } in std::mem::take(&mut pending) {
                let part = batch.slice(seqs.clone());
                let held = self.held(Source { epoch, ..source.clone() }, seqs).await?;
                for (seqs, finding) in held.compare(&part, usual_key, *likeness, quantiser) {
                    match finding {
                        Finding::New => new.push(seqs),
                        Finding::Duplicate => {}
                        Finding::Conflict => {
                            pending.push(Span { epoch: next_epoch(epoch, batch.boot), seqs });
                        }
                    }
                }
            }
        }
        codes.store(&new, &self.queue, &self.writer).await
    }

    async fn held(&self, source: Source, seqs: Range<u64>) -> Result<Held> {
        self.lookups.read(move |store| Held::read(store, &source, seqs)).await
    }

    /// Before the receipt is given, so a failure brings the samples again. A resend only writes them again.
    async fn keep_raw(&self, mut samples: Vec<Kept>, receipt: &Receipt) -> Result<()> {
        if samples.is_empty() {
            return Ok(());
        }
        samples.iter_mut().for_each(|sample| raw::follow_result(sample, receipt));
        let count = samples.len() as u64;
        let _permit = self.queue.acquire(samples.iter().map(Kept::bytes).sum()).await?;
        self.writer.keep(Shelf::Raw, samples).await?;
        self.metrics.raw_samples.inc_by(count);
        Ok(())
    }

    async fn answer(&self, submission: Submission, catalog: &Catalog) -> Result<(Run, Permit)> {
        let Submission { source, usual_key, batch, follows, scope, arrived, .. } = submission;
        let bundle = batch.origin.bundle;
        let (reason, awaits_bundle) = match catalog.standing(batch.origin) {
            Standing::NotLoaded => return Err(Error::NotLoaded(bundle)),
            Standing::Retired => {
                // Without the bundle, nothing shows that the code is of the token's sensor.
                let awaits_bundle = scope.is_none_or(|scope| scope.sensor.is_none());
                (format!("the bundle {bundle} made this code, and is retired"), awaits_bundle)
            }
            Standing::Served(served) => match rung_of(&batch, served) {
                Err(unsound) => (unsound.to_string(), false),
                Ok(rung) => {
                    let side = Side::Keys(Arc::clone(&usual_key));
                    let query = Query { served: Arc::clone(served), batch, rung, side };
                    let Answered { query, permit, decoded } = self.decode(query, arrived).await?;
                    let run = Run {
                        source,
                        usual_key,
                        batch: query.batch,
                        answers: decoded.answers,
                        awaits_bundle: false,
                        follows,
                    };
                    return Ok((run, permit));
                }
            },
        };
        let bytes = batch.codes.bytes.len() + batch.key_bytes() + 64 * batch.count();
        let permit = self.queue.acquire(bytes).await?;
        let answers = rejection(&batch, reason);
        Ok((Run { source, usual_key, batch, answers, awaits_bundle, follows }, permit))
    }

    /// Decodes again, until `--side-wait` is over, while a better side row or code may be on its way.
    async fn decode(&self, mut query: Query, arrived: Instant) -> Result<Answered> {
        loop {
            let permit = self.queue.acquire(query.bytes()).await?;
            let left = self.side_wait.saturating_sub(arrived.elapsed());
            let answered = self.engine.answer(query, permit).await?;
            if left.is_zero() || !answered.decoded.worth_waiting {
                return Ok(answered);
            }
            query = answered.query;
            drop(answered.permit);
            sleep(SIDE_RETRY.max(arrived.elapsed() / 8).min(left)).await;
        }
    }

    /// Nearly every run is new, and is stored at the first attempt.
    async fn store(
        &self,
        run: Run,
        mut permit: Permit,
        tally: &Tally,
        likeness: Likeness,
        arrived: Instant,
    ) -> Result<Receipt> {
        let mut receipt = Receipt { end_seq: run.batch.seqs().end, ..Receipt::default() };
        let mut any_new = false;
        let mut pending = vec![run];
        for _ in 0..MOST_EPOCH_MOVES {
            let Appended { runs, permit: kept } =
                self.writer.append(pending, permit, tally.clone()).await?;
            permit = kept;
            pending = Vec::new();
            for (run, admission) in runs {
                match admission {
                    Admission::New(_) => {
                        any_new = true;
                        receipt
                            .moved
                            .push(Span { epoch: run.source.epoch, seqs: run.batch.seqs() });
                        receipt.answers.push(run.answers);
                    }
                    Admission::Overlaps => {
                        let catalog = &tally.catalog;
                        pending.extend(self.sort_out(&run, likeness, catalog, &mut receipt).await?);
                    }
                    Admission::Forgotten => {
                        return Err(Error::store("it has lost results that it acknowledged"));
                    }
                }
            }
            if pending.is_empty() {
                if any_new {
                    self.metrics.stream_seconds.observe(arrived.elapsed().as_secs_f64());
                }
                receipt.moved.retain(|span| span.epoch != tally.sent_as);
                receipt.moved.sort_by_key(|span| span.seqs.start);
                receipt.answers.sort_by_key(|answers| answers.first_seq);
                return Ok(receipt);
            }
        }
        Err(Error::Overloaded("too many copies of this spool have used these numbers"))
    }

    /// Puts the run's duplicates in the receipt, and returns the parts that are still to be stored.
    async fn sort_out(
        &self,
        run: &Run,
        likeness: Likeness,
        catalog: &Catalog,
        receipt: &mut Receipt,
    ) -> Result<Vec<Run>> {
        let held = self.held(run.source.clone(), run.batch.seqs()).await?;
        let quantiser = catalog.get(run.answers.bundle).map(|served| served.manifest().quantiser);

        let mut unstored = Vec::new();
        for (seqs, finding) in held.compare(&run.batch, &run.usual_key, likeness, quantiser) {
            match finding {
                Finding::New => unstored.push(run.slice(seqs)),
                Finding::Duplicate => {
                    self.metrics.duplicates.inc_by(seqs.end - seqs.start);
                    receipt.answers.extend(held.answers(seqs.clone(), catalog));
                    receipt.moved.push(Span { epoch: run.source.epoch, seqs });
                }
                Finding::Conflict => {
                    let mut moved = Run { follows: None, ..run.slice(seqs) };
                    moved.source.epoch = next_epoch(run.source.epoch, run.batch.boot);
                    unstored.push(moved);
                }
            }
        }
        Ok(unstored)
    }
}
