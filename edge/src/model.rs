//! The edge half in use, and its replacement by the cloud's current one.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use sidewire_data::{Pcm, WindowShape, limits::CLIP_SAMPLES};
use sidewire_model::{
    Bundle, BundleId, CodeHead, Encoder, Field, Half, Manifest, Rung, RungChoice, Runtime,
};
use sidewire_service::{BadInput, delivery::Origin, lock};

use crate::{options::Options, spool::Legend};

pub(crate) struct Model {
    pub(crate) manifest: Manifest,
    pub(crate) origin: Origin,
    pub(crate) encoder: Encoder,
    /// Loaded only for `--deadline`.
    pub(crate) code_head: Option<CodeHead>,
    pub(crate) rung: Rung,
    /// `--raw-share`.
    pub(crate) raw_share: f64,
    /// `--fixed-key`.
    pub(crate) fixed_key: Option<String>,
    pub(crate) legend: Arc<Legend>,
}

impl Model {
    /// How to cut windows, given `--window` and `--hop`.
    pub(crate) fn window(&self, options: &Options) -> Result<Option<WindowShape>, BadInput> {
        let asked = options.window.map(usize::from);
        let Some(trained) = self.manifest.window else {
            if asked.is_some() || options.hop.is_some() && options.pcm.is_none() {
                let cause = "--window and --hop need a bundle that was trained with --window";
                return Err(BadInput(cause.into()));
            }
            return Ok(None);
        };
        if let Some(asked) = asked.filter(|&asked| asked != trained.length) {
            let length = trained.length;
            return Err(BadInput(format!("the bundle expects --window {length}, found {asked}")));
        }
        Ok(Some(WindowShape { hop: options.hop.map_or(trained.hop, usize::from), ..trained }))
    }

    /// How to cut clips, given `--pcm` and the flags that go with it.
    pub(crate) fn pcm(&self, options: &Options) -> Result<Option<Pcm>, BadInput> {
        let Some(format) = options.pcm else { return Ok(None) };
        let [Field { column, sound: Some(clip), .. }] = &self.manifest.x.fields[..] else {
            return Err(BadInput("--pcm needs a bundle whose X is one column of sound".into()));
        };
        let mut pcm = Pcm::new(format, column, *clip);
        pcm.rate = options.sample_rate.unwrap_or(clip.rate);
        pcm.channels = options.channels.map_or(1, usize::from);
        pcm.hop = options.hop.map(usize::from);
        let most = *CLIP_SAMPLES.end() * 16;
        if pcm.hop.unwrap_or(0).max(clip.length_at(pcm.rate)).saturating_mul(pcm.channels) > most {
            return Err(BadInput(format!(
                "a clip or hop of this PCM is over the limit of {most} samples"
            )));
        }
        let seconds = clip.length as f64 / f64::from(clip.rate);
        tracing::info!("cutting clips of {seconds} s from PCM at {} Hz", pcm.rate);
        Ok(Some(pcm))
    }
}

/// How this agent loads any bundle.
struct Loader {
    runtime: Runtime,
    rung: RungChoice,
    with_code_head: bool,
    raw_share: f64,
    fixed_key: Option<String>,
}

impl Loader {
    fn load(&self, bundle: &Bundle) -> sidewire_model::Result<Model> {
        let manifest = bundle.manifest().clone();
        let legend =
            Legend { bits: manifest.quantiser.bits, labels: manifest.labels.values().into() };
        let code_head = self.with_code_head.then(|| CodeHead::new(bundle, &self.runtime));
        Ok(Model {
            raw_share: self.raw_share,
            fixed_key: self.fixed_key.clone(),
            origin: Origin::of(&manifest),
            rung: manifest.quantiser.pick(self.rung)?,
            encoder: Encoder::new(bundle, &self.runtime)?,
            code_head: code_head.transpose()?,
            legend: Arc::new(legend),
            manifest,
        })
    }
}

/// Whether an input that serves `given` also serves `other`.
fn suits(given: &Manifest, other: &Manifest) -> bool {
    // PCM is cut to the given bundle's clips, and an array is taken to have its rate.
    let clips = |manifest: &Manifest| -> Vec<_> {
        manifest.x.fields.iter().filter_map(|field| field.sound).collect()
    };
    if !clips(other).iter().all(|clip| clips(given).contains(clip)) {
        return false;
    }
    let columns =
        |manifest: &Manifest| manifest.x.columns().map(str::to_lowercase).collect::<BTreeSet<_>>();
    match (given.window, other.window) {
        (None, None) => columns(other).is_subset(&columns(given)),
        (Some(a), Some(b)) => a.length == b.length && columns(other) == columns(given),
        _ => false,
    }
}

/// The model in use.
pub(crate) struct Models {
    /// `--model`. It says what the input holds, so every other bundle is judged against it.
    given: Bundle,
    loader: Loader,
    current: Mutex<Arc<Model>>,
    /// Where `--update` keeps what it fetched, for a start without a link.
    kept_at: Option<PathBuf>,
    /// The current bundle, until it has been written there.
    unsaved: Mutex<Option<Bundle>>,
}

impl Models {
    /// Starts with `--model`, or with the bundle that `--update` last fetched in its place.
    pub(crate) fn open(options: &Options) -> sidewire_model::Result<Self> {
        let loader = Loader {
            runtime: Runtime::new(&options.runtime)?,
            rung: options.rung,
            with_code_head: options.deadline.is_some(),
            raw_share: options.raw_share,
            fixed_key: options.fixed_key.clone(),
        };
        let open =
            |path: &Path| Bundle::open(path, Half::Edge)?.for_sensor(options.sensor.as_deref());
        let given = open(&options.model.clone().unwrap_or_default())?;
        let kept_at =
            options.spool.as_ref().filter(|_| options.update).map(|spool| spool.join("bundle"));
        let kept = kept_at.as_ref().and_then(|path| open(path).ok());
        let suitable = kept.filter(|kept| suits(given.manifest(), kept.manifest()));
        let first = match suitable.and_then(|kept| loader.load(&kept).ok()) {
            Some(model) => model,
            None => loader.load(&given)?,
        };
        let current = Mutex::new(Arc::new(first));
        Ok(Self { given, loader, current, kept_at, unsaved: Mutex::default() })
    }

    pub(crate) fn current(&self) -> Arc<Model> {
        Arc::clone(&lock(&self.current))
    }

    /// `--sensor`.
    pub(crate) fn sensor(&self) -> Option<&str> {
        self.given.manifest().sensor().map(|sensor| &*sensor.name)
    }

    /// The bundle `id`, if it needs no fetching.
    pub(crate) fn at_hand(&self, id: BundleId) -> Option<Bundle> {
        (self.given.id() == id).then(|| self.given.clone())
    }

    /// Fails if the runtime does, or if this agent can never use the bundle.
    pub(crate) fn switch_to(&self, bundle: Bundle) -> anyhow::Result<()> {
        let id = bundle.id();
        let bundle = bundle.for_sensor(self.sensor())?;
        let suitable = suits(self.given.manifest(), bundle.manifest());
        anyhow::ensure!(suitable, "the bundle {id} reads other columns, windows or clips");
        *lock(&self.current) = Arc::new(self.loader.load(&bundle)?);
        *lock(&self.unsaved) = Some(bundle);
        if let Err(error) = self.save() {
            tracing::warn!("{error}. The agent uses the bundle, and keeps trying to save it");
        }
        tracing::info!("switched to the bundle {id}");
        Ok(())
    }

    /// Writes the current bundle, if that has not been done yet.
    pub(crate) fn save(&self) -> sidewire_model::Result<()> {
        let mut unsaved = lock(&self.unsaved);
        if let (Some(bundle), Some(path)) = (&*unsaved, &self.kept_at) {
            bundle.save(path)?;
        }
        *unsaved = None;
        Ok(())
    }
}
