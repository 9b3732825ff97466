//! Both halves in one process, a batch of samples at a time.

use std::io::{self, Write};

use anyhow::Result;
use sidewire_data::{Join, KeyColumns, Lookup, Record, Time};
use sidewire_model::{
    Basis, Bundle, Decoder, Encoder, Manifest, Posterior, Probabilities, Remarks, ResultLine, Rung,
    Runtime, SensorSet, Suspect,
};

const DEVICE: &str = "predict";

/// Samples that are encoded and wait for their answers.
#[derive(Default)]
struct Pending {
    /// A row for each sample whose basis is `Both`.
    side: Vec<f32>,
    about: Vec<About>,
}

/// What a sample's result line says besides the answer.
struct About {
    key: String,
    time: Option<Time>,
    basis: Basis,
    side_time: Option<Time>,
    suspect: Option<Suspect>,
    /// Those whose codes the answer uses.
    sensors: SensorSet,
}

/// One sensor's half.
struct Device {
    manifest: Manifest,
    encoder: Encoder,
    /// A row for each pending sample that uses the sensor.
    x: Vec<f32>,
}

/// One sensor's X for one sample.
struct Reading {
    x: Vec<f32>,
    suspect: Option<Suspect>,
}

impl Device {
    fn read(&self, record: &Record) -> sidewire_data::Result<Option<Reading>> {
        let Some(row) = self.manifest.own_row(record)? else { return Ok(None) };
        let mut x = Vec::new();
        let suspect = self.manifest.x.encode_and_judge(row, &mut x)?;
        Ok(Some(Reading { x, suspect }))
    }
}

fn devices(bundle: &Bundle, chosen: SensorSet, runtime: &Runtime) -> Result<Vec<Option<Device>>> {
    let mut devices = Vec::new();
    for (position, own) in bundle.sensor_views()?.iter().enumerate() {
        let encoder = chosen.contains(position).then(|| Encoder::new(own, runtime)).transpose()?;
        devices.push(encoder.map(|encoder| Device {
            manifest: own.manifest().clone(),
            encoder,
            x: Vec::new(),
        }));
    }
    Ok(devices)
}

/// Where a sample's S comes from.
pub(super) enum SideSource {
    Nowhere,
    OwnRow,
    Joined(Box<Join>),
}

/// What the command's flags ask of each sample.
pub(super) struct Request {
    pub(super) sensors: SensorSet,
    pub(super) rung: Rung,
    pub(super) columns: KeyColumns,
    pub(super) side: SideSource,
    pub(super) with_probabilities: bool,
}

pub(super) struct Predictor<'a> {
    manifest: &'a Manifest,
    /// For each sensor, unless it is left out.
    devices: Vec<Option<Device>>,
    decoder: Decoder,
    request: Request,
    pending: Pending,
    answered: u64,
}

impl<'a> Predictor<'a> {
    pub(super) fn new(bundle: &'a Bundle, runtime: &Runtime, request: Request) -> Result<Self> {
        Ok(Self {
            manifest: bundle.manifest(),
            devices: devices(bundle, request.sensors, runtime)?,
            decoder: Decoder::new(bundle, runtime)?,
            request,
            pending: Pending::default(),
            answered: 0,
        })
    }

    /// The samples that were taken and are not yet answered.
    pub(super) fn waiting(&self) -> usize {
        self.pending.about.len()
    }

    pub(super) fn answered(&self) -> u64 {
        self.answered
    }

    /// A record that is refused leaves nothing behind.
    pub(super) fn take(&mut self, record: &Record) -> sidewire_data::Result<()> {
        let manifest = self.manifest;
        let key = self.request.columns.key(record)?.unwrap_or(DEVICE.into()).into_owned();
        let time = self.request.columns.sample_time(record)?;
        let mut side = Vec::new();
        let mut side_time = None;
        let basis = match &self.request.side {
            SideSource::Nowhere => Basis::SideMissing,
            SideSource::OwnRow => manifest.side.encode(record, &mut side).map(|()| Basis::Both)?,
            SideSource::Joined(join) => match join.find(record)? {
                Lookup::Found(row, time) => {
                    side_time = time;
                    manifest.side.encode(&row, &mut side).map(|()| Basis::Both)?
                }
                Lookup::Lacking(shortfall) => shortfall.into(),
            },
        };
        let mut readings = Vec::new();
        for device in &self.devices {
            readings.push(device.as_ref().map(|device| device.read(record)).transpose()?.flatten());
        }
        let suspects = readings.iter().map(|reading| Some(reading.as_ref()?.suspect.is_some()));
        let sensors = SensorSet::used(suspects);
        if sensors == SensorSet::NONE {
            return Err(sidewire_data::Error::new(record, "no sensor has a reading for this row"));
        }

        let mut suspect = None;
        for position in sensors.positions() {
            if let (Some(device), Some(reading)) =
                (&mut self.devices[position], readings[position].take())
            {
                device.x.extend(reading.x);
                suspect = suspect.or(reading.suspect);
            }
        }
        self.pending.side.extend(side);
        self.pending.about.push(About { key, time, basis, side_time, suspect, sensors });
        Ok(())
    }

    /// One for each of the samples that `about` describes.
    fn posteriors(&mut self, side: &[f32], about: &[About]) -> Result<Vec<Posterior>> {
        let quantiser = self.manifest.quantiser;
        let mut packed = Vec::new();
        for device in &mut self.devices {
            let codes = device.as_mut().map(|device| {
                device.encoder.codes(&std::mem::take(&mut device.x), self.request.rung)
            });
            packed.push(codes.transpose()?.unwrap_or_default());
        }
        let mut unused: Vec<_> =
            packed.iter().map(|own| own.chunks(quantiser.bytes(self.request.rung))).collect();
        let mut codes = Vec::new();
        for about in about {
            for (position, own) in unused.iter_mut().enumerate() {
                let bytes = if about.sensors.contains(position) { own.next() } else { None };
                codes
                    .push(bytes.map(|bytes| quantiser.code(bytes, self.request.rung)).transpose()?);
            }
        }

        let tables = self.decoder.side_tables(side)?;
        let mut tables = tables.iter();
        let tables =
            about.iter().map(|about| if about.basis == Basis::Both { tables.next() } else { None });
        Ok(self.decoder.decode_jointly(&codes, &tables.collect::<Vec<_>>())?)
    }

    /// Prints a line for each sample that waits.
    pub(super) fn answer(&mut self) -> Result<()> {
        let Pending { side, about } = std::mem::take(&mut self.pending);
        let posteriors = self.posteriors(&side, &about)?;
        let manifest = self.manifest;
        let names = manifest.sensor_names();
        let labels = manifest.labels.values();
        let mut lines = Vec::new();
        for (posterior, About { key, time, basis, side_time, suspect, sensors }) in
            posteriors.iter().zip(&about)
        {
            let (label, confidence) = posterior.best();
            let line = ResultLine {
                device: DEVICE,
                epoch: 0,
                seq: self.answered,
                key,
                time: *time,
                bundle: manifest.id,
                label: Some(&labels[label]),
                confidence: Some(confidence),
                k: self.request.rung.k(),
                basis: *basis,
                probabilities: self
                    .request
                    .with_probabilities
                    .then_some(Probabilities(labels, &posterior.0)),
                reason: None,
                code: None,
                cursor: None,
            };
            let estimate =
                manifest.estimate_from(posterior, self.request.rung.k(), *basis, *sensors);
            line.write_with(
                Remarks::new(*side_time, *suspect)
                    .with_estimate(estimate)
                    .with_sensors(sensors.among(&names)),
                &mut lines,
            )?;
            self.answered += 1;
        }
        Ok(io::stdout().write_all(&lines)?)
    }
}
