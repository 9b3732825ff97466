//! How each method is trained. All share one seed's extractors, regularisation and teacher, and
//! those with rungs but `paper` share the head and its training.

use std::cell::OnceCell;

use sidewire_model::{Bits, Bundle, Objective, Posterior};

use super::{Finished, Method, Point};
use crate::{
    Result,
    blend::mix,
    evaluate::Deployed,
    linear::{Centred, Matrix, to_tensor},
    modes::Modes,
    nn::{Dense, softmax, tensor},
    refined::{Lesson, Student},
    study::{Study, Teachers},
    tower::{Shape, Tower},
};

pub(super) struct Trial {
    study: Study,
    teachers: OnceCell<Teachers>,
    /// For `refined`, and for `paper`.
    modes: [OnceCell<Modes>; 2],
}

fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

impl Trial {
    pub(super) fn new(study: Study) -> Self {
        Self { study, teachers: OnceCell::new(), modes: Default::default() }
    }

    fn teachers(&self) -> Result<&Teachers> {
        once(&self.teachers, || self.study.teachers())
    }

    pub(super) fn run(&self, method: Method, bits: Bits) -> Result<Finished> {
        let study = &self.study;
        let (labels, seed) = (study.data.labels.values().to_vec(), study.labels.settings.seed);
        let single = |bytes, logits| {
            let point =
                Point { method, seed, k: 0, bits: 0, bytes, outcome: study.on_test_rows(logits) };
            Ok(Finished { points: vec![point], labels: labels.clone(), ..Finished::default() })
        };
        let rows = &study.test.indices;
        let bundle = match method {
            Method::SideOnly => return single(0, study.prior_logits(rows)?),
            Method::XOnly => return single(0, self.teachers()?.best().x_only_logits(study, rows)?),
            Method::Raw => {
                return single(
                    4 * study.data.x.width(),
                    self.teachers()?.best().logits(study, rows)?,
                );
            }
            Method::Label => {
                return single(1 + usize::from(labels.len() > 256), self.fused_label()?);
            }
            Method::Paper => study.paper(
                once(&self.modes[1], || study.modes(Objective::Paper)?.finish(study))?,
                bits,
                None,
            )?,
            Method::Refined => study.refined(
                once(&self.modes[0], || study.modes(Objective::Refined))?,
                self.teachers()?,
                bits,
            )?,
            Method::EndToEnd => {
                study.through_link(self.random_f()?, true, None, self.teachers()?, bits)?
            }
            Method::SideBlind => self.side_blind(bits)?,
            Method::Pca => study.through_link(
                self.principal_components()?,
                false,
                None,
                self.teachers()?,
                bits,
            )?,
        };
        let test = study.data.rows.select(&study.test);
        let deployed = Deployed::new(&bundle, &test, &study.runtime)?;
        let point = |rung| {
            Ok(Point {
                method,
                seed,
                outcome: deployed.outcome(rung)?,
                k: rung.k(),
                bits: bits.into(),
                bytes: deployed.quantiser.bytes(rung),
            })
        };
        let spectrum =
            [bundle.manifest().training_sigmas.clone(), bundle.manifest().correlations.clone()];
        Ok(Finished {
            points: deployed.quantiser.rungs().map(point).collect::<Result<_>>()?,
            labels,
            spectrum,
        })
    }

    fn random_f(&self) -> Result<Tower> {
        let Study { x, labels, style, .. } = &self.study;
        Ok(Tower::new(&mut self.study.rng(5), &[x], &labels.train, style.shape, labels.settings.k)?)
    }

    fn side_blind(&self, bits: Bits) -> Result<Bundle> {
        let (study, teachers, rng) = (&self.study, self.teachers()?, &mut self.study.rng(6));
        let mut student = Student::new(study, self.random_f()?, bits, rng)?;
        student.train(
            study,
            Lesson { teacher: Some(&teachers.held_out), trains_f: true, uses_side: false },
            study.link_stage(),
            rng,
        )?;
        study.through_link(student.into_f(), false, None, teachers, bits)
    }

    fn principal_components(&self) -> Result<Tower> {
        let Study { x, labels, style, .. } = &self.study;
        let (k, rows) = (labels.settings.k, labels.train.thinned(10_000));
        let linear = Tower::new(
            &mut self.study.rng(7),
            &[x],
            &labels.train,
            Shape { depth: 0, bins: 0, ..style.shape },
            k,
        )?;
        let inputs = Centred::new(&linear.hidden(x, &rows.indices)?, &rows.weights);
        let (axes, width) = (inputs.whitening(), inputs.mean.len());
        // The code passes through tanh, whose useful range is about 1.5 deviations.
        let first = Matrix::from_fn(width, k, |row, axis| {
            axes.get((row, axis)).map_or(0.0, |weight| weight / 1.5)
        });
        Ok(linear.with_output(Dense::affine(&tensor(inputs.mean, width)?, &to_tensor(&first)?)?)?)
    }

    /// P(y|s) P(label sent | y), with the second counted and both weighed on held-out rows.
    fn fused_label(&self) -> Result<Vec<f32>> {
        let (study, teachers) = (&self.study, self.teachers()?);
        let (labels, classes) = (&study.labels, study.labels.classes);
        let sent = |logits: Vec<f32>| -> Vec<usize> {
            softmax(logits, classes)
                .chunks(classes)
                .map(|row| Posterior(row.to_vec()).best().0)
                .collect()
        };
        let held = sent(teachers.held_out.x_only_logits(study, &labels.checked)?);
        let (mut counts, mut totals) =
            (vec![0.5; classes * classes], vec![0.5 * classes as f32; classes]);
        for ((&sent, &truth), &weight) in
            held.iter().zip(&labels.truth.labels).zip(&labels.truth.weights)
        {
            counts[sent * classes + truth as usize] += weight as f32;
            totals[truth as usize] += weight as f32;
        }
        let evidence = |sent: &[usize]| -> Vec<f32> {
            sent.iter()
                .flat_map(|sent| {
                    counts[sent * classes..]
                        .iter()
                        .zip(&totals)
                        .map(|(count, total)| (count / total).ln())
                })
                .collect()
        };
        let weights = labels
            .truth
            .blend([&study.prior_logits(&labels.checked)?, &evidence(&held)], [1.0, 1.0]);
        let rows = &study.test.indices;
        Ok(mix(
            [
                &study.prior_logits(rows)?,
                &evidence(&sent(teachers.best().x_only_logits(study, rows)?)),
            ],
            weights,
        ))
    }
}
