//! A result beside its late label.

use sidewire_data::Vocabulary;
use sidewire_model::Basis;

use super::matcher::{Label, Subject};
use crate::{
    bundles::Catalog,
    metrics::Metrics,
    store::{Kept, Score, StoredResult, Truth},
};

fn score(result: &StoredResult, truth: &Truth, catalog: &Catalog) -> Option<Score> {
    let answer = result.answer;
    match (truth, answer.estimate) {
        (&Truth::Number(number), Some(estimate)) => Some(Score::Number {
            error: estimate.value - number,
            is_covered: estimate.covers(number),
        }),
        (Truth::Class(class), None) if answer.has_label() => {
            // A label may be spelt in any way that `eval` takes.
            let is_right = match catalog.get(result.bundle) {
                Some(served) => {
                    served.manifest().labels.position(class) == Some(answer.label as usize)
                }
                None => Vocabulary::from(vec![result.label.clone()]).position(class).is_some(),
            };
            Some(Score::Class { confidence: answer.confidence, is_right })
        }
        _ => None,
    }
}

pub(super) fn labelled(result: &StoredResult, label: &Label, catalog: &Catalog) -> Kept {
    let Label { subject, truth } = label;
    Kept {
        id: result.id.clone(),
        key: result.key.clone(),
        time: result.time,
        origin: result.origin,
        k: result.k,
        code: result.code.clone(),
        is_side_stale: result.answer.basis == Basis::SideStale,
        truth: Some(truth.clone()),
        score: score(result, truth, catalog).map(|score| (result.bundle, score)),
        distance: if let Subject::Moment { time, .. } = subject {
            time.abs_diff(result.time)
        } else {
            0
        },
        raw: String::new(),
    }
}

/// `sample` has just been stored.
pub(super) fn count(sample: &Kept, metrics: &Metrics) {
    let labels = &metrics.labels;
    match sample.score {
        Some((_, Score::Class { confidence, is_right })) => {
            labels.classes.inc();
            labels.right.inc_by(is_right.into());
            labels.confidence.inc_by(confidence.into());
        }
        Some((_, Score::Number { error, is_covered })) => {
            labels.numbers.inc();
            labels.covered.inc_by(is_covered.into());
            labels.squared_error.inc_by(error * error);
        }
        None => {}
    }
}
