//! The device's half as C99, written from the same list of layers as `edge.onnx`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use askama::Template;
use sidewire_model::{
    Bundle, Manifest, RungChoice,
    frame::{FrameOptions, Layout, PERIODS, Tag},
};

use super::Network;
use crate::error::{Error, Result};

mod constants;
mod files;
mod inputs;
mod layers;
mod offline;
mod program;
mod self_test;
mod signals;
mod text;

use constants::Constants;
use files::{Example, Frames, Header, MARK, Model, Origin, Properties, SelfTest};
use inputs::Inputs;
use layers::Writer;
use offline::Offline;

const LONGEST_NAME: usize = 32;

/// How a bundle is exported to C.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct COptions {
    /// The prefix of every file, function and macro.
    pub name: String,
    /// With it, the C also answers without S, from at most so many bits of the code.
    pub offline_bits: Option<usize>,
    /// The shape of the frames that it builds.
    pub frames: FrameOptions,
    /// The rung that they carry.
    pub rung: RungChoice,
    /// Whose f it is, if the bundle has several sensors.
    pub sensor: Option<String>,
}

impl Default for COptions {
    fn default() -> Self {
        Self {
            name: "sidewire".to_owned(),
            offline_bits: None,
            frames: FrameOptions::default(),
            rung: RungChoice::default(),
            sensor: None,
        }
    }
}

/// The C sources of a bundle's f, which are also an Arduino library.
#[derive(Debug)]
#[non_exhaustive]
pub struct CLibrary {
    /// Each file's path within the library, and its text.
    pub files: Vec<(PathBuf, String)>,
    /// The bytes of weights and tables.
    pub flash_bytes: usize,
    /// The bytes of working memory.
    pub ram_bytes: usize,
    /// In the trained layers, for one sample.
    pub multiply_adds: usize,
}

fn check_name(name: &str) -> Result<()> {
    let is_identifier = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_identifier && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(Error::Setting(format!(
        "--name is {name:?}, but it must be a letter and then letters, digits or underscores, up to {LONGEST_NAME} in all"
    )))
}

fn render(template: &impl Template) -> Result<String> {
    template.render().map_err(Error::output)
}

/// `None` if the whole code fits no frame, and nothing has asked for frames.
fn frame_layout(manifest: &Manifest, options: &COptions) -> Result<Option<Layout>> {
    let quantiser = manifest.quantiser;
    let rung = quantiser.pick(options.rung)?;
    match Layout::new(options.frames, quantiser.bits, rung, options.frames.stamp()) {
        Err(_) if options.frames == FrameOptions::default() && rung == quantiser.whole() => {
            Ok(None)
        }
        layout => Ok(Some(layout?)),
    }
}

/// Those that the model uses, in one file.
fn kernels(origin: &Origin, writer: &Writer, inputs: &Inputs) -> String {
    let hears = writer.log_mel.is_some();
    let first_line = format!("/* {MARK}. Only {}.c includes it. */\n", origin.name);
    let mut parts = vec![first_line.as_str()];
    parts.extend(files::ALWAYS);
    parts.extend((writer.has_window || hears).then_some(files::FFT));
    parts.extend(writer.has_window.then_some(files::WINDOW));
    parts.extend(inputs.ring.is_some().then_some(files::RING));
    parts.extend(hears.then_some(files::SOUND));
    parts.join("\n")
}

impl CLibrary {
    /// Fails, naming the cause, if the bundle has a part that C cannot run.
    pub fn new(bundle: &Bundle, options: &COptions) -> Result<Self> {
        let bundle = &bundle.for_sensor(options.sensor.as_deref())?;
        let manifest = bundle.manifest();
        let quantiser = manifest.quantiser;
        let name = &options.name;
        check_name(name)?;
        inputs::check(manifest)?;
        let frames = frame_layout(manifest, options)?;
        let f: Network = serde_json::from_slice(bundle.layers()?).map_err(|error| {
            Error::data(
                "layers.json",
                format!("it is from a newer release. Upgrade Sidewire ({error})"),
            )
        })?;

        let mut constants = Constants::default();
        let columns = inputs::placed(manifest);
        let inputs = &Inputs::new(manifest, &columns, &mut constants);
        let offline = options.offline_bits.map(|bits| Offline::new(bundle, bits, &mut constants));
        let offline = offline.transpose()?;
        let mut writer = Writer::new(constants);
        writer.write_encoder(&f, inputs::places(&columns), quantiser)?;
        let statements = writer.program.statements();

        let mut definitions = vec![
            format!("BYTE_WEIGHTS {}", u8::from(writer.has_byte_weights)),
            format!("MOST_LEVEL {}", writer.most_level),
        ];
        definitions.extend(writer.log_mel.into_iter().flat_map(signals::sound_definitions));
        let sound = inputs.sound.as_ref();
        definitions.extend(
            sound.map(|sound| format!("MEL_HAS_FULL_SCALE {}", u8::from(sound.has_full_scale))),
        );
        // While a clip is heard, the FFT has the layers' memory.
        let work = statements.work.max(writer.log_mel.map_or(0, |log_mel| 2 * log_mel.frame));
        let of_sound =
            writer.log_mel.map_or(0, signals::clip_words) + sound.map_or(0, |sound| sound.others);
        let level_bytes = if writer.has_byte_weights { 2 } else { 4 };
        let ram_bytes = 4 * (work + of_sound) + level_bytes * writer.levels;

        let origin = &Origin {
            mark: MARK,
            bundle: bundle.id(),
            name: name.clone(),
            macro_prefix: name.to_ascii_uppercase(),
        };
        let offline = offline.as_ref();
        let header = Header {
            origin,
            encoder: manifest.encoder(),
            flash_bytes: writer.constants.bytes,
            ram_bytes,
            multiply_adds: writer.multiply_adds,
            features: quantiser.k,
            feature_bits: quantiser.bits.code_bits(1),
            rung_bits: manifest.details.code_bits,
            code_bytes: quantiser.bytes(quantiser.whole()),
            inputs,
            offline,
            frames,
        };
        let members = &writer.constants.members;
        let model = Model {
            origin,
            definitions,
            members,
            work,
            levels: writer.levels,
            steps: statements.lines,
            inputs,
            offline,
        };
        let self_test = SelfTest {
            origin,
            others: sound.map_or(inputs.width, |sound| sound.others),
            pcm: sound.map_or(0, self_test::pcm_samples),
            cases: self_test::cases(bundle, &columns, sound)?,
        };
        let packer = frames.map(|layout| {
            let periods = text::wrapped(PERIODS.map(|period| period.to_string()), "    ");
            render(&Frames { origin, tag: Tag::short(manifest.encoder()), layout, periods })
        });
        // Without frames it is still written, in place of what an earlier export left.
        let packer = packer.transpose()?.unwrap_or_else(|| {
            format!("/* {MARK}. For frames, export with --code-bits. */\n#include \"{name}.h\"\n")
        });
        let files = [
            (format!("{name}.h"), render(&header)?),
            (format!("{name}.c"), render(&model)?),
            (format!("{name}_kernels.h"), kernels(origin, &writer, inputs)),
            (format!("{name}_frames.c"), packer),
            (format!("{name}_self_test.c"), render(&self_test)?),
            ("library.properties".to_owned(), render(&Properties { origin })?),
            (
                format!("examples/{name}_example/{name}_example.ino"),
                render(&Example { origin, hears: sound.is_some() })?,
            ),
        ];
        Ok(Self {
            files: files.map(|(path, text)| (path.into(), text)).into(),
            flash_bytes: writer.constants.bytes,
            ram_bytes,
            multiply_adds: writer.multiply_adds,
        })
    }

    /// Writes the files into `directory`, beside any others. It replaces only what an export wrote.
    pub fn save(&self, directory: &Path) -> Result<()> {
        for (name, _) in &self.files {
            let path = directory.join(name);
            let is_ours =
                |text: String| text.lines().next().is_none_or(|first| first.contains(MARK));
            if path.exists() && !fs::read_to_string(&path).is_ok_and(is_ours) {
                let cause = "an export did not write this file, so it is not replaced. Choose another --c or --name";
                return Err(Error::data(path.display(), cause));
            }
        }
        for (name, text) in &self.files {
            let path = directory.join(name);
            let written = fs::create_dir_all(path.parent().unwrap_or(directory))
                .and_then(|()| fs::write(&path, text));
            written.map_err(|cause| {
                Error::Output(format!("cannot write {}: {cause}", path.display()))
            })?;
        }
        Ok(())
    }
}
