//! The sum of the embeddings of a row's tokens. No one-hot matrix is ever built.

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, Tensor, Var};

use super::{Rng, add_to, duplicate, frozen, random, slice, tensor, with_slices};
use crate::export::Layer;

struct Sum {
    /// `slots` for each row. Token 0 is padding or unknown, and adds nothing.
    tokens: Vec<u32>,
    slots: usize,
}

impl Sum {
    /// Each row with each of its tokens.
    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        let present = self.tokens.iter().enumerate().filter(|(_, token)| **token != 0);
        present.map(|(at, &token)| (at / self.slots, token as usize))
    }
}

impl CustomOp1 for Sum {
    fn name(&self) -> &'static str {
        "bag"
    }

    fn cpu_fwd(&self, table: &CpuStorage, at: &Layout) -> Result<(CpuStorage, Shape)> {
        let table = slice(table, at)?;
        let (_, width) = at.shape().dims2()?;
        let rows = self.tokens.len() / self.slots;
        let mut out = vec![0.0; rows * width];
        for (row, token) in self.pairs() {
            add_to(&mut out[row * width..][..width], &table[token * width..]);
        }
        Ok((CpuStorage::F32(out), (rows, width).into()))
    }

    fn bwd(&self, table: &Tensor, _: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        let width = table.dims2()?.1;
        let mut sums = vec![0.0; table.elem_count()];
        with_slices([&grad.contiguous()?], |[grad]| {
            for (row, token) in self.pairs() {
                add_to(&mut sums[token * width..][..width], &grad[row * width..]);
            }
        })?;
        tensor(sums, table.shape()).map(Some)
    }
}

pub(crate) struct Bag {
    pub(crate) table: Var,
}

impl Bag {
    /// Embeddings of `width` numbers for the tokens 1 to `tokens`.
    pub(crate) fn new(rng: &mut Rng, tokens: usize, width: usize, deviation: f32) -> Result<Self> {
        let drawn = random(rng, (tokens, width), deviation)?;
        Ok(Self { table: Var::from_tensor(&drawn.detach().pad_with_zeros(0, 1, 0)?)? })
    }

    /// `table` holds rows of `width` numbers. The first is token 0's, and must be zeros.
    pub(crate) fn of(table: Vec<f32>, width: usize) -> Result<Self> {
        let tokens = table.len() / width;
        Ok(Self { table: Var::from_tensor(&tensor(table, (tokens, width))?)? })
    }

    pub(crate) fn width(&self) -> usize {
        self.table.dims()[1]
    }

    pub(crate) fn forward(&self, tokens: Vec<u32>, slots: usize) -> Result<Tensor> {
        self.table.apply_op1(Sum { tokens, slots })
    }

    pub(crate) fn duplicate(&self) -> Result<Self> {
        Ok(Self { table: duplicate(&self.table)? })
    }

    pub(crate) fn export(&self) -> Result<Layer> {
        frozen(&self.table).map(Layer::Embed)
    }
}
