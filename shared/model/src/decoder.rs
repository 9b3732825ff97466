use std::sync::Arc;

use crate::{Bundle, Code, Error, Graph, Result, Runtime, files};

/// P(Y|S) and g(S, .) for one side row. It serves any number of samples.
#[derive(Debug, Clone)]
pub struct SideTable(Arc<[f32]>);

impl From<&[f32]> for SideTable {
    fn from(numbers: &[f32]) -> Self {
        Self(numbers.into())
    }
}

impl SideTable {
    /// The numbers that the side graph made.
    pub fn numbers(&self) -> &[f32] {
        &self.0
    }

    /// The memory that the table takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// The probability of each label.
#[derive(Debug, Clone, PartialEq)]
pub struct Posterior(pub Vec<f32>);

impl Posterior {
    /// The MAP label's position and probability. A tie goes to the first.
    pub fn best(&self) -> (usize, f32) {
        let better =
            |best: (usize, f32), next: (usize, f32)| if next.1 > best.1 { next } else { best };
        self.0.iter().copied().enumerate().fold((0, 0.0), better)
    }
}

/// What both heads read: for each sensor in turn, k values with zeros past the rung, then k flags
/// for those received. An absent sensor has only zeros.
fn received<'a>(codes: impl IntoIterator<Item = Option<Code<'a>>>, k: usize) -> Vec<f32> {
    let mut rows = Vec::new();
    for code in codes {
        let start = rows.len();
        rows.resize(start + 2 * k, 0.0);
        for (at, value) in (start..start + k).zip(code.iter().flat_map(Code::values)) {
            rows[at] = value;
            rows[at + k] = 1.0;
        }
    }
    rows
}

fn posteriors(head: &Graph, inputs: &[&[f32]]) -> Result<Vec<Posterior>> {
    Ok(head.run(inputs)?.chunks(head.width()).map(|row| Posterior(row.to_vec())).collect())
}

/// Answers from the code alone, when S is missing or the link is down.
#[derive(Debug)]
pub struct CodeHead {
    graph: Graph,
    k: usize,
    sensors: usize,
    /// The sensor whose code a lone one is. A whole bundle with several sensors has none.
    own: Option<usize>,
}

impl CodeHead {
    /// Loads the bundle's code head.
    pub fn new(bundle: &Bundle, runtime: &Runtime) -> Result<Self> {
        let manifest = bundle.manifest();
        let k = manifest.quantiser.k;
        let sensors = manifest.sensor_count();
        let classes = manifest.labels.values().len();
        let onnx = bundle.graph(files::CODE_HEAD)?;
        let graph = runtime.load(files::CODE_HEAD, onnx, &[sensors * 2 * k], classes)?;
        let is_one_sensors = sensors == 1 || manifest.sensor().is_some();
        Ok(Self { graph, k, sensors, own: is_one_sensors.then(|| manifest.own_position()) })
    }

    /// Each of `codes` in its sensor's place, with every other sensor absent.
    fn alone<'a>(
        &self,
        codes: impl IntoIterator<Item = Code<'a>>,
    ) -> Result<Vec<Option<Code<'a>>>> {
        let cause =
            "the bundle has several sensors, so use Bundle::for_sensor or Decoder::decode_jointly";
        let own = self.own.ok_or_else(|| Error::Code(cause.to_owned()))?;
        let placed = |code| (0..self.sensors).map(move |sensor| (sensor == own).then_some(code));
        Ok(codes.into_iter().flat_map(placed).collect())
    }

    /// One posterior for each code.
    pub fn decode<'a>(&self, codes: impl IntoIterator<Item = Code<'a>>) -> Result<Vec<Posterior>> {
        posteriors(&self.graph, &[&received(self.alone(codes)?, self.k)])
    }
}

/// The cloud's half: codes and side rows to posteriors.
#[derive(Debug)]
pub struct Decoder {
    side: Graph,
    head: Graph,
    code_head: CodeHead,
}

impl Decoder {
    /// Loads the bundle's side graph and both heads.
    pub fn new(bundle: &Bundle, runtime: &Runtime) -> Result<Self> {
        let manifest = bundle.manifest();
        let codes = manifest.sensor_count() * 2 * manifest.quantiser.k;
        let table = manifest.side_table_width;
        let load =
            |name, inputs: &[usize], width| runtime.load(name, bundle.graph(name)?, inputs, width);
        Ok(Self {
            side: load(files::SIDE, &[manifest.side.width()], table)?,
            head: load(files::HEAD, &[codes, table], manifest.labels.values().len())?,
            code_head: CodeHead::new(bundle, runtime)?,
        })
    }

    /// One table for each row of S that the schema encoded.
    pub fn side_tables(&self, rows: &[f32]) -> Result<Vec<SideTable>> {
        let tables = self.side.run(&[rows])?;
        Ok(tables.chunks(self.side.width()).map(SideTable::from).collect())
    }

    /// One posterior for each sample, in order. One without a table is answered by the code head.
    pub fn decode(&self, samples: &[(Code<'_>, Option<&SideTable>)]) -> Result<Vec<Posterior>> {
        let codes = self.code_head.alone(samples.iter().map(|&(code, _)| code))?;
        let tables: Vec<_> = samples.iter().map(|&(_, table)| table).collect();
        self.decode_jointly(&codes, &tables)
    }

    /// As [`Self::decode`], for samples with several sensors. `tables` has an entry for each sample,
    /// and `codes` one for each sensor of each sample in turn.
    pub fn decode_jointly(
        &self,
        codes: &[Option<Code<'_>>],
        tables: &[Option<&SideTable>],
    ) -> Result<Vec<Posterior>> {
        let CodeHead { graph: code_head, k, sensors, .. } = &self.code_head;
        let codes_of = |with_side: bool| {
            let samples = codes.chunks(*sensors).zip(tables);
            let chosen = samples.filter(|(_, table)| table.is_some() == with_side);
            received(chosen.flat_map(|(codes, _)| codes.iter().copied()), *k)
        };
        let numbers: Vec<&[f32]> = tables.iter().flatten().map(|table| table.numbers()).collect();
        let mut both = posteriors(&self.head, &[&codes_of(true), &numbers.concat()])?.into_iter();
        let mut alone = posteriors(code_head, &[&codes_of(false)])?.into_iter();
        let next = |table: &Option<_>| if table.is_some() { both.next() } else { alone.next() };
        Ok(tables.iter().filter_map(next).collect())
    }
}
