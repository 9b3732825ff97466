//! A bundle's files: verified when read, and written atomically.

use std::{collections::BTreeMap, fs, io, io::Write, path::Path};

use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    io::Errno,
};

use crate::{BundleId, Description, Details, Error, Manifest, Result};

const MANIFEST: &str = "manifest.json";
pub(crate) const EDGE: &str = "edge.onnx";
pub(crate) const CODE_HEAD: &str = "code_head.onnx";
pub(crate) const SIDE: &str = "side.onnx";
pub(crate) const HEAD: &str = "head.onnx";
/// f as a list of layers. Only the C export reads it, so a bundle opens without it.
const LAYERS: &str = "layers.json";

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

/// How much of a bundle is needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Half {
    /// What a device needs: the manifest, f and the code head.
    Edge,
    /// Every file.
    Both,
}

impl Half {
    fn files(self) -> &'static [&'static str] {
        match self {
            Self::Edge => &[MANIFEST, EDGE, CODE_HEAD],
            Self::Both => &[MANIFEST, EDGE, CODE_HEAD, SIDE, HEAD],
        }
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
        Self::with_details(description, Details::default(), graphs)
    }

    /// A new bundle that says more about its training.
    pub fn with_details(
        description: Description,
        details: Details,
        graphs: Graphs,
    ) -> Result<Self> {
        Self::with_layers(description, details, graphs, None)
    }

    /// A new bundle that may also hold f as a list of layers.
    pub fn with_layers(
        description: Description,
        details: Details,
        graphs: Graphs,
        layers: Option<Vec<u8>>,
    ) -> Result<Self> {
        let Graphs { edge, code_head, side, head } = graphs;
        let graphs = [(EDGE, edge), (CODE_HEAD, code_head), (SIDE, side), (HEAD, head)];
        let mut files = BTreeMap::from(graphs.map(|(name, bytes)| (name.to_owned(), bytes)));
        files.extend(layers.map(|bytes| (LAYERS.to_owned(), bytes)));
        let manifest = Manifest::write(description, details, &files)?;
        files.insert(MANIFEST.to_owned(), manifest.into_bytes());
        Self::from_files(files, Half::Both, "the new bundle")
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
        let layers = read(LAYERS).ok();
        let mut read = |name: &str| {
            let cause = |error| format!("cannot read this file of the bundle: {error}");
            read(name).map_err(|error| Error::bundle(path(name), cause(error)))
        };
        let text = read(MANIFEST)?;
        let manifest = Manifest::read(&text, &path(MANIFEST))?;
        let mut files = BTreeMap::from([(MANIFEST.to_owned(), text)]);
        for &name in &half.files()[1..] {
            let bytes = read(name)?;
            if !manifest.vouches_for(name, &bytes) {
                let cause = "it is damaged: its hash is not the manifest's. Copy the bundle again";
                return Err(Error::bundle(path(name), cause));
            }
            files.insert(name.to_owned(), bytes);
        }
        let layers = layers.filter(|bytes| manifest.vouches_for(LAYERS, bytes));
        files.extend(layers.map(|bytes| (LAYERS.to_owned(), bytes)));
        Ok(Self { manifest, files })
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
        let held = half.files().iter().filter_map(|&name| self.files.get_key_value(name));
        held.map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }

    /// The bytes that f takes in `edge.onnx`, with its front end.
    pub fn edge_size(&self) -> usize {
        self.files.get(EDGE).map_or(0, Vec::len)
    }

    /// The contents of `layers.json`.
    pub fn layers(&self) -> Result<&[u8]> {
        let cause = if self.manifest.lists(LAYERS) {
            "this file of the bundle is missing or damaged. Copy the whole bundle again"
        } else {
            "the bundle is from an earlier release, and has no such file. Train it again"
        };
        self.files.get(LAYERS).map(Vec::as_slice).ok_or_else(|| Error::bundle(LAYERS, cause))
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
        if let Some(name) = names
            .iter()
            .find(|name| !Half::Both.files().iter().chain([&LAYERS]).any(|ours| name == ours))
        {
            return refuse(format!("it holds {name:?}, which is no part of a bundle"));
        }
        let ours = |text: String| text.contains("\"format_version\"") && text.contains(EDGE);
        if !names.is_empty() && !fs::read_to_string(directory.join(MANIFEST)).is_ok_and(ours) {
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
