//! Reads the times of one file, by what its user and its header say.

use std::{
    collections::HashMap,
    fmt::Display,
    ops::Range,
    sync::{
        Mutex, Once, PoisonError,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use jiff::{
    SignedDuration, Timestamp, civil,
    tz::{AmbiguousOffset, TimeZone},
};

use super::{
    conventions::{DateOrder, TimeUnit},
    instant::Time,
    spelling::{Spelt, from_format, from_number, from_text},
    zone::{Stated, Zone, stated_zone},
};
use crate::{error::quote, options::InputOptions};

/// A spreadsheet's day numbers for the years 1970 to 2099.
const DAY_NUMBERS: Range<f64> = 25_569.0..73_051.0;
/// A time before 1980 is more likely a count from some start, or a clock that was never set.
const EARLIEST_PLAUSIBLE: i64 = 315_532_800_000;
const MILLIS_A_YEAR: i64 = 366 * 86_400_000;
/// Rows of several keys may be this far out of order without the clock having gone back.
const JITTER: SignedDuration = SignedDuration::from_mins(5);

/// A time as a cell holds it.
pub(crate) enum Written<'a> {
    Text(&'a str),
    Number(f64),
}

/// Where a time stands in its file.
pub(crate) struct Position<'a> {
    pub(crate) column: &'a str,
    pub(crate) row: u64,
    /// Names the row in a warning.
    pub(crate) place: &'a dyn Display,
}

/// What the times so far in one column have shown.
#[derive(Debug)]
struct History {
    /// What the column's name says of the zone.
    stated: Option<Stated>,
    /// Whether its first number could be a spreadsheet's day number.
    starts_with_a_day_number: Option<bool>,
    /// The first and the latest time that were placed in a zone.
    first: Option<Timestamp>,
    latest: Option<Timestamp>,
    /// By row, each time in an hour that the clock showed twice, so a second look agrees.
    repeated_hours: HashMap<u64, Timestamp>,
}

#[derive(Debug)]
pub(crate) struct TimeReader {
    date_order: Option<DateOrder>,
    pub(crate) zone: Option<Zone>,
    unit: Option<TimeUnit>,
    format: Option<String>,
    /// A cell around the header that speaks of a zone other than UTC.
    zone_note: Option<String>,
    columns: Mutex<foldhash::HashMap<String, History>>,
    /// A year after the clock was last read. That is read again only when a time passes this.
    future: AtomicI64,
    warned_of_range: Once,
    warned_of_repeated_hour: Once,
}

impl Default for TimeReader {
    fn default() -> Self {
        Self::new(&InputOptions::default(), None)
    }
}

impl TimeReader {
    pub(crate) fn new(options: &InputOptions, zone_note: Option<String>) -> Self {
        Self {
            date_order: options.read.date_order,
            zone: options.zone.clone(),
            unit: options.time_unit,
            format: options.time_format.clone(),
            zone_note,
            columns: Mutex::default(),
            future: 0.into(),
            warned_of_range: Once::new(),
            warned_of_repeated_hour: Once::new(),
        }
    }

    pub(crate) fn has_format(&self) -> bool {
        self.format.is_some()
    }

    /// Whether `text` fits `--time-format`.
    pub(crate) fn fits_format(&self, text: &str) -> bool {
        self.format.as_ref().is_some_and(|format| from_format(text, format).is_ok())
    }

    /// `usual_zone` is for a time that has none from anywhere else.
    pub(crate) fn read(
        &self,
        written: Written<'_>,
        position: &Position<'_>,
        usual_zone: Option<&Zone>,
    ) -> Result<Time, String> {
        let spelt = match (written, &self.format) {
            // Another file of the same command may spell its times in the standard way.
            (Written::Text(text), Some(format)) => from_format(text, format)
                .or_else(|error| text.parse().map(Spelt::Instant).map_err(|_| error))?,
            (Written::Text(text), None) => from_text(text, self.date_order)?,
            (Written::Number(number), _) => self.read_number(number, position.column)?,
        };
        let time = Time::of(match spelt {
            Spelt::Instant(instant) => instant,
            Spelt::Civil(civil) => self.with_history(position.column, |history| {
                let zone = self.zone_of(history, usual_zone)?;
                self.place(civil, &zone, history, position)
            })?,
        });
        self.warn_if_implausible(time, position);
        Ok(time)
    }

    fn with_history<T>(&self, column: &str, visit: impl FnOnce(&mut History) -> T) -> T {
        let mut columns = self.columns.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(history) = columns.get_mut(column) {
            return visit(history);
        }
        visit(columns.entry(column.to_owned()).or_insert(History {
            stated: stated_zone(column),
            starts_with_a_day_number: None,
            first: None,
            latest: None,
            repeated_hours: HashMap::new(),
        }))
    }

    /// Seconds since some start pass through the day numbers too, so only the first number counts.
    fn read_number(&self, number: f64, column: &str) -> Result<Spelt, String> {
        let in_doubt = self.unit.is_none()
            && number < DAY_NUMBERS.end
            && self.with_history(column, |history| {
                *history.starts_with_a_day_number.get_or_insert(DAY_NUMBERS.contains(&number))
            });
        if in_doubt {
            return Err(format!(
                "{number} may be a spreadsheet's day number, or a Unix time in 1970. Pass \
                 --time-unit days or --time-unit s"
            ));
        }
        from_number(number, self.unit)
    }

    /// The column's own word on its zone comes before `--zone`, which may be meant for another file.
    fn zone_of(&self, history: &History, usual: Option<&Zone>) -> Result<TimeZone, String> {
        let advice = "Pass --zone, such as Europe/Berlin, -05:00 or UTC";
        match (&history.stated, &self.zone, &self.zone_note) {
            (Some(Stated::Exactly(zone)), ..) => Ok(zone.clone()),
            (_, Some(zone), _) => Ok(zone.rules.clone()),
            (Some(Stated::Vaguely), ..) => {
                Err(format!("the column's name speaks of a zone. {advice}"))
            }
            (.., Some(note)) => {
                Err(format!("the header speaks of a zone, in {}. {advice}", quote(note)))
            }
            _ => Ok(usual.map_or(TimeZone::UTC, |zone| zone.rules.clone())),
        }
    }

    fn place(
        &self,
        civil: civil::DateTime,
        zone: &TimeZone,
        history: &mut History,
        position: &Position<'_>,
    ) -> Result<Timestamp, String> {
        let candidates = zone.to_ambiguous_timestamp(civil);
        let outside = |error: jiff::Error| error.to_string();
        let instant = match candidates.offset() {
            AmbiguousOffset::Unambiguous { .. } => candidates.unambiguous().map_err(outside)?,
            AmbiguousOffset::Gap { .. } => {
                return Err(format!(
                    "the zone's clocks skipped {civil} for summer time. If the logger keeps one \
                     offset all year, pass that as --zone, such as +01:00"
                ));
            }
            AmbiguousOffset::Fold { .. } => {
                self.warned_of_repeated_hour.call_once(|| {
                    tracing::warn!(
                        "{}: the zone's clocks showed {civil} twice, as summer time ended. Such \
                         times are placed by the order of the rows (said once)",
                        position.place
                    );
                });
                let both =
                    [candidates.earlier().map_err(outside)?, candidates.later().map_err(outside)?];
                let by_order = history.next_of(both);
                *history.repeated_hours.entry(position.row).or_insert(by_order)
            }
        };
        history.first.get_or_insert(instant);
        history.latest = Some(instant);
        Ok(instant)
    }

    fn warn_if_implausible(&self, time: Time, position: &Position<'_>) {
        if time.millis() > self.future.load(Relaxed) {
            self.future.store(Time::now().millis() + MILLIS_A_YEAR, Relaxed);
        }
        let is_early = time.millis() < EARLIEST_PLAUSIBLE;
        let counts_from_a_start = is_early && self.unit.is_some_and(|unit| unit != TimeUnit::Days);
        if (is_early || time.millis() > self.future.load(Relaxed)) && !counts_from_a_start {
            self.warned_of_range.call_once(|| {
                tracing::warn!(
                    "{}, column {}: this is read as {time}, which is implausible. Check the clock, \
                     or pass --time-unit or --time-format (said once a file)",
                    position.place,
                    quote(position.column)
                );
            });
        }
    }
}

impl History {
    /// Of two instants with one wall-clock reading, the one that goes on in the file's direction.
    fn next_of(&self, [earlier, later]: [Timestamp; 2]) -> Timestamp {
        let (Some(first), Some(latest)) = (self.first, self.latest) else { return earlier };
        // A row far from the one before it starts another key's log.
        let follows_on = latest.duration_since(earlier).abs() < SignedDuration::from_hours(3);
        let newest_first = first.duration_since(latest) > JITTER || first > later;
        let takes_later = match newest_first {
            true => !follows_on || later.duration_since(latest) <= JITTER,
            false => follows_on && latest.duration_since(earlier) > JITTER,
        };
        if takes_later { later } else { earlier }
    }
}
