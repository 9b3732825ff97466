//! The stages of training, in order.

use rand::SeedableRng;
use sidewire_data::{Table, WindowShape};
use sidewire_model::{
    Bits, Bundle, Description, Graphs, Kind, Objective, Posterior, Quantiser, Runtime, Scores,
};

use crate::{
    Result, Settings, Task,
    blend::mix,
    classifier::{Style, Supervision},
    evaluate::{Deployed, Outcome},
    fit::Stage,
    front::{Backbone, Source, Variation, View},
    modes::Modes,
    nn::{Rng, softmax},
    onnx::{Builder, Wire},
    paper,
    refined::{Lesson, Student},
    rows::Rows,
    task::{Encoded, Layout},
    teacher::Teacher,
    tower::{Shape, Tower},
};

/// Trains both halves. `runtime` runs a backbone, if there is one.
pub fn train(task: &Task, settings: &Settings, runtime: &Runtime) -> Result<Bundle> {
    let study = Study::new(task, None, settings, runtime)?;
    match settings.objective {
        Objective::Paper => {
            // The manifest's scores are taken before the held-out rows join the last steps.
            let modes = study.modes(Objective::Paper)?;
            let validation =
                study.paper(&modes, settings.bits, None)?.manifest().validation.clone();
            study.paper(&modes.finish(&study)?, settings.bits, Some(validation))
        }
        Objective::Refined => {
            study.refined(&study.modes(Objective::Refined)?, &study.teachers()?, settings.bits)
        }
    }
}

/// Trains by `refined`, and also gives the accuracy on `test` of a classifier that sees X alone.
pub fn train_beside_x_alone(
    task: &Task,
    test: &Table,
    settings: &Settings,
) -> Result<(Bundle, f64)> {
    let study = Study::new(task, Some(test), settings, &Runtime::TRACT)?;
    let (modes, teachers) = (study.modes(Objective::Refined)?, study.teachers()?);
    let alone = study.on_test_rows(teachers.best().x_only_logits(&study, &study.test.indices)?);
    Ok((study.refined(&modes, &teachers, settings.bits)?, alone.accuracy))
}

/// What every method shares on one task and seed.
pub(crate) struct Study {
    pub(crate) data: Encoded,
    pub(crate) labels: Supervision,
    pub(crate) x: View,
    pub(crate) side: View,
    pub(crate) style: Style,
    /// The discriminator: P(y|s) is the softmax of its output times `prior_weight`.
    pub(crate) prior: Tower,
    pub(crate) prior_weight: f32,
    /// A sweep's test rows. No stage trains or decides on them.
    pub(crate) test: Rows,
    label: String,
    window: Option<WindowShape>,
    pub(crate) runtime: Runtime,
}

/// The teacher, and its copy that has also seen the held-out rows.
pub(crate) struct Teachers {
    pub(crate) held_out: Teacher,
    pub(crate) finished: Option<Teacher>,
}

impl Teachers {
    pub(crate) fn best(&self) -> &Teacher {
        self.finished.as_ref().unwrap_or(&self.held_out)
    }
}

impl Study {
    pub(crate) fn new(
        task: &Task,
        test: Option<&Table>,
        settings: &Settings,
        runtime: &Runtime,
    ) -> Result<Self> {
        settings.check()?;
        let backbone = settings.backbone.as_deref().map(Backbone::open).transpose()?;
        let mut data = task.encode(settings, backbone.as_ref())?;
        let layout = Layout {
            x: &data.x,
            side: &data.side,
            label: &task.label,
            labels: &data.labels,
            weight: task.weight.as_deref(),
        };
        let test = test
            .map(|table| layout.encode(table))
            .transpose()?
            .map(|rows| data.rows.append(rows))
            .unwrap_or_default();
        let labels = Supervision::new(&data, settings);
        tracing::info!(
            "{} classes; {} samples to train on, {} held out",
            labels.classes,
            data.train.samples(),
            data.held_out.samples()
        );
        let source = Source {
            schema: &data.x,
            values: &data.rows.x,
            train: &data.train,
            labels: Some(&labels.labels),
            backbone: None,
        };
        let mut side =
            View::new("side", &Source { schema: &data.side, values: &data.rows.side, ..source })?;
        let mut x = View::new(
            "x",
            &Source { backbone: backbone.as_ref().map(|backbone| (backbone, runtime)), ..source },
        )?;

        let rng = &mut Rng::seed_from_u64(settings.seed);
        let mut plain = labels.plain_style();
        if !(x.images.is_empty() && side.images.is_empty()) {
            // The convolutions have done most of the work, and take most of the edge graph.
            if !x.images.is_empty() {
                plain.shape = Shape { width: settings.width * 2 / 3, ..plain.shape };
            }
            labels.freeze_images([&mut x, &mut side], rng)?;
        }
        for view in [&mut x, &mut side] {
            view.variation = Variation::new(&view.dense, &labels.train, &labels.labels);
        }
        let style = labels.choose_style(&[&x, &side], plain, rng)?;
        let shape = Shape { width: style.shape.width.min(128), ..style.shape };
        let stage = labels.stage("P(Y|S)", 80.0, (300, 2500));
        let (prior, _) = labels.classifier(&[&side], Style { shape, ..style }, stage, rng)?;
        let [prior_weight] = labels.truth.blend([&prior.infer(&[&side], &labels.checked)?], [1.0]);
        // A backbone can be slow under tract. Without one, tract keeps a seed's bundle the same everywhere.
        let runtime = if backbone.is_some() { runtime.clone() } else { Runtime::TRACT };
        Ok(Self {
            data,
            labels,
            x,
            side,
            style,
            prior,
            prior_weight,
            test,
            label: task.label.clone(),
            window: task.window,
            runtime,
        })
    }

    /// Each stage has its own generator, so it gives the same result whichever others run.
    pub(crate) fn rng(&self, stage: u64) -> Rng {
        Rng::seed_from_u64(self.labels.settings.seed ^ stage << 48)
    }

    /// The default k-bar: the most that the rank of the X-S dependence can be, up to 32.
    pub(crate) fn side_rank(&self) -> usize {
        let states = self.data.side.fields.iter().map(|field| match field.kind {
            Kind::Category { .. } => field.tokens().len(),
            _ => usize::MAX,
        });
        (states.fold(1, usize::saturating_mul) - 1).min(32)
    }

    pub(crate) fn prior_logits(&self, rows: &[usize]) -> Result<Vec<f32>> {
        Ok(mix([&self.prior.infer(&[&self.side], rows)?], [self.prior_weight]))
    }

    pub(crate) fn on_test_rows(&self, logits: Vec<f32>) -> Outcome {
        let classes = self.labels.classes;
        let posteriors: Vec<_> =
            softmax(logits, classes).chunks(classes).map(|row| Posterior(row.to_vec())).collect();
        let labels: Vec<u32> =
            self.test.indices.iter().map(|&row| self.labels.labels[row]).collect();
        Outcome::new(&posteriors, &labels, &self.test.weights)
    }

    /// The logits of P(y|s), in a graph that holds the front of S.
    pub(crate) fn export_prior(&self, graph: &mut Builder) -> Result<Wire> {
        let logits = self.prior.export(graph, &self.side)?;
        Ok(graph.by("Mul", &logits, &[self.prior_weight]))
    }

    /// The H-score stage. For `refined` it is only the start, and is short.
    pub(crate) fn modes(&self, objective: Objective) -> Result<Modes> {
        let (name, settings) = ("nested H-score", &self.labels.settings);
        let stage = match objective {
            Objective::Refined => self.labels.stage(name, 40.0, (300, 700)),
            Objective::Paper => {
                Stage { batch: 4 * settings.batch, ..self.labels.stage(name, 60.0, (900, 3000)) }
            }
        };
        Modes::train(self, stage.gentle(), &mut self.rng(1))
    }

    /// The training and held-out rows together, if the last steps may train on both.
    pub(crate) fn all_rows(&self) -> Option<Rows> {
        self.data
            .may_finish
            .then(|| self.data.train.iter().chain(self.data.held_out.iter()).collect())
    }

    pub(crate) fn teachers(&self) -> Result<Teachers> {
        let rng = &mut self.rng(2);
        let held_out = Teacher::train(self, rng)?;
        let finished = self.all_rows().map(|all| held_out.finished(self, &all, rng)).transpose()?;
        Ok(Teachers { held_out, finished })
    }

    pub(crate) fn paper(
        &self,
        modes: &Modes,
        bits: Bits,
        validation: Option<Scores>,
    ) -> Result<Bundle> {
        let graphs = paper::graphs(self, modes, bits, &mut self.rng(3))?;
        let mut description = self.describe(Objective::Paper, Some(modes), bits, &graphs)?;
        description.validation = validation.unwrap_or(description.validation);
        Ok(Bundle::new(description, graphs.0)?)
    }

    pub(crate) fn refined(&self, modes: &Modes, teachers: &Teachers, bits: Bits) -> Result<Bundle> {
        let scales: Vec<_> = modes
            .spread(self)?
            .into_iter()
            .map(|(mean, deviation)| (mean, 1.5 * deviation))
            .collect();
        self.through_link(modes.f(&scales)?, true, Some(modes), teachers, bits)
    }

    pub(crate) fn link_stage(&self) -> Stage {
        self.labels.stage("both halves, through the link", 160.0, (400, 6000))
    }

    /// Fits the refined rule from `f`. The manifest's scores are taken before the held-out
    /// rows join the last steps.
    pub(crate) fn through_link(
        &self,
        f: Tower,
        trains_f: bool,
        modes: Option<&Modes>,
        teachers: &Teachers,
        bits: Bits,
    ) -> Result<Bundle> {
        let rng = &mut self.rng(4);
        let mut student = Student::new(self, f, bits, rng)?;
        let lesson = Lesson { teacher: Some(&teachers.held_out), trains_f, uses_side: true };
        student.train(self, lesson, self.link_stage(), rng)?;
        let description = self.describe(Objective::Refined, modes, bits, &student.graphs(self)?)?;
        if let Some(all) = self.all_rows() {
            student.finish(
                self,
                Lesson { teacher: teachers.finished.as_ref(), ..lesson },
                &all,
                rng,
            )?;
        }
        Ok(Bundle::new(description, student.graphs(self)?.0)?)
    }

    pub(crate) fn describe(
        &self,
        objective: Objective,
        modes: Option<&Modes>,
        bits: Bits,
        (graphs, side_table_width): &(Graphs, usize),
    ) -> Result<Description> {
        let description = Description {
            objective,
            x: self.data.x.clone(),
            side: self.data.side.clone(),
            window: self.window,
            label: self.label.clone(),
            labels: self.data.labels.clone(),
            quantiser: Quantiser { k: self.labels.settings.k, bits },
            side_table_width: *side_table_width,
            correlations: modes.map(|modes| modes.correlations.clone()).unwrap_or_default(),
            training_sigmas: modes.map(|modes| modes.sigmas.clone()).unwrap_or_default(),
            validation: Scores::default(),
        };
        let bundle = Bundle::new(description.clone(), graphs.clone())?;
        let rows = self.data.rows.select(&self.data.held_out.thinned(20_000));
        Ok(Description {
            validation: Deployed::new(&bundle, &rows, &self.runtime)?.scores()?,
            ..description
        })
    }
}
