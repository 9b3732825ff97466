//! How each method is trained. All share one seed's extractors, regularisation and teacher, and
//! those with a fitted head share its training.

use std::cell::OnceCell;

use sidewire_model::{Bits, Bundle, TrainingObjective};

use super::{
    baselines::{self, Answers, Baselines, Entry, label_bits, once},
    method::SweepMethod,
    raw_size::{compressed_bytes, raw_bytes},
    results::{Point, Trial},
};
use crate::{
    error::Result,
    evaluate::{Deployed, Figures, RungFigures},
    extractors::{Shape, Tower},
    layers::{Dense, tensor},
    linear::{Centred, Matrix, to_tensor},
    pipeline::Pipeline,
    stages::{
        Coding, ConditionalModes, Fitting, Purpose, Spectrum, Stream, Student, Study, Teacher,
        Trained, joint::JointTeacher, plan,
    },
};

/// The device's posterior has at most this many labels.
const MOST_ENTRIES: usize = 8;

/// About what `methods` take after the groundwork. They share a teacher and three classifiers.
pub(super) fn planned_work(study: &Study, methods: &[SweepMethod]) -> u64 {
    let objectives =
        methods.iter().filter(|method| method.sends_features()).map(|method| match method {
            SweepMethod::Paper => TrainingObjective::Paper,
            SweepMethod::Conditional => TrainingObjective::Conditional,
            _ => TrainingObjective::Refined,
        });
    let objectives: Vec<TrainingObjective> = objectives.collect();
    let teacher =
        if objectives.contains(&TrainingObjective::Refined) { plan::teacher(study) } else { 0 };
    let classifiers = methods.iter().map(|method| match method {
        SweepMethod::Raw => 3,
        SweepMethod::Label | SweepMethod::Posterior => 2,
        method => u64::from(!method.sends_features()),
    });
    let own: u64 = objectives.iter().map(|&objective| plan::objective(study, objective, 1)).sum();
    teacher + own + classifiers.max().unwrap_or(0) * baselines::work(study)
}

/// The trials of one seed.
pub(super) struct Trials {
    pub(super) pipeline: Pipeline,
    teacher: OnceCell<Trained<Teacher>>,
    joint_teacher: OnceCell<Trained<JointTeacher>>,
    baselines: Baselines,
}

impl Trials {
    pub(super) fn new(pipeline: Pipeline) -> Self {
        Self {
            pipeline,
            teacher: OnceCell::new(),
            joint_teacher: OnceCell::new(),
            baselines: Baselines::default(),
        }
    }

    fn study(&self) -> &Study {
        &self.pipeline.study
    }

    fn teacher(&self) -> Result<&Trained<Teacher>> {
        once(&self.teacher, || self.pipeline.teacher())
    }

    pub(super) fn refined(&self, bits: Bits) -> Result<Bundle> {
        let codings = [Coding::new(self.study().settings.k, bits, None)];
        if self.study().sensors.len() > 1 {
            let teacher = once(&self.joint_teacher, || self.pipeline.joint_teacher())?;
            return self.pipeline.joint(teacher, &codings);
        }
        self.pipeline.refined(self.teacher()?, &codings)
    }

    pub(super) fn run(&self, method: SweepMethod, bits: Bits) -> Result<Trial> {
        let Self { pipeline, baselines, .. } = self;
        let study = self.study();
        let with_head = |f, fitting| {
            let coding = match fitting {
                Fitting::BothHalves => Coding::new(study.settings.k, bits, None),
                _ => Coding::plain(study.settings.k, bits),
            };
            pipeline.through_link(f, fitting, self.teacher()?, coding, &Spectrum::default())
        };
        let single = |code_bits, answers: &Answers| {
            Ok(self.trial(vec![self.point(method, code_bits, answers)]))
        };
        let bundle = match method {
            SweepMethod::Refined => self.refined(bits)?,
            SweepMethod::EndToEnd => with_head(self.random_f()?, Fitting::BothHalves)?,
            SweepMethod::Frozen => with_head(self.h_score_f(bits)?, Fitting::CloudHalf)?,
            SweepMethod::Conditional => pipeline.conditional(bits)?,
            SweepMethod::Paper => pipeline.paper(bits)?,
            SweepMethod::SideBlind => with_head(self.side_blind_f(bits)?, Fitting::CloudHalf)?,
            SweepMethod::Pca => with_head(self.principal_components()?, Fitting::CloudHalf)?,
            SweepMethod::Posterior => return self.posterior(),
            SweepMethod::Label => return single(label_bits(study), &baselines.label(study)?),
            SweepMethod::Raw => {
                let point = self.point(method, 8 * raw_bytes(&study.data), &baselines.raw(study)?);
                let compressed_bytes = Some(compressed_bytes(&study.data)?);
                return Ok(self.trial(vec![Point { compressed_bytes, ..point }]));
            }
            SweepMethod::XOnly => return single(0, baselines.x_only(study)?),
            SweepMethod::SideOnly => return single(0, baselines.side_only(study)?),
        };
        self.measure(method, &bundle)
    }

    fn trial(&self, points: Vec<Point>) -> Trial {
        let data = &self.study().data;
        Trial {
            points,
            labels: data.target.labels.values().to_vec(),
            held_out: data.split.description.clone(),
            ..Trial::default()
        }
    }

    fn point(&self, method: SweepMethod, code_bits: usize, answers: &Answers) -> Point {
        let study = self.study();
        let held_out = answers.on_held_out_rows(study);
        Point {
            method,
            seed: study.settings.seed,
            k: 0,
            bits: 0,
            code_bits,
            bytes: code_bits.div_ceil(8),
            compressed_bytes: None,
            validation: held_out.score(),
            validation_margin: held_out.margin(),
            outcome: answers.on_test_rows(study),
        }
    }

    fn posterior(&self) -> Result<Trial> {
        let study = self.study();
        let entry = Entry::for_classes(study.outputs());
        let point = |k: usize| {
            let answers = self.baselines.posterior(study, k)?;
            let point = self.point(SweepMethod::Posterior, 8 * k * entry.bytes, &answers);
            Ok(Point { k, bits: 8 * entry.bytes as u32, ..point })
        };
        let entries = 1..=MOST_ENTRIES.min(study.outputs() - 1);
        Ok(self.trial(entries.map(point).collect::<Result<_>>()?))
    }

    /// Runs the bundle on the test rows.
    fn measure(&self, method: SweepMethod, bundle: &Bundle) -> Result<Trial> {
        let study = self.study();
        let manifest = bundle.manifest();
        let test = study.data.test_records.labelled();
        let deployed = Deployed::new(bundle, &study.data.target, test, &study.runtime)?;
        let held_out = Figures::on_held_out_rows(manifest).rungs(1.0);
        let point = |RungFigures { k, bytes, score, margin, .. }| {
            Ok(Point {
                method,
                seed: study.settings.seed,
                k,
                bits: manifest.quantiser.bits.into(),
                code_bits: manifest.quantiser.bits.code_bits(k),
                bytes,
                compressed_bytes: None,
                validation: score,
                validation_margin: margin,
                outcome: deployed.outcome(manifest.quantiser.rung(k)?)?,
            })
        };
        Ok(Trial {
            contributions: deployed.contributions(manifest)?,
            gains: manifest.details.gains.clone(),
            correlations: manifest.correlations.clone(),
            training_sigmas: manifest.training_sigmas.clone(),
            ..self.trial(held_out.into_iter().map(point).collect::<Result<_>>()?)
        })
    }

    fn random_f(&self) -> Result<Tower> {
        let study = self.study();
        let rng = &mut study.rng(Stream::RandomStart);
        Ok(Tower::new(
            rng,
            &[study.x()],
            study.train(),
            study.regularisation.shape,
            study.settings.k,
        )?)
    }

    fn h_score_f(&self, bits: Bits) -> Result<Tower> {
        let discriminator = &self.pipeline.discriminator.validated;
        let shape = self.study().regularisation.shape;
        ConditionalModes::train(self.study(), discriminator, &[shape], None, bits, Purpose::Rule)?
            .f(0)
    }

    fn side_blind_f(&self, bits: Bits) -> Result<Tower> {
        let study = self.study();
        let rng = &mut study.rng(Stream::SideBlind);
        let student =
            Student::new(study, self.random_f()?, Coding::plain(study.settings.k, bits), rng)?;
        student.train(study, &self.teacher()?.validated, Fitting::WithoutSide, rng)?;
        Ok(student.f)
    }

    fn principal_components(&self) -> Result<Tower> {
        // The code passes through tanh, whose useful range is about this many deviations.
        const REACH: f64 = 1.5;
        let study = self.study();
        let k = study.settings.k;
        let shape = Shape { depth: 0, bins: 0, ..study.regularisation.shape };
        let linear =
            Tower::new(&mut study.rng(Stream::Pca), &[study.x()], study.train(), shape, k)?;

        let rows = study.train().thinned(10_000);
        let inputs = Centred::new(&linear.hidden(study.x(), &rows.indices)?, &rows.weights);
        let axes = inputs.whitening();
        let width = inputs.mean.len();
        let first = Matrix::from_fn(width, k, |row, axis| {
            axes.get((row, axis)).map_or(0.0, |weight| weight / REACH)
        });
        Ok(linear.with_output(Dense::affine(&tensor(inputs.mean, width)?, &to_tensor(&first)?)?)?)
    }
}
