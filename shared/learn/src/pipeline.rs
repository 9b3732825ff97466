//! The stages of training, in order.

use std::sync::Arc;

use sidewire_model::{Bits, Bundle, Kind, Runtime, TrainingObjective};

use crate::{
    data::{Dataset, Task},
    error::Result,
    evaluate::Deployed,
    export::Backbone,
    extractors::{Pretrained, Tower},
    settings::{Recipe, Settings},
    stages::{
        Classifier, Coding, ConditionalModes, Design, Fitting, PaperModes, Purpose, Spectrum,
        Stream, Student, Study, Summary, Teacher, Trained, budget, convolutions, discriminator,
        joint::{JointDesign, JointStudent, JointTeacher},
        plan, tuning,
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
    let work = |study: &Study| {
        let teacher =
            if recipe.objective == TrainingObjective::Refined { plan::teacher(study) } else { 0 };
        teacher + plan::objective(study, recipe.objective, codings(recipe).len())
    };
    let pipeline = Pipeline::new(data, recipe, pretrained, work)?;
    let bundle = match recipe.objective {
        TrainingObjective::Paper => pipeline.paper(settings.bits),
        TrainingObjective::Conditional => pipeline.conditional(settings.bits),
        _ if pipeline.study.sensors.len() > 1 => {
            pipeline.joint(&pipeline.joint_teacher()?, &codings(recipe))
        }
        _ => pipeline.refined(&pipeline.teacher()?, &codings(recipe)),
    };
    pipeline.with_drift(bundle?)
}

/// Those that the recipe leaves to choose from.
fn codings(recipe: &Recipe) -> Vec<Coding> {
    let coding = |bits| Coding::new(recipe.settings.k, bits, recipe.code_bits);
    recipe.feature_bits().into_iter().map(coding).collect()
}

/// The short schedule is for the default code, on a table of numbers and categories with classes. A few bits,
/// a small f and several sensors need all their steps, and with signals most of the time goes elsewhere.
fn suits_the_short_schedule(data: &Dataset, recipe: &Recipe) -> bool {
    let [sensor] = &data.sensors[..] else { return false };
    let mut fields = sensor.x.raw.fields.iter().chain(&data.side.raw.fields);
    let is_table = fields.all(|field| {
        field.clock.is_some()
            || matches!(field.kind, Kind::Number | Kind::Category { .. } | Kind::Set { .. })
    });
    let is_default = recipe.objective == TrainingObjective::Refined
        && recipe.code_bits.is_none()
        && recipe.edge_size.is_none();
    is_table && is_default && data.target.number.is_none()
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
    /// `later_work` is what the progress bar should expect after this.
    pub(crate) fn new(
        data: Dataset,
        recipe: &Recipe,
        pretrained: Option<Pretrained<'_>>,
        later_work: impl FnOnce(&Study) -> u64,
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
        study.is_short = suits_the_short_schedule(&study.data, recipe);
        let largest = Coding::largest(&codings(recipe));
        budget::check(&study, largest)?;

        study.progress.plan(plan::groundwork(&study) + later_work(&study));
        let rng = &mut study.rng(Stream::Groundwork);
        convolutions::train_and_freeze(&mut study, largest, rng)?;
        tuning::choose_regularisation(&mut study, rng)?;
        let discriminator = discriminator::train(&study, rng)?;
        Ok(Self { study, discriminator })
    }

    /// Adds thresholds for drift. They are of the graphs that are deployed, whose codes differ a little
    /// from those that were validated.
    pub(crate) fn with_drift(&self, bundle: Bundle) -> Result<Bundle> {
        let Study { data, runtime, .. } = &self.study;
        let deployed =
            Deployed::new(&bundle, &data.target, data.held_out_records.labelled(), runtime)?;
        let profiles = deployed.drift_profiles(bundle.manifest())?;
        Ok(bundle.with_drift(&profiles)?)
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
            &[study.regularisation.shape],
            None,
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
            &[shape],
            study.is_short.then_some(&teacher.validated.x_only),
            coding.bits,
            Purpose::Start,
        )?;
        let spectrum = modes.spectrum(study, &discriminator.validated)?;
        self.through_link(modes.f(0)?, Fitting::BothHalves, teacher, coding, &spectrum)
    }

    pub(crate) fn joint_teacher(&self) -> Result<Trained<JointTeacher>> {
        JointTeacher::train(&self.study, &self.discriminator)
    }

    /// As [`Self::refined`], for several sensors.
    pub(crate) fn joint(
        &self,
        teacher: &Trained<JointTeacher>,
        codings: &[Coding],
    ) -> Result<Bundle> {
        let Self { study, discriminator } = self;
        let JointDesign { shapes, coding } =
            JointDesign::choose(study, &teacher.validated, codings)?;
        let modes = ConditionalModes::train(
            study,
            &discriminator.validated,
            &shapes,
            None,
            coding.bits,
            Purpose::Start,
        )?;
        let spectrum = modes.spectrum(study, &discriminator.validated)?;
        let f = (0..shapes.len()).map(|sensor| modes.f(sensor)).collect::<Result<_>>()?;

        let rng = &mut study.rng(Stream::Link);
        let student = JointStudent::new(study, f, coding, rng)?;
        student.train(study, &teacher.validated, rng)?;
        let calibration = student.calibrate(study, &discriminator.validated, rng)?;
        let validated = student.halves(study, &discriminator.validated, &calibration)?;
        let summary = Summary::measure(study, TrainingObjective::Refined, validated)?;
        student.finish(study, teacher.best(), rng)?;
        summary.bundle(study, student.halves(study, discriminator.best(), &calibration)?, &spectrum)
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
