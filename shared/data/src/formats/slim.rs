//! Stands in for the formats that a slim program leaves out.

use std::path::Path;

use super::Opened;
use crate::{
    context::FileContext,
    error::{Error, Result},
    options::InputOptions,
};

pub(crate) fn open(_: &Path, context: FileContext, _: &InputOptions) -> Result<Opened> {
    let error =
        Error::new(context.name, "this slim program does not read Parquet, directories or .xlsx");
    Err(error.advise("Use the `sidewire` program, or CSV, JSON Lines or .npz"))
}
