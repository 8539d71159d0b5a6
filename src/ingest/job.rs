//! Tracks how far a named job has come, so that a restart skips what is committed.
//!
//! The job is the commit user and the input position is the commit identifier, so progress and data are one atomic
//! change. A file keeps the position for when that snapshot has expired.

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::{Deserialize, Serialize};

use super::chunk::Chunk;
use super::options::IngestOptions;
use super::position::InputPosition;
use crate::error::Result;
use crate::paimon::table::Table;
use crate::storage::Location;
use crate::write::CommitId;

/// Gives each record its position as it is read. Only a job needs the checksum.
pub(super) struct PositionCounter {
    count: i64,
    checksum: Option<crc32fast::Hasher>,
}

impl PositionCounter {
    pub(super) fn new(options: &IngestOptions) -> Self {
        Self { count: 0, checksum: options.job.is_some().then(crc32fast::Hasher::new) }
    }

    fn next(&mut self) -> InputPosition {
        self.count += 1;
        let checksum = self.checksum.clone().map_or(0, crc32fast::Hasher::finalize);
        InputPosition::new(self.count, checksum)
    }

    pub(super) fn assign_to_text(&mut self, chunk: &mut Chunk, bytes: &[u8]) {
        for record in &mut chunk.records {
            if let Some(checksum) = &mut self.checksum {
                checksum.update(&bytes[record.raw.clone()]);
            }
            record.position = self.next();
        }
    }

    pub(super) fn assign_to_rows(&mut self, chunk: &mut Chunk) {
        let options = FormatOptions::new();
        let mut text = String::new();
        let columns: Vec<_> = match &chunk.batch {
            Some(batch) if self.checksum.is_some() => {
                batch.columns().iter().filter_map(|column| ArrayFormatter::try_new(column, &options).ok()).collect()
            }
            _ => Vec::new(),
        };
        for (row, record) in chunk.records.iter_mut().enumerate() {
            text.clear();
            for column in &columns {
                let _ = column.value(row).write(&mut text);
            }
            if let Some(checksum) = &mut self.checksum {
                checksum.update(text.as_bytes());
            }
            record.position = self.next();
        }
    }
}

/// The content of the job's file: its newest commit.
#[derive(Serialize, Deserialize)]
struct Saved {
    #[serde(rename = "mark")]
    position: InputPosition,
    snapshot: i64,
}

pub(super) struct Job<'a> {
    pub name: &'a str,
    pub table: &'a Table,
}

impl Job<'_> {
    pub(super) fn commit_id(&self, position: InputPosition) -> CommitId {
        CommitId { user: format!("ingest:{}", self.name), identifier: position.0 }
    }

    fn file(&self) -> Result<Location> {
        self.table.branch_root.child("ingest")?.child(&format!("job-{}", self.name))
    }

    /// Returns the position of the job's newest commit, and that commit's snapshot.
    async fn newest(&self) -> Result<Option<Saved>> {
        let snapshots = self.table.snapshots().await?.all().await?;
        let user = self.commit_id(InputPosition::default()).user;
        if let Some(own) = snapshots.iter().rfind(|snapshot| snapshot.commit_user == user) {
            return Ok(Some(Saved { position: InputPosition(own.commit_identifier), snapshot: own.id }));
        }
        let file = self.file()?;
        let saved = file.read_if_exists().await?.map(|json| serde_json::from_slice::<Saved>(&json)).transpose();
        // A snapshot that is gone and is not older than those that stay was rolled back.
        Ok(saved
            .map_err(|cause| file.damaged(cause))?
            .filter(|saved| snapshots.first().is_some_and(|oldest| saved.snapshot < oldest.id)))
    }

    /// Returns the position through which the job has committed to the table.
    pub(super) async fn committed(&self) -> Result<Option<InputPosition>> {
        Ok(self.newest().await?.map(|saved| saved.position))
    }

    /// Writes the newest commit to the job's file, and returns its position.
    pub(super) async fn save(&self) -> Result<Option<InputPosition>> {
        let Some(saved) = self.newest().await? else { return Ok(None) };
        self.file()?.write(crate::paimon::to_json(&saved)?).await?;
        Ok(Some(saved.position))
    }
}
