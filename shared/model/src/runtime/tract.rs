use std::sync::Arc;

use tract_onnx::prelude::{
    Framework, InferenceModelExt, IntoRunnable, IntoTValue, Tensor, TractResult, TypedSimplePlan,
};

use super::Session;

pub(super) fn load(mut onnx: &[u8]) -> Result<Box<dyn Session>, String> {
    let mut build =
        || tract_onnx::onnx().model_for_read(&mut onnx)?.into_optimized()?.into_runnable();
    Ok(Box::new(build().map_err(|error| format!("{error:#}"))?))
}

impl Session for Arc<TypedSimplePlan> {
    fn run(&mut self, inputs: &[&[f32]], rows: usize, out: &mut Vec<f32>) -> Result<(), String> {
        let mut run = || -> TractResult<()> {
            let tensors = inputs.iter().map(|input| {
                Ok(Tensor::from_shape(&[rows, input.len() / rows], input)?.into_tvalue())
            });
            let outputs = TypedSimplePlan::run(self, tensors.collect::<TractResult<_>>()?)?;
            out.extend_from_slice(outputs[0].try_as_plain_ram()?.as_slice()?);
            Ok(())
        };
        run().map_err(|error| format!("{error:#}"))
    }
}
