//! Compares two streams of rows, however they are cut into batches. `write` uses it to check that two ways of reading
//! the same data give the same rows.

use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;

use super::batches::BatchStream;
use crate::error::Result;

/// Returns whether both have the same rows in the same order, in their first `columns` columns.
pub(crate) async fn have_same_rows(left: BatchStream, right: BatchStream, columns: usize) -> Result<bool> {
    let mut left = Cursor { rest: left, batch: None };
    let mut right = Cursor { rest: right, batch: None };
    loop {
        let left_batch = left.peek().await?;
        let right_batch = right.peek().await?;
        let Some((left_batch, right_batch)) = left_batch.zip(right_batch) else {
            return Ok(left.batch.is_none() && right.batch.is_none());
        };
        let rows = left_batch.num_rows().min(right_batch.num_rows());
        if left_batch.slice(0, rows).columns()[..columns] != right_batch.slice(0, rows).columns()[..columns] {
            return Ok(false);
        }
        left.batch = Some(left_batch.slice(rows, left_batch.num_rows() - rows));
        right.batch = Some(right_batch.slice(rows, right_batch.num_rows() - rows));
    }
}

struct Cursor {
    rest: BatchStream,
    batch: Option<RecordBatch>,
}

impl Cursor {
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
