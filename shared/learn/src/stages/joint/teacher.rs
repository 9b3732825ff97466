//! The best answer from the raw X of any subset of the sensors, with S or without.
//!
//! It blends a classifier on all the inputs, which is trained with some of them blanked, and the product
//! of a classifier for each. As for one sensor, the product takes over where the first overfits.

use rand::RngExt;
use sidewire_model::SensorSet;

use super::subsets::{draw_subset, subset_of_size};
use crate::{
    data::Rows,
    error::Result,
    extractors::{Batch, Tower, View, in_chunks},
    layers::{Pass, Rng, values},
    stages::{
        classifier::{Classifier, Inputs},
        descent::{Check, Stage, Step},
        study::{Stream, Study, Trained},
        teacher::{JOINT, JOINT_LAST_STEPS, Targets, X_ONLY, X_ONLY_LAST_STEPS},
    },
    target::mix,
};

/// The share of the training rows that show S.
const WITH_SIDE: f64 = 0.75;
/// Where a blend starts, in the order of [`JointTeacher::terms`].
const PRIOR_WEIGHTS: [f32; 3] = [0.6, 0.2, 0.2];

/// The inputs of one row.
#[derive(Clone, Copy)]
struct Shown {
    sensors: SensorSet,
    side: bool,
}

/// The weights of the terms, for subsets of one size.
#[derive(Clone, Copy)]
struct Blend {
    with_side: [f32; 3],
    without_side: [f32; 3],
}

/// A classifier on every sensor's X, on S, and on a flag for each that says whether it is blanked.
struct Masked(Tower);

impl Masked {
    fn new(study: &Study, rng: &mut Rng) -> Result<Self> {
        let flags = View::of_numbers(Vec::new(), study.sensors.len() + 1);
        let views = [study.views(), vec![&flags]].concat();
        Ok(Self(Tower::new(
            rng,
            &views,
            study.train(),
            study.regularisation.shape,
            study.outputs(),
        )?))
    }

    fn logits(
        &self,
        sensors: &[Batch],
        side: &Batch,
        shown: &[Shown],
        pass: &mut Pass<'_>,
    ) -> candle_core::Result<candle_core::Tensor> {
        let blanked = |(sensor, x): (usize, &Batch)| {
            x.clone().only(|row| shown[row].sensors.contains(sensor))
        };
        let mut batches: Vec<Batch> = sensors.iter().enumerate().map(blanked).collect();
        batches.push(side.clone().only(|row| shown[row].side));

        let flags = shown.iter().flat_map(|shown| {
            let present = (0..sensors.len()).map(|sensor| shown.sensors.contains(sensor));
            present.chain([shown.side]).map(|present| f32::from(!present))
        });
        batches.push(Batch {
            rows: shown.len(),
            dense: flags.collect(),
            tokens: Vec::new(),
            images: Vec::new(),
        });
        self.0.forward(&batches.iter().collect::<Vec<_>>(), pass)
    }

    fn held_out_loss(&self, study: &Study) -> Result<f64> {
        let all = Shown { sensors: SensorSet::all(study.sensors.len()), side: true };
        let logits = in_chunks(&study.checked.indices, |rows| {
            let sensors: Vec<Batch> = study.sensors.iter().map(|view| view.batch(rows)).collect();
            self.logits(&sensors, &study.side.batch(rows), &vec![all; rows.len()], &mut Pass::Infer)
        })?;
        Ok(study.calibrator.tempered_loss(&logits))
    }

    fn fit(
        &self,
        study: &Study,
        stage: Stage,
        rows: &Rows,
        rng: &mut Rng,
        check: Option<Check<'_>>,
    ) -> Result<()> {
        let loss = |Step { size, rng, .. }: Step<'_>| {
            let drawn = rows.draw(size, rng);
            let mut disturbed =
                |view: &View| study.regularisation.disturb(view, view.batch(&drawn), rng);
            let sensors: Vec<Batch> = study.sensors.iter().map(&mut disturbed).collect();
            let side = disturbed(&study.side);
            let draw = |_| Shown {
                sensors: draw_subset(sensors.len(), rng),
                side: rng.random_bool(WITH_SIDE),
            };
            let shown: Vec<Shown> = (0..size).map(draw).collect();

            let pass = &mut Pass::Train { rng, dropout: study.regularisation.dropout };
            study
                .data
                .target
                .loss(&self.logits(&sensors, &side, &shown, pass)?, study.data.truth(&drawn))
        };
        stage.run(&self.0.weights(), rng, loss, check).map(drop)
    }
}

pub(crate) struct JointTeacher {
    masked: Masked,
    /// For each sensor, a classifier on its X.
    experts: Vec<Classifier>,
    side_only: Classifier,
    log_shares: Vec<f32>,
    /// For each number of sensors from 1.
    blends: Vec<Blend>,
}

/// The probabilities that a student should give for a batch.
pub(super) struct JointTargets {
    /// From each row's subset.
    pub(super) together: Targets,
    /// From each sensor alone.
    pub(super) alone: Vec<Vec<f32>>,
}

impl JointTeacher {
    pub(crate) fn train(
        study: &Study,
        discriminator: &Trained<Classifier>,
    ) -> Result<Trained<Self>> {
        let rng = &mut study.rng(Stream::Teacher);
        let masked = Masked::new(study, rng)?;
        let stage = study.stage("teacher, on all sensors", JOINT);
        masked.fit(study, stage, study.train(), rng, Some(&|| masked.held_out_loss(study)))?;
        let experts = (0..study.sensors.len()).map(|sensor| {
            let stage = study.stage("teacher, on one sensor", X_ONLY);
            Classifier::train(study, Inputs::Sensor(sensor), study.regularisation, stage, rng)
        });
        let mut teacher = Self {
            experts: experts.collect::<Result<_>>()?,
            masked,
            side_only: discriminator.validated.duplicate()?,
            log_shares: study.log_shares(),
            blends: Vec::new(),
        };
        let blends = (1..=study.sensors.len()).map(|size| teacher.blend(study, size, rng));
        teacher.blends = blends.collect::<Result<_>>()?;

        study.finish(teacher, |teacher, all| {
            let stage = |length| study.stage("teacher, on all rows", length).gentle();
            let masked = Masked(teacher.masked.0.duplicate()?);
            masked.fit(study, stage(JOINT_LAST_STEPS), all, rng, None)?;
            let experts = teacher
                .experts
                .iter()
                .map(|expert| expert.finished(study, stage(X_ONLY_LAST_STEPS), all, rng));
            Ok(Self {
                masked,
                experts: experts.collect::<Result<_>>()?,
                side_only: discriminator.best().duplicate()?,
                log_shares: teacher.log_shares.clone(),
                blends: teacher.blends.clone(),
            })
        })
    }

    /// Each expert's calibrated logits.
    fn expert_logits(&self, sensors: &[Batch]) -> Result<Vec<Vec<f32>>> {
        let each = self.experts.iter().zip(sensors);
        each.map(|(expert, x)| Ok(expert.calibrated(&expert.raw_logits_of(&[x])?))).collect()
    }

    /// The logits of the masked classifier; the sum of the present experts' log likelihoods; and the
    /// logits of P(y|s), or without S those of P(y).
    fn terms(&self, batch: &TermInputs<'_>, with_side: bool) -> Result<[Vec<f32>; 3]> {
        let TermInputs { sensors, side, subsets, experts } = *batch;
        let shown: Vec<Shown> =
            subsets.iter().map(|&sensors| Shown { sensors, side: with_side }).collect();
        let masked = values(&self.masked.logits(sensors, side, &shown, &mut Pass::Infer)?)?;

        let classes = self.log_shares.len();
        let likelihood = |at: usize| {
            let present = subsets[at / classes].positions();
            present.map(|sensor| experts[sensor][at] - self.log_shares[at % classes]).sum()
        };
        let likelihoods = (0..masked.len()).map(likelihood).collect();
        let prior = match with_side {
            true => self.side_only.calibrated(&self.side_only.raw_logits_of(&[side])?),
            false => self.log_shares.repeat(subsets.len()),
        };
        Ok([masked, likelihoods, prior])
    }

    /// Fitted on the held-out rows, each with its own subset of `size` sensors.
    fn blend(&self, study: &Study, size: usize, rng: &mut Rng) -> Result<Blend> {
        let rows = &study.checked.indices;
        let sensors: Vec<Batch> = study.sensors.iter().map(|view| view.batch(rows)).collect();
        let subsets: Vec<SensorSet> =
            rows.iter().map(|_| subset_of_size(sensors.len(), size, rng)).collect();
        let batch = TermInputs {
            sensors: &sensors,
            side: &study.side.batch(rows),
            subsets: &subsets,
            experts: &self.expert_logits(&sensors)?,
        };
        let weights = |with_side: bool| -> Result<[f32; 3]> {
            let terms = self.terms(&batch, with_side)?;
            let terms = terms.each_ref().map(Vec::as_slice);
            let weights = study.calibrator.blend(terms, PRIOR_WEIGHTS);
            let loss = study.calibrator.log_loss(mix(terms, weights));
            tracing::debug!(
                size,
                with_side,
                "teacher: weights {weights:.2?}, held-out loss {loss:.4}"
            );
            Ok(weights)
        };
        Ok(Blend { with_side: weights(true)?, without_side: weights(false)? })
    }

    /// `subsets` has each row's sensors, and none is empty.
    pub(super) fn targets(
        &self,
        study: &Study,
        sensors: &[Batch],
        side: &Batch,
        subsets: &[SensorSet],
    ) -> Result<JointTargets> {
        let target = &study.data.target;
        let experts = self.expert_logits(sensors)?;
        let batch = TermInputs { sensors, side, subsets, experts: &experts };
        let probabilities = |with_side: bool| -> Result<Vec<f32>> {
            let terms = self.terms(&batch, with_side)?;
            let logit = |at: usize| {
                let blend = self.blends[subsets[at / study.outputs()].count() - 1];
                let weights = if with_side { blend.with_side } else { blend.without_side };
                terms.iter().zip(weights).map(|(term, weight)| weight * term[at]).sum()
            };
            Ok(target.probabilities((0..terms[0].len()).map(logit).collect()))
        };
        let with_side = probabilities(true)?;
        let has_side = !study.data.side.raw.fields.is_empty();
        let without_side = if has_side { probabilities(false)? } else { with_side.clone() };
        Ok(JointTargets {
            together: Targets { with_side, without_side },
            alone: experts.into_iter().map(|logits| target.probabilities(logits)).collect(),
        })
    }
}

/// Some rows, as the teacher's terms read them.
#[derive(Clone, Copy)]
struct TermInputs<'a> {
    sensors: &'a [Batch],
    side: &'a Batch,
    subsets: &'a [SensorSet],
    /// [`JointTeacher::expert_logits`].
    experts: &'a [Vec<f32>],
}
