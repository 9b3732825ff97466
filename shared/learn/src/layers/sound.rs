//! A small network over a spectrogram, laid out as frames x channels.

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, Tensor, Var};

use super::{Dense, Pass, Rng, add_to, column_sums, frozen, slice, tensor, values, with_slices};
use crate::export::{Activation, Layer, Listener, LogMel, Network, TimeConvolution};

const TAPS: usize = Listener::TAPS;
const BANDS: usize = LogMel::BANDS;

/// Calls `visit(patch, clip, length)` for each run of numbers that the patch matrix of some clips
/// shares with the clips. The rest of the matrix is the zero padding.
fn runs(shape: &Shape, mut visit: impl FnMut(usize, usize, usize)) -> Result<()> {
    let (clips, frames, channels) = shape.dims3()?;
    let patches = frames.div_ceil(Listener::STRIDE);
    for clip in 0..clips {
        for patch in 0..patches {
            let centre = patch * Listener::STRIDE;
            let first = centre.saturating_sub(TAPS / 2);
            let end = frames.min(centre + TAPS / 2 + 1);
            let tap = (clip * patches + patch) * TAPS + first + TAPS / 2 - centre;
            visit(tap * channels, (clip * frames + first) * channels, (end - first) * channels);
        }
    }
    Ok(())
}

/// One row for each position of a convolution, which a dense layer then is.
struct Patches;

impl CustomOp1 for Patches {
    fn name(&self) -> &'static str {
        "patches"
    }

    fn cpu_fwd(&self, x: &CpuStorage, at: &Layout) -> Result<(CpuStorage, Shape)> {
        let (clips, frames, channels) = at.shape().dims3()?;
        let x = slice(x, at)?;
        let shape = Shape::from((clips * frames.div_ceil(Listener::STRIDE), TAPS * channels));
        let mut patches = vec![0.0; shape.elem_count()];
        runs(at.shape(), |patch, clip, length| {
            patches[patch..][..length].copy_from_slice(&x[clip..][..length]);
        })?;
        Ok((CpuStorage::F32(patches), shape))
    }

    fn bwd(&self, x: &Tensor, _: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        let mut dx = vec![0.0; x.elem_count()];
        with_slices([&grad.contiguous()?], |[grad]| {
            runs(x.shape(), |patch, clip, length| add_to(&mut dx[clip..][..length], &grad[patch..]))
        })??;
        tensor(dx, x.shape()).map(Some)
    }
}

fn means(frames: &[f32], channels: usize) -> Vec<f32> {
    let count = (frames.len() / channels) as f32;
    column_sums(frames, channels).into_iter().map(|sum| sum / count).collect()
}

fn maxima(frames: &[f32], channels: usize) -> Vec<f32> {
    let mut maxima = vec![f32::MIN; channels];
    for frame in frames.chunks(channels) {
        maxima.iter_mut().zip(frame).for_each(|(most, value)| *most = most.max(*value));
    }
    maxima
}

/// Each channel's mean over time, and then each one's maximum.
struct OverTime;

impl CustomOp1 for OverTime {
    fn name(&self) -> &'static str {
        "over time"
    }

    fn cpu_fwd(&self, x: &CpuStorage, at: &Layout) -> Result<(CpuStorage, Shape)> {
        let (clips, frames, channels) = at.shape().dims3()?;
        let each = slice(x, at)?.chunks(frames * channels);
        let out = each.flat_map(|clip| [means(clip, channels), maxima(clip, channels)]).flatten();
        Ok((CpuStorage::F32(out.collect()), (clips, 2 * channels).into()))
    }

    fn bwd(&self, x: &Tensor, out: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        let (_, frames, channels) = x.dims3()?;
        let dx = with_slices([x, out, &grad.contiguous()?], |[x, out, grad]| {
            let mut dx = Vec::with_capacity(x.len());
            for (clip, values) in x.chunks(frames * channels).enumerate() {
                let maxima = &out[(2 * clip + 1) * channels..][..channels];
                let (of_means, of_maxima) =
                    grad[2 * clip * channels..][..2 * channels].split_at(channels);
                // Of equal values, as in silence, only the first takes the maximum's gradient.
                let mut left = of_maxima.to_vec();
                for frame in values.chunks(channels) {
                    for channel in 0..channels {
                        let is_most = frame[channel] == maxima[channel];
                        let taken = if is_most { std::mem::take(&mut left[channel]) } else { 0.0 };
                        dx.push(of_means[channel] / frames as f32 + taken);
                    }
                }
            }
            dx
        })?;
        tensor(dx, x.shape()).map(Some)
    }
}

/// Those of [`Listener`].
fn statistics(clip: &[f32]) -> Vec<f32> {
    let mean = means(clip, BANDS);
    let squares = clip.iter().zip(mean.iter().cycle()).map(|(value, mean)| (value - mean).powi(2));
    let variance = means(&squares.collect::<Vec<_>>(), BANDS);
    let changes = clip.iter().zip(&clip[BANDS..]).map(|(earlier, later)| (later - earlier).abs());
    let change = means(&changes.collect::<Vec<_>>(), BANDS);

    let deviation =
        variance.iter().map(|variance| Listener::DEVIATION_GAIN * variance.sqrt()).collect();
    let change = change.iter().map(|change| Listener::CHANGE_GAIN * change).collect();
    let all: [Vec<f32>; Listener::STATISTICS] = [mean, deviation, maxima(clip, BANDS), change];
    all.concat()
}

pub(crate) struct SoundNet {
    frames: usize,
    convolutions: Vec<Dense>,
    out: Dense,
}

impl SoundNet {
    pub(crate) fn new(
        rng: &mut Rng,
        frames: usize,
        filters: usize,
        outputs: usize,
    ) -> Result<Self> {
        let wider = filters * 4 / 3;
        let widths = [BANDS, filters, filters, wider, wider];
        let convolutions = widths
            .windows(2)
            .map(|pair| Dense::new(rng, TAPS * pair[0], pair[1], Activation::Relu));
        let convolutions = convolutions.collect::<Result<_>>()?;
        let summary = 2 * wider + Listener::STATISTICS * BANDS;
        Ok(Self { frames, convolutions, out: Dense::new(rng, summary, outputs, Activation::Relu)? })
    }

    pub(crate) fn outputs(&self) -> usize {
        self.out.outputs()
    }

    pub(crate) fn inputs(&self) -> usize {
        self.frames * BANDS
    }

    /// `spectrograms` holds whole clips, one after another.
    pub(crate) fn forward(&self, spectrograms: Vec<f32>, pass: &mut Pass<'_>) -> Result<Tensor> {
        let clips = spectrograms.len() / self.inputs();
        let statistics = spectrograms.chunks(self.inputs()).flat_map(statistics).collect();
        let statistics = tensor(statistics, (clips, Listener::STATISTICS * BANDS))?;

        let mut x = tensor(spectrograms, (clips, self.frames, BANDS))?;
        for convolution in &self.convolutions {
            let filtered = convolution.forward(&x.apply_op1(Patches)?, &mut Pass::Infer)?;
            x = filtered.reshape((clips, (), convolution.outputs()))?;
        }
        self.out.forward(&Tensor::cat(&[x.apply_op1(OverTime)?, statistics], 1)?, pass)
    }

    pub(crate) fn weights(&self) -> Vec<Var> {
        self.convolutions.iter().chain([&self.out]).flat_map(Dense::weights).collect()
    }

    pub(crate) fn export(&self) -> Result<Network> {
        let step = |dense: &Dense| {
            Ok(TimeConvolution { weights: frozen(&dense.weight)?, bias: values(&dense.bias)? })
        };
        let steps = self.convolutions.iter().map(step).collect::<Result<_>>()?;
        let listener = Listener { frames: self.frames, bands: BANDS, steps };
        Ok(Network::from(Layer::Listener(listener)).then(self.out.export()?))
    }
}
