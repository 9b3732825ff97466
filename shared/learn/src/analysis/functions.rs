//! The fitted functions as ONNX, and new rows' coordinates.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sidewire_data::{Record, Vocabulary};
use sidewire_model::{Graph, Runtime, Schema};

use super::{Category, counts::joint};
use crate::{Error, Result, export::Builder, report::Folder};

/// It also marks a directory as an analysis.
pub(super) const FILE: &str = "functions.json";
const FORMAT_VERSION: u32 = 1;
const GRAPHS: [&str; 2] = ["f.onnx", "g.onnx"];
const TABLES: [&str; 7] =
    ["x", "y", "markov_x", "markov_side", "reconstitution", "samples", "items"];

/// How a record becomes the row that a graph reads.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Input {
    Schema {
        schema: Schema,
    },
    /// One number: the position of the columns' joint category, from 1, or 0 if it is unseen.
    Categories {
        columns: Vec<String>,
        categories: Vocabulary,
    },
}

#[derive(Serialize, Deserialize)]
struct Saved {
    format_version: u32,
    correlations: Vec<f64>,
    /// Of f, and of g.
    inputs: [Input; 2],
}

/// The graph from a category's position to its standard coordinates.
pub(super) fn lookup(categories: &[Category]) -> Vec<u8> {
    let mut graph = Builder::default();
    let dims = categories[0].standard.len();
    let rows = vec![0.0; dims].into_iter().chain(
        categories.iter().flat_map(|category| &category.standard).map(|&value| value as f32),
    );
    let table = graph.numbers(&[categories.len() + 1, dims], &rows.collect::<Vec<_>>());
    let position = graph.input("row", 1);
    let position = graph.integers_of(&position);
    let found = graph.op("Gather", &[&table, &position]);
    let found = graph.op("Flatten", &[&found]);
    graph.finish(&found, "standard", dims)
}

/// Starts the directory afresh with the functions.
pub(super) fn save(
    folder: &Folder,
    correlations: &[f64],
    [(x, f), (y, g)]: [(Input, Vec<u8>); 2],
) -> Result<()> {
    folder.write_json(
        FILE,
        &Saved {
            format_version: FORMAT_VERSION,
            correlations: correlations.to_vec(),
            inputs: [x, y],
        },
    )?;
    TABLES.iter().for_each(|name| folder.remove(&format!("{name}.csv")));
    GRAPHS.iter().zip([f, g]).try_for_each(|(name, graph)| folder.write(name, graph))
}

/// A row's place on the axes.
#[derive(Debug, Serialize)]
pub struct Coordinates {
    standard: Vec<f32>,
    principal: Vec<f32>,
}

/// One saved function: f of X, or g of Y.
pub struct Function {
    input: Input,
    graph: Graph,
    correlations: Vec<f64>,
    warned: std::sync::Once,
}

impl Function {
    /// Opens f, or with `of_y` g, in the directory that an analysis wrote.
    pub fn open(directory: &Path, of_y: bool, runtime: &Runtime) -> Result<Self> {
        let fault = |name: &str, cause: &dyn std::fmt::Display| {
            Error::data(directory.join(name).display(), cause)
        };
        let read =
            |name: &str| std::fs::read(directory.join(name)).map_err(|error| fault(name, &error));
        let Saved { format_version, correlations, inputs: [x, y] } =
            serde_json::from_slice(&read(FILE)?).map_err(|error| fault(FILE, &error))?;
        if format_version > FORMAT_VERSION {
            return Err(fault(FILE, &"its format is newer than this program's. Upgrade Sidewire"));
        }
        let input = if of_y { y } else { x };
        let name = GRAPHS[usize::from(of_y)];
        let width = match &input {
            _ if correlations.is_empty() => {
                return Err(fault(FILE, &"the analysis found no dependence, so there are no axes"));
            }
            Input::Categories { columns, .. } if columns.is_empty() => {
                return Err(fault(
                    FILE,
                    &"a crosstab's Y has no column. Its coordinates are in y.csv",
                ));
            }
            Input::Categories { .. } => 1,
            Input::Schema { schema } => schema.width(),
        };
        let graph = runtime
            .load(name, &read(name)?, &[width], correlations.len())
            .map_err(|error| fault(name, &error))?;
        Ok(Self { input, graph, correlations, warned: std::sync::Once::new() })
    }

    /// The record's standard and principal coordinates. An unseen category is at the centre.
    pub fn project(&self, record: &Record) -> Result<Coordinates> {
        let row = match &self.input {
            Input::Schema { schema } => schema.encode_all([record])?,
            Input::Categories { columns, categories } => {
                let name = joint(record, columns)?;
                let position = categories.position(&name);
                if position.is_none() {
                    self.warned.call_once(|| {
                        tracing::warn!(
                            "{record}: {name:?} is unseen, and is placed at the centre (said once)"
                        )
                    });
                }
                vec![position.map_or(0.0, |at| at as f32 + 1.0)]
            }
        };
        let standard = self.graph.run(&[&row])?;
        let principal = standard
            .iter()
            .zip(&self.correlations)
            .map(|(value, sigma)| value * *sigma as f32)
            .collect();
        Ok(Coordinates { standard, principal })
    }
}
