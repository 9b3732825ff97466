//! The cloud's half, trained again on stored codes and their late labels.
//!
//! Each head keeps its weights, and gains a small network that corrects its answer. So a refit needs
//! no training rows, works for every objective, and leaves the encoder as it is.

mod correction;
mod labels;

use std::collections::{BTreeSet, VecDeque};

use correction::{Correction, Lessons};
pub use labels::LateLabel;
use labels::Widening;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use sidewire_data::Record;
use sidewire_model::{
    Bundle, Code, Decoder, Description, Details, Half, Numeric, Refitted, Runtime, SideTable,
};

use crate::{
    error::{Error, Result},
    evaluate::{Deployed, Received, Shown},
    layers::Rng,
    target::{Measure, Target, Truth},
};

const FEWEST_LABELS: usize = 50;
/// Only the latest labels are kept, so that their lessons have no more numbers than this.
const MOST_NUMBERS: usize = 50_000_000;
/// The latest one in so many labels are held out.
const ONE_HELD_IN: usize = 5;
/// Few samples are each shown at more of their prefixes, up to about this many lessons.
const ENOUGH_LESSONS: usize = 20_000;
/// The share of the shortened samples that lack a given one of their other sensors.
const LEFT_OUT: f64 = 0.5;

struct Example {
    received: Received,
    label: LateLabel,
}

/// Labelled samples, gathered for a new bundle with the encoder of an old one.
pub struct Refit<'a> {
    bundle: &'a Bundle,
    runtime: Runtime,
    decoder: Decoder,
    /// Oldest first.
    examples: VecDeque<Example>,
    most: usize,
}

/// The examples that can be learnt from, oldest first.
struct Course<'a> {
    widening: Widening,
    received: Vec<&'a Received>,
    truth: Truth,
}

/// One head's lessons, and which sample each group of them is.
struct Teaching {
    lessons: Lessons,
    samples: Vec<usize>,
}

/// Random prefixes of codes of the lengths `whole`. Some of several sensors may be left out. Without S,
/// a feature is always left.
fn shortened(whole: &[usize], with_side: bool, rng: &mut Rng) -> Vec<usize> {
    let present: Vec<usize> = (0..whole.len()).filter(|&sensor| whole[sensor] > 0).collect();
    let kept = if present.len() > 1 { present.choose(rng) } else { present.first() };
    let prefix = |(sensor, &length): (usize, &usize)| match Some(&sensor) == kept {
        true => rng.random_range(usize::from(!with_side)..=length),
        false if rng.random_bool(LEFT_OUT) => 0,
        false => rng.random_range(0..=length),
    };
    whole.iter().enumerate().map(prefix).collect()
}

impl<'a> Refit<'a> {
    /// Starts from `bundle`, which has both halves.
    pub fn new(bundle: &'a Bundle, runtime: &Runtime) -> Result<Self> {
        let manifest = bundle.manifest();
        let width = 2 * manifest.quantiser.k * manifest.sensor_count()
            + manifest.side_table_width
            + manifest.labels.values().len();
        Ok(Self {
            bundle,
            runtime: runtime.clone(),
            decoder: Decoder::new(bundle, runtime)?,
            examples: VecDeque::new(),
            most: (MOST_NUMBERS / (2 * width)).max(FEWEST_LABELS),
        })
    }

    /// Adds a sample that is no earlier than the last. `codes` has an entry for each of the bundle's
    /// sensors, and at least one code. A `side` that the bundle cannot read counts as none, as it does in
    /// the cloud.
    pub fn add(
        &mut self,
        codes: &[Option<Code<'_>>],
        side: Option<&Record>,
        label: LateLabel,
    ) -> Result<()> {
        let manifest = self.bundle.manifest();
        if codes.len() != manifest.sensor_count() {
            let cause = format!(
                "a sample has {} codes, and the bundle {} sensors",
                codes.len(),
                manifest.sensor_count()
            );
            return Err(Error::Setting(cause));
        }
        let features =
            codes.iter().map(|code| code.iter().flat_map(Code::values).collect()).collect();
        let no_columns = Record::from_json(b"{}", "no side row")?;
        let side = if manifest.side.fields.is_empty() { Some(&no_columns) } else { side };
        let row = side.and_then(|record| manifest.side.encode_all([record]).ok());
        let table = row
            .map(|row| self.decoder.side_tables(&row))
            .transpose()?
            .and_then(|mut tables| tables.pop());
        if self.examples.len() == self.most {
            self.examples.pop_front();
        }
        self.examples.push_back(Example { received: Received { features, table }, label });
        Ok(())
    }

    fn course(&self) -> Result<Course<'_>> {
        let old = Target::of_bundle(self.bundle.manifest());
        let widening = Widening::new(old, self.examples.iter().map(|example| &example.label))?;
        let (usable, others): (Vec<&Example>, Vec<&Example>) =
            self.examples.iter().partition(|example| widening.position(&example.label).is_some());
        if let Some(Example { label, .. }) = others.first() {
            tracing::warn!(
                "{} labels are left out, such as {label:?}: a new class needs 5",
                others.len()
            );
        }
        if self.examples.len() == self.most {
            tracing::info!("only the latest {} labels are used", self.most);
        }

        let truth =
            widening.truth(&usable.iter().map(|example| &example.label).collect::<Vec<_>>());
        check_labels(&widening.new, &truth)?;
        Ok(Course {
            widening,
            received: usable.iter().map(|example| &example.received).collect(),
            truth,
        })
    }

    /// The lessons of the head that reads S, or of the one that does not.
    fn teaching(&self, course: &Course<'_>, with_side: bool, seed: u64) -> Result<Teaching> {
        let quantiser = self.bundle.manifest().quantiser;
        let has_table = |sample: &usize| !with_side || course.received[*sample].table.is_some();
        let samples: Vec<usize> = (0..course.received.len()).filter(has_table).collect();
        let each = 2 * (ENOUGH_LESSONS / (2 * samples.len().max(1))).clamp(1, 8);
        let outputs = course.widening.new.outputs();
        let rng = &mut Rng::seed_from_u64(seed);

        let mut inputs = Vec::new();
        for some in samples.chunks(256) {
            let mut shown: Vec<Shown<'_>> = Vec::new();
            for received in some.iter().map(|&sample| course.received[sample]) {
                let whole: Vec<usize> = received.features.iter().map(Vec::len).collect();
                shown.extend((0..each).map(|lesson| match lesson % 2 {
                    0 => received.cut(&whole, with_side),
                    _ => received.cut(&shortened(&whole, with_side, rng), with_side),
                }));
            }
            let answers = Received::decode(&self.decoder, quantiser, &shown)?;
            let answers: Vec<f32> = answers.into_iter().flat_map(|posterior| posterior.0).collect();
            for (Shown { features, table }, answer) in
                shown.iter().zip(course.widening.carry(&answers).chunks(outputs))
            {
                for features in features {
                    let is_received = |at: usize| f32::from(at < features.len());
                    inputs.extend(
                        (0..quantiser.k).map(|at| features.get(at).copied().unwrap_or(0.0)),
                    );
                    inputs.extend((0..quantiser.k).map(is_received));
                }
                inputs.extend(table.map_or(&[][..], SideTable::numbers));
                inputs.extend(answer);
            }
        }
        let width = inputs.len() / (each * samples.len()).max(1);
        let truth = course.widening.new.distributions(&course.truth, &samples);
        Ok(Teaching { lessons: Lessons { inputs, width, each, truth, outputs }, samples })
    }

    fn graph(&self, name: &str) -> &[u8] {
        let mut files = self.bundle.files(Half::Both);
        files.find(|(own, _)| *own == name).map_or(&[], |(_, bytes)| bytes)
    }

    /// With both heads corrected on the first `count` samples.
    fn corrected(
        &self,
        course: &Course<'_>,
        heads: &[Teaching; 2],
        count: usize,
        seed: u64,
        (description, details): (Description, Details),
    ) -> Result<Bundle> {
        let correct = |name: &str, Teaching { lessons, samples }: &Teaching| {
            let taught = samples.partition_point(|&sample| sample < count);
            let correction = Correction::fit(lessons, taught, seed)?;
            correction.export(course.widening.carrying_network())?.to_onnx(self.graph(name))
        };
        let head = correct("head.onnx", &heads[0])?;
        let code_head = correct("code_head.onnx", &heads[1])?;
        Ok(self.bundle.with_heads(description, details, head, code_head)?)
    }

    /// The new bundle. Its figures are of the latest labels, from before those joined its training.
    pub fn train(&self, seed: u64) -> Result<Bundle> {
        let course = self.course()?;
        let heads = [self.teaching(&course, true, seed)?, self.teaching(&course, false, seed)?];
        let count = course.received.len();
        let earlier = count - count / ONE_HELD_IN;
        check_side_rows(&heads[0].samples, earlier, count)?;
        let latest: Vec<usize> = (earlier..count).collect();
        let held_out: Vec<Received> =
            latest.iter().map(|&sample| course.received[sample].clone()).collect();
        let truth = course.truth.select(&latest, vec![1.0; latest.len()]);

        let Widening { old, new } = &course.widening;
        let mut description = self.bundle.manifest().description.clone();
        let mut details = self.bundle.manifest().details.clone();
        description.labels = new.labels.clone();
        details.numeric = new
            .number
            .as_ref()
            .map(|number| Numeric::new(number.field.clone(), number.knots.clone()));
        details.held_out = Some("the latest fifth of the late labels".into());

        let validated =
            self.corrected(&course, &heads, earlier, seed, (description.clone(), details.clone()))?;
        let mut after = self.deploy(&validated, new, held_out.clone(), truth.clone())?;
        after.describe(&mut description, &mut details)?;
        let before = self.deploy(self.bundle, old, held_out, truth)?;
        details.refit = Some(self.compare(&before, &after, count)?);

        let bundle = self.corrected(&course, &heads, count, seed, (description, details))?;
        // The devices as they are now are what the new bundle takes for healthy.
        let all = course.received.iter().copied().cloned().collect();
        let profiles = self
            .deploy(&bundle, new, all, course.truth.clone())?
            .drift_profiles(bundle.manifest())?;
        Ok(bundle.with_drift(&profiles)?)
    }

    fn deploy<'t>(
        &self,
        bundle: &Bundle,
        target: &'t Target,
        received: Vec<Received>,
        truth: Truth,
    ) -> Result<Deployed<'t>> {
        Ok(Deployed::of_received(
            bundle,
            target,
            received,
            truth,
            Decoder::new(bundle, &self.runtime)?,
        ))
    }

    /// At the rungs that the samples came with.
    fn compare(
        &self,
        before: &Deployed<'_>,
        after: &Deployed<'_>,
        labels: usize,
    ) -> Result<Refitted> {
        let whole = self.bundle.manifest().quantiser.whole();
        let (old, new) = (before.outcome(whole)?, after.outcome(whole)?);
        let mut refitted = Refitted::new(self.bundle.id());
        refitted.labels = labels as u64;
        refitted.old = old.score().abs();
        refitted.new = new.score().abs();
        // Both answer the same samples, so their difference is surer than either score.
        let noise =
            if new.measure() == Measure::Rmse { new.margin() / 4.0 } else { new.margin() / 2.0 };
        refitted.is_better = new.score() - old.score() > noise;
        Ok(refitted)
    }
}

fn check_labels(target: &Target, truth: &Truth) -> Result<()> {
    let count = truth.count();
    let seen: BTreeSet<usize> = truth.labels.iter().map(|&label| label as usize).collect();
    let needs = format!(
        "A refit needs {FEWEST_LABELS} or more, with at least 2 different answers. Add them with `sidewire label`"
    );
    if count < FEWEST_LABELS {
        return Err(Error::Setting(format!(
            "only {count} labelled samples are of this bundle's encoder. {needs}"
        )));
    }
    let is_constant = match &truth.values[..] {
        [first, rest @ ..] => rest.iter().all(|value| value == first),
        [] => seen.len() == 1,
    };
    if is_constant {
        let kind = if target.number.is_some() { "value" } else { "class" };
        return Err(Error::Setting(format!("all {count} labels are of one {kind}. {needs}")));
    }

    let unseen =
        target.labels.values().iter().enumerate().filter(|(class, _)| !seen.contains(class));
    let unseen: Vec<&String> = unseen.map(|(_, name)| name).collect();
    if let (None, [first, ..]) = (&target.number, &unseen[..]) {
        tracing::warn!(
            "{} classes have no late label, such as {first:?}. The new bundle will seldom answer them",
            unseen.len()
        );
    }
    Ok(())
}

/// `with_side` are the samples that have S.
fn check_side_rows(with_side: &[usize], earlier: usize, count: usize) -> Result<()> {
    let needed = FEWEST_LABELS - FEWEST_LABELS / ONE_HELD_IN;
    let found = with_side.partition_point(|&sample| sample < earlier);
    if found < needed {
        return Err(Error::Setting(format!(
            "of the {earlier} labelled samples to train on, only {found} have a side row that the bundle \
             reads, and a refit needs {needed}. Load their rows with `sidewire side`"
        )));
    }
    if with_side.len() < count {
        tracing::warn!(
            "{} of the {count} labelled samples have no side row",
            count - with_side.len()
        );
    }
    Ok(())
}
