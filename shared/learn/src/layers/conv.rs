//! 3 x 3 convolutions on images laid out as height x width x channels, by im2col.

use candle_core::{
    CpuStorage, CustomOp1, CustomOp3, DType, Device, Layout, Result, Shape, Tensor, Var,
};
use rand::RngExt;

use super::{
    Dense, Pass, Rng, add_to, column_sums, frozen, kept,
    matmul::{MatrixView, add_product, set_product},
    random, slice, tensor, values, with_slices,
};
use crate::export::{self, Activation, Layer, Network};

/// Calls `visit(patch, image, length)` for each run of numbers that the patch matrix of one
/// image shares with the image. The rest of the matrix is the zero padding.
fn runs([height, width, channels]: [usize; 3], mut visit: impl FnMut(usize, usize, usize)) {
    for y in 0..height {
        for x in 0..width {
            let left = x.saturating_sub(1);
            let right = (x + 2).min(width);
            for source in y.saturating_sub(1)..(y + 2).min(height) {
                let tap = 3 * (source + 1 - y) + left + 1 - x;
                let patch = (9 * (y * width + x) + tap) * channels;
                visit(patch, (source * width + left) * channels, (right - left) * channels);
            }
        }
    }
}

fn unfold(shape: [usize; 3], image: &[f32], patches: &mut [f32]) {
    runs(shape, |patch, at, length| {
        patches[patch..][..length].copy_from_slice(&image[at..][..length])
    });
}

/// A padded convolution and ReLU. It works one image at a time, so the patches stay in cache.
struct Convolution;

impl CustomOp3 for Convolution {
    fn name(&self) -> &'static str {
        "convolution"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_at: &Layout,
        w: &CpuStorage,
        w_at: &Layout,
        b: &CpuStorage,
        b_at: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (rows, height, width, channels) = x_at.shape().dims4()?;
        let (taps, filters) = w_at.shape().dims2()?;
        let pixels = height * width;
        let w = MatrixView::new(slice(w, w_at)?, filters);
        let biases = slice(b, b_at)?.repeat(pixels);

        let mut out = Vec::with_capacity(rows * biases.len());
        let mut patches = vec![0.0; pixels * taps];
        let mut sums = biases.clone();
        for image in slice(x, x_at)?.chunks(pixels * channels) {
            unfold([height, width, channels], image, &mut patches);
            set_product(&mut sums, MatrixView::new(&patches, taps), w);
            out.extend(sums.iter().zip(&biases).map(|(sum, bias)| (sum + bias).max(0.0)));
        }
        Ok((CpuStorage::F32(out), (rows, height, width, filters).into()))
    }

    fn bwd(
        &self,
        x: &Tensor,
        w: &Tensor,
        _: &Tensor,
        out: &Tensor,
        grad: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let (_, height, width, channels) = x.dims4()?;
        let (taps, filters) = w.dims2()?;
        let shape = [height, width, channels];
        let pixels = height * width;

        let mut dx = x.track_op().then(|| vec![0.0; x.elem_count()]);
        let mut dw = vec![0.0; taps * filters];
        let mut db = vec![0.0; filters];
        with_slices([x, w, out, &grad.contiguous()?], |[x, w, out, grad]| {
            let mut patches = vec![0.0; pixels * taps];
            let mut spread = vec![0.0; pixels * taps];
            let mut gated = Vec::new();
            let outputs = out.chunks(pixels * filters).zip(grad.chunks(pixels * filters));
            for (row, (image, (out, grad))) in x.chunks(pixels * channels).zip(outputs).enumerate()
            {
                gated.clear();
                gated.extend(out.iter().zip(grad).map(|(&out, &g)| kept(g, out > 0.0)));
                unfold(shape, image, &mut patches);
                add_product(
                    &mut dw,
                    MatrixView::new(&patches, taps).t(),
                    MatrixView::new(&gated, filters),
                );
                add_to(&mut db, &column_sums(&gated, filters));
                if let Some(dx) = &mut dx {
                    set_product(
                        &mut spread,
                        MatrixView::new(&gated, filters),
                        MatrixView::new(w, filters).t(),
                    );
                    let dx = &mut dx[row * image.len()..];
                    runs(shape, |patch, at, length| {
                        add_to(&mut dx[at..][..length], &spread[patch..])
                    });
                }
            }
        })?;
        let dx = dx.map(|dx| tensor(dx, x.shape())).transpose()?;
        Ok((dx, Some(tensor(dw, (taps, filters))?), Some(tensor(db, filters)?)))
    }
}

/// The maximum over 2 x 2 cells of values that are not negative. An odd edge is kept.
struct Pool;

/// The positions of each pixel and of its cell, in pixels.
fn cells(rows: usize, height: usize, width: usize) -> impl Iterator<Item = (usize, usize)> {
    let lines =
        (0..rows * height).map(move |line| line / height * height.div_ceil(2) + line % height / 2);
    lines
        .flat_map(move |line| (0..width).map(move |x| line * width.div_ceil(2) + x / 2))
        .enumerate()
}

impl CustomOp1 for Pool {
    fn name(&self) -> &'static str {
        "pool"
    }

    fn cpu_fwd(&self, x: &CpuStorage, at: &Layout) -> Result<(CpuStorage, Shape)> {
        let (rows, height, width, channels) = at.shape().dims4()?;
        let x = slice(x, at)?;
        let shape = Shape::from((rows, height.div_ceil(2), width.div_ceil(2), channels));
        let mut out = vec![0f32; shape.elem_count()];
        for (pixel, cell) in cells(rows, height, width) {
            let pairs = out[cell * channels..][..channels].iter_mut().zip(&x[pixel * channels..]);
            pairs.for_each(|(most, &value)| *most = if value > *most { value } else { *most });
        }
        Ok((CpuStorage::F32(out), shape))
    }

    fn bwd(&self, x: &Tensor, out: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        let (rows, height, width, channels) = x.dims4()?;
        let dx = with_slices([x, out, &grad.contiguous()?], |[x, out, grad]| {
            // Of equal values, as on a flat background, only the first takes the gradient.
            let mut left = grad.to_vec();
            let mut dx = Vec::with_capacity(x.len());
            for (pixel, cell) in cells(rows, height, width) {
                let pairs = x[pixel * channels..][..channels].iter().zip(&out[cell * channels..]);
                dx.extend(pairs.zip(&mut left[cell * channels..]).map(|((value, most), left)| {
                    let taken = kept(*left, value == most);
                    *left -= taken;
                    taken
                }));
            }
            dx
        })?;
        tensor(dx, x.shape()).map(Some)
    }
}

struct Step {
    /// Taps (row, column, channel) x filters.
    weight: Var,
    bias: Var,
    pool: bool,
}

/// A small convolutional network, from an image to a summary of it.
pub(crate) struct ConvNet {
    shape: [usize; 3],
    layers: Vec<Step>,
    out: Dense,
}

impl ConvNet {
    /// Pools until at most 32 cells are left, so the weights do not grow with the image.
    pub(crate) fn new(
        rng: &mut Rng,
        shape: [usize; 3],
        filters: usize,
        outputs: usize,
    ) -> Result<Self> {
        let [mut height, mut width, mut channels] = shape;
        let mut layers = Vec::new();
        while layers.len() < 3 || height * width > 32 {
            let filters = if layers.is_empty() { filters * 2 / 3 } else { filters };
            let pool = layers.len() != 1 && height * width > 32;
            let weight =
                random(rng, (9 * channels, filters), (2.0 / (9 * channels) as f32).sqrt())?;
            layers.push(Step {
                weight,
                bias: Var::zeros(filters, DType::F32, &Device::Cpu)?,
                pool,
            });
            channels = filters;
            if pool {
                height = height.div_ceil(2);
                width = width.div_ceil(2);
            }
        }
        let out = Dense::new(rng, height * width * channels, outputs, Activation::Relu)?;
        Ok(Self { shape, layers, out })
    }

    pub(crate) fn outputs(&self) -> usize {
        self.out.outputs()
    }

    pub(crate) fn inputs(&self) -> usize {
        self.shape.iter().product()
    }

    /// `images` holds whole images, one after another. In training, each moves by up to a pixel.
    pub(crate) fn forward(&self, mut images: Vec<f32>, pass: &mut Pass<'_>) -> Result<Tensor> {
        let [height, width, channels] = self.shape;
        if let Pass::Train { rng, .. } = pass {
            images.chunks_mut(height * width * channels).for_each(|image| self.shift(image, rng));
        }
        let rows = images.len() / (height * width * channels);
        let mut x = tensor(images, (rows, height, width, channels))?;
        for layer in &self.layers {
            x = x.apply_op3(&layer.weight, &layer.bias, Convolution)?;
            if layer.pool {
                x = x.apply_op1(Pool)?;
            }
        }
        self.out.forward(&x.flatten_from(1)?, pass)
    }

    /// The edge that is uncovered keeps its pixels.
    fn shift(&self, image: &mut [f32], rng: &mut Rng) {
        let slide = |run: &mut [f32], step: usize, way: u32| match way {
            0 => run.copy_within(step.., 0),
            1 => run.copy_within(..run.len() - step, step),
            _ => {}
        };
        let line = self.shape[1] * self.shape[2];
        let across = rng.random_range(0..6);
        slide(image, line, rng.random_range(0..6));
        image.chunks_mut(line).for_each(|line| slide(line, self.shape[2], across));
    }

    pub(crate) fn weights(&self) -> Vec<Var> {
        let own = self.layers.iter().flat_map(|layer| [layer.weight.clone(), layer.bias.clone()]);
        own.chain(self.out.weights()).collect()
    }

    pub(crate) fn export(&self) -> Result<Network> {
        let steps = self.layers.iter().map(|Step { weight, bias, pool }| {
            Ok(export::Convolution { weights: frozen(weight)?, bias: values(bias)?, pool: *pool })
        });
        let steps = steps.collect::<Result<_>>()?;
        Ok(Network::from(Layer::Convolutions { shape: self.shape, steps }).then(self.out.export()?))
    }
}
