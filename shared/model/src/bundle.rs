//! A bundle's files: verified when read, and written atomically.

use std::{collections::BTreeMap, ffi::OsString, fs, io, io::Write, path::Path};

use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    io::Errno,
};

use crate::{
    BundleId, Description, Details, Error, Manifest, Result,
    drift::Profiles,
    files::{self, CODE_HEAD, DRIFT, HEAD, MANIFEST, SIDE},
};

/// The four ONNX graphs.
#[derive(Debug, Clone)]
pub struct Graphs {
    /// f: a row of X to the features.
    pub edge: Vec<u8>,
    /// The received features to probabilities, without S.
    pub code_head: Vec<u8>,
    /// A row of S to its table of P(Y|S) and g(S, .).
    pub side: Vec<u8>,
    /// The received features and a side table to probabilities.
    pub head: Vec<u8>,
}

/// What one sensor's device is given.
#[derive(Debug, Clone)]
pub struct SensorFiles {
    /// As [`Graphs::edge`].
    pub edge: Vec<u8>,
    /// f as a list of layers, if it can be one.
    pub layers: Option<Vec<u8>>,
}

/// Those of [`Graphs`] that all sensors share.
#[derive(Debug, Clone)]
pub struct CloudGraphs {
    /// As [`Graphs::code_head`].
    pub code_head: Vec<u8>,
    /// As [`Graphs::side`].
    pub side: Vec<u8>,
    /// As [`Graphs::head`].
    pub head: Vec<u8>,
}

/// How much of a bundle is needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Half {
    /// What a device needs: the manifest, f and the code head.
    Edge,
    /// Every file.
    Both,
}

/// The files of the bundle that `manifest` describes.
struct Listing {
    /// Each sensor's f.
    edges: Vec<String>,
    /// The other graphs.
    graphs: Vec<String>,
    /// Those that a bundle opens without.
    optional: Vec<String>,
}

impl Listing {
    fn new(manifest: &Manifest, half: Half) -> Self {
        let devices = manifest.sensor_views();
        let mut listing = Self {
            edges: devices.iter().map(Manifest::edge_file).collect(),
            graphs: vec![CODE_HEAD.to_owned()],
            optional: devices.iter().map(Manifest::layers_file).collect(),
        };
        if half == Half::Both {
            listing.graphs.extend([SIDE, HEAD].map(str::to_owned));
            listing.optional.push(DRIFT.to_owned());
        }
        listing
    }
}

/// A bundle, or its edge half, whose files match its manifest.
#[derive(Debug, Clone)]
pub struct Bundle {
    manifest: Manifest,
    files: BTreeMap<String, Vec<u8>>,
}

impl Bundle {
    /// A new bundle.
    pub fn new(description: Description, graphs: Graphs) -> Result<Self> {
        let Graphs { edge, code_head, side, head } = graphs;
        let sensors = vec![SensorFiles { edge, layers: None }];
        let cloud = CloudGraphs { code_head, side, head };
        Self::of_sensors(description, Details::default(), sensors, cloud)
    }

    /// A new bundle. `devices` has an entry for each sensor of `details`, or else one.
    #[doc(hidden)]
    pub fn of_sensors(
        description: Description,
        details: Details,
        devices: Vec<SensorFiles>,
        CloudGraphs { code_head, side, head }: CloudGraphs,
    ) -> Result<Self> {
        let graphs = [(CODE_HEAD, code_head), (SIDE, side), (HEAD, head)];
        let mut files = BTreeMap::from(graphs.map(|(name, bytes)| (name.to_owned(), bytes)));
        for (position, SensorFiles { edge, layers }) in devices.into_iter().enumerate() {
            let sensor = details.sensors.get(position);
            files.insert(files::edge(sensor), edge);
            files.extend(layers.map(|bytes| (files::layers(sensor), bytes)));
        }
        Self::seal(description, details, files)
    }

    /// A new bundle with this one's encoders and side graph.
    #[doc(hidden)]
    pub fn with_heads(
        &self,
        description: Description,
        details: Details,
        head: Vec<u8>,
        code_head: Vec<u8>,
    ) -> Result<Self> {
        let mut files = self.files.clone();
        files.remove(MANIFEST);
        files.remove(DRIFT);
        files.insert(HEAD.to_owned(), head);
        files.insert(CODE_HEAD.to_owned(), code_head);
        Self::seal(description, details, files)
    }

    /// `files` lack the manifest.
    fn seal(
        description: Description,
        details: Details,
        mut files: BTreeMap<String, Vec<u8>>,
    ) -> Result<Self> {
        let manifest = Manifest::write(description, details, &files)?;
        files.insert(MANIFEST.to_owned(), manifest.into_bytes());
        Self::from_files(files, Half::Both, "the new bundle")
    }

    /// This new bundle, with thresholds for drift.
    #[doc(hidden)]
    pub fn with_drift(self, profiles: &Profiles) -> Result<Self> {
        let Self { manifest, mut files } = self;
        files.remove(MANIFEST);
        files.insert(
            DRIFT.to_owned(),
            serde_json::to_vec(profiles).map_err(|error| Error::bundle(DRIFT, error))?,
        );
        Self::seal(manifest.description, manifest.details, files)
    }

    /// A bundle of an earlier release has none. It fails if the file is missing or damaged.
    #[doc(hidden)]
    pub fn drift(&self) -> Result<Profiles> {
        let cause = "this file of the bundle is missing or damaged, so no drift is measured";
        match self.files.get(DRIFT).and_then(|bytes| Profiles::read(bytes)) {
            None if self.manifest.lists(DRIFT) => Err(Error::bundle(DRIFT, cause)),
            profiles => Ok(profiles.unwrap_or_default()),
        }
    }

    /// Reads a bundle's directory.
    pub fn open(directory: &Path, half: Half) -> Result<Self> {
        let place = directory.display().to_string();
        Self::gather(half, &place, |name| fs::read(directory.join(name)))
    }

    /// Verifies files that came from elsewhere. `place` names them in errors.
    pub fn from_files(
        mut files: BTreeMap<String, Vec<u8>>,
        half: Half,
        place: &str,
    ) -> Result<Self> {
        Self::gather(half, place, |name| files.remove(name).ok_or(io::ErrorKind::NotFound.into()))
    }

    fn gather(
        half: Half,
        place: &str,
        mut read: impl FnMut(&str) -> io::Result<Vec<u8>>,
    ) -> Result<Self> {
        let path = |name: &str| format!("{place}/{name}");
        let unreadable = |name: &str, error| {
            Error::bundle(path(name), format!("cannot read this file of the bundle: {error}"))
        };
        let text = read(MANIFEST).map_err(|error| unreadable(MANIFEST, error))?;
        let manifest = Manifest::read(&text, &path(MANIFEST))?;
        let Listing { edges, graphs: mut needed, mut optional } = Listing::new(&manifest, half);
        // A device has only its own sensor's f.
        let may_lack_edges = half == Half::Edge && edges.len() > 1;
        if may_lack_edges { &mut optional } else { &mut needed }.splice(0..0, edges);

        let mut files = BTreeMap::from([(MANIFEST.to_owned(), text)]);
        for name in needed {
            let bytes = read(&name).map_err(|error| unreadable(&name, error))?;
            if !manifest.vouches_for(&name, &bytes) {
                let cause = "it is damaged: its hash is not the manifest's. Copy the bundle again";
                return Err(Error::bundle(path(&name), cause));
            }
            files.insert(name, bytes);
        }
        for name in optional {
            let bytes = read(&name).ok().filter(|bytes| manifest.vouches_for(&name, bytes));
            files.extend(bytes.map(|bytes| (name, bytes)));
        }
        Ok(Self { manifest, files })
    }

    /// As [`Manifest::for_sensor`], and without the other sensors' files.
    pub fn for_sensor(&self, name: Option<&str>) -> Result<Self> {
        let manifest = self.manifest.for_sensor(name)?;
        let edge = manifest.edge_file();
        if !self.files.contains_key(&edge) {
            let cause = "this file of the bundle is missing or damaged. Copy it again";
            return Err(Error::bundle(edge, cause));
        }
        let own = [MANIFEST, CODE_HEAD, SIDE, HEAD, DRIFT, &edge, &manifest.layers_file()];
        let files = own.iter().filter_map(|&name| self.files.get_key_value(name));
        let files = files.map(|(name, bytes)| (name.clone(), bytes.clone())).collect();
        Ok(Self { manifest, files })
    }

    /// [`Self::for_sensor`] for each sensor in turn. There is at least one.
    pub fn sensor_views(&self) -> Result<Vec<Self>> {
        match &self.manifest.details.sensors[..] {
            [] => Ok(vec![self.clone()]),
            sensors => sensors.iter().map(|sensor| self.for_sensor(Some(&sensor.name))).collect(),
        }
    }

    /// The bundle's id.
    pub fn id(&self) -> BundleId {
        self.manifest.id
    }

    /// The manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The names and contents of the files of `half`.
    pub fn files(&self, half: Half) -> impl Iterator<Item = (&str, &[u8])> {
        let Listing { edges, graphs, .. } = Listing::new(&self.manifest, half);
        let names = [vec![MANIFEST.to_owned()], edges, graphs].concat();
        let held = names.into_iter().filter_map(|name| self.files.get_key_value(&name));
        held.map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }

    /// The bytes that f takes in `edge.onnx`, with its front end.
    pub fn edge_size(&self) -> usize {
        self.files.get(&self.manifest.edge_file()).map_or(0, Vec::len)
    }

    /// The contents of `layers.json`.
    pub fn layers(&self) -> Result<&[u8]> {
        let name = self.manifest.layers_file();
        let cause = if self.manifest.lists(&name) {
            "this file of the bundle is missing or damaged. Copy the whole bundle again"
        } else {
            "the bundle is from an earlier release, and has no such file. Train it again"
        };
        self.files.get(&name).map(Vec::as_slice).ok_or_else(|| Error::bundle(name, cause))
    }

    pub(crate) fn graph(&self, name: &str) -> Result<&[u8]> {
        let bytes = self.files.get(name).map(Vec::as_slice);
        bytes.ok_or_else(|| Error::bundle(name, "the edge half of a bundle lacks this file"))
    }

    /// Fails unless `directory` is absent, empty, or holds a bundle and nothing else.
    pub fn check_destination(directory: &Path) -> Result<()> {
        let refuse = |why: String| {
            Err(Error::bundle(
                directory.display(),
                format!("{why}, so it is not replaced. Choose another --out"),
            ))
        };
        let names: Vec<_> = match fs::read_dir(directory) {
            Ok(entries) => entries.flatten().map(|entry| entry.file_name()).collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return refuse(format!("it is not a bundle ({error})")),
        };
        let manifest = fs::read_to_string(directory.join(MANIFEST)).unwrap_or_default();
        let listed = Manifest::read(manifest.as_bytes(), MANIFEST).map_or(Vec::new(), |manifest| {
            let Listing { edges, optional, .. } = Listing::new(&manifest, Half::Both);
            [edges, optional].concat()
        });
        let is_ours = |name: &OsString| {
            let usual =
                [MANIFEST, CODE_HEAD, SIDE, HEAD, DRIFT, &files::edge(None), &files::layers(None)];
            usual.iter().any(|ours| name == ours) || listed.iter().any(|ours| name == &**ours)
        };
        if let Some(name) = names.iter().find(|name| !is_ours(name)) {
            return refuse(format!("it holds {name:?}, which is no part of a bundle"));
        }
        let has_manifest = manifest.contains("\"format_version\"") && manifest.contains(CODE_HEAD);
        if !names.is_empty() && !has_manifest {
            return refuse("it holds files but no Sidewire manifest".to_owned());
        }
        Ok(())
    }

    /// Writes the bundle. A reader never finds a half-written one.
    pub fn save(&self, directory: &Path) -> Result<()> {
        Self::check_destination(directory)?;
        self.write(directory).map_err(|cause| Error::Write { path: directory.to_owned(), cause })
    }

    fn write(&self, directory: &Path) -> io::Result<()> {
        let directory = directory.canonicalize().or_else(|_| std::path::absolute(directory))?;
        let parent = directory.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::create_dir_all(parent)?;
        let staging = tempfile::Builder::new().prefix(".sidewire-").tempdir_in(parent)?;
        let new = staging.path().join("new");
        fs::create_dir(&new)?;
        for (name, bytes) in &self.files {
            let mut file = fs::File::create(new.join(name))?;
            file.write_all(bytes)?;
            file.sync_all()?;
        }
        fs::File::open(&new)?.sync_all()?;
        match renameat_with(CWD, &new, CWD, &directory, RenameFlags::EXCHANGE) {
            Ok(()) => {}
            Err(Errno::NOENT) => fs::rename(&new, &directory)?,
            // NFS and some FUSE file systems cannot exchange. There a reader may briefly find nothing.
            Err(Errno::INVAL | Errno::NOSYS) => {
                let old = staging.path().join("old");
                if directory.exists() {
                    fs::rename(&directory, &old)?;
                }
                fs::rename(&new, &directory).inspect_err(|_| drop(fs::rename(&old, &directory)))?;
            }
            Err(error) => return Err(error.into()),
        }
        fs::File::open(parent)?.sync_all()
    }
}
