//! What a bundle's scores mean, in words.

use sidewire_model::{Description, RungScore, Scores};

use crate::target::wilson_interval;

/// The rung to send keeps at least this share of the best gain over S alone.
const ENOUGH: f64 = 0.97;
/// A longer rung is worth a row in a table if it is more accurate by this much.
const NOTICEABLE: f64 = 0.0025;
/// Two networks that read only S can differ by this much.
const TRAINING_NOISE: f64 = 0.01;

pub(crate) fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// Half the width of the 95% interval of an accuracy.
pub(crate) fn half_width(accuracy: f64, samples: f64) -> f64 {
    let [low, high] = wilson_interval(accuracy, samples);
    (high - low) / 2.0
}

/// The least accuracy that is as good as `best`, for practical purposes or for all that so few
/// samples can tell. `floor` is that of S alone.
pub(crate) fn good_enough(best: f64, floor: f64, samples: f64) -> f64 {
    best - ((1.0 - ENOUGH) * (best - floor)).max(half_width(best, samples) / 2.0)
}

/// What a user should take from a bundle's scores.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Verdict {
    /// The finding, in one sentence.
    pub sentence: String,
    /// Why the bundle is not worth deploying, if it is not.
    pub warning: Option<String>,
    /// The rungs that differ, shortest first.
    pub rungs: Vec<RungScore>,
}

impl Verdict {
    /// Judges `scores` of the bundle that `bundle` describes. `chance` is the share of the
    /// commonest label among the same rows.
    pub fn new(bundle: &Description, scores: &Scores, chance: Option<f64>) -> Self {
        // Windows that overlap tell no more than those that could be cut without overlap.
        let distinct =
            bundle.window.map_or(1.0, |shape| (shape.hop as f64 / shape.length as f64).min(1.0));
        let samples = (scores.samples as f64 * distinct).max(1.0);
        let floor = scores.side_only;
        let best = scores.rungs.iter().map(|rung| rung.accuracy).fold(0.0, f64::max);
        let chosen =
            scores.rungs.iter().filter(|rung| rung.accuracy >= good_enough(best, floor, samples));
        let chosen = chosen.min_by(|a, b| a.bytes.cmp(&b.bytes).then(b.k.cmp(&a.k)));
        let rungs = differing(&scores.rungs, chosen);

        let has_side = !bundle.side.fields.is_empty();
        let margin = half_width(best, samples);
        let chance = chance.or((!has_side).then_some(floor));
        let [best_text, floor_text] = [best, floor].map(percent);
        if let Some(chance) = chance.filter(|&chance| best - chance <= margin) {
            return Self {
                sentence: format!(
                    "The model is at chance level: it reaches {best_text}, and always answering \
                     the commonest label reaches {}.",
                    percent(chance)
                ),
                warning: Some(
                    "the model is no better than chance on these rows. Check the label and the \
                     columns, or add rows"
                        .to_owned(),
                ),
                rungs,
            };
        }
        // Both answers are for the same rows, so their difference varies less than either does.
        let least_gain = (margin / 2.0).max(margin.min(TRAINING_NOISE));
        let Some(chosen) = chosen.filter(|_| !has_side || best - floor > least_gain) else {
            return Self {
                sentence: format!(
                    "X adds nothing to S here: S alone reaches {floor_text}, and the best code \
                     {best_text}."
                ),
                warning: Some(format!(
                    "X adds nothing to S that these {} samples can show, so a device need send \
                     nothing",
                    scores.samples
                )),
                rungs,
            };
        };

        let size = match chosen.bytes {
            1 => "1 byte reaches".to_owned(),
            bytes => format!("{bytes} bytes reach"),
        };
        let baseline = if has_side { "S alone" } else { "the commonest label" };
        let longer = match percent(chosen.accuracy) == best_text {
            true => "no longer code does better".to_owned(),
            false => format!("the best code reaches {best_text}"),
        };
        let sentence = format!(
            "{size} {} ± {:.1}, against {floor_text} for {baseline}, and {longer}.",
            percent(chosen.accuracy),
            100.0 * half_width(chosen.accuracy, samples),
        );
        Self { sentence, warning: None, rungs }
    }
}

/// The first rung, `chosen`, and each that gains noticeably on the last one taken.
fn differing(rungs: &[RungScore], chosen: Option<&RungScore>) -> Vec<RungScore> {
    let mut taken: Vec<RungScore> = Vec::new();
    for rung in rungs {
        let gains = taken.last().is_none_or(|last| rung.accuracy - last.accuracy >= NOTICEABLE);
        if gains || chosen.is_some_and(|chosen| chosen.k == rung.k) {
            taken.push(rung.clone());
        }
    }
    taken
}
