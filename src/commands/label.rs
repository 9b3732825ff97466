use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use humantime::parse_duration;
use sidewire_data::{InputOptions, KeyColumns, Reader};
use sidewire_model::Manifest;
use sidewire_service::{BadInput, CloudOptions};

use crate::{
    label_feed::{Answer, Counts, FeedState, LabelFeed, Naming},
    live, output,
    remote::Remote,
};

const READ_AHEAD: usize = 5000;

/// Give stored results their right answers, from a file or a live pipe
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sidewire label checked.csv --label cover --key id --time at --cloud http://127.0.0.1:7433"
)]
pub(crate) struct Args {
    /// The labels, or - for JSON Lines on standard input
    data: PathBuf,
    /// Column of right classes
    #[arg(long, value_name = "COL", required_unless_present = "target")]
    label: Option<String>,
    /// Column of right numbers, in place of --label
    #[arg(long, value_name = "COL", conflicts_with = "label")]
    target: Option<String>,
    /// Column of the samples' keys [default: match by the columns device, epoch and seq]
    #[arg(long, value_name = "COL", group = "keys")]
    key: Option<String>,
    /// The key of every row, for a device that was run without --key
    #[arg(long, value_name = "NAME", group = "keys", requires = "time")]
    device: Option<String>,
    /// Column of the samples' times, or DATE,TIME for two [default: a label fits every sample of its key]
    #[arg(long, value_name = "COL", requires = "keys")]
    time: Option<String>,
    /// How far a label's time may be from a sample's. The nearest label counts
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration, requires = "time")]
    within: Duration,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudOptions,
    #[command(flatten)]
    read: InputOptions,
}

impl Args {
    fn naming(&self, reader: &Reader) -> Result<Naming> {
        if self.key.is_none() && self.device.is_none() {
            let advice =
                "Pass --key, or --device and --time, unless the rows have the ids of result lines";
            reader.require(Naming::ID_COLUMNS).map_err(|error| error.advise(advice))?;
            return Ok(Naming::Id);
        }
        let columns = KeyColumns { key: self.key.clone(), time: self.time.clone() };
        reader.require(columns.names())?;
        Ok(Naming::Key { columns, device: self.device.clone() })
    }

    fn answer(&self, served: &[Manifest]) -> Result<Answer> {
        let numeric = served.iter().find_map(|manifest| manifest.details.numeric.as_ref());
        let has_classes = served.iter().any(|manifest| manifest.details.numeric.is_none());
        match (&self.label, &self.target, numeric) {
            (Some(column), ..) if has_classes => Ok(Answer::Class(column.clone())),
            (_, Some(column), Some(numeric)) => {
                let mut field = numeric.field.clone();
                field.column.clone_from(column);
                Ok(Answer::Number(Box::new(field)))
            }
            (Some(_), ..) => {
                bail!(BadInput("the cloud's bundles predict a number, so pass --target".into()))
            }
            (None, ..) => {
                bail!(BadInput("the cloud's bundles predict a class, so pass --label".into()))
            }
        }
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    let is_live = Reader::is_pipe(&args.data);
    let stop = live::stop_signal(&args.data)?;
    let reader = sidewire_service::open_input(&args.data, &args.read, &stop)?;
    let name = reader.name().to_owned();
    let naming = args.naming(&reader)?;
    reader.require(args.label.iter().chain(&args.target).map(String::as_str))?;

    let mut remote = Remote::connect(&args.cloud, is_live)?;
    remote.stop = stop.clone();
    let served = remote.manifests()?;
    let mut feed = LabelFeed {
        remote,
        naming,
        answer: args.answer(&served)?,
        within: args.within,
        is_live,
        bad_rows: reader.bad_rows(),
        served,
        state: FeedState::default(),
    };
    live::send_all(reader, is_live, READ_AHEAD, &mut feed)?;

    let counts @ Counts { labels, matched, unmatched, empty } = &feed.state.counts;
    if args.json {
        output::json(counts)?;
    }
    tracing::info!(
        "stored {matched} labels. {unmatched} match no result, and {empty} rows have no label"
    );
    let advice = match feed.naming {
        Naming::Id => "A spreadsheet rounds an epoch, unless that column is text",
        Naming::Key { .. } => {
            "Compare their keys and times with those that `sidewire results` prints, and see --within"
        }
    };
    match (labels, matched) {
        (0, _) if !stop.is_cancelled() => bail!(BadInput(format!("{name}: no row has a label"))),
        (1.., 0) => bail!(BadInput(format!(
            "{name}: none of its {labels} labels matches a stored result. {advice}"
        ))),
        _ => Ok(()),
    }
}
