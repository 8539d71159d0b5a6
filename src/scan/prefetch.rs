//! Fetches a remote file's next row group while the current one is decoded. `open` wraps its `FileReader` in a
//! [`Prefetcher`] when the file is not local and the scan has no limit.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::FileRange;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

use crate::error::Result;
use crate::files::{FileReader, Footer};
use crate::storage::Location;
use crate::tasks::spawn;

type Ranges = Vec<Range<u64>>;

pub(super) struct Prefetcher {
    reader: FileReader,
    location: Location,
    footer: Arc<Footer>,
    /// Row groups that start outside it belong to another partition of the scan.
    range: Option<FileRange>,
    pending: Option<(Ranges, BoxFuture<'static, Result<Vec<Bytes>>>)>,
    /// Where row groups are pruned or reordered, guessing only wastes requests.
    guessed_wrong: bool,
}

fn byte_range_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = chunk.byte_range();
    start..start + length
}

impl Prefetcher {
    pub(super) fn new(reader: FileReader, location: Location, footer: Arc<Footer>, range: Option<FileRange>) -> Self {
        Self { reader, location, footer, range, pending: None, guessed_wrong: false }
    }

    /// Returns the same columns of the next row group, if these ranges are whole column chunks of one.
    fn next_row_group_ranges(&self, ranges: &Ranges) -> Option<Ranges> {
        let groups = self.footer.metadata.row_groups();
        let first = ranges.first()?;
        let current =
            groups.iter().position(|group| group.columns().iter().any(|chunk| byte_range_of(chunk) == *first))?;
        let next = groups.get(current + 1)?.columns();
        let start = byte_range_of(next.first()?).start as i64;
        let pairs = groups[current].columns().iter().zip(next);
        let following: Ranges = pairs
            .filter(|(chunk, _)| ranges.contains(&byte_range_of(chunk)))
            .map(|(_, next)| byte_range_of(next))
            .collect();
        (following.len() == ranges.len() && self.range.as_ref().is_none_or(|range| range.contains(start)))
            .then_some(following)
    }
}

impl AsyncFileReader for Prefetcher {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.reader.get_bytes(range)
    }

    fn get_byte_ranges(&mut self, ranges: Ranges) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let pending = self.pending.take();
        self.guessed_wrong |= pending.as_ref().is_some_and(|(guessed, _)| *guessed != ranges);
        if !self.guessed_wrong
            && let Some(next) = self.next_row_group_ranges(&ranges)
        {
            let location = self.location.clone();
            self.pending = Some((next.clone(), spawn(async move { location.read_ranges(&next).await }).boxed()));
        }
        async move {
            if let Some((_, fetch)) = pending.filter(|(guessed, _)| *guessed == ranges)
                && let Ok(parts) = fetch.await
            {
                return self.reader.count_and_verify(&ranges, &parts).map(|()| parts);
            }
            self.reader.get_byte_ranges(ranges).await
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.reader.get_metadata(options)
    }
}
