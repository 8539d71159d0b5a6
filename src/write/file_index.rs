//! Builds the file indexes of each new data file, and stores them in its manifest entry or beside it. `data_files` calls
//! it with every row that it writes.

use datafusion::arrow::array::RecordBatch;

use crate::error::Result;
use crate::paimon::config::FileIndexConfig;
use crate::paimon::file_index::{FileIndexBuilder, SUFFIX, index_file};
use crate::paimon::manifest::ManifestEntry;
use crate::storage::{Location, StagedFiles};

/// The indexes of the data file that is open.
#[derive(Default)]
pub(super) struct FileIndexWriter(Option<FileIndexBuilder>);

impl FileIndexWriter {
    pub(super) fn write(&mut self, rows: &RecordBatch, config: &FileIndexConfig) -> Result<()> {
        if config.indexes.is_empty() {
            return Ok(());
        }
        self.0.get_or_insert_with(|| FileIndexBuilder::new(config)).add(rows)
    }

    /// Gives the entry of a finished data file the indexes of the rows since the last call.
    pub(super) async fn end_file(
        &mut self,
        entry: &mut ManifestEntry,
        data_file: &Location,
        config: &FileIndexConfig,
        staged: &StagedFiles,
    ) -> Result<()> {
        let Some(builder) = self.0.take() else { return Ok(()) };
        let bytes = builder.finish()?;
        if bytes.len() <= config.max_embedded_bytes {
            entry.embedded_index = Some(bytes.into());
            return Ok(());
        }
        entry.extra_files.push(format!("{}{SUFFIX}", entry.file_name));
        if let Some(file) = index_file(entry, data_file)? {
            staged.add([file.clone()]);
            file.write(bytes).await?;
        }
        Ok(())
    }
}
