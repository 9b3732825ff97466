//! Provisional answers from the code alone, for samples whose results are late.

use std::{ops::Range, sync::Arc, time::Duration};

use sidewire_model::Basis;
use sidewire_proto::v1::Answers;
use tokio::{sync::mpsc, time::Instant};

use crate::{agent::Agent, lock, model::Model, output};

/// One commit to the spool.
pub(crate) struct Accepted {
    pub(crate) seqs: Range<u64>,
    pub(crate) at: Instant,
    pub(crate) model: Arc<Model>,
}

/// It shares a thread with the uplink, so a provisional answer never follows the final one.
pub(crate) async fn answer_late(
    agent: &Agent,
    deadline: Duration,
    mut commits: mpsc::Receiver<Accepted>,
) -> anyhow::Result<()> {
    while let Some(Accepted { seqs, at, model }) = commits.recv().await {
        tokio::time::sleep_until(at + deadline).await;
        let waiting = lock(&agent.spool).read(seqs.clone(), usize::MAX)?;
        let (Some(samples), Some(head)) = (waiting, &model.code_head) else { continue };
        let codes = (0..samples.count())
            .map(|at| model.manifest.quantiser.code(samples.code(at), model.rung));
        let mut answers =
            Answers { first_seq: samples.first_seq, k: samples.k, ..Answers::default() };
        for posterior in head.decode(codes.collect::<Result<Vec<_>, _>>()?)? {
            answers.labels.push(posterior.best().0 as u32);
            answers.confidences.push(posterior.best().1);
            answers.probabilities.extend(posterior.0);
        }
        output::print(
            agent,
            &samples,
            &model.legend,
            &answers,
            vec![Basis::Offline; samples.count()],
        )?;
    }
    Ok(())
}
