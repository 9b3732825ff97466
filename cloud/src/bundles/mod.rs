//! The bundles that are served or retired.

mod catalog;
mod loader;

pub(crate) use catalog::{Bundles, Catalog, CloudHalf, Served, Standing, Untagged};
pub(crate) use loader::Loader;
