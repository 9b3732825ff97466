use ort::{environment::Environment, session::SessionInputValue, value::TensorRef};

use super::Session;

/// One thread and no spinning: an idle program uses no CPU, and callers choose the parallelism.
pub(super) fn load(environment: &Environment, onnx: &[u8]) -> Result<Box<dyn Session>, String> {
    let build = || -> ort::Result<ort::session::Session> {
        ort::session::Session::builder(environment)?
            .with_intra_threads(1)?
            .with_inter_threads(1)?
            .with_intra_op_spinning(false)?
            .with_inter_op_spinning(false)?
            // A pattern is kept for each batch size seen, and batches here have any size.
            .with_memory_pattern(false)?
            .commit_from_memory(onnx)
    };
    Ok(Box::new(build().map_err(|error| error.to_string())?))
}

impl Session for ort::session::Session {
    fn run(&mut self, inputs: &[&[f32]], rows: usize, out: &mut Vec<f32>) -> Result<(), String> {
        let mut run = || -> ort::Result<()> {
            let views = inputs.iter().map(|&input| {
                Ok(TensorRef::from_array_view(([rows, input.len() / rows], input))?.into())
            });
            let views = views.collect::<ort::Result<Vec<SessionInputValue<'_>>>>()?;
            out.extend_from_slice(self.run(&views[..])?[0].try_extract_tensor::<f32>()?.1);
            Ok(())
        };
        run().map_err(|error| error.to_string())
    }
}
