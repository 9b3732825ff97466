//! A fitted function of one variable: some features, then a linear layer.

use std::{ops::Range, sync::Arc};

use super::{functions::Input, kernel::Kernel, variables::Variable};
use crate::{
    error::Result,
    export::Port,
    extractors::{Tower, in_chunks},
    layers::{Dense, Pass, tensor},
    linear::{Matrix, to_tensor},
};

enum Body {
    Network(Tower),
    Kernel { kernel: Arc<Kernel>, out: Dense },
}

pub(super) struct Mapping<'a> {
    body: Body,
    pub(super) of: &'a Variable,
}

impl<'a> Mapping<'a> {
    pub(super) fn network(of: &'a Variable, tower: Tower) -> Self {
        Self { body: Body::Network(tower), of }
    }

    /// `out` reads the kernel's value at each landmark.
    pub(super) fn kernel(of: &'a Variable, kernel: Kernel, out: Dense) -> Self {
        Self { body: Body::Kernel { kernel: Arc::new(kernel), out }, of }
    }

    fn out(&self) -> &Dense {
        match &self.body {
            Body::Network(tower) => &tower.out,
            Body::Kernel { out, .. } => out,
        }
    }

    fn with_output(&self, out: Dense) -> Result<Self> {
        let body = match &self.body {
            Body::Network(tower) => Body::Network(tower.with_output(out)?),
            Body::Kernel { kernel, .. } => Body::Kernel { kernel: Arc::clone(kernel), out },
        };
        Ok(Self { body, of: self.of })
    }

    pub(super) fn at(&self, rows: &[usize]) -> Result<Vec<f32>> {
        let view = &self.of.view;
        Ok(match &self.body {
            Body::Network(tower) => tower.infer(&[view], rows)?,
            Body::Kernel { kernel, out } => {
                in_chunks(rows, |rows| out.forward(&kernel.at(view, rows)?, &mut Pass::Infer))?
            }
        })
    }

    /// The function whose output is this one's, less `centre`, times `by`.
    pub(super) fn then(&self, centre: Vec<f32>, by: &Matrix) -> Result<Self> {
        self.with_output(self.out().then(&tensor(centre, by.nrows())?, &to_tensor(by)?)?)
    }

    /// The function with only these of the outputs.
    pub(super) fn outputs(&self, span: Range<usize>) -> Result<Self> {
        let width = self.out().outputs();
        self.then(
            vec![0.0; width],
            &Matrix::identity(width, width).columns_range(span).into_owned(),
        )
    }

    /// The function whose outputs are what this one's last layer reads.
    pub(super) fn features(&self) -> Result<Self> {
        let width = self.out().weight.dim(0)?;
        let identity = to_tensor(&Matrix::identity(width, width))?;
        self.with_output(Dense::affine(&tensor(vec![0.0; width], width)?, &identity)?)
    }

    pub(super) fn saved(&self) -> Result<(Input, Vec<u8>)> {
        let body = match &self.body {
            Body::Network(tower) => tower.export()?,
            Body::Kernel { kernel, out } => kernel.export()?.then(out.export()?),
        };
        let input = Port { name: "row", width: self.of.schema.width() };
        let output = Port { name: "standard", width: self.out().outputs() };
        let onnx = self.of.view.front().then(body).to_onnx(input, output);
        Ok((Input::Schema { schema: self.of.schema.clone() }, onnx))
    }
}
