//! What to send. Every choice is made on validation rows, and the figures quoted are the test rows'.

use super::{
    method::SweepMethod,
    results::{Mean, Point},
};
use crate::evaluate::{good_enough, half_width, percent};

pub(super) struct Advice<'a> {
    pub(super) text: String,
    /// The rung that it is about.
    pub(super) chosen: &'a Mean<'a>,
}

/// Advises on the first method among `means`.
pub(super) fn recommend<'a>(means: &'a [Mean<'a>]) -> Advice<'a> {
    let find = |method| means.iter().find(|mean| mean.point().method == method);
    let side_only = find(SweepMethod::SideOnly);
    let raw = find(SweepMethod::Raw);
    let Point { method, validation_samples: samples, .. } = *means[0].point();
    let ours = || means.iter().filter(|mean| mean.point().method == method);

    let top = ours().map(Mean::validation).fold(0.0, f64::max);
    let enough = good_enough(top, side_only.map_or(top, Mean::validation), samples);
    let chosen = ours().filter(|mean| mean.validation() >= enough).min_by(|a, b| {
        a.point().bytes.cmp(&b.point().bytes).then(b.validation().total_cmp(&a.validation()))
    });
    let chosen = chosen.unwrap_or(&means[0]);

    let best = raw.map_or(top, |raw| raw.validation().max(top));
    let is_as_good = |mean: &&Mean<'_>| best - mean.validation() <= half_width(best, samples) / 2.0;
    let mut text = if let Some(alone) = side_only.filter(is_as_good) {
        format!(
            "X does not help here: S alone reaches {}, so send nothing.",
            percent(alone.accuracy())
        )
    } else if let Some(alone) = find(SweepMethod::XOnly).filter(is_as_good) {
        format!(
            "S does not help here: X alone reaches {} on the device, so send only its label.",
            percent(alone.accuracy())
        )
    } else {
        let best = ours().chain(raw).map(Mean::accuracy).fold(0.0, f64::max);
        what_it_reaches(chosen, side_only.map(Mean::accuracy), best)
    };

    if let Some(raw) = raw {
        let compressed = raw.of(|point| point.compressed_bytes.unwrap_or_default());
        text += &format!(
            " Uploading all {} bytes of X, or {compressed:.1} compressed, reaches {}.",
            raw.point().bytes,
            percent(raw.accuracy())
        );
    }
    let rivals = means.iter().filter(|mean| {
        mean.point().method != method
            && mean.point().bytes <= chosen.point().bytes
            && mean.validation() > chosen.validation()
    });
    let rival = rivals.max_by(|a, b| a.validation().total_cmp(&b.validation()));
    if let Some(rival) = rival.filter(|rival| rival.accuracy() > chosen.accuracy()) {
        text += &format!(
            " Within that budget, {} does better, at {}.",
            rival.point().method.name(),
            percent(rival.accuracy())
        );
    }
    Advice { text, chosen }
}

/// `floor` is the accuracy of S alone, and `best` the most that any upload reaches.
fn what_it_reaches(chosen: &Mean<'_>, floor: Option<f64>, best: f64) -> String {
    let Point { method, bytes, k, bits, .. } = *chosen.point();
    let accuracy = percent(chosen.accuracy());
    let Some(floor) = floor.filter(|&floor| method.sends_features() && floor < best) else {
        return format!("{} reaches {accuracy}, with a payload of {bytes} B.", method.name());
    };
    let size = if bytes == 1 { "1 byte keeps".to_owned() } else { format!("{bytes} bytes keep") };
    let share = 100.0 * (chosen.accuracy() - floor) / (best - floor);
    format!(
        "{size} {share:.0}% of the gain over S alone: {accuracy} against {}, with {k} features of \
         {bits} bits.",
        percent(floor)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{sweep::results::Trial, target::Outcome};

    #[test]
    fn the_rung_is_chosen_on_validation_rows_whatever_the_test_rows_say() {
        let point = |bytes, validation, accuracy| Point {
            method: SweepMethod::Refined,
            seed: 0,
            k: 2 * bytes,
            bits: 4,
            bytes,
            compressed_bytes: None,
            validation,
            validation_samples: 1e4,
            outcome: Outcome {
                samples: 1e4,
                accuracy,
                log_loss: 0.0,
                reliability: vec![],
                confusion: vec![],
            },
        };
        let points = vec![point(1, 0.7, 0.99), point(2, 0.9, 0.8), point(3, 0.9, 0.95)];
        let trials = [Trial { points, ..Trial::default() }];
        let means = Mean::all(&trials);
        assert_eq!(recommend(&means).text, "refined reaches 80.0%, with a payload of 2 B.");
    }
}
