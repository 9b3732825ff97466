//! What this replica can do with a code.

use std::{collections::BTreeSet, sync::Arc};

use sidewire_model::{
    Bundle, BundleId, Code, Decoder, EncoderId, Manifest, Posterior, Schema, SideTable,
    drift::Profiles, frame::Tag,
};
use sidewire_service::delivery::{Answer, Origin};
use tokio::sync::watch;

use crate::error::{Error, Result};

/// A bundle's graphs, ready to run. The simulation has plain arithmetic in their place.
pub(crate) trait CloudHalf: Send + Sync {
    /// As [`Decoder::side_tables`].
    fn side_tables(&self, rows: &[f32]) -> Result<Vec<SideTable>>;

    /// As [`Decoder::decode_jointly`].
    fn decode(
        &self,
        codes: &[Option<Code<'_>>],
        tables: &[Option<&SideTable>],
    ) -> Result<Vec<Posterior>>;
}

impl CloudHalf for Decoder {
    fn side_tables(&self, rows: &[f32]) -> Result<Vec<SideTable>> {
        Ok(Self::side_tables(self, rows)?)
    }

    fn decode(
        &self,
        codes: &[Option<Code<'_>>],
        tables: &[Option<&SideTable>],
    ) -> Result<Vec<Posterior>> {
        Ok(self.decode_jointly(codes, tables)?)
    }
}

/// A bundle, or one sensor's view of a bundle that has several. A view has that sensor's encoder and
/// columns. Such a bundle's codes are decoded only through its views.
pub(crate) struct Served {
    pub(crate) bundle: Bundle,
    pub(crate) origin: Origin,
    pub(crate) labels: Arc<[String]>,
    /// The name and the encoder of each of the bundle's sensors, if it has several.
    pub(crate) sensor_names: Arc<[String]>,
    pub(crate) encoders: Vec<EncoderId>,
    /// One for each model thread.
    pub(crate) halves: Arc<[Box<dyn CloudHalf>]>,
    /// As [`Manifest::side_row`].
    pub(crate) side_row: Schema,
    pub(crate) drift: Arc<Profiles>,
    /// The bundle as each of its sensors sees it, if it has several and this is none of those.
    sensors: Vec<Arc<Served>>,
}

impl Served {
    pub(crate) fn new(
        bundle: Bundle,
        halves: Vec<Box<dyn CloudHalf>>,
    ) -> sidewire_model::Result<Self> {
        let manifest = bundle.manifest();
        let names = manifest.sensor_names();
        let views = names.iter().map(|name| bundle.for_sensor(Some(name)));
        let views = views.collect::<Result<Vec<_>, _>>()?;
        let drift =
            bundle.drift().inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default();
        let mut whole = Self {
            origin: Origin::of(manifest),
            labels: manifest.labels.values().into(),
            sensor_names: names.into(),
            encoders: views.iter().map(|view| view.manifest().encoder()).collect(),
            halves: halves.into(),
            side_row: manifest.side_row(),
            drift: Arc::new(drift),
            sensors: Vec::new(),
            bundle,
        };
        whole.sensors = views.into_iter().map(|view| Arc::new(whole.seen_as(view))).collect();
        Ok(whole)
    }

    fn seen_as(&self, view: Bundle) -> Self {
        Self {
            origin: Origin::of(view.manifest()),
            bundle: view,
            labels: Arc::clone(&self.labels),
            sensor_names: Arc::clone(&self.sensor_names),
            encoders: self.encoders.clone(),
            halves: Arc::clone(&self.halves),
            side_row: self.side_row.clone(),
            drift: Arc::clone(&self.drift),
            sensors: Vec::new(),
        }
    }

    /// What decodes each sensor's codes.
    fn sensor_views(self: &Arc<Self>) -> &[Arc<Self>] {
        if self.sensors.is_empty() { std::slice::from_ref(self) } else { &self.sensors }
    }

    /// What decodes the codes of the sensor `name`. A bundle with one sensor takes no name.
    pub(crate) fn for_sensor(self: &Arc<Self>, name: Option<&str>) -> Result<Arc<Self>> {
        match name {
            Some(name) if self.sensor() == Some(name) => Ok(Arc::clone(self)),
            Some(name) => {
                let view = self.sensors.get(self.manifest().sensor_position(name)?);
                view.cloned().ok_or_else(|| Error::invalid("two different sensors are named"))
            }
            None if self.sensors.is_empty() => Ok(Arc::clone(self)),
            None => Err(Error::Invalid(format!(
                "the bundle {0} has the sensors {1}. Name the code's, as in {0}.{2}",
                self.id(),
                self.sensor_names.join(", "),
                self.sensor_names[0]
            ))),
        }
    }

    /// The name of the sensor that sees the bundle so.
    pub(crate) fn sensor(&self) -> Option<&str> {
        self.manifest().sensor().map(|sensor| &*sensor.name)
    }

    /// The position of the answer's class, or of the knot that is nearest to its value.
    pub(crate) fn label_of(&self, answer: &Answer) -> usize {
        match (&self.manifest().details.numeric, answer.estimate) {
            (Some(numeric), Some(estimate)) => numeric.knots.nearest(estimate.value),
            _ => answer.label as usize,
        }
    }

    pub(crate) fn id(&self) -> BundleId {
        self.origin.bundle
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        self.bundle.manifest()
    }
}

/// What a replica can do with the codes of some origin.
pub(crate) enum Standing<'a> {
    Served(&'a Arc<Served>),
    /// An operator has said that the bundle is gone for good.
    Retired,
    /// Nothing is known. During a rollout, other replicas may have it already.
    NotLoaded,
}

/// Why no bundle may decode a frame.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Untagged {
    #[error("no served bundle has the tag {0}")]
    Unknown(Tag),
    #[error(
        "the bundles {} and {} have different encoders and the one tag {tag}, so neither is served to \
         frames. Remove one that no device runs, and see --release-tag for the frames that are held",
        bundles[0], bundles[1]
    )]
    Shared { tag: Tag, bundles: [BundleId; 2] },
}

/// The bundles at one instant.
pub(crate) struct Catalog {
    /// Never empty. The last is the current one.
    pub(crate) served: Vec<Arc<Served>>,
    /// One that is also served is served.
    pub(crate) retired: BTreeSet<BundleId>,
}

impl Catalog {
    pub(crate) fn current(&self) -> &Arc<Served> {
        &self.served[self.served.len() - 1]
    }

    pub(crate) fn get(&self, id: BundleId) -> Option<&Arc<Served>> {
        self.served.iter().find(|served| served.id() == id)
    }

    /// Each bundle as each of its sensors sees it, oldest first.
    pub(crate) fn sensor_views(&self) -> impl DoubleEndedIterator<Item = &Arc<Served>> {
        self.served.iter().flat_map(Served::sensor_views)
    }

    /// A code is decoded by the newest bundle with its encoder, so a refit serves devices as they are.
    pub(crate) fn standing(&self, origin: Origin) -> Standing<'_> {
        // A bundle's id does not say which of several sensors made a code.
        let decodes = |served: &&Arc<Served>| {
            served.origin.encodes_like(origin)
                && (origin.encoder.is_some() || served.sensor().is_none())
        };
        match self.sensor_views().rfind(decodes) {
            Some(served) => Standing::Served(served),
            None if self.retired.contains(&origin.bundle) => Standing::Retired,
            None => Standing::NotLoaded,
        }
    }

    /// The newest bundle whose encoder has `tag`, or else why none may decode such a frame.
    pub(crate) fn tagged(&self, tag: Tag) -> Result<&Arc<Served>, Untagged> {
        let fits = |served: &&Arc<Served>| served.origin.encoder.is_some_and(|id| tag.fits(id));
        let mut newest_first = self.sensor_views().rev().filter(fits);
        let newest = newest_first.next().ok_or(Untagged::Unknown(tag))?;
        match newest_first.find(|other| !other.origin.encodes_like(newest.origin)) {
            None => Ok(newest),
            Some(other) => Err(Untagged::Shared { tag, bundles: [other.id(), newest.id()] }),
        }
    }

    fn report_shared_tags(&self) {
        let encoders = self.sensor_views().filter_map(|served| served.origin.encoder);
        for tag in encoders.map(Tag::short).collect::<BTreeSet<_>>() {
            if let Err(cause) = self.tagged(tag) {
                tracing::error!("{cause}");
            }
        }
    }

    /// The bundle with this id, or the current one if the name is empty or `sidewire`. A full stop and
    /// a sensor's name may follow.
    pub(crate) fn named(&self, name: &str) -> Result<Arc<Served>> {
        if let Some((bundle, sensor)) = name.split_once('.') {
            return self.named(bundle)?.for_sensor(Some(sensor));
        }
        let found = match name {
            "" | "sidewire" => self.current(),
            _ => {
                let id = name.parse().map_err(|_| self.unknown(format!("{name:?}")))?;
                self.get(id).ok_or_else(|| self.unknown(id.to_string()))?
            }
        };
        Ok(Arc::clone(found))
    }

    /// The most side rows that a served bundle reads for one sample.
    pub(crate) fn longest_side_window(&self) -> usize {
        let manifests = self.served.iter().map(|served| served.manifest());
        let windows = manifests.filter_map(|manifest| manifest.details.side_window.as_ref());
        windows.map(|window| window.length()).max().unwrap_or(1)
    }

    pub(crate) fn unknown(&self, name: String) -> Error {
        Error::UnknownBundle { name, current: self.current().id() }
    }
}

/// The latest catalog. Clones share it.
#[derive(Clone)]
pub(crate) struct Bundles(watch::Sender<Arc<Catalog>>);

impl Bundles {
    pub(crate) fn new(catalog: Catalog) -> Self {
        catalog.report_shared_tags();
        Self(watch::Sender::new(Arc::new(catalog)))
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.0.borrow())
    }

    /// Tells the subscribers, if it differs from the last.
    pub(crate) fn publish(&self, catalog: Catalog) {
        let ids = |catalog: &Catalog| catalog.served.iter().map(|one| one.id()).collect::<Vec<_>>();
        let old = self.catalog();
        if ids(&old) != ids(&catalog) || old.retired != catalog.retired {
            for gone in ids(&old).into_iter().filter(|&id| catalog.get(id).is_none()) {
                let current = catalog.current().id();
                tracing::info!("no longer serving the bundle {gone}. The current one is {current}");
            }
            catalog.report_shared_tags();
            self.0.send_replace(Arc::new(catalog));
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Catalog>> {
        self.0.subscribe()
    }
}
