//! The methods that a sweep compares.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// What the device sends, and how it was trained.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SweepMethod {
    /// The conditional H-score, then likelihood through the quantiser
    Refined,
    /// As `refined`, from random weights instead of the H-score's
    EndToEnd,
    /// The conditional H-score's features, frozen, with a fitted head
    Frozen,
    /// The conditional H-score with its linear rule
    Conditional,
    /// The paper's nested H-score with eq. 32
    Paper,
    /// A bottleneck trained without S, then a head with S
    SideBlind,
    /// Principal components of X, then a head with S
    Pca,
    /// The device's k likeliest labels with quantised probabilities, fused with S
    Posterior,
    /// The device's own label or estimate, fused with S
    Label,
    /// All of X
    Raw,
    /// Nothing: the device answers from X
    XOnly,
    /// Nothing: the cloud answers from S
    SideOnly,
}

impl SweepMethod {
    pub(super) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// Whether it sends k features, each of `--bits`.
    pub(super) fn sends_features(self) -> bool {
        self <= Self::Pca
    }

    /// Whether it has a form for several sensors.
    pub(super) fn suits_sensors(self) -> bool {
        matches!(self, Self::Refined | Self::Raw | Self::SideOnly)
    }

    /// Whether it comes in several sizes.
    pub(super) fn has_rungs(self) -> bool {
        self <= Self::Posterior
    }
}

/// The methods of [`sweep`](super::sweep). [`SweepMethod`] has these and more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Method {
    /// [`SweepMethod::Refined`]
    Refined,
    /// [`SweepMethod::EndToEnd`]
    EndToEnd,
    /// [`SweepMethod::Paper`]
    Paper,
    /// [`SweepMethod::SideBlind`]
    SideBlind,
    /// [`SweepMethod::Pca`]
    Pca,
    /// [`SweepMethod::Label`]
    Label,
    /// [`SweepMethod::Raw`]
    Raw,
    /// [`SweepMethod::XOnly`]
    XOnly,
    /// [`SweepMethod::SideOnly`]
    SideOnly,
}

impl From<Method> for SweepMethod {
    fn from(method: Method) -> Self {
        match method {
            Method::Refined => Self::Refined,
            Method::EndToEnd => Self::EndToEnd,
            Method::Paper => Self::Paper,
            Method::SideBlind => Self::SideBlind,
            Method::Pca => Self::Pca,
            Method::Label => Self::Label,
            Method::Raw => Self::Raw,
            Method::XOnly => Self::XOnly,
            Method::SideOnly => Self::SideOnly,
        }
    }
}
