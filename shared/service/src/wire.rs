//! [`crate::delivery`] as the messages of the gRPC stream.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sidewire_model::BundleId;
use sidewire_proto::v1;

use crate::{
    delivery::{
        Answer, Answers, Batch, BootId, BundleNews, Codes, Hello, Origin, Receipt, Reply, Source,
        Span, Welcome, basis_from_number, basis_number, suspect_from_number,
    },
    packed::StreamState,
};

/// The trailer that names the current bundle when a device's own is not served.
pub const CURRENT_BUNDLE: &str = "sidewire-current-bundle";
/// The header of `PutSide`'s reply that lists the served bundles.
pub const BUNDLES: &str = "sidewire-bundles";
/// The header of `FetchEdgeHalf` that names the device's sensor.
pub const SENSOR: &str = "sidewire-sensor-bin";

fn write_spans(spans: &[Span]) -> Vec<v1::Span> {
    let write = |span: &Span| v1::Span {
        epoch: span.epoch,
        first_seq: span.seqs.start,
        end_seq: span.seqs.end,
    };
    spans.iter().map(write).collect()
}

fn read_spans(spans: &[v1::Span]) -> Vec<Span> {
    let filled = spans.iter().filter(|span| span.first_seq < span.end_seq);
    filled.map(|span| Span { epoch: span.epoch, seqs: span.first_seq..span.end_seq }).collect()
}

pub fn write_hello(hello: &Hello) -> v1::Open {
    let reply = match hello.reply {
        Reply::Labels => v1::Reply::Labels,
        Reply::Probabilities => v1::Reply::Probabilities,
        Reply::Nothing => v1::Reply::Nothing,
    };
    let origin =
        |origin: &Origin| v1::Origin { bundle: origin.bundle.0, encoder: origin.encoder_number() };
    v1::Open {
        device: hello.source.device.to_string(),
        epoch: hello.source.epoch,
        bundle: hello.origin.bundle.0,
        k: hello.k,
        key: hello.usual_key.clone(),
        time: hello.time,
        reply: reply.into(),
        encoder: hello.origin.encoder_number(),
        boot: hello.boot.0,
        backlog: hello.backlog.iter().map(origin).collect(),
        acknowledged: write_spans(&hello.acknowledged),
        ..v1::Open::default()
    }
}

pub fn read_hello(open: v1::Open) -> Hello {
    let reply = match open.reply() {
        v1::Reply::Labels => Reply::Labels,
        v1::Reply::Probabilities => Reply::Probabilities,
        v1::Reply::Nothing => Reply::Nothing,
    };
    let origin = |origin: &v1::Origin| Origin::from_numbers(origin.bundle, origin.encoder);
    Hello {
        source: Source { device: open.device.into(), epoch: open.epoch },
        origin: Origin::from_numbers(open.bundle, open.encoder),
        boot: BootId(open.boot),
        k: open.k,
        usual_key: open.key,
        time: open.time,
        reply,
        backlog: open.backlog.iter().map(origin).collect(),
        acknowledged: read_spans(&open.acknowledged),
    }
}

/// Writes or reads one stream's batches, each of which says only what the hello and the batches
/// before it have not.
#[derive(Debug, Clone)]
pub struct BatchCodec {
    origin: Origin,
    backlog: Vec<Origin>,
    boot: BootId,
    k: u32,
    /// The number after the last batch's.
    next_seq: u64,
    packing: StreamState,
}

impl BatchCodec {
    pub fn new(hello: &Hello) -> Self {
        let Hello { origin, boot, k, time, .. } = *hello;
        let backlog = hello.backlog.clone();
        Self { origin, backlog, boot, k, next_seq: 0, packing: StreamState::new(time) }
    }

    /// What the hello says of the codes of `bundle`, where 0 is the device's own.
    fn declared(&self, bundle: u64) -> Origin {
        if bundle == 0 || bundle == self.origin.bundle.0 {
            return self.origin;
        }
        let declared = self.backlog.iter().find(|origin| origin.bundle.0 == bundle);
        declared.copied().unwrap_or(Origin::from_numbers(bundle, 0))
    }

    /// The fields that both forms share.
    fn describe(&mut self, batch: &Batch) -> v1::Batch {
        let bundle = batch.origin.bundle;
        let is_declared = self.declared(bundle.0) == batch.origin;
        self.next_seq = batch.seqs().end;
        v1::Batch {
            encoder: if is_declared { 0 } else { batch.origin.encoder_number() },
            k: if batch.codes.k == self.k { 0 } else { batch.codes.k },
            bundle: if bundle == self.origin.bundle { 0 } else { bundle.0 },
            boot: (batch.boot != self.boot).then_some(batch.boot.0),
            reread: batch.reread,
            raw: batch.raws_by_place(),
            ..v1::Batch::default()
        }
    }

    /// The form that every cloud reads.
    pub fn write(&mut self, batch: &Batch) -> v1::Batch {
        v1::Batch {
            first_seq: batch.first_seq,
            codes: batch.codes.bytes.clone(),
            time_deltas: batch.time_deltas(&mut self.packing.gaps.time),
            keys: batch.unusual_keys(),
            suspects: batch.suspect_numbers(),
            ..self.describe(batch)
        }
    }

    /// The shorter form, for a cloud whose welcome has offered it.
    pub fn write_packed(&mut self, batch: &Batch) -> v1::Batch {
        let first_seq = batch.first_seq - self.next_seq;
        v1::Batch { first_seq, packed: self.packing.write(batch), ..self.describe(batch) }
    }

    /// The batch, or what is wrong with it.
    pub fn read(&mut self, message: v1::Batch) -> Result<Batch, String> {
        let declared = self.declared(message.bundle);
        let origin = match message.encoder {
            0 => declared,
            encoder => Origin::from_numbers(declared.bundle.0, encoder),
        };
        let k = if message.k == 0 { self.k } else { message.k };
        let mut batch = Batch {
            first_seq: message.first_seq,
            origin,
            boot: message.boot.map_or(self.boot, BootId),
            reread: message.reread,
            codes: Codes { k, bytes: message.codes },
            times: Batch::times_from_deltas(message.time_deltas, &mut self.packing.gaps.time),
            keys: message.keys,
            suspects: message.suspects.into_iter().map(suspect_from_number).collect(),
            raws: Vec::new(),
        };
        if !message.packed.is_empty() {
            if !(batch.codes.bytes.is_empty() && batch.times.is_empty()) {
                return Err("a batch has both packed samples and plain ones".to_owned());
            }
            batch.first_seq = batch.first_seq.saturating_add(self.next_seq);
            let read = self.packing.read(&message.packed, &mut batch);
            read.map_err(|cause| format!("a packed batch cannot be read: {cause}"))?;
        }
        batch.check_shape()?;
        batch.set_raws(message.raw)?;
        self.next_seq = batch.seqs().end;
        Ok(batch)
    }
}

pub fn write_news(news: &BundleNews, welcome: Option<&Welcome>) -> v1::Down {
    let welcome = welcome.map(|welcome| v1::Welcome {
        time: welcome.time,
        next_seq: welcome.next_seq,
        compares_samples: welcome.compares_samples,
        forgotten: write_spans(&welcome.forgotten),
        reads_packed: true,
        stores_raw: true,
    });
    v1::Down {
        welcome,
        current_bundle: news.current.0,
        unavailable_bundles: news.unavailable.iter().map(|bundle| bundle.0).collect(),
        ..v1::Down::default()
    }
}

pub fn read_welcome(down: &v1::Down) -> Option<Welcome> {
    down.welcome.as_ref().map(|welcome| Welcome {
        time: welcome.time,
        next_seq: welcome.next_seq,
        compares_samples: welcome.compares_samples,
        forgotten: read_spans(&welcome.forgotten),
    })
}

pub fn read_news(down: &v1::Down) -> Option<BundleNews> {
    (down.current_bundle != 0).then(|| BundleNews {
        current: BundleId(down.current_bundle),
        unavailable: down.unavailable_bundles.iter().copied().map(BundleId).collect(),
    })
}

/// Writes one stream's receipts.
#[derive(Debug)]
pub struct ReceiptWriter {
    reply: Reply,
    /// The bundles whose labels this stream has carried.
    named: BTreeSet<BundleId>,
    /// Those whose sensors it has.
    with_sensors: BTreeSet<BundleId>,
}

impl ReceiptWriter {
    pub fn new(reply: Reply) -> Self {
        Self { reply, named: BTreeSet::new(), with_sensors: BTreeSet::new() }
    }

    /// `receipt` is for the samples from `first_seq`, which `made_by` encoded at `times`.
    pub fn write(
        &mut self,
        receipt: Receipt,
        made_by: BundleId,
        first_seq: u64,
        times: &[i64],
    ) -> v1::Down {
        let wanted = self.reply != Reply::Nothing;
        let answers = receipt.answers.into_iter().filter(|_| wanted).map(|answers| {
            let times = &times[(answers.first_seq - first_seq) as usize..];
            self.write_answers(answers, made_by, times)
        });
        v1::Down {
            acknowledged: receipt.end_seq,
            answers: answers.collect(),
            moved: write_spans(&receipt.moved),
            ..v1::Down::default()
        }
    }

    fn write_answers(&mut self, answers: Answers, made_by: BundleId, times: &[i64]) -> v1::Answers {
        let labelled = answers.labelled();
        let foreign = answers.bundle != made_by;
        let unnamed = foreign && !answers.labels.is_empty() && self.named.insert(answers.bundle);
        let has_new_sensors =
            !answers.sensors.is_empty() && self.with_sensors.insert(answers.bundle);
        v1::Answers {
            sensors: answers.sensor_sets(),
            sensor_names: if has_new_sensors { answers.sensors.to_vec() } else { Vec::new() },
            first_seq: answers.first_seq,
            k: answers.k,
            bases: answers.each.iter().map(|answer| basis_number(answer.basis)).collect(),
            labels: labelled.iter().map(|answer| answer.label).collect(),
            confidences: labelled.iter().map(|answer| answer.confidence).collect(),
            bundle: if foreign { answers.bundle.0 } else { 0 },
            label_names: if unnamed { answers.labels.to_vec() } else { Vec::new() },
            side_ages: answers.side_ages(times),
            estimates: answers.estimates(),
            probabilities: match self.reply {
                Reply::Probabilities => answers.probabilities,
                _ => Vec::new(),
            },
            reason: answers.reason,
        }
    }
}

/// Reads one stream's receipts.
#[derive(Debug, Default)]
pub struct ReceiptReader {
    /// The names that this stream has carried.
    labels: BTreeMap<BundleId, Arc<[String]>>,
    sensors: BTreeMap<BundleId, Arc<[String]>>,
}

impl ReceiptReader {
    /// The receipt in `down`, if it has one. `sent` gives the bundle and the time of a sample that
    /// is on its way. Answers by that bundle come without labels, since the device has them.
    pub fn read(
        &mut self,
        down: v1::Down,
        sent: impl Fn(u64) -> Option<(BundleId, i64)>,
    ) -> Result<Option<Receipt>, String> {
        if down.acknowledged == 0 {
            return Ok(None);
        }
        let answers = down.answers.into_iter().map(|answers| self.read_answers(answers, &sent));
        Ok(Some(Receipt {
            end_seq: down.acknowledged,
            answers: answers.collect::<Result<_, _>>()?,
            moved: read_spans(&down.moved),
        }))
    }

    fn read_answers(
        &mut self,
        message: v1::Answers,
        sent: impl Fn(u64) -> Option<(BundleId, i64)>,
    ) -> Result<Answers, String> {
        let due = |seq| {
            sent(seq).ok_or_else(|| format!("it answered the sample {seq}, which was not due"))
        };
        let (made_by, _) = due(message.first_seq)?;
        let bundle = if message.bundle == 0 { made_by } else { BundleId(message.bundle) };
        if !message.label_names.is_empty() {
            self.labels.insert(bundle, message.label_names.into());
        }
        if !message.sensor_names.is_empty() {
            self.sensors.insert(bundle, message.sensor_names.into());
        }
        let each = message.bases.iter().enumerate().map(|(index, &basis)| Answer {
            basis: basis_from_number(basis),
            label: message.labels.get(index).copied().unwrap_or(0),
            confidence: message.confidences.get(index).copied().unwrap_or(0.0),
            ..Answer::REJECTED
        });
        let mut answers = Answers {
            first_seq: message.first_seq,
            k: message.k,
            bundle,
            labels: self.labels.get(&bundle).cloned().unwrap_or_default(),
            sensors: Arc::default(),
            each: each.collect(),
            probabilities: message.probabilities,
            reason: message.reason,
        };
        answers.set_estimates(&message.estimates);
        answers
            .set_sensors(self.sensors.get(&bundle).cloned().unwrap_or_default(), &message.sensors);
        if !message.side_ages.is_empty() {
            let times = answers.seqs().map(|seq| due(seq).map(|(_, time)| time));
            answers.set_side_ages(&message.side_ages, &times.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(answers)
    }
}
