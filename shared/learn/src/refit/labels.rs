//! What a refit predicts: the old classes and any new ones, or knots that span the late values too.

use sidewire_data::{Tally, limits};

use crate::{
    error::{Error, Result},
    export::{Activation, Entries, Layer, Network, Weights},
    target::{Number, Target, Truth},
};

/// A class that the bundle lacks needs so many labels. With fewer, it is more likely a slip.
const FEWEST_OF_A_NEW_CLASS: usize = 5;

/// A sample's right answer.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum LateLabel {
    /// A class, which the bundle may lack.
    Class(String),
    /// A finite number.
    Number(f64),
}

impl LateLabel {
    fn class(&self) -> Option<&str> {
        if let Self::Class(class) = self { Some(class) } else { None }
    }

    fn number(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

/// The old target, and the one that replaces it.
pub(super) struct Widening {
    pub(super) old: Target,
    pub(super) new: Target,
}

fn with_new_classes<'a>(
    old: &Target,
    labels: impl Iterator<Item = &'a LateLabel>,
) -> Result<Target> {
    let mut unknown = Tally::default();
    labels
        .filter_map(LateLabel::class)
        .filter(|class| old.labels.position(class).is_none())
        .for_each(|class| unknown.add(class));
    let added = unknown.vocabulary(false, FEWEST_OF_A_NEW_CLASS);
    let classes = [old.labels.values(), added.values()].concat();
    if classes.len() > limits::CLASSES {
        return Err(Error::Setting(format!(
            "the labels make {} classes; the limit is {}",
            classes.len(),
            limits::CLASSES
        )));
    }
    Ok(Target { column: old.column.clone(), labels: classes.into(), number: None })
}

/// Half of the knots follow the late values, and half the old knots, whose range is never given up.
fn with_new_knots<'a>(old: &Number, labels: impl Iterator<Item = &'a LateLabel>) -> Target {
    let mut values: Vec<f64> = labels.filter_map(LateLabel::number).collect();
    let knots = old.knots.each();
    let each = values.len().div_ceil(knots.len()).max(1);
    values.extend(knots.iter().flat_map(|knot| std::iter::repeat_n(knot.value, each)));
    Target::of_number(Number::new(old.field.clone(), values))
}

impl Widening {
    pub(super) fn new<'a>(
        old: Target,
        labels: impl Iterator<Item = &'a LateLabel>,
    ) -> Result<Self> {
        let new = match &old.number {
            Some(number) => with_new_knots(number, labels),
            None => with_new_classes(&old, labels)?,
        };
        Ok(Self { old, new })
    }

    /// Its class or its nearest knot, if the new target has one for it.
    pub(super) fn position(&self, label: &LateLabel) -> Option<usize> {
        match &self.new.number {
            Some(number) => label.number().map(|value| number.knots.nearest(value)),
            None => self.new.labels.position(label.class()?),
        }
    }

    /// Every one of `labels` has a position.
    pub(super) fn truth(&self, labels: &[&LateLabel]) -> Truth {
        Truth {
            labels: labels
                .iter()
                .filter_map(|label| self.position(label))
                .map(|at| at as u32)
                .collect(),
            values: labels.iter().filter_map(|label| label.number()).collect(),
            weights: vec![1.0; labels.len()],
        }
    }

    /// For each old knot, its share of each new one. It is `None` for classes.
    fn shares(&self) -> Option<Vec<f32>> {
        let values: Vec<f64> =
            self.old.number.as_ref()?.knots.each().iter().map(|knot| knot.value).collect();
        let rows: Vec<usize> = (0..values.len()).collect();
        Some(self.new.distributions(&Truth { values, ..Truth::default() }, &rows))
    }

    /// Old answers, one after another, as probabilities of the new labels.
    pub(super) fn carry(&self, answers: &[f32]) -> Vec<f32> {
        let outputs = self.new.outputs();
        let shares = self.shares();
        let mut carried = vec![0.0; answers.len() / self.old.outputs() * outputs];
        for (old, new) in answers.chunks(self.old.outputs()).zip(carried.chunks_mut(outputs)) {
            let Some(shares) = &shares else {
                new[..old.len()].copy_from_slice(old);
                continue;
            };
            for (probability, shares) in old.iter().zip(shares.chunks(outputs)) {
                new.iter_mut().zip(shares).for_each(|(sum, share)| *sum += probability * share);
            }
        }
        carried
    }

    /// [`Self::carry`], for a graph.
    pub(super) fn carrying_network(&self) -> Network {
        let (rows, columns) = (self.old.outputs(), self.new.outputs());
        match self.shares() {
            Some(shares) => {
                let weights = Weights { rows, columns, entries: Entries::Floats(shares) };
                Layer::Dense { weights, bias: vec![0.0; columns], activation: Activation::Linear }
                    .into()
            }
            None => {
                let is_old = (0..columns).map(|class| f32::from(class < rows)).collect();
                Network::columns((0..columns).map(|class| class.min(rows - 1)))
                    .then(Layer::Scale(is_old))
            }
        }
    }
}
