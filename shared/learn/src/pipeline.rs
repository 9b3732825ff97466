//! The stages of training, in order.

use std::sync::Arc;

use sidewire_model::{Bits, Bundle, Runtime, TrainingObjective};

use crate::{
    data::{Dataset, Task},
    error::Result,
    export::Backbone,
    extractors::{Pretrained, Tower},
    settings::{Recipe, Settings},
    stages::{
        Classifier, Coding, ConditionalModes, Design, Fitting, PaperModes, Purpose, Spectrum,
        Stream, Student, Study, Summary, Teacher, Trained, budget, convolutions, discriminator,
        tuning,
    },
};

/// As [`train_with`], for a recipe that says no more than its settings.
pub fn train(task: &Task, settings: &Settings, runtime: &Runtime) -> Result<Bundle> {
    train_with(task, &settings.clone().into(), runtime)
}

/// Trains both halves. `runtime` runs a backbone, if there is one.
pub fn train_with(task: &Task, recipe: &Recipe, runtime: &Runtime) -> Result<Bundle> {
    let settings = &recipe.settings;
    let backbone = open_backbone(recipe)?;
    let data = Dataset::new(task, None, recipe, backbone.as_deref())?;
    let pretrained = backbone.as_ref().map(|backbone| Pretrained { backbone, runtime });
    let pipeline = Pipeline::new(data, recipe, pretrained)?;
    match recipe.objective {
        TrainingObjective::Paper => pipeline.paper(settings.bits),
        TrainingObjective::Conditional => pipeline.conditional(settings.bits),
        _ => pipeline.refined(&pipeline.teacher()?, &codings(recipe)),
    }
}

/// Those that the recipe leaves to choose from.
fn codings(recipe: &Recipe) -> Vec<Coding> {
    let coding = |bits| Coding::new(recipe.settings.k, bits, recipe.code_bits);
    recipe.feature_bits().into_iter().map(coding).collect()
}

/// Checks the recipe, and opens the backbone that it names.
pub(crate) fn open_backbone(recipe: &Recipe) -> Result<Option<Arc<Backbone>>> {
    recipe.check()?;
    recipe.settings.backbone.as_deref().map(|path| Backbone::open(path).map(Arc::new)).transpose()
}

/// What every objective shares on one task and seed.
///
/// Each takes its manifest's scores before the held-out rows join the last steps.
pub(crate) struct Pipeline {
    pub(crate) study: Study,
    pub(crate) discriminator: Trained<Classifier>,
}

impl Pipeline {
    pub(crate) fn new(
        data: Dataset,
        recipe: &Recipe,
        pretrained: Option<Pretrained<'_>>,
    ) -> Result<Self> {
        let outputs = if data.target.number.is_some() { "knots" } else { "classes" };
        tracing::info!(
            "{} {outputs}; {} samples to train on; {} held out: {}",
            data.target.outputs(),
            data.split.train.samples(),
            data.split.held_out.samples(),
            data.split.description
        );
        let mut study = Study::new(data, &recipe.settings, pretrained)?;
        study.code_bits = recipe.code_bits;
        study.edge_size = recipe.edge_size;
        let largest = Coding::largest(&codings(recipe));
        budget::check(&study, largest)?;

        let rng = &mut study.rng(Stream::Groundwork);
        convolutions::train_and_freeze(&mut study, largest, rng)?;
        tuning::choose_regularisation(&mut study, rng)?;
        let discriminator = discriminator::train(&study, rng)?;
        Ok(Self { study, discriminator })
    }

    pub(crate) fn paper(&self, bits: Bits) -> Result<Bundle> {
        let study = &self.study;
        let discriminator = &self.discriminator.validated;
        let mut modes = PaperModes::train(study)?;
        let validated = modes.halves(study, discriminator, bits)?;
        let summary = Summary::measure(study, TrainingObjective::Paper, validated)?;
        let spectrum = modes.finish(study, discriminator)?;
        summary.bundle(study, modes.halves(study, discriminator, bits)?, &spectrum)
    }

    pub(crate) fn conditional(&self, bits: Bits) -> Result<Bundle> {
        let Self { study, discriminator } = self;
        let mut modes = ConditionalModes::train(
            study,
            &discriminator.validated,
            study.regularisation.shape,
            bits,
            Purpose::Rule,
        )?;
        modes.calibrate(study, &discriminator.validated)?;
        let spectrum = modes.spectrum(study, &discriminator.validated)?;
        let validated = modes.halves(study, &discriminator.validated)?;
        let summary = Summary::measure(study, TrainingObjective::Conditional, validated)?;
        modes.finish(study, discriminator.best())?;
        summary.bundle(study, modes.halves(study, discriminator.best())?, &spectrum)
    }

    pub(crate) fn teacher(&self) -> Result<Trained<Teacher>> {
        Teacher::train(&self.study, &self.discriminator)
    }

    /// It chooses one of `codings`.
    pub(crate) fn refined(&self, teacher: &Trained<Teacher>, codings: &[Coding]) -> Result<Bundle> {
        let Self { study, discriminator } = self;
        let Design { shape, coding } = Design::choose(study, &teacher.validated, codings)?;
        let modes = ConditionalModes::train(
            study,
            &discriminator.validated,
            shape,
            coding.bits,
            Purpose::Start,
        )?;
        let spectrum = modes.spectrum(study, &discriminator.validated)?;
        self.through_link(modes.f()?, Fitting::BothHalves, teacher, coding, &spectrum)
    }

    /// Fits the refined rule, starting from `f`.
    pub(crate) fn through_link(
        &self,
        f: Tower,
        fitting: Fitting,
        teacher: &Trained<Teacher>,
        coding: Coding,
        spectrum: &Spectrum,
    ) -> Result<Bundle> {
        let Self { study, discriminator } = self;
        let rng = &mut study.rng(Stream::Link);
        let student = Student::new(study, f, coding, rng)?;
        student.train(study, &teacher.validated, fitting, rng)?;
        let calibration = student.calibrate(study, &discriminator.validated)?;
        let validated = student.halves(study, &discriminator.validated, &calibration)?;
        let summary = Summary::measure(study, TrainingObjective::Refined, validated)?;
        student.finish(study, teacher.best(), fitting, rng)?;
        summary.bundle(study, student.halves(study, discriminator.best(), &calibration)?, spectrum)
    }
}
