//! Sends a file to its store while it is being written: in one request if it stays small, and else in parts.

use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use crate::error::Result;
use crate::storage::Location;

/// A file below this size is written in one request.
const PART_BYTES: usize = 8 << 20;

pub(super) struct Upload {
    pub location: Location,
    parts: Option<BufWriter>,
    /// The number of bytes that have left memory.
    pub sent: usize,
}

impl Upload {
    pub(super) fn new(location: Location) -> Self {
        Self { location, parts: None, sent: 0 }
    }

    /// Sends the next bytes of the file and empties the buffer, if they are enough for a part.
    pub(super) async fn send_if_full(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        if buffer.len() < PART_BYTES {
            return Ok(());
        }
        self.sent += buffer.len();
        let parts = match &mut self.parts {
            Some(parts) => parts,
            None => self.parts.insert(self.location.start_upload().await?),
        };
        parts.put(std::mem::take(buffer).into()).await.map_err(|cause| self.location.failure("write", cause))
    }

    /// Sends the last bytes, makes the file durable, and returns its size.
    pub(super) async fn finish(&mut self, tail: Vec<u8>) -> Result<u64> {
        let size = (self.sent + tail.len()) as u64;
        if let Some(mut parts) = self.parts.take() {
            parts.put(tail.into()).await.map_err(|cause| self.location.failure("write", cause))?;
            parts.shutdown().await.map_err(|cause| self.location.failure("write", cause))?;
            self.location.sync().await?;
        } else {
            self.location.write(tail).await?;
        }
        Ok(size)
    }
}
