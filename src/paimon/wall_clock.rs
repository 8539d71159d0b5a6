//! Gives the date and time that a clock in some time zone shows. Java compares partitions and names tags by such times,
//! and `write::maintenance` does the same.

use chrono::{DateTime, Local, NaiveDateTime, TimeDelta, TimeZone, Utc};
use datafusion::arrow::array::timezone::Tz;

#[derive(Debug, Clone, Copy)]
pub(crate) enum WallClock {
    /// In the time zone of this process, which is what Java goes by.
    Local,
    Zoned(Tz),
}

impl WallClock {
    /// Takes a region such as `Asia/Shanghai`, or an offset as Java writes it: `+08:00`, `GMT+8` or `UTC-03:30`.
    pub(crate) fn in_zone(zone: &str) -> Option<Self> {
        let offset = ["GMT", "UTC", "UT"].iter().find_map(|prefix| zone.strip_prefix(prefix)).unwrap_or(zone);
        let zone = match offset.as_bytes() {
            [] | [b'Z'] => "UTC".to_owned(),
            [b'+' | b'-', _] => format!("{}0{}", &offset[..1], &offset[1..]),
            [b'+' | b'-', ..] => offset.to_owned(),
            _ => zone.to_owned(),
        };
        zone.parse().ok().map(Self::Zoned)
    }

    pub(crate) fn at(self, instant: DateTime<Utc>) -> NaiveDateTime {
        match self {
            Self::Local => instant.with_timezone(&Local).naive_local(),
            Self::Zoned(zone) => instant.with_timezone(&zone).naive_local(),
        }
    }

    /// Takes milliseconds since 1970. Returns `None` for a number that is no real time, such as a final watermark.
    pub(crate) fn at_millis(self, millis: i64) -> Option<NaiveDateTime> {
        let instant = DateTime::from_timestamp_millis(millis)?;
        let is_real = instant.signed_duration_since(DateTime::UNIX_EPOCH).abs() < TimeDelta::days(8000 * 365);
        is_real.then(|| self.at(instant))
    }

    pub(crate) fn now(self) -> NaiveDateTime {
        self.at(Utc::now())
    }
}

/// Returns whether more than `age` lies between the two times. No duration is too long for it.
pub(crate) fn is_older_than(time: NaiveDateTime, age: std::time::Duration, now: NaiveDateTime) -> bool {
    now.signed_duration_since(time).to_std().is_ok_and(|elapsed| elapsed > age)
}

/// Returns the instant at which the local clock shows this time, in milliseconds since 1970.
pub(crate) fn local_to_epoch_millis(time: NaiveDateTime) -> i64 {
    // As in Java, a repeated time is the earlier one, and a skipped one has the offset from before the change.
    let offset = Local.offset_from_local_datetime(&time).earliest().unwrap_or_else(|| {
        Local.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1)).unwrap_or(time))
    });
    time.and_utc().timestamp_millis() - 1000 * i64::from(offset.local_minus_utc())
}
