//! `--deadline`: provisional answers from the code alone, for samples whose results are late.

use std::{ops::Range, sync::Arc, time::Duration};

use anyhow::Result;
use sidewire_model::Basis;
use sidewire_service::delivery::{AnswerInputs, Answers};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, sleep_until},
};

use super::printer::Printer;
use crate::{
    model::Model,
    spool::{Backlog, SharedSpool},
};

/// One commit to the spool.
pub(crate) struct Accepted {
    pub(crate) seqs: Range<u64>,
    pub(crate) at: Instant,
    pub(crate) model: Arc<Model>,
}

pub(crate) struct Offline<'a> {
    pub(crate) spool: &'a SharedSpool,
    /// The uplink holds it from printing a result until the spool has let the sample go, so a
    /// provisional answer never follows the final one.
    pub(crate) printer: &'a Mutex<Printer>,
    pub(crate) deadline: Duration,
}

impl Offline<'_> {
    pub(crate) async fn run(self, mut commits: mpsc::Receiver<Accepted>) -> Result<()> {
        while let Some(commit) = commits.recv().await {
            sleep_until(commit.at + self.deadline).await;
            let mut printer = self.printer.lock().await;
            self.answer(&commit, &mut printer)?;
            printer.flush().await;
        }
        Ok(())
    }

    fn answer(&self, Accepted { seqs, model, .. }: &Accepted, printer: &mut Printer) -> Result<()> {
        let Some(head) = &model.code_head else { return Ok(()) };
        let spool = self.spool.lock();
        // Within a commit, samples are acknowledged in order, so those that wait are its last.
        let Some((waiting, lineage)) = spool.state().waiting.overlapping(seqs).next_back() else {
            return Ok(());
        };
        let epoch = lineage.epoch;
        let batch =
            spool.read(waiting.start.max(seqs.start)..waiting.end.min(seqs.end), usize::MAX)?;
        drop(spool);

        let quantiser = model.manifest.quantiser;
        let codes = (0..batch.count()).map(|index| quantiser.code(batch.code(index), model.rung));
        let labels = Arc::clone(&model.legend.labels);
        let mut answers = Answers::new(batch.first_seq, batch.codes.k, model.origin.bundle, labels);
        answers.sensors = model.manifest.sensor_names().into();
        let inputs = AnswerInputs {
            basis: Basis::Offline,
            side_time: None,
            sensors: model.manifest.own_sensors(),
            k: model.rung.k(),
        };
        for posterior in head.decode(codes.collect::<Result<Vec<_>, _>>()?)? {
            answers.push(&model.manifest, &posterior, inputs);
        }
        let device = printer.device();
        Ok(batch.samples(&device).try_for_each(|sample| printer.add(sample, epoch, &answers))?)
    }
}
