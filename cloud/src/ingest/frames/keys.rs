//! `--device-keys`: the key of a device whose frames carry none.

use std::{collections::HashMap, path::Path, sync::Arc};

use arc_swap::ArcSwap;
use sidewire_data::{InputOptions, Table};
use sidewire_service::BadInput;

use crate::error::check_name;

#[derive(Default)]
pub(crate) struct DeviceKeys(ArcSwap<HashMap<String, Arc<str>>>);

impl DeviceKeys {
    /// Reads the columns `device` and `key`. After a failure, the keys stay as they were.
    pub(crate) fn load(&self, path: &Path) -> anyhow::Result<()> {
        let mut keys = HashMap::new();
        for record in &Table::read_with(path, &InputOptions::default())?.records {
            let device = record.cell("device")?.key()?;
            let key: Arc<str> = record.cell("key")?.key()?.into();
            check_name("key", &key).map_err(|cause| BadInput(format!("{record}: {cause}")))?;
            if keys.insert(device.to_string(), Arc::clone(&key)).is_some_and(|other| other != key) {
                return Err(
                    BadInput(format!("{record}: the device {device:?} has a second key")).into()
                );
            }
        }
        self.0.store(Arc::new(keys));
        Ok(())
    }

    /// A device that is not listed has its name for a key.
    pub(super) fn of(&self, device: &Arc<str>) -> Arc<str> {
        Arc::clone(self.0.load().get(&**device).unwrap_or(device))
    }
}
