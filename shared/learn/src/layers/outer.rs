//! Outer products, row by row. candle's broadcasting gives the same, many times more slowly.

use candle_core::{CpuStorage, CustomOp2, Layout, Result, Shape, Tensor};

use super::{slice, tensor, with_slices};

struct Outer;

impl CustomOp2 for Outer {
    fn name(&self) -> &'static str {
        "outer products"
    }

    fn cpu_fwd(
        &self,
        a: &CpuStorage,
        a_at: &Layout,
        b: &CpuStorage,
        b_at: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (rows, a_width) = a_at.shape().dims2()?;
        let (_, b_width) = b_at.shape().dims2()?;
        let mut out = Vec::with_capacity(rows * a_width * b_width);
        for (a, b) in slice(a, a_at)?.chunks(a_width).zip(slice(b, b_at)?.chunks(b_width)) {
            a.iter().for_each(|a| out.extend(b.iter().map(|b| a * b)));
        }
        Ok((CpuStorage::F32(out), (rows, a_width * b_width).into()))
    }

    fn bwd(
        &self,
        a: &Tensor,
        b: &Tensor,
        _: &Tensor,
        grad: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let a_width = a.dim(1)?;
        let b_width = b.dim(1)?;
        let mut da = Vec::with_capacity(a.elem_count());
        let mut db = vec![0.0; b.elem_count()];
        with_slices([a, b, &grad.contiguous()?], |[a, b, grad]| {
            for (at, (a, grad)) in a.iter().zip(grad.chunks(b_width)).enumerate() {
                let row = at / a_width * b_width..;
                da.push(b[row.clone()].iter().zip(grad).map(|(b, grad)| b * grad).sum());
                db[row].iter_mut().zip(grad).for_each(|(db, grad)| *db += a * grad);
            }
        })?;
        Ok((Some(tensor(da, a.shape())?), Some(tensor(db, b.shape())?)))
    }
}

/// Row r holds a[r, i] b[r, j] for every i, and within each i for every j.
pub(crate) fn outer_products(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.contiguous()?.apply_op2(&b.contiguous()?, Outer)
}
