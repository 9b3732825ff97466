//! One interface over ONNX Runtime and tract.

use std::{
    fmt,
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use crate::{Error, Result};

mod library;
mod ort;
#[cfg(feature = "tract")]
mod tract;

const NO_TRACT: &str = "this build has no tract";

/// Input numbers in one call to a runtime, which bounds its scratch memory.
const NUMBERS_A_CALL: usize = 1 << 16;

/// An ONNX runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum RuntimeKind {
    /// ONNX Runtime, loaded from its shared library
    Ort,
    /// tract, which is built in
    Tract,
}

/// The flags that choose a runtime.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Runtime")]
pub struct RuntimeOptions {
    /// Use this ONNX runtime, and never the other [default: ort if it is found, else tract]
    #[arg(long, env = "SIDEWIRE_RUNTIME")]
    pub runtime: Option<RuntimeKind>,
    /// The ONNX Runtime shared library
    #[arg(long, value_name = "FILE", env = "ORT_DYLIB_PATH")]
    pub ort_library: Option<PathBuf>,
}

/// A runtime that is ready to load graphs.
#[derive(Clone)]
pub struct Runtime(Option<::ort::environment::Environment>);

impl Runtime {
    /// The built-in runtime. Without the feature `tract`, it loads no graph.
    pub const TRACT: Self = Self(None);

    /// Chooses a runtime, and logs which.
    pub fn new(options: &RuntimeOptions) -> Result<Self> {
        let found = match options.runtime {
            Some(RuntimeKind::Tract) => Err("it was asked for".to_owned()),
            _ => library::load(options.ort_library.as_deref()),
        };
        match found {
            Ok((path, environment)) => {
                tracing::info!("runtime: ort, from {}", path.display());
                Ok(Self(Some(environment)))
            }
            Err(_) if !cfg!(feature = "tract") && options.runtime == Some(RuntimeKind::Tract) => {
                Err(Error::Runtime(format!("{NO_TRACT}. Leave out --runtime tract")))
            }
            Err(cause) if !cfg!(feature = "tract") => Err(Error::Runtime(format!(
                "{cause}, and {NO_TRACT}. Run `pip install onnxruntime`, or set ORT_DYLIB_PATH"
            ))),
            Err(cause) if options.runtime == Some(RuntimeKind::Ort) => {
                Err(Error::Runtime(format!(
                    "{cause}. Run `pip install onnxruntime`, set ORT_DYLIB_PATH, or pass --runtime tract"
                )))
            }
            Err(cause) => {
                tracing::info!("runtime: tract, as {cause}");
                Ok(Self::TRACT)
            }
        }
    }

    /// Loads a graph whose inputs and one output are rows of these widths. `name` is for errors.
    pub fn load(&self, name: &str, onnx: &[u8], inputs: &[usize], width: usize) -> Result<Graph> {
        let session = match &self.0 {
            Some(environment) => ort::load(environment, onnx),
            #[cfg(feature = "tract")]
            None => tract::load(onnx),
            #[cfg(not(feature = "tract"))]
            None => Err(NO_TRACT.to_owned()),
        };
        let session =
            session.map_err(|cause| Error::Runtime(format!("cannot load {name}: {cause}")))?;
        Ok(Graph {
            name: name.to_owned(),
            session: Mutex::new(session),
            inputs: inputs.to_vec(),
            width,
        })
    }
}

trait Session: Send {
    /// Runs on `rows` rows of each input, and appends the output to `out`.
    fn run(&mut self, inputs: &[&[f32]], rows: usize, out: &mut Vec<f32>) -> Result<(), String>;
}

/// A loaded graph.
pub struct Graph {
    name: String,
    session: Mutex<Box<dyn Session>>,
    inputs: Vec<usize>,
    width: usize,
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Graph {
    /// The numbers in a row of output.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Runs on any number of rows. Each input holds its rows one after another.
    pub fn run(&self, inputs: &[&[f32]]) -> Result<Vec<f32>> {
        let failed = |cause: String| Error::Runtime(format!("{} failed: {cause}", self.name));
        let sized = || inputs.iter().zip(&self.inputs);
        let rows = sized().map(|(input, width)| input.len() / width.max(&1)).min().unwrap_or(0);
        let step = (NUMBERS_A_CALL / self.inputs.iter().sum::<usize>().max(1)).clamp(1, 256);
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let mut out = Vec::with_capacity(rows * self.width);
        for start in (0..rows).step_by(step) {
            let end = rows.min(start + step);
            let part: Vec<_> =
                sized().map(|(input, width)| &input[start * width..end * width]).collect();
            session.run(&part, end - start, &mut out).map_err(failed)?;
            if out.len() != end * self.width {
                let found = (out.len() - start * self.width) / (end - start);
                return Err(failed(format!(
                    "expected {} numbers a row, found {found}",
                    self.width
                )));
            }
        }
        Ok(out)
    }
}
