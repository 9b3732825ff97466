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

/// The positions of the values that become knots. They stand evenly in a blend of rank and size,
/// so that both the bulk and a long tail get some. The least and the greatest are among them.
fn choose(distinct: &[Distinct]) -> Vec<usize> {
    let last = distinct.len() - 1;
    let range = distinct[last].value - distinct[0].value;
    let mut chosen = vec![0];
    let mut rank = distinct[0].share;
    let mut passed = (rank / 2.0 * (MOST_KNOTS - 1) as f64).floor();
    for (position, Distinct { value, share }) in distinct.iter().enumerate().skip(1) {
        rank += share;
        let blend = (rank + (value - distinct[0].value) / range) / 2.0;
        let reached = (blend * (MOST_KNOTS - 1) as f64).floor();
        if reached > passed && chosen.len() < MOST_KNOTS - 1 || position == last {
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
        let share_of = |same: &[f64]| same.len() as f64 / values.len() as f64;
        let distinct =
            values.chunk_by(f64::eq).map(|same| Distinct { value: same[0], share: share_of(same) });
        let distinct: Vec<Distinct> = distinct.collect();
        if distinct.len() <= MOST_KNOTS {
            let knots: Vec<Knot> = distinct.iter().map(|each| Knot::at(each.value)).collect();
            return Self { field, knots: knots.into() };
        }

        let chosen: Vec<Distinct> = choose(&distinct).into_iter().map(|at| distinct[at]).collect();
        let mut knots: Vec<Knot> = chosen.iter().map(|each| Knot::at(each.value)).collect();
        for (position, pair) in chosen.windows(2).enumerate() {
            let [below, above] = [pair[0], pair[1]];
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

    /// Where `value` is among the knots: 2.5 is halfway between the third and the fourth.
    pub(crate) fn position(&self, value: f64) -> f64 {
        let knots = self.knots.each();
        let above = knots.partition_point(|knot| knot.value < value).clamp(1, knots.len() - 1);
        let [low, high] = [above - 1, above].map(|at| knots[at].value);
        (above - 1) as f64 + ((value - low) / (high - low)).clamp(0.0, 1.0)
    }

    /// Fills `shares`, which are 0, with what a network should give for `value`.
    pub(super) fn distribute(&self, value: f64, shares: &mut [f32]) {
        let knots = self.knots.each();
        let position = self.position(value);
        let below = (position as usize).min(knots.len() - 2);
        shares[below + 1] = (position - below as f64) as f32;
        shares[below] = 1.0 - shares[below + 1];

        for _ in 0..crate::knob("ROUNDS", ROUNDS as f32) as usize {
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
}
