//! Parses the options that say which tags a writer creates, what they are called and how long they stay.
//! `write::maintenance` applies them.

use std::time::Duration;

use chrono::{DateTime, NaiveDateTime, TimeDelta};

use crate::error::{Result, bail};
use crate::paimon::options::{Options, keys};
use crate::paimon::table_location::check_name;
use crate::paimon::wall_clock::WallClock;

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// A bound that keeps every sum of a time and a few periods in range.
const MAX_PERIOD: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Debug)]
pub(crate) struct TagConfig {
    pub creation: TagCreation,
    pub max_tags: Option<usize>,
    /// How long an automatic tag stays.
    pub time_retained: Option<Duration>,
    /// Whether a writer deletes the tags whose time is up.
    pub expires_by_time: bool,
    pub creates_success_file: bool,
}

#[derive(Debug)]
pub(crate) enum TagCreation {
    None,
    /// A tag for each period that ends.
    Periodic(TagPeriods),
    /// A tag at the end of each job. Without a name it is called after the day on the clock, or else on the session's.
    Batch {
        name: Option<String>,
        clock: Option<WallClock>,
    },
}

/// What tells that a period has ended.
#[derive(Debug, Clone, Copy)]
pub(crate) enum TagTime {
    /// A snapshot's commit time on this clock, or else on the session's.
    Process(Option<WallClock>),
    Watermark(WallClock),
}

#[derive(Debug)]
pub(crate) struct TagPeriods {
    pub time: TagTime,
    pub length: TimeDelta,
    /// How long after a period's end its tag is due.
    pub delay: TimeDelta,
    /// Whether periods without a commit get their tags too, one with each later snapshot.
    pub completes_gaps: bool,
    /// The `strftime` format that turns a period's start into the name of its tag.
    name_format: &'static str,
}

#[derive(Clone, Copy)]
enum Mode {
    None,
    ProcessTime,
    Watermark,
    Batch,
}

impl TagConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        let modes = [
            ("none", Mode::None),
            ("process-time", Mode::ProcessTime),
            ("watermark", Mode::Watermark),
            ("batch", Mode::Batch),
        ];
        let clock = |key: &str, zone: &str| {
            WallClock::in_zone(zone)
                .ok_or_else(|| options.invalid(key, "a time zone such as 'Asia/Shanghai' or 'GMT-08:00'"))
        };
        let process_clock =
            || options.text(&keys::PROCESS_TIME_ZONE).map(|zone| clock(keys::PROCESS_TIME_ZONE.key, zone)).transpose();
        let creation = match options.choice(&keys::TAG_AUTOMATIC_CREATION, &modes)? {
            Mode::None => TagCreation::None,
            Mode::ProcessTime => TagCreation::Periodic(TagPeriods::parse(options, TagTime::Process(process_clock()?))?),
            Mode::Watermark => {
                let clock = clock(keys::WATERMARK_TIME_ZONE.key, options.text_or_default(&keys::WATERMARK_TIME_ZONE))?;
                TagCreation::Periodic(TagPeriods::parse(options, TagTime::Watermark(clock))?)
            }
            Mode::Batch => {
                let name = options.text(&keys::TAG_BATCH_NAME);
                if name.is_some_and(|name| check_name("tag", name).is_err()) {
                    return Err(options.invalid(keys::TAG_BATCH_NAME.key, "a tag's name, which has no slash"));
                }
                TagCreation::Batch { name: name.map(str::to_owned), clock: process_clock()? }
            }
        };
        Ok(Self {
            creation,
            max_tags: options.optional(&keys::TAGS_RETAINED_MAX)?,
            time_retained: options.optional(&keys::TAG_DEFAULT_TIME_RETAINED)?,
            expires_by_time: options.value(&keys::TAG_TIME_EXPIRE_ENABLED)?,
            creates_success_file: options.value(&keys::TAG_CREATE_SUCCESS_FILE)?,
        })
    }
}

impl TagPeriods {
    fn parse(options: &Options, time: TagTime) -> Result<Self> {
        let (length, name_format) = match options.optional(&keys::TAG_CREATION_PERIOD_DURATION)? {
            Some(length) => (length, "%Y%m%d%H%M"),
            None => named_period(options)?,
        };
        if !(Duration::from_millis(1)..MAX_PERIOD).contains(&length) {
            return Err(options.invalid(keys::TAG_CREATION_PERIOD_DURATION.key, "a duration such as '30 min'"));
        }
        let delay: Duration = options.value(&keys::TAG_CREATION_DELAY)?;
        if delay >= length {
            bail!(Invalid, "option 'tag.creation-delay' must be shorter than the period of the tags");
        }
        Ok(Self {
            time,
            length: TimeDelta::milliseconds(length.as_millis() as i64),
            delay: TimeDelta::milliseconds(delay.as_millis() as i64),
            completes_gaps: options.value(&keys::TAG_AUTOMATIC_COMPLETION)?,
            name_format,
        })
    }

    /// Returns the start of the last period that has ended by this time. Periods are counted from 1970.
    pub(crate) fn last_ended(&self, time: NaiveDateTime) -> NaiveDateTime {
        let elapsed = time.signed_duration_since(DateTime::UNIX_EPOCH.naive_utc());
        let into_period = TimeDelta::milliseconds(elapsed.num_milliseconds() % self.length.num_milliseconds());
        time - into_period - self.length
    }

    pub(crate) fn name_of(&self, start: NaiveDateTime) -> String {
        start.format(self.name_format).to_string()
    }

    /// Returns the start of the period that a tag is named after. Any tag with such a name counts as automatic.
    pub(crate) fn start_of(&self, name: &str) -> Option<NaiveDateTime> {
        // Java reads a daily tag's name only up to a space, so that hourly tags from before still count.
        let name = if self.name_format.contains("%H") { name } else { name.split(' ').next()? };
        let digits: String = name.chars().filter(char::is_ascii_digit).collect();
        let start = NaiveDateTime::parse_from_str(&format!("{digits:0<12}"), "%Y%m%d%H%M").ok()?;
        (self.name_of(start) == name).then_some(start)
    }
}

/// Returns the length of `tag.creation-period`, and the format of its names.
fn named_period(options: &Options) -> Result<(Duration, &'static str)> {
    let formats = [
        ("with_dashes", ("%Y-%m-%d", "%Y-%m-%d %H")),
        ("without_dashes", ("%Y%m%d", "%Y%m%d %H")),
        ("without_dashes_and_spaces", ("%Y%m%d", "%Y%m%d%H")),
    ];
    let (day_format, hour_format) = options.choice(&keys::TAG_PERIOD_FORMATTER, &formats)?;
    // Java has only one format for two hours.
    let periods =
        [("daily", (DAY, day_format)), ("hourly", (HOUR, hour_format)), ("two-hours", (2 * HOUR, "%Y-%m-%d %H"))];
    options.choice(&keys::TAG_CREATION_PERIOD, &periods)
}
