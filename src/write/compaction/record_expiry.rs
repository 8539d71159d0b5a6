//! Finds the records that `record-level.expire-time` has a compaction drop. `schedule` asks which files hold any, and
//! `keyed` asks for their positions.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int8Type;
use futures::TryStreamExt;
use roaring::RoaringBitmap;

use crate::error::Result;
use crate::files::DataFile;
use crate::merge::Merge;
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::config::RecordExpiry;
use crate::paimon::datum::Datum;
use crate::paimon::manifest_io::Entries;
use crate::paimon::schema::row_kind::is_retraction;
use crate::paimon::schema::value_kind_field;
use crate::paimon::types::Kind;
use crate::view::TableState;

/// From here on, Java takes a `BIGINT` for milliseconds instead of seconds.
const MIN_MILLIS: i128 = 1_000_000_000_000;

impl RecordExpiry {
    /// Returns a test of whether a value of the time field has expired by now. NULL never does.
    fn expiry_test(&self) -> impl Fn(&Datum) -> bool {
        let oldest_kept = i128::from(chrono::Utc::now().timestamp()) - i128::from(self.expire_time.as_secs());
        let seconds = |value: i128| match self.time_field.kind() {
            Kind::Timestamp(_) | Kind::TimestampLtz(_) => value / 1_000_000_000,
            _ if value >= MIN_MILLIS => value / 1000,
            _ => value,
        };
        move |time| time.integer().is_some_and(|value| seconds(value) < oldest_kept)
    }

    /// Returns whether the statistics of one of the files show an expired record.
    pub(super) async fn is_due(&self, state: &TableState, files: &Entries) -> Result<bool> {
        let has_expired = self.expiry_test();
        for file in files {
            if has_expired(&file.bounds(&*state.schemas.get(file.schema_id).await?, &self.time_field).min) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the positions of the file's expired records.
    pub(super) async fn expired_rows(&self, merge: &Merge, file: &DataFile) -> Result<RoaringBitmap> {
        let has_expired = self.expiry_test();
        // Without its delete record, a row would come back. A retraction from a total goes with what it retracts.
        let keeps_retractions = merge.rules.engine.picks_a_stored_row();
        let columns = arrow_schema([&self.time_field, &value_kind_field()]);
        let mut batches = merge.context.read(file, columns, file.all_rows()).await?;
        let mut expired = RoaringBitmap::new();
        let mut position = 0;
        while let Some(batch) = batches.try_next().await? {
            for (row, kind) in batch.column(1).as_primitive::<Int8Type>().values().iter().enumerate() {
                let is_kept = keeps_retractions && is_retraction(*kind);
                if !is_kept && has_expired(&Datum::from_array(batch.column(0), row)?) {
                    expired.insert(position);
                }
                position += 1;
            }
        }
        Ok(expired)
    }
}
