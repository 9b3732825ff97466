//! What Sidewire is compared with. Each classifier gets the same rows as the link's own training,
//! and at least as many steps: it keeps the long schedule, so that quick training never weakens
//! a rival.

use std::cell::OnceCell;

use sidewire_model::Posterior;

use crate::{
    data::Rows,
    error::Result,
    stages::{Classifier, Inputs, Length, Stream, Student, Study, Teacher, Trained},
    target::{Number, Outcome, mix},
};

/// The link's steps, at a classifier's cost.
const LENGTH: Length = Student::LENGTH.costing(10);
const LAST_STEPS: Length = Student::LAST_STEPS.costing(10);
/// A probability in the device's posterior gets at least this many bits.
const FEWEST_PROBABILITY_BITS: u32 = 3;
/// It is quantised evenly in its log odds, over this range.
const LOG_ODDS: std::ops::Range<f32> = -5.0..6.0;

/// A baseline's logits on the held-out rows and on the test rows.
pub(super) struct Answers {
    held_out: Vec<f32>,
    test: Vec<f32>,
}

impl Answers {
    fn of(study: &Study, classifier: &Trained<Classifier>) -> Result<Self> {
        Ok(Self {
            held_out: classifier.validated.logits(study, &study.checked.indices)?,
            test: classifier.best().logits(study, &study.data.test.indices)?,
        })
    }

    fn map(&self, change: impl Fn(&[f32]) -> Vec<f32>) -> Self {
        Self { held_out: change(&self.held_out), test: change(&self.test) }
    }

    /// The blend of `parts` that is best on the held-out rows. It starts from `prior`.
    fn blend<const N: usize>(study: &Study, parts: [&Self; N], prior: [f32; N]) -> Self {
        let held_out = parts.map(|part| &part.held_out[..]);
        let weights = study.calibrator.blend(held_out, prior);
        Self {
            held_out: mix(held_out, weights),
            test: mix(parts.map(|part| &part.test[..]), weights),
        }
    }

    /// A number's intervals are calibrated on the held-out rows.
    fn outcome(&self, study: &Study, logits: &[f32], rows: &Rows) -> Outcome {
        let target = &study.data.target;
        let held_out = target.posteriors(self.held_out.clone());
        let tail = target.tail(&held_out, &study.data.rows.truth_of(&study.checked));
        target.outcome(&target.posteriors(logits.to_vec()), &study.data.rows.truth_of(rows), tail)
    }

    pub(super) fn on_held_out_rows(&self, study: &Study) -> Outcome {
        self.outcome(study, &self.held_out, &study.checked)
    }

    pub(super) fn on_test_rows(&self, study: &Study) -> Outcome {
        self.outcome(study, &self.test, &study.data.test)
    }
}

/// The value in `cell`, which `make` gives the first time.
pub(super) fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

/// Each classifier is trained when it is first needed.
#[derive(Default)]
pub(super) struct Baselines {
    x_only: OnceCell<Answers>,
    side_only: OnceCell<Answers>,
}

fn train(study: &Study, inputs: Inputs, name: &'static str) -> Result<Answers> {
    let rng = &mut study.rng(Stream::Baseline);
    let stage = study.long_stage(name, LENGTH);
    let validated = Classifier::train(study, inputs, study.regularisation, stage, rng)?;
    let trained = study.finish(validated, |validated, all| {
        validated.finished(study, study.long_stage(name, LAST_STEPS).gentle(), all, rng)
    })?;
    Answers::of(study, &trained)
}

/// The work of training one classifier, for the progress bar.
pub(super) fn work(study: &Study) -> u64 {
    let work = |length| study.long_stage("", length).work();
    work(LENGTH) + study.data.split.all.as_ref().map_or(0, |_| work(LAST_STEPS))
}

impl Baselines {
    pub(super) fn x_only(&self, study: &Study) -> Result<&Answers> {
        once(&self.x_only, || train(study, Inputs::X, "X alone"))
    }

    pub(super) fn side_only(&self, study: &Study) -> Result<&Answers> {
        once(&self.side_only, || train(study, Inputs::Side, "S alone"))
    }

    /// A blend like the teacher's.
    pub(super) fn raw(&self, study: &Study) -> Result<Answers> {
        let joint = train(study, Inputs::Both, "raw X and S")?;
        let parts = [&joint, self.x_only(study)?, self.side_only(study)?];
        Ok(Answers::blend(study, parts, Teacher::PRIOR_WEIGHTS))
    }

    /// P(y|s) P(label or estimate sent | y).
    pub(super) fn label(&self, study: &Study) -> Result<Answers> {
        if let Some(number) = &study.data.target.number {
            return self.estimate(study, number);
        }
        let parts = [self.side_only(study)?, &self.label_evidence(study)?];
        Ok(Answers::blend(study, parts, [1.0, 1.0]))
    }

    /// The device sends its estimate's position among the knots, in a byte. Its errors there are
    /// taken to be normal, and the blend finds their size.
    fn estimate(&self, study: &Study, number: &Number) -> Result<Answers> {
        const LEVELS: f64 = 255.0;
        const PRIOR_DEVIATION: f64 = 2.0;
        let knots = study.outputs();
        let evidence = self.x_only(study)?.map(|logits| {
            let mut evidence = Vec::with_capacity(logits.len());
            for posterior in study.data.target.posteriors(logits.to_vec()) {
                let step = (knots - 1) as f64 / LEVELS;
                let sent = (number.position(number.knots.mean(&posterior.0)) / step).round() * step;
                let misses = (0..knots).map(|knot| (knot as f64 - sent) / PRIOR_DEVIATION);
                evidence.extend(misses.map(|miss| (-miss * miss / 2.0) as f32));
            }
            evidence
        });
        Ok(Answers::blend(study, [self.side_only(study)?, &evidence], [0.5, 1.0]))
    }

    /// ln P(label sent | y) for each y, counted on held-out rows. A held-out row's own count is
    /// left out of its evidence, or validation would flatter it.
    fn label_evidence(&self, study: &Study) -> Result<Answers> {
        const PSEUDO_COUNT: f32 = 0.5;
        let classes = study.outputs();
        let sent = |logits: &[f32]| -> Vec<usize> {
            study.data.target.posteriors(logits.to_vec()).iter().map(|p| p.best().0).collect()
        };
        let device = self.x_only(study)?;
        let held_out = sent(&device.held_out);
        let truths = study.data.rows.labels_of(&study.checked.indices);
        let truths = truths.iter().map(|&truth| truth as usize);

        let mut counts = vec![PSEUDO_COUNT; classes * classes];
        let mut totals = vec![PSEUDO_COUNT * classes as f32; classes];
        for ((sent, truth), &weight) in
            held_out.iter().zip(truths.clone()).zip(&study.calibrator.weights)
        {
            counts[sent * classes + truth] += weight as f32;
            totals[truth] += weight as f32;
        }
        let evidence = |sent: usize, own_truth: Option<usize>| {
            let classes = counts[sent * classes..].iter().zip(&totals).enumerate();
            classes.map(move |(class, (count, total))| {
                let own = f32::from(own_truth == Some(class)).min(count - PSEUDO_COUNT);
                ((count - own) / (total - own)).ln()
            })
        };
        Ok(Answers {
            held_out: held_out
                .iter()
                .zip(truths)
                .flat_map(|(&sent, truth)| evidence(sent, Some(truth)))
                .collect(),
            test: sent(&device.test).into_iter().flat_map(|sent| evidence(sent, None)).collect(),
        })
    }

    /// The device sends its `entries` likeliest labels, each with its probability.
    pub(super) fn posterior(&self, study: &Study, entries: usize) -> Result<Answers> {
        let entry = Entry::for_classes(study.outputs());
        let shares = study.log_shares();
        let likelihoods = self.x_only(study)?.map(|logits| {
            let posteriors = study.data.target.posteriors(logits.to_vec());
            let received =
                posteriors.iter().flat_map(|posterior| entry.received(posterior, entries));
            received.zip(shares.iter().cycle()).map(|(p, share)| p.ln() - share).collect()
        });
        let parts = [self.side_only(study)?, &likelihoods, &self.label_evidence(study)?];
        Ok(Answers::blend(study, parts, [1.0, 1.0, 0.0]))
    }
}

/// The length of the device's label, or of its estimate of a number.
pub(super) fn label_bits(study: &Study) -> usize {
    match study.data.target.number {
        Some(_) => 8,
        None => study.outputs().next_power_of_two().ilog2() as usize,
    }
}

/// A label and its probability, in whole bytes.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) bytes: usize,
    probability_bits: u32,
}

impl Entry {
    pub(super) fn for_classes(classes: usize) -> Self {
        let label_bits = classes.next_power_of_two().ilog2();
        let bytes = (label_bits + FEWEST_PROBABILITY_BITS).div_ceil(8);
        Self { bytes: bytes as usize, probability_bits: 8 * bytes - label_bits }
    }

    /// The posterior as the cloud rebuilds it. The labels that were not sent share what is left.
    fn received(self, Posterior(exact): &Posterior, entries: usize) -> Vec<f32> {
        let cells = (1u32 << self.probability_bits) as f32;
        let step = (LOG_ODDS.end - LOG_ODDS.start) / cells;
        let rounded = |p: f32| {
            let cell =
                (((p / (1.0 - p)).ln() - LOG_ODDS.start) / step).floor().clamp(0.0, cells - 1.0);
            1.0 / (1.0 + (-(LOG_ODDS.start + (cell + 0.5) * step)).exp())
        };
        let mut order: Vec<usize> = (0..exact.len()).collect();
        order.sort_by(|&a, &b| exact[b].total_cmp(&exact[a]));
        let (sent, unsent) = order.split_at(entries);

        let left = 1.0 - sent.iter().map(|&class| rounded(exact[class])).sum::<f32>();
        let mut received = vec![left.max(1e-3) / unsent.len() as f32; exact.len()];
        sent.iter().for_each(|&class| received[class] = rounded(exact[class]));
        received
    }
}

#[cfg(test)]
mod tests {
    use sidewire_data::{Table, Value};

    use super::*;
    use crate::{
        data::{Dataset, Task, Validation},
        settings::Settings,
    };

    #[test]
    fn the_short_schedule_leaves_a_baseline_as_it_is() {
        let rows = (0..200).map(|row: i64| {
            let label = Value::text(&format!("c{}", row % 3));
            vec![Value::Integer(row % 9), Value::Integer(row % 4), label]
        });
        let task = Task {
            table: Table::from_rows("rows", &["x", "s", "label"], rows),
            x: vec!["x".into()],
            side: vec!["s".into()],
            label: "label".into(),
            group: None,
            weight: None,
            window: None,
            validation: Validation::Fraction(None),
        };
        let settings = Settings { effort: 0.05, width: 16, ..Settings::default() };
        let data = Dataset::new(&task, None, &settings.clone().into(), None).unwrap();
        let mut study = Study::new(data, &settings, None).unwrap();

        let on_long = train(&study, Inputs::X, "").unwrap();
        study.is_short = true;
        let on_short = train(&study, Inputs::X, "").unwrap();
        assert!(!on_long.held_out.is_empty());
        assert_eq!(on_short.held_out, on_long.held_out);
    }
}
