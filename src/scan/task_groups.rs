//! Hands a scan's tasks to DataFusion as `PartitionedFile`s. The optimizer copies its list of files many times, so in a
//! large scan several tasks share one. `planner` groups the tasks, and `open` and `source` split the groups again.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::Result;
use object_store::ObjectMeta;

use super::tasks::Task;
use crate::view::View;

/// Enough to keep a large machine's partitions evenly busy.
const MAX_GROUPS: usize = 1024;

/// The extension of a `PartitionedFile` whose bytes stand for those of the tasks' files, end to end.
#[derive(Debug, Clone)]
struct TaskGroup {
    tasks: Arc<Vec<Task>>,
    /// Which of the scan's tasks are in this group.
    range: Range<usize>,
}

/// Returns at most [`MAX_GROUPS`] files, each of which stands for a run of consecutive tasks.
pub(super) fn group_tasks(tasks: Vec<Task>, view: &View) -> Vec<PartitionedFile> {
    let step = tasks.len().div_ceil(MAX_GROUPS).max(1);
    let tasks = Arc::new(tasks);
    let mut files = Vec::new();
    for start in (0..tasks.len()).step_by(step) {
        let group = TaskGroup { tasks: Arc::clone(&tasks), range: start..tasks.len().min(start + step) };
        files.push(group.into_file(view));
    }
    files
}

impl TaskGroup {
    fn into_file(self, view: &View) -> PartitionedFile {
        let tasks = &self.tasks[self.range.clone()];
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

/// Returns each task that the file's byte range touches, with a file of its own and its part of the range.
pub(super) fn split_group(file: &PartitionedFile, view: &View) -> Result<Vec<(Task, PartitionedFile)>> {
    let Some(group) = file.extension::<TaskGroup>() else {
        return internal_err!("a file of a Paimon scan lost its task, and with it its deletion vector");
    };
    let (start, end) = file.range();
    let mut offset = 0_u64;
    let mut tasks = Vec::new();
    for index in group.range.clone() {
        let task = &group.tasks[index];
        let size = task.size(view);
        let part = start.saturating_sub(offset)..end.saturating_sub(offset).min(size);
        offset = offset.saturating_add(size);
        if part.is_empty() {
            continue;
        }
        let mut task_file = TaskGroup { tasks: Arc::clone(&group.tasks), range: index..index + 1 }.into_file(view);
        if part != (0..size) {
            task_file = task_file.with_range(part.start as i64, part.end as i64);
        }
        tasks.push((task.clone(), task_file));
    }
    Ok(tasks)
}
