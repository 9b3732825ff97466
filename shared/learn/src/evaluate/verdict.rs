//! What a bundle's figures mean, in words.

use sidewire_model::{Bits, Description};

use super::figures::{Figures, RungFigures};
use crate::{
    report::TextTable,
    target::{Measure, amount, percent},
};

/// The rung to send keeps at least this share of the best gain over S alone.
const ENOUGH: f64 = 0.97;
/// A longer rung is worth a row in a table if it is better by this much. This and the next are
/// in accuracy, or in shares of twice the RMSE of S alone.
const NOTICEABLE: f64 = 0.0025;
/// Two networks that read only S can differ by this much.
const TRAINING_NOISE: f64 = 0.01;

/// The least score that is as good as `best`, for practical purposes or for all that its `margin`
/// can tell. `floor` is that of S alone.
pub(crate) fn good_enough(best: f64, floor: f64, margin: f64) -> f64 {
    best - ((1.0 - ENOUGH) * (best - floor)).max(margin / 2.0)
}

/// `count` and its `unit`, in the plural where it must be.
pub(crate) fn counted(count: usize, unit: &str) -> String {
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

/// What a user should take from a bundle's figures.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Verdict {
    /// The finding, in one sentence.
    pub sentence: String,
    /// Why the bundle is not worth deploying, if it is not.
    pub warning: Option<String>,
    /// S alone, and then the rungs that differ, shortest first.
    pub table: TextTable,
}

impl Verdict {
    /// Judges `figures` of the bundle that `bundle` describes.
    pub fn new(bundle: &Description, figures: &Figures) -> Self {
        // Windows that overlap tell no more than those that could be cut without overlap.
        let independent =
            bundle.window.map_or(1.0, |shape| (shape.hop as f64 / shape.length as f64).min(1.0));
        let rungs = figures.rungs(independent);
        let measure = figures.measure();
        let floor = figures.side_only();
        let top = rungs.iter().max_by(|a, b| a.score.total_cmp(&b.score));
        let best = top.map_or(floor, |rung| rung.score);
        let margin = top.map_or(0.0, |rung| rung.margin);
        let chosen = rungs.iter().filter(|rung| rung.score >= good_enough(best, floor, margin));
        // Narrow features are for links that count bits. Other links count bytes.
        let bits = bundle.quantiser.bits;
        let counts_bits = bits < Bits::default();
        let length =
            |rung: &RungFigures| if counts_bits { bits.code_bits(rung.k) } else { rung.bytes };
        let chosen = chosen.min_by(|a, b| length(a).cmp(&length(b)).then(b.k.cmp(&a.k)));

        let scale = if measure == Measure::Rmse { -2.0 * floor } else { 1.0 };
        let table = table(figures, bits, &rungs, chosen, NOTICEABLE * scale);
        let has_side = !bundle.side.fields.is_empty();
        let constant = if measure == Measure::Rmse { "the mean" } else { "the commonest label" };
        let [best_text, floor_text] = [best, floor].map(|score| measure.text(score));
        let chance = figures.chance().or((!has_side).then_some(floor));
        if let Some(chance) = chance.filter(|&chance| best - chance <= margin) {
            return Self {
                sentence: format!(
                    "The model is at chance level: it reaches {best_text}, and always answering \
                     {constant} reaches {}.",
                    measure.text(chance)
                ),
                warning: Some(
                    "the model is no better than chance on these rows. Check the label and the \
                     columns, or add rows"
                        .to_owned(),
                ),
                table,
            };
        }
        // Both answers are for the same rows, so their difference varies less than either does.
        let least_gain = (margin / 2.0).max(margin.min(TRAINING_NOISE * scale));
        let Some(chosen) = chosen.filter(|_| !has_side || best - floor > least_gain) else {
            return Self {
                sentence: format!(
                    "X adds nothing to S here: S alone reaches {floor_text}, and the best code \
                     {best_text}."
                ),
                warning: Some(format!(
                    "X adds nothing to S that these {} samples can show, so a device need send \
                     nothing",
                    figures.samples()
                )),
                table,
            };
        };

        let size = counted(length(chosen), if counts_bits { "bit" } else { "byte" });
        let reach = if length(chosen) == 1 { "reaches" } else { "reach" };
        let baseline = if has_side { "S alone" } else { constant };
        let longer = match measure.text(chosen.score) == best_text {
            true => "no longer code does better".to_owned(),
            false => format!("the best code reaches {best_text}"),
        };
        let each = if bundle.x.fields.is_empty() { " from each sensor" } else { "" };
        let sentence = format!(
            "{size}{each} {reach} {} ± {}, against {floor_text} for {baseline}, and {longer}.",
            measure.text(chosen.score),
            measure.cell(chosen.margin),
        );
        Self { sentence, warning: None, table }
    }
}

/// S alone, the first rung, `chosen`, and each that gains `noticeable` on the last one shown. The whole
/// code is what an edge sends by default, so it is also shown if it loses that much.
fn table(
    figures: &Figures,
    bits: Bits,
    rungs: &[RungFigures],
    chosen: Option<&RungFigures>,
    noticeable: f64,
) -> TextTable {
    let side_only = match figures.measure() {
        Measure::Accuracy => percent(figures.side_only()),
        Measure::Rmse => amount(-figures.side_only()),
    };
    let mut rows = vec![vec!["S alone".to_owned(), "0".to_owned(), "0".to_owned(), side_only]];
    let mut last_shown = f64::MIN;
    for rung in rungs {
        let gain = rung.score - last_shown;
        let is_chosen = chosen.is_some_and(|chosen| chosen.k == rung.k);
        let is_whole = rungs.last().is_some_and(|last| last.k == rung.k);
        if gain >= noticeable || is_chosen || (is_whole && gain <= -noticeable) {
            let sizes = [rung.k, bits.code_bits(rung.k), rung.bytes].map(|size| size.to_string());
            rows.push([&sizes, &rung.cells[..]].concat());
            last_shown = rung.score;
        }
    }
    TextTable::new(["k", "bits", "bytes"].iter().chain(figures.header()), rows)
}
