//! The one way in for samples that are to be stored, whichever transport brought them.

use std::{sync::Arc, time::Duration};

use sidewire_service::delivery::{Answer, Answers, Batch, CODE_BYTES, Receipt, Source, Span};
use tokio::time::{Instant, sleep};

use super::{
    duplicates::{Finding, Held, next_epoch},
    engine::{Answered, Engine, Query, Side, check_samples, rung_of},
    fleet::DeviceCounts,
    queue::{Permit, Queue},
    reader::Reader,
    tally::Tally,
    writer::{Appended, Writer},
};
use crate::{
    bundles::{Bundles, Catalog, Standing},
    error::{Error, Result},
    metrics::Metrics,
    store::{Admission, Run},
};

/// How soon a wait for a side row looks again.
const SIDE_RETRY: Duration = Duration::from_millis(20);
/// A sample moves on from one taken epoch to the next at most this often.
const MOST_ROUNDS: usize = 64;

pub(super) struct Submission {
    pub(super) source: Source,
    pub(super) usual_key: Arc<str>,
    pub(super) batch: Batch,
    /// A number of this source that the sender has been told is stored. If the store has lost it,
    /// the submission fails, and the sender can find out what else has gone.
    pub(super) follows: Option<u64>,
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
    pub(super) async fn submit(&self, submission: Submission) -> Result<Receipt> {
        check_samples(&submission.batch)?;
        let code_bytes = submission.batch.code_bytes();
        if code_bytes > CODE_BYTES {
            return Err(Error::Invalid(format!(
                "a code has {code_bytes} bytes; the limit is 1 KiB"
            )));
        }
        let arrived = submission.arrived;
        let tally = Tally {
            sent_as: submission.source.epoch,
            catalog: self.bundles.catalog(),
            device: submission.device.clone(),
        };
        let (run, permit) = self.answer(submission, &tally.catalog).await?;
        self.store(run, permit, &tally, arrived).await
    }

    async fn answer(&self, submission: Submission, catalog: &Catalog) -> Result<(Run, Permit)> {
        let Submission { source, usual_key, batch, follows, arrived, .. } = submission;
        let bundle = batch.origin.bundle;
        let (reason, awaits_bundle) = match catalog.standing(batch.origin) {
            Standing::NotLoaded => return Err(Error::NotLoaded(bundle)),
            Standing::Retired => {
                (format!("the bundle {bundle} made this code, and is retired"), true)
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

    /// Decodes again, until `--side-wait` is over, while a better side row may be on its way.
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

    /// Nearly every run is new, and takes one round.
    async fn store(
        &self,
        run: Run,
        mut permit: Permit,
        tally: &Tally,
        arrived: Instant,
    ) -> Result<Receipt> {
        let mut receipt = Receipt { end_seq: run.batch.seqs().end, ..Receipt::default() };
        let mut any_new = false;
        let mut pending = vec![run];
        for _ in 0..MOST_ROUNDS {
            let Appended { runs, permit: kept } =
                self.writer.append(pending, permit, tally.clone()).await?;
            permit = kept;
            pending = Vec::new();
            for (run, admission) in runs {
                match admission {
                    Admission::New => {
                        any_new = true;
                        receipt
                            .moved
                            .push(Span { epoch: run.source.epoch, seqs: run.batch.seqs() });
                        receipt.answers.push(run.answers);
                    }
                    Admission::Overlaps => {
                        pending.extend(self.sort_out(&run, &tally.catalog, &mut receipt).await?);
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
        catalog: &Catalog,
        receipt: &mut Receipt,
    ) -> Result<Vec<Run>> {
        let source = run.source.clone();
        let seqs = run.batch.seqs();
        // The ledger first: a number that is taken in between is then found among the results.
        let held = self
            .lookups
            .read(move |store| Ok(Held::new(store.ledger(&source)?, store.stored(&source, seqs)?)))
            .await?;

        let mut unstored = Vec::new();
        for (seqs, finding) in held.compare(run, catalog) {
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
