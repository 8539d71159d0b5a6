//! Spills the rows of many small buckets to disk for `fanout_writer`, so that each still ends up as one file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::execution::SpillFile;
use parking_lot::Mutex;

use super::context::WriteContext;
use crate::error::{Error, Result, error};
use crate::files::compact_string_views;
use crate::tasks::blocking;

/// A temporary file in DataFusion's spill folder, which deletes itself.
pub(super) struct Spill {
    file: Mutex<File>,
    limit: u64,
    _owner: Arc<dyn SpillFile>,
}

/// Where some batches lie in a spill file.
pub(super) struct Segment {
    offset: u64,
    length: usize,
}

fn spill_error(cause: std::io::Error) -> Error {
    error!(Storage, source: cause, "cannot spill rows to the temporary folder: {cause}")
}

impl Spill {
    /// Returns `None` when the session has no local folder to spill to.
    pub(super) async fn create(context: &WriteContext) -> Result<Option<Arc<Self>>> {
        let disks = Arc::clone(&context.runtime.disk_manager);
        let create = move || {
            if !disks.tmp_files_enabled() {
                return Ok(None);
            }
            let owner = disks.create_tmp_file("writing Paimon files")?;
            let Some(path) = owner.path() else { return Ok(None) };
            let file = File::options().read(true).write(true).open(path).map_err(spill_error)?;
            Ok(Some(Arc::new(Self { file: Mutex::new(file), limit: disks.max_temp_directory_size(), _owner: owner })))
        };
        blocking(create).await?
    }

    pub(super) async fn write(self: &Arc<Self>, batch: &RecordBatch) -> Result<Segment> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&compact_string_views(batch)?)?;
        let bytes = zstd::bulk::compress(&writer.into_inner()?, -1).map_err(spill_error)?;
        let spill = Arc::clone(self);
        let write = move || {
            let mut file = spill.file.lock();
            let offset = file.seek(SeekFrom::End(0))?;
            if offset + bytes.len() as u64 > spill.limit {
                return Err(std::io::Error::other("the disk limit is reached; raise it"));
            }
            file.write_all(&bytes).map(|()| Segment { offset, length: bytes.len() })
        };
        blocking(write).await?.map_err(spill_error)
    }

    pub(super) async fn read(self: &Arc<Self>, segments: Vec<Segment>) -> Result<Vec<RecordBatch>> {
        let spill = Arc::clone(self);
        let read = move || {
            let mut batches = Vec::new();
            for segment in segments {
                let mut bytes = vec![0; segment.length];
                let mut file = spill.file.lock();
                file.seek(SeekFrom::Start(segment.offset))
                    .and_then(|_| file.read_exact(&mut bytes))
                    .map_err(spill_error)?;
                drop(file);
                for batch in StreamReader::try_new(zstd::Decoder::with_buffer(&bytes[..]).map_err(spill_error)?, None)?
                {
                    batches.push(batch?);
                }
            }
            Ok(batches)
        };
        blocking(read).await?
    }
}
