//! Lets other processes write the files of an insert. `cluster` implements it, and `commit_builder` calls it.
//! Only what they report is committed, so a repeated task adds nothing.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use super::context::WriteMode;
use super::data_files::FileFactory;
use super::fanout_writer::Written;
use crate::error::{Result, bail};
use crate::paimon::file_index::index_file;
use crate::tasks::concurrently;
use crate::view::TableState;

/// What every writer of one insert is told.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
pub(crate) struct Assignment {
    pub state: TableState,
    /// Whether every partition that gets a row starts empty.
    pub replaces: bool,
}

/// Runs the writers. It is an extension of the session's configuration.
pub(crate) trait Delegate: Debug + Send + Sync {
    /// Returns `None` when the rows of this plan have to be written here.
    fn writers(&self, rows: &Arc<dyn ExecutionPlan>, task: &Arc<TaskContext>) -> Option<Writers>;
}

/// Gives the files that were written, and the number of input rows.
pub(crate) type Writers = Box<dyn FnOnce(Assignment) -> BoxFuture<'static, Result<(Written, u64)>> + Send>;

impl Assignment {
    pub(super) fn mode(&self) -> WriteMode {
        if self.replaces { WriteMode::Overwrite } else { WriteMode::Append }
    }

    /// Writes one part of the input. The files stay, for the process that commits.
    #[cfg(feature = "cluster")]
    pub(crate) async fn write(
        &self,
        mut input: crate::files::BatchStream,
        context: &super::WriteContext,
    ) -> Result<(Written, u64)> {
        let factory = FileFactory::new(&self.state, context)?;
        let record_builder = super::rows::RecordBuilder::new(&self.state.schema)?;
        let routing = super::routing::Routing::of_new_rows(&self.state.schema)?;
        let mut writer = super::fanout_writer::FanoutWriter::new(&self.state, &factory, self.mode(), routing).await?;
        let mut rows = 0;
        while let Some(batch) = futures::TryStreamExt::try_next(&mut input).await? {
            rows += batch.num_rows() as u64;
            writer.write(record_builder.build(&batch, None)?, crate::merge::Intent::Merge).await?;
        }
        let written = writer.finish().await?;
        factory.staged.release();
        Ok((written, rows))
    }
}

/// Makes the files the factory's own, and checks that they are where readers will look.
pub(super) async fn adopt(written: &Written, factory: &FileFactory) -> Result<()> {
    let data =
        written.files.iter().chain(&written.changelog).map(|entry| Ok((factory.location(entry)?, entry.file_size)));
    let index = written.index.added.iter().map(|entry| Ok((factory.paths.index_file(entry)?, entry.file_size)));
    let files = data.chain(index).collect::<Result<Vec<_>>>()?;
    factory.staged.add(files.iter().map(|(file, _)| file.clone()));
    for entry in &written.files {
        factory.staged.add(index_file(entry, &factory.location(entry)?)?);
    }
    let indexed: HashSet<(&Bytes, i32)> =
        written.index.added.iter().map(|entry| (&entry.partition, entry.bucket)).collect();
    if indexed.len() < written.index.added.len() {
        bail!(
            Engine,
            "two executors assigned keys to one bucket; nothing was committed, so run it without the cluster"
        );
    }
    let check = files.iter().map(|(file, size)| async move {
        if file.head().await?.is_none_or(|found| found.size != *size as u64) {
            bail!(
                Storage,
                "an executor wrote {file}, but it is not there; nothing was committed, so give all machines the same storage at that path"
            );
        }
        Ok(())
    });
    concurrently(check).await.map(drop)
}
