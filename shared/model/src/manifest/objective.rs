//! How a bundle was trained, and which rule its head applies.

use serde::{Deserialize, Serialize};

/// Which rule the head applies. [`TrainingObjective`] says how the halves were trained.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Objective {
    /// The nested H-score, then likelihood through the quantiser
    #[default]
    Refined,
    /// The nested H-score alone, with the rule P(y|s) (1 + f.g)
    Paper,
}

/// How the two halves are trained.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TrainingObjective {
    /// The conditional H-score, then likelihood through the quantiser. The most accurate
    #[default]
    Refined,
    /// The nested H-score in the conditional metric, with a linear rule and ordered features
    Conditional,
    /// The paper's nested H-score alone, with the rule P(y|s) (1 + f.g)
    Paper,
}

impl From<Objective> for TrainingObjective {
    fn from(objective: Objective) -> Self {
        match objective {
            Objective::Refined => Self::Refined,
            Objective::Paper => Self::Paper,
        }
    }
}

impl TrainingObjective {
    /// The rule that the head applies. `conditional` keeps the paper's linear one.
    pub fn rule(self) -> Objective {
        match self {
            Self::Refined => Objective::Refined,
            Self::Conditional | Self::Paper => Objective::Paper,
        }
    }
}
