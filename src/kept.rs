//! Samples that the cloud keeps for training: those with a late label, and those with raw X.

use anyhow::Result;
use sidewire_data::Record;
use sidewire_model::Manifest;
use sidewire_proto::v1::{KeptSample, ListKeptRequest, SideRow};

use crate::remote::Remote;

/// The encoders of a bundle's sensors.
pub(crate) struct Encoders {
    bundle: String,
    each: Vec<String>,
}

impl Encoders {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        let each =
            manifest.sensor_views().iter().map(|device| device.encoder().to_string()).collect();
        Self { bundle: manifest.id.to_string(), each }
    }

    /// The position of the sensor that has `encoder`.
    pub(crate) fn position(&self, encoder: &str) -> Option<usize> {
        self.each.iter().position(|own| own == encoder)
    }

    /// That of the sensor that made the sample's code, if the bundle has it.
    pub(crate) fn maker(&self, sample: &KeptSample) -> Option<usize> {
        let is_the_only_one = self.each.len() == 1 && sample.bundle == self.bundle;
        self.position(&sample.encoder).or(is_the_only_one.then_some(0))
    }
}

/// The side rows that one sample's S is made of.
pub(crate) fn side_rows(manifest: &Manifest) -> u32 {
    manifest.details.side_window.as_ref().map_or(1, |window| window.length() as u32)
}

/// S, if the last of `rows` make one for the bundle.
pub(crate) fn side_record(manifest: &Manifest, rows: &[SideRow]) -> Option<Record> {
    let rows = &rows[rows.len().saturating_sub(side_rows(manifest) as usize)..];
    let read = |row: &SideRow| Record::from_json(row.json.as_bytes(), "a side row").ok();
    let mut records = rows.iter().map(read).collect::<Option<Vec<_>>>()?;
    let newest = records.pop()?;
    let Some(window) = &manifest.details.side_window else { return Some(newest) };
    let times = rows.iter().map(|row| row.time).collect::<Option<Vec<_>>>()?;
    window.shortfall(&times).is_none().then(|| window.assemble(records.iter(), &newest).ok())?
}

/// Gives `take` each sample, in the order of their times.
pub(crate) fn for_each(
    remote: &mut Remote,
    mut request: ListKeptRequest,
    mut take: impl FnMut(KeptSample) -> Result<()>,
) -> Result<()> {
    loop {
        let page = remote.call_feedback(async |client| {
            Ok(client.list_kept(request.clone()).await?.into_inner())
        })?;
        page.samples.into_iter().try_for_each(&mut take)?;
        if page.end {
            return Ok(());
        }
        request.cursor = page.cursor;
    }
}
