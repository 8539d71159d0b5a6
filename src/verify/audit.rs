//! Collects the files that a table needs, and what is wrong with them. Each check of `verify` adds to one [`Audit`].

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::{ErrorKind, Result};
use crate::files::DataFile;
use crate::paimon::deletion_vector::StoredVector;
use crate::storage::{Location, if_found};
use crate::tasks::concurrently;

/// One row of the result of `sys.verify`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Finding {
    /// `ok`, `missing`, `wrong size`, `damaged`, `stale` or `differs`.
    pub status: &'static str,
    pub file: String,
    pub detail: String,
    pub advice: Option<String>,
}

/// The snapshot, tag or metadata that refers to a file, and what to do if the file is lost.
#[derive(Debug, Clone)]
pub(super) struct Referrer {
    pub name: Arc<str>,
    pub advice: Arc<str>,
}

#[derive(Default)]
pub(super) struct Audit {
    pub findings: Vec<Finding>,
    /// Every file that is referred to, with the size that is still to be compared, if any. Its first referrer stays.
    pub files: HashMap<Location, (Option<u64>, Referrer)>,
}

impl Audit {
    pub(super) fn report(&mut self, status: &'static str, file: &Location, detail: String, referrer: &Referrer) {
        self.findings.push(Finding {
            status,
            file: file.to_string(),
            detail,
            advice: Some(referrer.advice.to_string()),
        });
    }

    /// Records that a file must exist, with this size if one is given. Returns whether the file is new to the audit.
    pub(super) fn expect_file(&mut self, file: &Location, size: Option<u64>, referrer: &Referrer) -> bool {
        let is_new = !self.files.contains_key(file);
        if is_new {
            self.files.insert(file.clone(), (size, referrer.clone()));
        }
        is_new
    }

    /// Returns what was read from a file, or `None` if it is missing or damaged, which is reported once. A failure of
    /// the storage says nothing about the file, and ends the audit.
    pub(super) fn record_read<T>(
        &mut self,
        file: &Location,
        referrer: &Referrer,
        outcome: Result<T>,
    ) -> Result<Option<T>> {
        let is_new = self.expect_file(file, None, referrer);
        let (status, detail) = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::NotFound => ("missing", format!("{} needs it", referrer.name)),
            Err(error) if error.kind() == ErrorKind::Damaged => ("damaged", error.without_advice().to_owned()),
            Err(error) => return Err(error),
        };
        if is_new {
            self.report(status, file, detail, referrer);
        }
        Ok(None)
    }

    /// Returns what was read from a data file's deletion vector. If its checksum fails, that is reported under the
    /// referrer that the vector's file was recorded with.
    pub(super) fn record_vector_read<T>(
        &mut self,
        data: &DataFile,
        referrer: &Referrer,
        outcome: Result<T>,
    ) -> Result<Option<T>> {
        match (outcome, &data.vector) {
            (Err(error), Some(StoredVector { file, .. })) if error.kind() == ErrorKind::Damaged => {
                let referrer = self.files.remove(file).map_or_else(|| referrer.clone(), |(_, referrer)| referrer);
                self.record_read(file, &referrer, Err(error))
            }
            (outcome, _) => if_found(outcome),
        }
    }

    /// Reports the expected files that are missing or have another size. One listing confirms most, and the rest are
    /// looked up one by one.
    pub(super) async fn check_expected_files(&mut self, root: &Location) -> Result<()> {
        let listed = root.list_recursively().await?;
        let sizes: HashMap<_, _> = listed.iter().map(|file| (&file.location, file.size)).collect();
        let unconfirmed =
            self.files.iter().filter_map(|(file, (size, referrer))| Some((file.clone(), (*size)?, referrer.clone())));
        let unconfirmed = unconfirmed.filter(|(file, size, _)| sizes.get(file.path()) != Some(size));
        let look_up = |(file, size, referrer): (Location, u64, Referrer)| async move {
            Ok((file.head().await?, file, size, referrer))
        };
        for (found, file, size, referrer) in concurrently(unconfirmed.map(look_up)).await? {
            match found.map(|found| found.size) {
                None => self.report("missing", &file, format!("{} needs it", referrer.name), &referrer),
                Some(found) if found != size => self.report(
                    "wrong size",
                    &file,
                    format!("it has {found} bytes, and {} recorded {size}", referrer.name),
                    &referrer,
                ),
                Some(_) => {}
            }
        }
        Ok(())
    }
}
