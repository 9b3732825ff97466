//! Correspondence analysis, classical and neural, with or without side information.

use std::{collections::HashSet, path::PathBuf};

use serde::Serialize;
use sidewire_data::{InputOptions, ReadOptions, Reader, Record, Table, Value};

use crate::{Error, Result, Settings, TextTable, report::Folder};

mod counts;
mod crosstab;
mod exact;
mod fitted;
mod functions;
mod held_out;
mod kernel;
mod mapping;
mod neural;
mod pic;
mod report;
mod supplementary;
mod svd;
mod variables;

pub use exact::{Category, ChiSquared, Exact, Information};
pub use functions::{Coordinates, Function};

use counts::Counts;

/// Rows that are looked at to choose a method.
const PEEK: usize = 2000;
/// A column of whole numbers with at most this many values holds categories.
const FEW_VALUES: usize = 32;

/// How the modes are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Estimator {
    /// Exact, for categories
    Svd,
    /// Networks, by the principal inertia components loss
    Pic,
    /// Networks, by the nested H-score
    Hscore,
    /// Canonical correlation analysis. [`Question::method_name`] tells whether it had a kernel
    Cca,
}

/// What `--method` names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Technique {
    /// Exact, for categories
    Svd,
    /// Networks, by the principal inertia components loss
    Pic,
    /// Networks, by the nested H-score
    Hscore,
    /// Linear: canonical correlation analysis
    Cca,
    /// Canonical correlation analysis with a Gaussian kernel, of low rank
    Kcca,
}

impl Technique {
    fn estimator(self) -> Estimator {
        match self {
            Self::Svd => Estimator::Svd,
            Self::Pic => Estimator::Pic,
            Self::Hscore => Estimator::Hscore,
            Self::Cca | Self::Kcca => Estimator::Cca,
        }
    }
}

/// What to analyse.
#[derive(Debug, Clone, clap::Args)]
pub struct Question {
    /// The rows, or with --crosstab a table of counts
    pub data: PathBuf,
    /// Columns of X: names or globs, separated by commas
    #[arg(long, value_name = "COLS", required_unless_present = "crosstab")]
    x: Option<String>,
    /// Columns of Y
    #[arg(long, value_name = "COLS", required_unless_present = "crosstab")]
    y: Option<String>,
    /// Columns of S: find what X says about Y that S does not
    #[arg(long, value_name = "COLS")]
    side: Option<String>,
    /// DATA is a table of counts, with X's categories in its first column and Y's in its header
    #[arg(long, conflicts_with_all = ["x", "y", "side", "weight"])]
    crosstab: bool,
    /// [default: by the columns' types]
    #[arg(long)]
    method: Option<Technique>,
    /// Dimensions to find [default: all for svd, with coordinates for 10; else up to 6]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    dims: Option<u16>,
    /// The held-out rows [default: a share of DATA]
    #[arg(long, value_name = "DATA")]
    test: Option<PathBuf>,
    /// Column of counts: a row stands for that many samples
    #[arg(long, value_name = "COL")]
    weight: Option<String>,
    /// For svd, categories of X or Y that are placed on the axes without shaping them
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "side")]
    supplementary: Vec<String>,
    /// Directory for report.html, the coordinates and the fitted functions
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// The columns of X, S and Y.
type Roles = [Vec<String>; 3];

/// The modes of the dependence between X and Y, given S if there is one.
#[derive(Debug, Serialize)]
pub struct Analysis {
    /// How they were found.
    pub method: Estimator,
    /// The samples that they were fitted on.
    pub samples: f64,
    /// Each mode's sigma on those samples, largest first.
    pub correlations: Vec<f64>,
    /// The squares of the correlations.
    pub inertias: Vec<f64>,
    /// Each inertia over the total: of the table for svd, and else of these modes.
    pub inertia_shares: Vec<f64>,
    /// The correlations on rows that the functions were not fitted on.
    pub test_correlations: Vec<f64>,
    /// Of a permutation test on those rows. They never fall from one mode to the next.
    pub p_values: Vec<f64>,
    /// The modes that X shares with S.
    pub markov_correlations: Vec<f64>,
    /// Their correlations on the held-out rows.
    pub markov_test_correlations: Vec<f64>,
    /// What only svd gives.
    #[serde(flatten)]
    pub exact: Option<Exact>,
}

impl Analysis {
    fn new(
        method: Estimator,
        samples: f64,
        correlations: Vec<f64>,
        total_inertia: Option<f64>,
    ) -> Self {
        let inertias: Vec<f64> = correlations.iter().map(|sigma| sigma * sigma).collect();
        let total = total_inertia.unwrap_or(inertias.iter().sum()).max(f64::MIN_POSITIVE);
        Self {
            method,
            samples,
            correlations,
            inertia_shares: inertias.iter().map(|inertia| inertia / total).collect(),
            inertias,
            test_correlations: Vec::new(),
            p_values: Vec::new(),
            markov_correlations: Vec::new(),
            markov_test_correlations: Vec::new(),
            exact: None,
        }
    }

    /// One row for each of the first `most` modes.
    pub fn table(&self, most: usize) -> TextTable {
        report::dimensions(self, most)
    }

    /// The finding, in a few sentences.
    pub fn finding(&self) -> String {
        report::finding(self)
    }
}

/// Whether every cell is a whole number or plain text, and the numbers have few values.
fn holds_categories(records: &[Record], column: &str) -> bool {
    let mut numbers = HashSet::new();
    let mut quantities = HashSet::new();
    let cells = records.iter().filter_map(|record| record.optional_cell(column).ok());
    cells.filter(|cell| !cell.is_missing()).all(|cell| match cell.number() {
        Ok(Some(number)) => {
            number.fract() == 0.0 && (!numbers.insert(number as i64) || numbers.len() <= FEW_VALUES)
        }
        _ if cell.unit().is_some() => {
            quantities.insert(cell.text().ok().flatten());
            quantities.len() <= FEW_VALUES
        }
        _ => {
            matches!(*cell.value(), Value::Text(_))
                && !cell.looks_numeric()
                && !cell.is_path()
                && !cell.looks_like_a_time()
        }
    })
}

impl Question {
    /// The name, as `--method` spells it, of the method that gave `analysis`.
    pub fn method_name(&self, analysis: &Analysis) -> &'static str {
        match analysis.method {
            Estimator::Svd => "svd",
            Estimator::Pic => "pic",
            Estimator::Hscore => "hscore",
            Estimator::Cca if self.method == Some(Technique::Kcca) => "kcca",
            Estimator::Cca => "cca",
        }
    }

    fn roles(&self, table: &Table) -> Result<Roles> {
        let [x, side, y] = [&self.x, &self.side, &self.y]
            .map(|list| list.as_deref().map_or(Ok(Vec::new()), |list| table.select(list)));
        let roles = [x?, side?, y?];
        if let Some(column) = roles[0].iter().find(|column| roles[2].contains(column)) {
            tracing::warn!(
                "the column {column:?} is in both --x and --y, so the first correlations will be 1"
            );
        }
        Ok(roles)
    }

    fn choose(&self, start: &Table, roles: &Roles, settings: &Settings) -> Technique {
        let named = settings
            .categorical
            .as_deref()
            .and_then(|list| start.select(list).ok())
            .unwrap_or_default();
        let records = &start.records[..start.records.len().min(PEEK)];
        let repeats = |columns: &Vec<String>| {
            let joint: HashSet<_> =
                records.iter().filter_map(|record| counts::joint(record, columns).ok()).collect();
            columns.len() <= 1 || self.weight.is_some() || 2 * joint.len() <= records.len()
        };
        let categorical = roles
            .iter()
            .flatten()
            .all(|column| named.contains(column) || holds_categories(records, column));
        let (method, why) = match (categorical && roles.iter().all(repeats), self.side.is_some()) {
            (true, _) => (Technique::Svd, "svd, as every column holds categories"),
            (false, false) => {
                (Technique::Pic, "pic, as the columns hold more than a few categories")
            }
            (false, true) => (
                Technique::Hscore,
                "hscore, as there is an S and the columns hold more than a few categories",
            ),
        };
        tracing::info!("method: {why}");
        method
    }

    /// Runs the analysis, and writes to `--out` if it is given.
    pub fn answer(&self, settings: &Settings, read: &ReadOptions) -> Result<Analysis> {
        self.answer_with(settings, &read.into())
    }

    /// As [`Self::answer`], with all that a user can say about the files.
    pub fn answer_with(&self, settings: &Settings, input: &InputOptions) -> Result<Analysis> {
        let read = &input.read;
        let open = |path: &PathBuf| Reader::open_with(path, input).map(Reader::without_bad_rows);
        let folder =
            self.out.as_deref().map(|out| Folder::claim(out, functions::FILE)).transpose()?;
        let table = |path: &PathBuf| Table::read_with(path, input);
        if self.crosstab {
            if self.method.is_some_and(|method| method != Technique::Svd) {
                return Err(Error::Setting("--crosstab holds counts, so its method is svd".into()));
            }
            let crosstab = |path| crosstab::counts(&table(path)?, settings);
            return exact::analyse(
                self,
                crosstab(&self.data)?,
                self.test.as_ref().map(crosstab).transpose()?,
                settings,
                folder.as_ref(),
            );
        }
        // svd counts a file as it reads it, and holds only these first rows.
        let mut reader = open(&self.data)?;
        let start = Table::take(&mut reader, PEEK, read)?;
        let roles = self.roles(&start)?;
        let method = self.method.unwrap_or_else(|| self.choose(&start, &roles, settings));
        if method == Technique::Svd {
            let count = |name: &str, records: &mut dyn Iterator<Item = _>| {
                Counts::of_records(name, records, &roles, self.weight.as_deref(), settings)
            };
            let all = count(&start.name, &mut start.records.into_iter().map(Ok).chain(reader))?;
            let test =
                self.test.as_ref().map(|path| count(&path.display().to_string(), &mut open(path)?));
            return exact::analyse(self, all, test.transpose()?, settings, folder.as_ref());
        }
        if self.side.is_some() && method != Technique::Hscore {
            return Err(Error::Setting("--side needs --method svd or hscore".into()));
        }
        if !self.supplementary.is_empty() {
            return Err(Error::Setting("--supplementary needs --method svd. `sidewire project` places new rows for any method".into()));
        }
        let whole = start.and_the_rest(reader, read)?;
        let test = self.test.as_ref().map(table).transpose()?;
        let variables = variables::Variables::new(self, method, whole, test, roles, settings)?;
        neural::analyse(self, method, &variables, settings, folder.as_ref())
    }

    /// The dimensions to find, where there are `rank` and `usual` is the default.
    fn dims_within(&self, rank: usize, usual: usize) -> Result<usize> {
        let hint = match self.method {
            Some(Technique::Cca) => {
                ". For cca a column of numbers is one dimension, unless --categorical names it"
            }
            _ => "",
        };
        match self.dims.map(usize::from) {
            Some(dims) if dims > rank => Err(Error::data(
                self.data.display(),
                format!("--dims is {dims}, but the rank of the dependence is at most {rank}{hint}"),
            )),
            dims => Ok(dims.unwrap_or(usual.min(rank))),
        }
    }
}
