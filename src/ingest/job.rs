//! How far a named job has come.
//!
//! Its commits carry the job as their user, and a mark of the input as their identifier, so progress
//! and data are one atomic change. A file keeps the mark for when that snapshot has expired.

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::{Deserialize, Serialize};

use super::chunk::Chunk;
use crate::error::Result;
use crate::paimon::table::Table;
use crate::storage::Location;
use crate::write::CommitId;

const CHECKSUM_BITS: u32 = 22;

/// How many records have been read, above a checksum of them that tells one input from another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Mark(i64);

impl Mark {
    pub(super) fn count(self) -> u64 {
        (self.0 >> CHECKSUM_BITS) as u64
    }
}

pub(super) struct Marker {
    count: i64,
    checksum: Option<crc32fast::Hasher>,
}

impl Marker {
    pub(super) fn new(has_job: bool) -> Self {
        Self { count: 0, checksum: has_job.then(crc32fast::Hasher::new) }
    }

    fn next(&mut self) -> Mark {
        self.count += 1;
        let checksum = self.checksum.clone().map_or(0, crc32fast::Hasher::finalize);
        Mark(self.count << CHECKSUM_BITS | i64::from(checksum >> (32 - CHECKSUM_BITS)))
    }

    pub(super) fn mark_text(&mut self, chunk: &mut Chunk, bytes: &[u8]) {
        for record in &mut chunk.records {
            self.checksum.iter_mut().for_each(|checksum| checksum.update(&bytes[record.raw.clone()]));
            record.mark = self.next();
        }
    }

    pub(super) fn mark_rows(&mut self, chunk: &mut Chunk) {
        let (options, mut text) = (FormatOptions::new(), String::new());
        let columns = chunk.batch.iter().flat_map(|batch| batch.columns()).filter(|_| self.checksum.is_some());
        let columns: Vec<_> = columns.filter_map(|column| ArrayFormatter::try_new(column, &options).ok()).collect();
        for (row, record) in chunk.records.iter_mut().enumerate() {
            text.clear();
            columns.iter().for_each(|column| drop(column.value(row).write(&mut text)));
            self.checksum.iter_mut().for_each(|checksum| checksum.update(text.as_bytes()));
            record.mark = self.next();
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    mark: Mark,
    snapshot: i64,
}

pub(super) struct Job<'a> {
    pub name: &'a str,
    pub table: &'a Table,
}

impl Job<'_> {
    pub(super) fn commit_id(&self, mark: Mark) -> CommitId {
        CommitId { user: format!("ingest:{}", self.name), identifier: mark.0 }
    }

    fn file(&self) -> Result<Location> {
        self.table.branch_root.child("ingest")?.child(&format!("job-{}", self.name))
    }

    /// The mark of its newest commit, and that commit's snapshot.
    async fn newest(&self) -> Result<Option<Saved>> {
        let (snapshots, user) = (self.table.snapshots().await?.all().await?, self.commit_id(Mark::default()).user);
        if let Some(own) = snapshots.iter().rfind(|snapshot| snapshot.commit_user == user) {
            return Ok(Some(Saved { mark: Mark(own.commit_identifier), snapshot: own.id }));
        }
        let file = self.file()?;
        let saved = file.read_if_exists().await?.map(|json| serde_json::from_slice::<Saved>(&json)).transpose();
        // A snapshot that is gone and is not older than those that stay was rolled back.
        Ok(saved
            .map_err(|cause| file.damaged(cause))?
            .filter(|saved| snapshots.first().is_some_and(|oldest| saved.snapshot < oldest.id)))
    }

    pub(super) async fn committed(&self) -> Result<Option<Mark>> {
        Ok(self.newest().await?.map(|saved| saved.mark))
    }

    /// Notes the newest commit in the file, and returns its mark.
    pub(super) async fn save(&self) -> Result<Option<Mark>> {
        let Some(saved) = self.newest().await? else { return Ok(None) };
        self.file()?.write(crate::paimon::to_json(&saved)?).await?;
        Ok(Some(saved.mark))
    }
}
