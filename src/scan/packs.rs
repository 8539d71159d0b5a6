//! Hands tasks to DataFusion as its files. The optimizer copies those many times, so many tasks share one.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::{ScalarValue, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::Result;
use object_store::ObjectMeta;

use super::tasks::Task;
use crate::view::View;

/// Enough to keep a large machine's partitions evenly busy.
const MOST_PACKS: usize = 1024;

/// Rides on a `PartitionedFile`, whose bytes stand for those of the tasks' files, end to end.
#[derive(Debug, Clone)]
struct Pack {
    tasks: Arc<Vec<Task>>,
    own: Range<usize>,
}

pub(super) fn pack(tasks: Vec<Task>, view: &View) -> Vec<PartitionedFile> {
    let (step, tasks) = (tasks.len().div_ceil(MOST_PACKS).max(1), Arc::new(tasks));
    let starts = (0..tasks.len()).step_by(step);
    starts
        .map(|start| Pack { tasks: Arc::clone(&tasks), own: start..tasks.len().min(start + step) }.into_file(view))
        .collect()
}

impl Pack {
    fn into_file(self, view: &View) -> PartitionedFile {
        let tasks = &self.tasks[self.own.clone()];
        let meta = ObjectMeta {
            location: view.files[tasks[0].first_file()].data.location.path().clone(),
            size: tasks.iter().map(|task| task.size(view)).fold(0, u64::saturating_add),
            last_modified: chrono::DateTime::UNIX_EPOCH,
            e_tag: None,
            version: None,
        };
        PartitionedFile::new_from_meta(meta).with_extension(self)
    }
}

/// Each task that the file's byte range touches, with a file of its own and its part of the range.
pub(super) fn unpack(
    file: &PartitionedFile,
    view: &View,
    with_addresses: bool,
) -> Result<Vec<(Task, PartitionedFile)>> {
    let Some(pack) = file.extension::<Pack>() else {
        return internal_err!("a file of a Paimon scan lost its task, and with it its deletion vector");
    };
    let ((start, end), mut offset, mut unpacked) = (file.range(), 0_u64, Vec::new());
    for index in pack.own.clone() {
        let (task, size) = (&pack.tasks[index], pack.tasks[index].size(view));
        let part = start.saturating_sub(offset)..end.saturating_sub(offset).min(size);
        offset = offset.saturating_add(size);
        if part.is_empty() {
            continue;
        }
        let mut own = Pack { tasks: Arc::clone(&pack.tasks), own: index..index + 1 }.into_file(view);
        if part != (0..size) {
            own = own.with_range(part.start as i64, part.end as i64);
        }
        if with_addresses {
            own.partition_values = vec![ScalarValue::Utf8View(own.path().filename().map(str::to_owned))];
        }
        unpacked.push((task.clone(), own));
    }
    Ok(unpacked)
}
