//! What the records of one file share.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bytesize::ByteSize;

use crate::{
    columns::Columns,
    missing::MissingValues,
    number::Doubt,
    options::{Decimal, InputOptions},
    time::TimeReader,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct FileContext {
    pub(crate) name: String,
    /// The paths of images and sounds are relative to this.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) columns: Columns,
    /// Each record lists its own columns, as in JSON, and may leave an empty one out.
    pub(crate) sparse: bool,
    pub(crate) decimal: Option<Decimal>,
    /// For each column, whether `1.200` could be a thousand and more. It is empty if none could.
    pub(crate) doubts: Vec<Doubt>,
    pub(crate) missing: MissingValues,
    pub(crate) times: Arc<TimeReader>,
    pub(crate) memory_limit: Option<ByteSize>,
    /// The file is raw PCM at this rate, so its arrays are sound from -1 to 1.
    pub(crate) pcm_rate: Option<u32>,
}

impl FileContext {
    pub(crate) fn new(name: &str, path: &Path, options: &InputOptions) -> Self {
        Self {
            name: name.to_owned(),
            directory: path.parent().map(Path::to_owned),
            decimal: options.read.decimal,
            missing: options.missing.clone().into(),
            times: Arc::new(TimeReader::new(options, None)),
            memory_limit: Some(options.read.memory_limit),
            ..Self::default()
        }
    }
}
