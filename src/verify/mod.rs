//! Checks that a table's files are there, and that its Iceberg metadata agrees with it. It changes nothing.

mod deep;
mod iceberg;
mod paimon;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;

use crate::cache::{Cache, DEFAULT_CAPACITY};
use crate::error::{ErrorKind, Result};
use crate::files::DataFile;
use crate::paimon::deletion_vector::StoredVector;
use crate::paimon::table::Table;
use crate::storage::{Location, if_found};
use crate::tasks::{concurrently, on_heap};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Finding {
    /// `ok`, `missing`, `wrong size`, `damaged`, `stale` or `differs`.
    pub status: &'static str,
    pub file: String,
    pub detail: String,
    pub advice: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Metadata is read, and other files are looked for.
    Metadata,
    /// Every page, deletion vector and hash index is read too.
    Contents,
}

/// Never empty: a sound table has one finding, which says so.
pub(crate) async fn verify(table: &Table, depth: Depth, pool: &Arc<dyn MemoryPool>) -> Result<Vec<Finding>> {
    let Audit { mut findings, files, .. } = on_heap(|| audit(table, depth, pool)).await?;
    // A commit or an expiry in progress looks like a fault, but not twice.
    if !findings.is_empty() {
        let again = on_heap(|| audit(table, depth, pool)).await?.findings;
        let again: HashMap<_, _> = again.iter().map(|finding| (&finding.file, finding)).collect();
        findings.retain(|finding| again.contains_key(&finding.file));
    }
    if findings.is_empty() {
        let detail = match depth {
            Depth::Metadata => format!("{} files are in place", files.len()),
            Depth::Contents => format!("{} files are in place, and their contents are sound", files.len()),
        };
        findings.push(Finding { status: "ok", file: table.root.to_string(), detail, advice: None });
    }
    findings.sort_by(|left, right| left.file.cmp(&right.file));
    findings.dedup_by(|next, kept| next.file == kept.file);
    Ok(findings)
}

async fn audit(table: &Table, depth: Depth, pool: &Arc<dyn MemoryPool>) -> Result<Audit> {
    // What is cached would vouch for files that have been damaged since.
    let table = Table::new(&table.name, table.root.clone(), Arc::new(Cache::new(DEFAULT_CAPACITY)));
    let table = table.on_branch(crate::paimon::table::MAIN_BRANCH)?;
    let mut audit = Audit::default();
    on_heap(|| paimon::check(&table, &mut audit)).await?;
    on_heap(|| iceberg::check(&table, pool, &mut audit)).await?;
    audit.look_for_files(&table.root).await?;
    if depth == Depth::Contents {
        on_heap(|| deep::check(&table, pool, &mut audit)).await?;
    }
    Ok(audit)
}

/// Who needs a file, and what to do without it.
#[derive(Debug, Clone)]
struct Need {
    by: Arc<str>,
    advice: Arc<str>,
}

#[derive(Default)]
struct Audit {
    findings: Vec<Finding>,
    /// With the size that is still to be compared, if any. The first need that is noted stays.
    files: HashMap<Location, (Option<u64>, Need)>,
}

impl Audit {
    fn report(&mut self, status: &'static str, file: &Location, detail: String, need: &Need) {
        self.findings.push(Finding { status, file: file.to_string(), detail, advice: Some(need.advice.to_string()) });
    }

    /// Returns whether the file is new to the audit.
    fn note(&mut self, file: &Location, size: Option<u64>, need: &Need) -> bool {
        let is_new = !self.files.contains_key(file);
        if is_new {
            self.files.insert(file.clone(), (size, need.clone()));
        }
        is_new
    }

    /// Reports a file that could not be read, once. A failure of the storage says nothing about it, and ends the audit.
    fn read<T>(&mut self, file: &Location, need: &Need, outcome: Result<T>) -> Result<Option<T>> {
        let is_new = self.note(file, None, need);
        let (status, detail) = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::NotFound => ("missing", format!("{} needs it", need.by)),
            Err(error) if error.kind() == ErrorKind::Damaged => ("damaged", error.without_advice().to_owned()),
            Err(error) => return Err(error),
        };
        if is_new {
            self.report(status, file, detail, need);
        }
        Ok(None)
    }

    /// Reports a vector whose checksum fails, under the need that its file was noted with.
    fn vector<T>(&mut self, data: &DataFile, need: &Need, outcome: Result<T>) -> Result<Option<T>> {
        match (outcome, &data.vector) {
            (Err(error), Some(StoredVector { file, .. })) if error.kind() == ErrorKind::Damaged => {
                let need = self.files.remove(file).map_or_else(|| need.clone(), |(_, need)| need);
                self.read(file, &need, Err(error))
            }
            (outcome, _) => if_found(outcome),
        }
    }

    async fn look_for_files(&mut self, root: &Location) -> Result<()> {
        let listed = root.list_recursively().await?;
        let sizes: HashMap<_, _> = listed.iter().map(|file| (&file.location, file.size)).collect();
        let unsure = self.files.iter().filter_map(|(file, (size, need))| Some((file.clone(), (*size)?, need.clone())));
        let unsure = unsure.filter(|(file, size, _)| sizes.get(file.path()) != Some(size));
        let look =
            |(file, size, need): (Location, u64, Need)| async move { Ok((file.head().await?, file, size, need)) };
        for (found, file, size, need) in concurrently(unsure.map(look)).await? {
            match found.map(|found| found.size) {
                None => self.report("missing", &file, format!("{} needs it", need.by), &need),
                Some(found) if found != size => self.report(
                    "wrong size",
                    &file,
                    format!("it has {found} bytes, and {} recorded {size}", need.by),
                    &need,
                ),
                Some(_) => {}
            }
        }
        Ok(())
    }
}
