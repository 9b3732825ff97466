//! What the agent prints: results, codes, and the spool's status.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use serde_json::json;
use sidewire_data::Time;
use sidewire_model::{Basis, BundleId, Probabilities, ResultLine};
use sidewire_proto::{Samples, v1::Answers};

use crate::{
    Options,
    agent::Agent,
    input::{Group, Input},
    lock,
    model::{Legend, Model},
    spool::State,
};

/// Prints the answers to some of `samples`, one for each of `bases`.
pub(crate) fn print(
    agent: &Agent,
    samples: &Samples,
    legend: &Legend,
    answers: &Answers,
    bases: Vec<Basis>,
) -> Result<()> {
    let (epoch, mut lines) = (lock(&agent.spool).state().epoch, Vec::new());
    if bases.contains(&Basis::Rejected) {
        tracing::warn!(
            "{} samples from number {} are stored as rejected: {}",
            bases.len(),
            answers.first_seq,
            answers.reason
        );
    }
    let mut probabilities = answers
        .probabilities
        .chunks(legend.labels.len().max(1))
        .filter(|_| agent.options.probabilities);
    bases.chunk_by(|a, b| a == b).for_each(|same| agent.metrics.answered(same[0], same.len()));
    for ((at, basis), seq) in bases.into_iter().enumerate().zip(answers.first_seq..) {
        let Some(index) = seq
            .checked_sub(samples.first_seq)
            .map(|index| index as usize)
            .filter(|&index| index < samples.count())
        else {
            anyhow::bail!("the cloud answered the sample {seq}, which was not due");
        };
        let rejected = basis == Basis::Rejected;
        let line = ResultLine {
            device: &agent.device,
            epoch,
            seq,
            key: samples.key(index, &agent.device),
            time: Time::from_millis(samples.times[index]),
            bundle: BundleId(samples.bundle),
            label: answers
                .labels
                .get(at)
                .and_then(|&label| legend.labels.get(label as usize))
                .map(String::as_str),
            confidence: answers.confidences.get(at).copied(),
            k: answers.k as usize,
            basis,
            probabilities: probabilities.next().map(|each| Probabilities(&legend.labels, each)),
            reason: rejected.then_some(&answers.reason),
            code: rejected.then(|| hex::encode(samples.code(index))),
            cursor: None,
        };
        line.write(&mut lines)?;
    }
    Ok(io::stdout().write_all(&lines)?)
}

/// Prints lines that `POST /v1/infer` takes as they are.
pub(crate) fn codes(options: &Options, path: &Path, model: Arc<Model>) -> Result<()> {
    let (mut input, mut printed) = (Input::open(path, options, &model)?, false);
    while let Some(record) = input.next() {
        let mut group = Group::new(Arc::clone(&model));
        match record.and_then(|record| input.add(&record, &mut group)) {
            Err(error) if input.is_live() => tracing::warn!("skipped {error}"),
            Err(error) => return Err(error.into()),
            Ok(()) => {
                let sample = group.encode(0)?;
                let (key, time) = (
                    sample.keys.first().or(options.device.as_ref()),
                    Time::from_millis(sample.times[0]),
                );
                let line = json!({ "key": key, "time": time, "bundle": model.manifest.id, "k": sample.k, "code": hex::encode(sample.codes) });
                writeln!(io::stdout(), "{line}")?;
                printed = true;
            }
        }
    }
    anyhow::ensure!(
        printed || input.is_live(),
        sidewire_data::Error::no_samples(input.name(), model.manifest.window)
    );
    Ok(())
}

pub(crate) fn status(state: &State) -> Result<()> {
    let State { device, epoch, depth, bytes, dropped, .. } = state;
    let line = json!({
        "device": device, "epoch": epoch, "depth": depth, "bytes": bytes, "age_seconds": state.age_seconds(),
        "accepted": state.high, "dropped": dropped, "lost": state.lost + state.missing(),
    });
    Ok(writeln!(io::stdout(), "{line}")?)
}
