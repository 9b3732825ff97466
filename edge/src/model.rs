//! The edge half in use, and its replacement by the cloud's current one.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use sidewire_data::WindowShape;
use sidewire_model::{Bits, Bundle, CodeHead, Encoder, Half, Manifest, Rung, Runtime};
use sidewire_service::BadInput;

use crate::Options;

/// What is needed to shorten a bundle's codes and print its results. The spool keeps it, so a
/// backlog needs no files of the bundle that made it.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Legend {
    pub(crate) bits: Bits,
    pub(crate) labels: Vec<String>,
}

pub(crate) struct Model {
    pub(crate) manifest: Manifest,
    pub(crate) encoder: Encoder,
    /// Loaded only for `--deadline`.
    pub(crate) code_head: Option<CodeHead>,
    pub(crate) rung: Rung,
    pub(crate) legend: Arc<Legend>,
}

/// Where `--update` keeps what it fetched.
fn fetched(options: &Options) -> Option<PathBuf> {
    options.spool.as_ref().filter(|_| options.update).map(|spool| spool.join("bundle"))
}

fn reads_alike(a: &Manifest, b: &Manifest) -> bool {
    let inputs = |manifest: &Manifest| {
        (
            manifest.x.columns().map(str::to_lowercase).collect::<BTreeSet<_>>(),
            manifest.window.map(|shape| shape.length),
        )
    };
    let (a, b) = (inputs(a), inputs(b));
    a == b || (a.1.is_none() && b.1.is_none() && b.0.is_subset(&a.0))
}

impl Model {
    fn new(bundle: &Bundle, options: &Options, runtime: &Runtime) -> sidewire_model::Result<Self> {
        let manifest = bundle.manifest().clone();
        Ok(Self {
            rung: manifest.quantiser.choose(options.rung)?,
            encoder: Encoder::new(bundle, runtime)?,
            code_head: options.deadline.map(|_| CodeHead::new(bundle, runtime)).transpose()?,
            legend: Legend {
                bits: manifest.quantiser.bits,
                labels: manifest.labels.values().to_vec(),
            }
            .into(),
            manifest,
        })
    }

    /// `--model`, or the bundle that `--update` last fetched in its place.
    pub(crate) fn open(options: &Options, runtime: &Runtime) -> sidewire_model::Result<Self> {
        let given = Bundle::open(&options.model.clone().unwrap_or_default(), Half::Edge)?;
        let newer = fetched(options).and_then(|path| Bundle::open(&path, Half::Edge).ok());
        Self::new(
            newer
                .as_ref()
                .filter(|newer| reads_alike(given.manifest(), newer.manifest()))
                .unwrap_or(&given),
            options,
            runtime,
        )
    }

    /// Loads and keeps a verified bundle, if this model's input suits it.
    pub(crate) fn successor(
        &self,
        bundle: &Bundle,
        options: &Options,
        runtime: &Runtime,
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(
            reads_alike(&self.manifest, bundle.manifest()),
            "the bundle {} reads other columns or windows",
            bundle.id()
        );
        let next = Self::new(bundle, options, runtime)?;
        fetched(options).map(|path| bundle.save(&path)).transpose()?;
        Ok(next)
    }

    /// How to cut windows, and from which columns.
    pub(crate) fn windows(
        &self,
        options: &Options,
    ) -> Result<Option<(WindowShape, Vec<String>)>, BadInput> {
        let (trained, asked) = (self.manifest.window, options.window.map(usize::from));
        match trained {
            None if asked.is_some() || options.hop.is_some() => Err(BadInput(
                "--window and --hop need a bundle that was trained with --window".into(),
            )),
            None => Ok(None),
            Some(shape) if asked.is_some_and(|asked| asked != shape.length) => {
                Err(BadInput(format!(
                    "the bundle expects --window {}, found {}",
                    shape.length,
                    asked.unwrap_or(0)
                )))
            }
            Some(shape) => Ok(Some((
                WindowShape { hop: options.hop.map_or(shape.hop, usize::from), ..shape },
                self.manifest.x.readings(),
            ))),
        }
    }
}
