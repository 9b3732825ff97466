//! What to send. Every choice is made on validation rows, and the figures quoted are the test rows'.

use super::{
    method::SweepMethod,
    results::{Mean, Point},
};
use crate::evaluate::{counted, good_enough};

pub(super) struct Advice<'a> {
    pub(super) text: String,
    /// The rung that it is about.
    pub(super) chosen: &'a Mean<'a>,
    /// The fewest bits that are about as good.
    pub(super) shortest: &'a Mean<'a>,
}

/// Advises on the first method among `means`.
pub(super) fn recommend<'a>(means: &'a [Mean<'a>]) -> Advice<'a> {
    let find = |method| means.iter().find(|mean| mean.point().method == method);
    let side_only = find(SweepMethod::SideOnly);
    let raw = find(SweepMethod::Raw);
    let method = means[0].point().method;
    let words = |mean: &Mean<'_>| mean.measure().text(mean.score());
    let ours = || means.iter().filter(|mean| mean.point().method == method);

    let by_validation = |a: &&Mean<'_>, b: &&Mean<'_>| a.validation().total_cmp(&b.validation());
    let leader = ours().max_by(by_validation).unwrap_or(&means[0]);
    let top = leader.validation();
    let margin = leader.of(|point| point.validation_margin);
    let enough = good_enough(top, side_only.map_or(top, Mean::validation), margin);
    let chosen = ours().filter(|mean| mean.validation() >= enough).min_by(|a, b| {
        a.point().bytes.cmp(&b.point().bytes).then(b.validation().total_cmp(&a.validation()))
    });
    let chosen = chosen.unwrap_or(&means[0]);
    let shortest =
        ours().filter(|mean| mean.validation() >= enough).min_by_key(|mean| mean.point().code_bits);
    let shortest = shortest.filter(|mean| mean.point().code_bits < chosen.point().code_bits);

    let best = raw.map_or(top, |raw| raw.validation().max(top));
    let is_as_good = |mean: &&Mean<'_>| best - mean.validation() <= margin / 2.0;
    let mut text = if let Some(alone) = side_only.filter(is_as_good) {
        format!("X does not help here: S alone reaches {}, so send nothing.", words(alone))
    } else if let Some(alone) = find(SweepMethod::XOnly).filter(is_as_good) {
        format!(
            "S does not help here: X alone reaches {} on the device, so send only its answer.",
            words(alone)
        )
    } else {
        let best = ours().chain(raw).map(Mean::score).fold(f64::MIN, f64::max);
        let mut text = what_it_reaches(chosen, side_only.map(Mean::score), best);
        if let Some(shortest) = shortest {
            let length = shortest.point().code_bits;
            text += &format!(
                " The shortest code that is about as good reaches {}: train it with --code-bits {length}.",
                words(shortest)
            );
        }
        text
    };

    if let Some(raw) = raw {
        let compressed = raw.of(|point| point.compressed_bytes.unwrap_or_default());
        text += &format!(
            " Uploading all {} bytes of X, or {compressed:.1} compressed, reaches {}.",
            raw.point().bytes,
            words(raw)
        );
    }
    let rivals = means.iter().filter(|mean| {
        mean.point().method != method
            && mean.point().bytes <= chosen.point().bytes
            && mean.validation() > chosen.validation()
    });
    let rival = rivals.max_by(by_validation);
    if let Some(rival) = rival.filter(|rival| rival.score() > chosen.score()) {
        text += &format!(
            " Within that budget, {} does better, at {}.",
            rival.point().method.name(),
            words(rival)
        );
    }
    Advice { text, chosen, shortest: shortest.unwrap_or(chosen) }
}

/// `floor` is the score of S alone, and `best` the most that any upload reaches.
fn what_it_reaches(chosen: &Mean<'_>, floor: Option<f64>, best: f64) -> String {
    let Point { method, bytes, k, bits, .. } = *chosen.point();
    let measure = chosen.measure();
    let reached = measure.text(chosen.score());
    let Some(floor) = floor.filter(|&floor| method.sends_features() && floor < best) else {
        return format!("{} reaches {reached}, with a payload of {bytes} B.", method.name());
    };
    let size = if bytes == 1 { "1 byte keeps".to_owned() } else { format!("{bytes} bytes keep") };
    let share = 100.0 * (chosen.score() - floor) / (best - floor);
    format!(
        "{size} {share:.0}% of the gain over S alone: {reached} against {}, with {k} features of {}.",
        measure.text(floor),
        counted(bits as usize, "bit")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        sweep::results::Trial,
        target::{ClassOutcome, Outcome},
    };

    #[test]
    fn the_rung_is_chosen_on_validation_rows_whatever_the_test_rows_say() {
        let point = |bytes, validation, accuracy| Point {
            method: SweepMethod::Refined,
            seed: 0,
            k: 2 * bytes,
            bits: 4,
            code_bits: 8 * bytes,
            bytes,
            compressed_bytes: None,
            validation,
            validation_margin: 0.006,
            outcome: Outcome::Classes(ClassOutcome {
                samples: 1e4,
                accuracy,
                log_loss: 0.0,
                reliability: vec![],
                confusion: vec![],
            }),
        };
        let points = vec![point(1, 0.7, 0.99), point(2, 0.9, 0.8), point(3, 0.9, 0.95)];
        let trials = [Trial { points, ..Trial::default() }];
        let means = Mean::all(&trials);
        assert_eq!(recommend(&means).text, "refined reaches 80.0%, with a payload of 2 B.");
    }
}
