//! Tells a log from independent rows.

use rand::{SeedableRng, seq::SliceRandom};
use sidewire_model::{Kind, Schema};

use crate::layers::Rng;

const FEWEST_ROWS: usize = 100;
const MOST_ROWS: usize = 20_000;
const MOST_COLUMNS: usize = 64;
/// The rows of up to this many machines may take turns in a log.
const LONGEST_LAG: usize = 8;
/// Neighbours are alike where they differ by less than this share of what random rows do.
const ALIKE: f64 = 0.25;

/// Whether, in at least half of the numeric columns of X, a row is far nearer to one just after it
/// than to a random row of its class. A file that is only sorted by class is not.
pub(super) fn neighbours_are_alike(schema: &Schema, values: &[f32], labels: &[u32]) -> bool {
    let rows = labels.len().min(MOST_ROWS);
    if rows < FEWEST_ROWS {
        return false;
    }
    let rng = &mut Rng::seed_from_u64(0);
    let mut columns = numeric_positions(schema);
    columns.shuffle(rng);
    columns.truncate(MOST_COLUMNS);
    let mut by_class: Vec<usize> = (0..rows).collect();
    by_class.shuffle(rng);
    by_class.sort_by_key(|&row| labels[row]);
    let in_order: Vec<usize> = (0..rows).collect();

    let width = schema.width();
    let mean_step = |column: usize, order: &[usize], lag: usize| {
        let pairs = order.iter().zip(&order[lag..]).filter(|&(&a, &b)| labels[a] == labels[b]);
        let steps = pairs.map(|(a, b)| values[a * width + column] - values[b * width + column]);
        let steps: Vec<f64> =
            steps.filter(|step| step.is_finite()).map(|step| step.abs().into()).collect();
        // Too few pairs say nothing.
        if steps.len() < rows / 10 {
            f64::NAN
        } else {
            steps.iter().sum::<f64>() / steps.len() as f64
        }
    };
    let mut varying = 0;
    let mut alike = 0;
    for column in columns {
        let at_random = mean_step(column, &by_class, 1);
        if at_random > 0.0 {
            varying += 1;
            let is_near = |lag| mean_step(column, &in_order, lag) < ALIKE * at_random;
            alike += usize::from((1..=LONGEST_LAG).any(is_near));
        }
    }
    alike > 0 && 2 * alike >= varying
}

fn numeric_positions(schema: &Schema) -> Vec<usize> {
    let mut positions = Vec::new();
    let mut start = 0;
    for field in &schema.fields {
        if !matches!(field.kind, Kind::Category { .. } | Kind::Set { .. }) {
            positions.extend(start..start + field.width());
        }
        start += field.width();
    }
    positions
}
