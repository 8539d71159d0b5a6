//! Compares two streams of rows, however they are cut into batches.

use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;

use super::BatchStream;
use crate::error::Result;

/// Returns whether both have the same rows in the same order, in their first `columns` columns.
pub(crate) async fn have_same_rows(left: BatchStream, right: BatchStream, columns: usize) -> Result<bool> {
    let mut sides = [Side { rest: left, batch: None }, Side { rest: right, batch: None }];
    loop {
        let [left, right] = &mut sides;
        let (Some(ours), Some(theirs)) = (left.peek().await?, right.peek().await?) else {
            return Ok(left.batch.is_none() && right.batch.is_none());
        };
        let rows = ours.num_rows().min(theirs.num_rows());
        if ours.slice(0, rows).columns()[..columns] != theirs.slice(0, rows).columns()[..columns] {
            return Ok(false);
        }
        left.batch = Some(ours.slice(rows, ours.num_rows() - rows));
        right.batch = Some(theirs.slice(rows, theirs.num_rows() - rows));
    }
}

struct Side {
    rest: BatchStream,
    batch: Option<RecordBatch>,
}

impl Side {
    /// Returns the next rows, or `None` at the end.
    async fn peek(&mut self) -> Result<Option<RecordBatch>> {
        while self.batch.as_ref().is_none_or(|batch| batch.num_rows() == 0) {
            self.batch = self.rest.try_next().await?;
            if self.batch.is_none() {
                break;
            }
        }
        Ok(self.batch.clone())
    }
}
