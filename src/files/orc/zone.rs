//! Gives a time zone's offsets as `java.util.TimeZone` does, which is how Java's ORC writer turned a wall-clock time into
//! the instant that it stored.

use chrono::{DateTime, Datelike, Local, NaiveDate, NaiveDateTime, Offset, TimeZone};
use datafusion::arrow::array::timezone::Tz;

use crate::error::{Result, error};

const START_OF_1900: i64 = -2_208_988_800;
/// Arrow's zones list their changes up to this year. Java goes on by the last rule.
const LAST_LISTED_YEAR: i32 = 2099;
/// January 15 and July 15 of 2037, one of which has a zone's standard time.
const MIDWINTERS: [i64; 2] = [2_115_590_400, 2_131_228_800];

/// Java's own short names, apart from those that the time zone database has too.
const SHORT_NAMES: &str = "ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires ART=Africa/Cairo \
    AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare CNT=America/St_Johns \
    CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris IET=America/Indiana/Indianapolis \
    IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia NET=Asia/Yerevan NST=Pacific/Auckland PLT=Asia/Karachi \
    PNT=America/Phoenix PRT=America/Puerto_Rico PST=America/Los_Angeles SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh";

#[derive(Debug, Clone, Copy)]
pub(super) enum Zone {
    Utc,
    Named(Tz),
    /// The zone of this process.
    Local,
}

impl Zone {
    /// Returns the zone that a stripe names. Where it names none, Java takes that of the reader's JVM.
    pub(super) fn of_stripe(name: &str) -> Result<Self> {
        match name {
            "" => return Ok(Self::Local),
            "UTC" | "Etc/UTC" | "GMT" => return Ok(Self::Utc),
            _ => {}
        }
        let long_name = SHORT_NAMES.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let offset = name.strip_prefix("GMT").filter(|offset| offset.contains(':'));
        long_name.or(offset).unwrap_or(name).parse().map(Self::Named).map_err(|_| {
            error!(Unsupported, "it was written in the unknown time zone {name:?}; rewrite the file with Java Paimon")
        })
    }

    /// Returns the seconds by which the zone's clocks are ahead of UTC, at this many seconds since 1970.
    pub(super) fn offset_at(self, seconds: i64) -> i64 {
        match self {
            Self::Utc => 0,
            // Java knows no earlier history, and takes today's standard time.
            _ if seconds < START_OF_1900 => self.offset_at(MIDWINTERS[0]).min(self.offset_at(MIDWINTERS[1])),
            Self::Named(zone) => zone.offset_from_utc_datetime(&listed_time(seconds)).fix().local_minus_utc().into(),
            Self::Local => Local.offset_from_utc_datetime(&listed_time(seconds)).local_minus_utc().into(),
        }
    }
}

/// Returns the time, or past the listed years the same day and weekday in one of the last of them.
fn listed_time(seconds: i64) -> NaiveDateTime {
    let time = DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc();
    if time.year() <= LAST_LISTED_YEAR {
        return time;
    }
    let is_alike = |day: &NaiveDate| day.weekday() == time.weekday() && day.leap_year() == time.date().leap_year();
    let mut days = (LAST_LISTED_YEAR - 28..=LAST_LISTED_YEAR).rev().filter_map(|year| time.date().with_year(year));
    days.find(is_alike).map_or(time, |day| day.and_time(time.time()))
}
