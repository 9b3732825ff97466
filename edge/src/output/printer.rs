//! Result lines. A thread of their own writes them, so a reader that stalls cannot hold up a stop.

use std::{
    io::{self, Write},
    sync::Arc,
};

use sidewire_data::Time;
use sidewire_model::{Basis, Probabilities, Remarks, ResultLine};
use sidewire_service::delivery::{Answers, Sample};
use tokio::sync::{mpsc, oneshot};

use crate::metrics::Metrics;

struct Print {
    lines: Vec<u8>,
    done: oneshot::Sender<()>,
}

pub(crate) struct Printer {
    device: String,
    with_probabilities: bool,
    metrics: Arc<Metrics>,
    /// Lines that have been added and not yet flushed.
    lines: Vec<u8>,
    prints: mpsc::Sender<Print>,
    has_warned_of_missing_side: bool,
}

/// The lines are a convenience, and the store is the record. So delivery goes on without them.
fn write_until_failure(mut prints: mpsc::Receiver<Print>) {
    while let Some(Print { lines, done }) = prints.blocking_recv() {
        if let Err(error) = io::stdout().write_all(&lines) {
            tracing::warn!(
                "cannot print results: {error}. Samples are still sent, and `sidewire results` has them"
            );
            return;
        }
        done.send(()).ok();
    }
}

impl Printer {
    pub(crate) fn start(
        device: String,
        with_probabilities: bool,
        metrics: Arc<Metrics>,
    ) -> io::Result<Self> {
        let (prints, waiting) = mpsc::channel(1);
        std::thread::Builder::new().name("output".into()).spawn(|| write_until_failure(waiting))?;
        Ok(Self {
            device,
            with_probabilities,
            metrics,
            lines: Vec::new(),
            prints,
            has_warned_of_missing_side: false,
        })
    }

    /// The key of samples that have none of their own.
    pub(crate) fn device(&self) -> String {
        self.device.clone()
    }

    /// Adds the line of `sample`, which is among `answers` and is stored under `epoch`.
    pub(crate) fn add(
        &mut self,
        sample: Sample<'_>,
        epoch: u64,
        answers: &Answers,
    ) -> io::Result<()> {
        let index = (sample.seq - answers.first_seq) as usize;
        let answer = answers.each[index];
        let rejected = answer.basis == Basis::Rejected;
        if answer.basis == Basis::SideMissing && !self.has_warned_of_missing_side {
            self.has_warned_of_missing_side = true;
            tracing::warn!(
                "the cloud has no side row for the key {:?}, so it answered without S. Check --key, \
                 and `sidewire side`",
                sample.key
            );
        }
        let probabilities = answers.probabilities_of(index);
        let shown = self.with_probabilities && !probabilities.is_empty();
        let line = ResultLine {
            device: &self.device,
            epoch,
            seq: sample.seq,
            key: sample.key,
            time: Time::from_millis(sample.time),
            bundle: answers.bundle,
            label: answers.label(index),
            confidence: (!rejected).then_some(answer.confidence),
            k: answers.k as usize,
            basis: answer.basis,
            probabilities: shown.then_some(Probabilities(&answers.labels, probabilities)),
            reason: rejected.then_some(&answers.reason),
            code: rejected.then(|| hex::encode(sample.code)),
            cursor: None,
        };
        self.metrics.answered(answer.basis, 1);
        let remarks = Remarks::new(answer.side_time.and_then(Time::from_millis), sample.suspect);
        line.write_with(
            remarks.with_estimate(answer.estimate).with_sensors(answers.sensors_of(index)),
            &mut self.lines,
        )
    }

    /// Returns once the lines are written, or at once if the output has failed.
    pub(crate) async fn flush(&mut self) {
        let lines = std::mem::take(&mut self.lines);
        let (done, written) = oneshot::channel();
        if !lines.is_empty() && self.prints.send(Print { lines, done }).await.is_ok() {
            written.await.ok();
        }
    }
}
