//! Every trained layer against finite differences, at batch > 1.

use rand::SeedableRng;

use super::*;
use crate::{export::Activation, hscore::Nesting};

fn rng() -> Rng {
    Rng::seed_from_u64(3)
}

/// Compares a sample of each tensor's gradient with central differences. A step across a ReLU's
/// kink spoils one entry, so the error is judged over the whole sample.
pub(crate) fn check(weights: &[Var], output: impl Fn() -> Result<Tensor>) {
    let mix =
        values(&random(&mut rng(), (1, output().unwrap().elem_count()), 1.0).unwrap()).unwrap();
    let mixed = output().unwrap().flatten_all().unwrap() * tensor(mix.clone(), mix.len()).unwrap();
    let grads = mixed.unwrap().sum_all().unwrap().backward().unwrap();
    for (number, weight) in weights.iter().enumerate() {
        let exact = values(grads.get(weight).expect("no gradient")).unwrap();
        let original = values(weight).unwrap();
        let moved = |at: usize, by: f32| -> f64 {
            let mut changed = original.clone();
            changed[at] += by;
            weight.set(&tensor(changed, weight.shape()).unwrap()).unwrap();
            values(&output().unwrap())
                .unwrap()
                .iter()
                .zip(&mix)
                .map(|(a, b)| f64::from(*a) * f64::from(*b))
                .sum()
        };
        let (mut error, mut size) = (0.0, 0.0);
        for at in (0..original.len()).step_by((original.len() / 40) | 1) {
            let numeric = (moved(at, 5e-4) - moved(at, -5e-4)) / 1e-3;
            error += (numeric - f64::from(exact[at])).abs();
            size += numeric.abs();
        }
        moved(0, 0.0);
        assert!(size > 0.0 && error / size < 0.02, "tensor {number}: error {error} of {size}");
    }
}

#[test]
fn dense_layers_match_finite_differences() {
    for activation in [Activation::Linear, Activation::Relu, Activation::Silu] {
        let layer = Dense::new(&mut rng(), 5, 7, activation).unwrap();
        let x = random(&mut rng(), (5, 4), 1.0).unwrap();
        let weights = [layer.weights(), vec![x.clone()]].concat();
        check(&weights, || {
            layer.forward(&x.t()?, &mut Pass::Train { rng: &mut rng(), dropout: 0.3 })
        });
    }
}

#[test]
fn convolutions_and_pooling_match_finite_differences_on_odd_sizes() {
    let net = ConvNet::new(&mut rng(), [13, 11, 2], 6, 10).unwrap();
    let images = values(&random(&mut rng(), (3, 13 * 11 * 2), 1.0).unwrap()).unwrap();
    check(&net.weights(), || net.forward(images.clone(), &mut Pass::Infer));
}

#[test]
fn the_sound_network_matches_finite_differences_on_odd_lengths() {
    let net = SoundNet::new(&mut rng(), 37, 6, 5).unwrap();
    let clips = values(&random(&mut rng(), (3, net.inputs()), 1.0).unwrap()).unwrap();
    check(&net.weights(), || net.forward(clips.clone(), &mut Pass::Infer));
}

#[test]
fn bags_match_finite_differences() {
    let bag = Bag::new(&mut rng(), 4, 3, 1.0).unwrap();
    check(std::slice::from_ref(&bag.table), || bag.forward(vec![1, 2, 0, 2, 4, 4], 2));
}

#[test]
fn losses_match_finite_differences() {
    let (f, g) = (
        random(&mut rng(), (6, 3), 1.0).unwrap(),
        random(&mut Rng::seed_from_u64(4), (6, 3), 1.0).unwrap(),
    );
    check(std::slice::from_ref(&f), || cross_entropy(&f, [0.2, 0.0, 0.8].repeat(6)));
    check(&[f.clone(), g.clone()], || Nesting::orthogonalised(1, 2).score(&f, &g));

    check(std::slice::from_ref(&f), || saturation(&(f.as_tensor() * 3.0)?));

    let table = random(&mut Rng::seed_from_u64(5), (6, 4 * 3), 1.0).unwrap();
    check(&[table.clone(), f.clone()], || {
        cross_entropies(&table, &f, [0.2, 0.0, 0.8, 0.5, 0.5, 0.0].repeat(3))
    });
    check(&[table.clone(), f.clone()], || outer_products(&table, &f));
    let residuals = [0.7, -0.1, -0.4, -0.2].repeat(6);
    check(&[f.clone(), table.clone()], || {
        conditional_score(&f, &table, residuals.clone(), vec![0.5, 0.2, 0.3])
    });
}

#[test]
fn the_quantiser_rounds_and_passes_gradients_unchanged() {
    let bits = sidewire_model::Bits::default();
    let features = random(&mut rng(), (4, 3), 0.3).unwrap();
    let received = quantise(&features, bits, None).unwrap();
    for (found, sent) in values(&received).unwrap().iter().zip(values(&features).unwrap()) {
        assert!((found - bits.round(sent)).abs() < 1e-6);
    }
    let slopes = received.sum_all().unwrap().backward().unwrap();
    assert_eq!(values(slopes.get(&features).unwrap()).unwrap(), [1.0; 12]);
}

#[test]
fn the_fused_optimiser_follows_candles_adamw() {
    use candle_nn::Optimizer;
    let (ours, theirs) =
        (random(&mut rng(), (3, 3), 1.0).unwrap(), random(&mut rng(), (3, 3), 1.0).unwrap());
    let settings =
        candle_nn::ParamsAdamW { lr: 0.01, beta2: 0.99, weight_decay: 0.1, ..Default::default() };
    let mut stock = candle_nn::AdamW::new(vec![theirs.clone()], settings).unwrap();
    let mut fused = AdamW::new(std::slice::from_ref(&ours), 0.1);
    let grads = |weights: &Var| weights.sin().unwrap().sum_all().unwrap().backward().unwrap();
    for _ in 0..20 {
        stock.step(&grads(&theirs)).unwrap();
        fused.step(&[grads(&ours), grads(&ours)], 0.01).unwrap();
    }
    for (ours, theirs) in values(&ours).unwrap().iter().zip(values(&theirs).unwrap()) {
        assert!((ours - theirs).abs() < 1e-4);
    }
}
