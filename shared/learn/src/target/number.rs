//! A number as the target: a distribution over a few of its values, the knots.
//!
//! A true value is shared between the two knots around it, and then spread a little further, so
//! that a near miss costs less than a far one. Both steps keep the mean, so the mean of what a
//! network learns is the value with the least squared error.

use sidewire_model::{Field, Knot, Knots};

const MOST_KNOTS: usize = 32;
/// A value that this share of the rows has, such as a cap or a count of 0, is a knot that stands
/// for itself alone.
const ATOM: f64 = 2.0 / MOST_KNOTS as f64;
/// In each round a knot passes half of its share to its two neighbours.
const ROUNDS: usize = 2;
/// Up to this many rows at either end are too few to learn from, if they are the next number of
/// usual spreads from all others.
const MOST_STRAYS: usize = 9;
const STRAY_SPREADS: f64 = 5.0;

pub(crate) struct Number {
    /// How the column is read.
    pub(crate) field: Field,
    pub(crate) knots: Knots,
}

/// A value, and the share of the rows that have it.
#[derive(Clone, Copy)]
struct Distinct {
    value: f64,
    share: f64,
}

/// The distance between the 1st and the 99th percentile of `sorted`, or infinity if that is 0.
fn usual_spread(sorted: &[f64]) -> f64 {
    let outer = sorted.len() / 100;
    let spread = sorted[sorted.len() - 1 - outer] - sorted[outer];
    if spread > 0.0 { spread } else { f64::INFINITY }
}

/// `sorted` without the few values that lie far from all others, such as a logger's 65535. A knot
/// there would pull every answer towards it.
fn without_strays(sorted: &[f64]) -> &[f64] {
    let far = STRAY_SPREADS * usual_spread(sorted);
    let is_far_from_next = |position: &usize| sorted[position + 1] - sorted[*position] > far;
    let most = MOST_STRAYS.min(sorted.len() / 100);
    let last = sorted.len() - 1;
    let start = (0..most).rfind(is_far_from_next).map_or(0, |position| position + 1);
    let end = (last - most..last).find(is_far_from_next).unwrap_or(last);
    &sorted[start..=end]
}

/// The positions of the values that become knots. They stand evenly in a blend of rank and size,
/// so that both the bulk and a long tail get some. The least and the greatest are among them, and
/// both ends of a step longer than `void`.
fn choose(distinct: &[Distinct], void: f64) -> Vec<usize> {
    let last = distinct.len() - 1;
    let steps: Vec<f64> = distinct.windows(2).map(|pair| pair[1].value - pair[0].value).collect();
    let is_void = |position: usize| steps.get(position).is_some_and(|&step| step > void);
    let range: f64 = steps.iter().map(|step| step.min(void)).sum();

    let mut chosen = vec![0];
    let mut rank = distinct[0].share;
    let mut size = 0.0;
    let mut passed = (rank / 2.0 * (MOST_KNOTS - 1) as f64).floor();
    for position in 1..=last {
        rank += distinct[position].share;
        size += steps[position - 1].min(void) / range;
        let reached = (rank.midpoint(size) * (MOST_KNOTS - 1) as f64).floor();
        let is_due = reached > passed || is_void(position - 1) || is_void(position);
        if is_due && chosen.len() < MOST_KNOTS - 1 || position == last {
            chosen.push(position);
            passed = reached;
        }
    }
    chosen
}

impl Number {
    /// `values` are the training rows', of which at least two differ.
    pub(crate) fn new(field: Field, mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let values = without_strays(&values);
        let share_of = |same: &[f64]| same.len() as f64 / values.len() as f64;
        let distinct =
            values.chunk_by(f64::eq).map(|same| Distinct { value: same[0], share: share_of(same) });
        let distinct: Vec<Distinct> = distinct.collect();
        if distinct.len() <= MOST_KNOTS {
            let knots: Vec<Knot> = distinct.iter().map(|each| Knot::at(each.value)).collect();
            return Self { field, knots: knots.into() };
        }

        let void = usual_spread(values);
        let chosen = choose(&distinct, void);
        let mut knots: Vec<Knot> = chosen.iter().map(|&at| Knot::at(distinct[at].value)).collect();
        for (position, pair) in chosen.windows(2).enumerate() {
            let [below, above] = [distinct[pair[0]], distinct[pair[1]]];
            if pair[0] + 1 == pair[1] && above.value - below.value > void {
                continue;
            }
            let border = match [below.share >= ATOM, above.share >= ATOM] {
                [true, true] => continue,
                [true, false] => below.value,
                [false, true] => above.value,
                [false, false] => below.value.midpoint(above.value),
            };
            knots[position].to = border;
            knots[position + 1].from = border;
        }
        Self { field, knots: knots.into() }
    }

    /// Whether a training row's value was left without a knot.
    pub(crate) fn is_stray(&self, value: f64) -> bool {
        let knots = self.knots.each();
        !(knots[0].value..=knots[knots.len() - 1].value).contains(&value)
    }

    /// Where `value` is among the knots: 2.5 is halfway between the third and the fourth.
    pub(crate) fn position(&self, value: f64) -> f64 {
        let knots = self.knots.each();
        let above = knots.partition_point(|knot| knot.value < value).clamp(1, knots.len() - 1);
        let [low, high] = [above - 1, above].map(|at| knots[at].value);
        (above - 1) as f64 + ((value - low) / (high - low)).clamp(0.0, 1.0)
    }

    /// Leaves of each row of `residuals`, which has one for each knot, only the part that moves the
    /// mean position among the knots.
    pub(crate) fn keep_shift_of_mean(&self, residuals: &mut [f32]) {
        let count = self.knots.each().len();
        let ramp: Vec<f32> =
            (0..count).map(|knot| knot as f32 - (count - 1) as f32 / 2.0).collect();
        let size: f32 = ramp.iter().map(|step| step * step).sum();
        for row in residuals.chunks_mut(count) {
            let slope = row.iter().zip(&ramp).map(|(own, step)| own * step).sum::<f32>() / size;
            row.iter_mut().zip(&ramp).for_each(|(own, step)| *own = slope * step);
        }
    }

    /// Fills `shares`, which are 0, with what a network should give for `value`.
    pub(super) fn distribute(&self, value: f64, shares: &mut [f32]) {
        let knots = self.knots.each();
        let position = self.position(value);
        let below = (position as usize).min(knots.len() - 2);
        shares[below + 1] = (position - below as f64) as f32;
        shares[below] = 1.0 - shares[below + 1];

        for _ in 0..ROUNDS {
            let before = shares.to_vec();
            for (left, around) in knots.windows(3).enumerate() {
                let [low, knot, high] = [around[0], around[1], around[2]];
                if before[left + 1] > 0.0 && knot.from < knot.to {
                    let passed = before[left + 1] / 2.0;
                    let upwards = ((knot.value - low.value) / (high.value - low.value)) as f32;
                    shares[left] += passed * (1.0 - upwards);
                    shares[left + 1] -= passed;
                    shares[left + 2] += passed * upwards;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_distr::LogNormal;
    use sidewire_model::Kind;

    use super::*;
    use crate::layers::Rng;

    #[test]
    fn every_distribution_has_its_value_as_its_mean_and_a_cap_stands_alone() {
        let rng = &mut Rng::seed_from_u64(1);
        let skewed = LogNormal::new(0.0, 1.5).unwrap();
        let values: Vec<f64> = (0..2000).map(|_| f64::min(rng.sample(skewed), 6.0)).collect();
        let number = Number::new(Field::new("y", Kind::Number, false), values.clone());
        let knots = number.knots.each();
        let cap = knots[knots.len() - 1];
        assert!((20..=MOST_KNOTS).contains(&knots.len()) && [cap.from, cap.to] == [6.0; 2]);
        for value in values {
            let mut shares = vec![0.0; knots.len()];
            number.distribute(value, &mut shares);
            assert!((shares.iter().sum::<f32>() - 1.0).abs() < 1e-5);
            assert!((number.knots.mean(&shares) - value).abs() < 1e-4, "{value}");
        }
    }

    #[test]
    fn a_stray_gets_no_knot_and_no_interval_reaches_into_a_void() {
        let with_far_rows = |count: usize| {
            let usual = (0..4000).map(|row| f64::from(row) / 40.0);
            let values = usual.chain(vec![65535.0; count]).collect();
            Number::new(Field::new("y", Kind::Number, false), values)
        };
        assert!(with_far_rows(1).is_stray(65535.0) && !with_far_rows(1).is_stray(99.975));

        let spiky = with_far_rows(30);
        let [.., usual, spike] = spiky.knots.each() else { panic!() };
        assert_eq!([usual.value, usual.to, spike.from], [99.975, 99.975, 65535.0]);
        assert!(spiky.knots.each().len() > 20);
    }
}
