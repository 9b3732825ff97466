//! Fully connected layers.

use candle_core::{CpuStorage, CustomOp3, DType, Device, Layout, Result, Shape, Tensor, Var};
use rand::RngExt;

use super::{
    Pass, Rng, column_sums, duplicate, frozen, kept,
    matmul::{MatrixView, add_product, set_product},
    random, slice, tensor, values, with_slices,
};
use crate::export::{Activation, Layer, Network};

/// x W + b, then optionally ReLU and dropout, in one pass.
struct Fused {
    relu: bool,
    dropout: f32,
    seed: u32,
}

impl Fused {
    fn gain(&self) -> f32 {
        1.0 / (1.0 - self.dropout)
    }
}

impl CustomOp3 for Fused {
    fn name(&self) -> &'static str {
        "dense"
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
        let (rows, inputs) = x_at.shape().dims2()?;
        let (_, outputs) = w_at.shape().dims2()?;
        let mut out = slice(b, b_at)?.repeat(rows);
        add_product(
            &mut out,
            MatrixView::new(slice(x, x_at)?, inputs),
            MatrixView::new(slice(w, w_at)?, outputs),
        );
        if self.relu && self.dropout == 0.0 {
            out.iter_mut().for_each(|value| *value = kept(*value, *value > 0.0));
        } else if self.relu {
            let gain = self.gain();
            let threshold = (self.dropout * 65536.0) as u32;
            for (at, value) in out.iter_mut().enumerate() {
                // A hash of the position, unlike a generator's stream, vectorises.
                let mixed = (at as u32).wrapping_add(self.seed).wrapping_mul(0x9e37_79b1);
                let draw = (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 16;
                *value = kept(*value * gain, (*value > 0.0) & (draw >= threshold));
            }
        }
        Ok((CpuStorage::F32(out), (rows, outputs).into()))
    }

    fn bwd(
        &self,
        x: &Tensor,
        w: &Tensor,
        _: &Tensor,
        out: &Tensor,
        grad: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let (rows, inputs) = x.dims2()?;
        let (_, outputs) = w.dims2()?;
        let wanted = x.track_op();
        with_slices([x, w, out, &grad.contiguous()?], |[x, w, out, grad]| {
            let gated: Vec<f32>;
            let grad = if self.relu {
                let gain = self.gain();
                gated = out.iter().zip(grad).map(|(&out, &g)| kept(g * gain, out > 0.0)).collect();
                &gated
            } else {
                grad
            };
            let mut dw = vec![0.0; inputs * outputs];
            set_product(&mut dw, MatrixView::new(x, inputs).t(), MatrixView::new(grad, outputs));
            let dx = wanted.then(|| {
                let mut dx = vec![0.0; rows * inputs];
                set_product(
                    &mut dx,
                    MatrixView::new(grad, outputs),
                    MatrixView::new(w, outputs).t(),
                );
                tensor(dx, (rows, inputs))
            });
            let db = tensor(column_sums(grad, outputs), outputs)?;
            Ok((dx.transpose()?, Some(tensor(dw, (inputs, outputs))?), Some(db)))
        })?
    }
}

pub(crate) struct Dense {
    /// Inputs x outputs.
    pub(crate) weight: Var,
    pub(crate) bias: Var,
    activation: Activation,
}

impl Dense {
    pub(crate) fn new(
        rng: &mut Rng,
        inputs: usize,
        outputs: usize,
        activation: Activation,
    ) -> Result<Self> {
        let gain = if activation == Activation::Linear { 0.5 } else { 1.0 };
        let weight = random(rng, (inputs, outputs), gain / (inputs as f32).sqrt())?;
        Ok(Self { weight, bias: Var::zeros(outputs, DType::F32, &Device::Cpu)?, activation })
    }

    pub(crate) fn linear(rng: &mut Rng, inputs: usize, outputs: usize) -> Result<Self> {
        Self::new(rng, inputs, outputs, Activation::Linear)
    }

    /// The layer (x - centre) `by`.
    pub(crate) fn affine(centre: &Tensor, by: &Tensor) -> Result<Self> {
        let bias = centre.unsqueeze(0)?.matmul(by)?.squeeze(0)?.neg()?;
        Self::from_parts(by, &bias)
    }

    /// The linear layer with this weight and bias.
    pub(crate) fn from_parts(weight: &Tensor, bias: &Tensor) -> Result<Self> {
        Ok(Self {
            weight: Var::from_tensor(&weight.detach().contiguous()?)?,
            bias: Var::from_tensor(&bias.detach().contiguous()?)?,
            activation: Activation::Linear,
        })
    }

    pub(crate) fn outputs(&self) -> usize {
        self.bias.elem_count()
    }

    pub(crate) fn forward(&self, x: &Tensor, pass: &mut Pass<'_>) -> Result<Tensor> {
        let relu = self.activation == Activation::Relu;
        let (dropout, seed) = match pass {
            Pass::Train { rng, dropout } if relu => (*dropout, rng.random()),
            _ => (0.0, 0),
        };
        let out =
            x.contiguous()?.apply_op3(&self.weight, &self.bias, Fused { relu, dropout, seed })?;
        if self.activation == Activation::Silu { out.silu() } else { Ok(out) }
    }

    /// The layer whose output is this one's, less `centre`, times the matrix `by`.
    pub(crate) fn then(&self, centre: &Tensor, by: &Tensor) -> Result<Self> {
        let bias = self.bias.sub(centre)?.unsqueeze(0)?.matmul(by)?.squeeze(0)?;
        let weight = Var::from_tensor(&self.weight.matmul(by)?.detach())?;
        Ok(Self { weight, bias: Var::from_tensor(&bias.detach())?, activation: self.activation })
    }

    pub(crate) fn duplicate(&self) -> Result<Self> {
        Ok(Self { weight: duplicate(&self.weight)?, bias: duplicate(&self.bias)?, ..*self })
    }

    pub(crate) fn weights(&self) -> Vec<Var> {
        vec![self.weight.clone(), self.bias.clone()]
    }

    pub(crate) fn export(&self) -> Result<Layer> {
        Ok(Layer::Dense {
            weights: frozen(&self.weight)?,
            bias: values(&self.bias)?,
            activation: self.activation,
        })
    }
}

/// Layers of one activation, one after another.
pub(crate) struct Mlp(Vec<Dense>);

impl Mlp {
    pub(crate) fn new(rng: &mut Rng, widths: &[usize], activation: Activation) -> Result<Self> {
        let layers = widths.windows(2).map(|pair| Dense::new(rng, pair[0], pair[1], activation));
        layers.collect::<Result<_>>().map(Self)
    }

    pub(crate) fn forward(&self, x: &Tensor, pass: &mut Pass<'_>) -> Result<Tensor> {
        self.0.iter().try_fold(x.clone(), |x, layer| layer.forward(&x, pass))
    }

    pub(crate) fn duplicate(&self) -> Result<Self> {
        self.0.iter().map(Dense::duplicate).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn weights(&self) -> Vec<Var> {
        self.0.iter().flat_map(Dense::weights).collect()
    }

    pub(crate) fn export(&self) -> Result<Network> {
        self.0.iter().map(Dense::export).collect()
    }
}
