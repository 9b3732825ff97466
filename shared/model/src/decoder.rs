use std::sync::Arc;

use crate::{Bundle, Code, Graph, Result, Runtime, bundle};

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

/// What both heads read: k values, with zeros past the rung, then k flags for those received.
fn received<'a>(codes: impl IntoIterator<Item = Code<'a>>, k: usize) -> Vec<f32> {
    let mut rows = Vec::new();
    for code in codes {
        let start = rows.len();
        rows.resize(start + 2 * k, 0.0);
        for (at, value) in (start..start + k).zip(code.values()) {
            (rows[at], rows[at + k]) = (value, 1.0);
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
}

impl CodeHead {
    /// Loads the bundle's code head.
    pub fn new(bundle: &Bundle, runtime: &Runtime) -> Result<Self> {
        let (manifest, name) = (bundle.manifest(), bundle::CODE_HEAD);
        let (k, classes) = (manifest.quantiser.k, manifest.labels.values().len());
        Ok(Self { graph: runtime.load(name, bundle.graph(name)?, &[2 * k], classes)?, k })
    }

    /// One posterior for each code.
    pub fn decode<'a>(&self, codes: impl IntoIterator<Item = Code<'a>>) -> Result<Vec<Posterior>> {
        posteriors(&self.graph, &[&received(codes, self.k)])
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
        let (k, table) = (manifest.quantiser.k, manifest.side_table_width);
        let load =
            |name, inputs: &[usize], width| runtime.load(name, bundle.graph(name)?, inputs, width);
        Ok(Self {
            side: load(bundle::SIDE, &[manifest.side.width()], table)?,
            head: load(bundle::HEAD, &[2 * k, table], manifest.labels.values().len())?,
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
        let codes =
            |with_side| samples.iter().filter(move |s| s.1.is_some() == with_side).map(|s| s.0);
        let tables: Vec<&[f32]> =
            samples.iter().filter_map(|(_, table)| Some(&*table.as_ref()?.0)).collect();
        let both =
            posteriors(&self.head, &[&received(codes(true), self.code_head.k), &tables.concat()])?;
        let (mut both, mut alone) =
            (both.into_iter(), self.code_head.decode(codes(false))?.into_iter());
        Ok(samples
            .iter()
            .filter_map(|s| if s.1.is_some() { both.next() } else { alone.next() })
            .collect())
    }
}
