//! Reads and writes the two keys that a tag has beyond its snapshot's: when it was made, and how long it is retained.
//! Tag expiry and the `$tags` table use them.

use std::time::Duration;

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use serde_json::json;

use super::snapshot::Snapshot;

const CREATE_TIME: &str = "tagCreateTime";
const TIME_RETAINED: &str = "tagTimeRetained";

impl Snapshot {
    /// Returns a tag of this snapshot. As in Java, only a tag that expires records when it was made.
    pub(crate) fn to_tag(&self, time_retained: Option<Duration>, now: NaiveDateTime) -> Self {
        let mut tag = self.untagged();
        if let Some(duration) = time_retained {
            let parts =
                json!([now.year(), now.month(), now.day(), now.hour(), now.minute(), now.second(), now.nanosecond()]);
            tag.other.insert(CREATE_TIME.to_owned(), parts);
            tag.other.insert(TIME_RETAINED.to_owned(), json!(duration.as_secs_f64()));
        }
        tag
    }

    /// Returns what the clock of the tag's writer showed. Its time zone is not recorded.
    pub(crate) fn tag_create_time(&self) -> Option<NaiveDateTime> {
        // Java writes `[year, month, day, hour, minute, second, nanosecond]`, without trailing zeros.
        let parts = self.other.get(CREATE_TIME)?;
        let part = |index: usize| parts[index].as_u64().unwrap_or_default() as u32;
        NaiveDate::from_ymd_opt(part(0) as i32, part(1), part(2))?.and_hms_nano_opt(part(3), part(4), part(5), part(6))
    }

    pub(crate) fn tag_time_retained(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.other.get(TIME_RETAINED)?.as_f64()?).ok()
    }
}
