//! What the promises say must be true, in the plainest terms.

use std::collections::{BTreeMap, BTreeSet};

use sidewire_model::Basis;
use sidewire_service::delivery::{Answer, Batch, Receipt, SampleId};

use super::{
    bundles::{BUNDLES, label, number_of},
    radio::RADIO,
    replica::SIDE_MAX_AGE,
};
use crate::store::StoredResult;

/// A sample, as the device took it. Its place among the model's samples is its code's first byte.
pub(super) struct Taken {
    pub(super) device: String,
    pub(super) key: &'static str,
    pub(super) time: i64,
    pub(super) bundle: usize,
}

/// What the store should hold. It is backed up and restored with the store.
#[derive(Clone, Default)]
pub(super) struct Record {
    /// Each sample's result, even after it has expired.
    pub(super) results: BTreeMap<u8, (SampleId, Answer)>,
    /// The samples of frames that were held for want of their bundle.
    pub(super) held: BTreeSet<u8>,
    /// The value of each side row, by its key and time.
    pub(super) side: BTreeMap<(&'static str, i64), u32>,
}

#[derive(Default)]
pub(super) struct Model {
    pub(super) samples: Vec<Taken>,
    pub(super) record: Record,
    /// The bundles that an operator has ever retired.
    pub(super) retired: BTreeSet<usize>,
    /// Samples that were dropped, damaged, or undone by a restore. They must be counted.
    pub(super) destroyed: BTreeSet<u8>,
    /// Devices whose spools were copied, put back or published, so that their counts are not the whole story.
    pub(super) copied: BTreeSet<String>,
}

fn require(holds: bool, broken: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(broken()) }
}

impl Model {
    /// Promises 2, 3 and 4, of a result that has just been stored.
    pub(super) fn stored(&mut self, result: &StoredResult) -> Result<(), String> {
        let name = result.code[0];
        let sample = &self.samples[usize::from(name)];
        let slack = if sample.device == RADIO { 3000 } else { 0 };
        let whole = *result.id.source.device == sample.device
            && result.key == sample.key
            && result.time.abs_diff(sample.time) <= slack;
        require(whole, || format!("the sample {name} was changed: {result:?}"))?;

        let mut others = self.record.results.iter().filter(|(other, _)| **other != name);
        let own_id = others.all(|(_, (id, _))| *id != result.id);
        require(own_id, || format!("promise 2: two samples are stored as {:?}", result.id))?;
        if let Some((id, earlier)) = self.record.results.get(&name) {
            let answers_it = earlier.basis == Basis::Rejected && *id == result.id;
            require(answers_it, || format!("promise 2: the sample {name} has two results"))?;
        }

        if result.answer.basis == Basis::Rejected {
            let retired = self.retired.contains(&sample.bundle);
            require(retired, || {
                format!("the sample {name} is rejected, and its bundle not retired")
            })?;
        } else {
            let number = number_of(result.bundle);
            let own_encoder =
                BUNDLES[number].origin.encoder == BUNDLES[sample.bundle].origin.encoder;
            require(own_encoder, || {
                format!("promise 4: another encoder's bundle answered {name}")
            })?;
            let expected = self.answer(name, result.time, number);
            require(result.answer == expected, || {
                format!("promise 3: the sample {name} got {:?}, not {expected:?}", result.answer)
            })?;
        }
        self.record.results.insert(name, (result.id.clone(), result.answer));
        Ok(())
    }

    fn answer(&self, name: u8, time: i64, bundle: usize) -> Answer {
        let key = self.samples[usize::from(name)].key;
        let latest = self.record.side.range((key, i64::MIN)..=(key, time)).next_back();
        let fresh = latest.filter(|((_, at), _)| time - at <= SIDE_MAX_AGE.as_millis() as i64);
        let basis = match (latest, fresh) {
            (None, _) => Basis::SideMissing,
            (_, None) => Basis::SideStale,
            _ => Basis::Both,
        };
        let label = label(bundle, name, fresh.map(|(_, &value)| value));
        Answer {
            basis,
            label,
            confidence: 1.0,
            side_time: fresh.map(|((_, at), _)| *at),
            ..Answer::REJECTED
        }
    }

    /// Promises 1 and 4, of a receipt that the cloud has just given for `batch`.
    pub(super) fn acknowledged(
        &self,
        batch: &Batch,
        sent_as: u64,
        receipt: &Receipt,
    ) -> Result<(), String> {
        for sample in batch.samples("") {
            let name = sample.code[0];
            let Some((id, stored)) = self.record.results.get(&name) else {
                return Err(format!(
                    "promise 1: the sample {name} is acknowledged, and not stored"
                ));
            };
            let placed =
                id.seq == sample.seq && id.source.epoch == receipt.epoch_of(sample.seq, sent_as);
            require(placed, || format!("the receipt misplaces the sample {name}"))?;
            let answers =
                receipt.answers.iter().find(|answers| answers.seqs().contains(&sample.seq));
            let told =
                answers.map(|answers| answers.each[(sample.seq - answers.first_seq) as usize]);
            let its_own = told.is_none_or(|told| told == *stored);
            require(its_own, || format!("promise 4: the sample {name} was told {told:?}"))?;
        }
        Ok(())
    }

    /// Promise 1: a sample is on some disk or at the broker, or is stored, or is known to be destroyed.
    pub(super) fn check_nothing_vanished(
        &self,
        on_disk: impl Iterator<Item = u8>,
    ) -> Result<(), String> {
        let mut safe = [false; 256];
        let stored = self.record.results.keys().chain(&self.record.held);
        on_disk
            .chain(stored.chain(&self.destroyed).copied())
            .for_each(|name| safe[usize::from(name)] = true);
        match safe[..self.samples.len()].iter().position(|safe| !safe) {
            Some(name) => Err(format!("promise 1: the sample {name} has vanished")),
            None => Ok(()),
        }
    }

    /// Once all is drained: each of the device's samples has a result, or is in its count of losses.
    pub(super) fn check_counted(&self, device: &str, counted: u64) -> Result<(), String> {
        if self.copied.contains(device) {
            return Ok(());
        }
        let own = (0..=u8::MAX).zip(&self.samples).filter(|(_, sample)| sample.device == device);
        let names: Vec<u8> = own.map(|(name, _)| name).collect();
        let without = names.iter().filter(|name| !self.record.results.contains_key(name)).count();
        let destroyed = names.iter().filter(|name| self.destroyed.contains(name)).count();
        require((without..=destroyed).contains(&(counted as usize)), || {
            format!(
                "{device} counts {counted} losses: {without} lack results, {destroyed} were destroyed"
            )
        })
    }
}
