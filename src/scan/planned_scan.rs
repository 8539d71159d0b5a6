//! Exposes a planned scan as independent units of work. `cluster` uses it to spread a scan over executors.

use std::sync::Arc;

use datafusion::datasource::physical_plan::FileScanConfig;

use super::request::Request;
use super::source::ViewSource;
use super::state::ScanState;
use crate::view::ViewFile;

pub(crate) struct PlannedScan(Arc<ScanState>);

impl PlannedScan {
    /// Returns `None` if the configuration does not scan a view.
    pub(crate) fn of(config: &FileScanConfig) -> Option<Self> {
        Some(Self(Arc::clone(&config.file_source.downcast_ref::<ViewSource>()?.shared)))
    }

    pub(crate) fn request(&self) -> &Request {
        &self.0.request
    }

    pub(crate) fn explain_fields(&self) -> Vec<(&'static str, String)> {
        self.0.explain_fields()
    }

    /// Returns single files, and whole groups of overlapping ones, because a file that is not read still supersedes
    /// rows.
    pub(crate) fn work_units(&self) -> Vec<&[ViewFile]> {
        let view = &self.0.view;
        let mut units = Vec::new();
        let mut is_read = vec![false; view.files.len()];
        for (file, _) in &self.0.read {
            is_read[*file] = true;
        }
        for bucket in &view.buckets {
            let plain = bucket.plain_files().map(|file| file..file + 1);
            let all = plain.chain(bucket.overlaps.iter().map(|overlap| overlap.files.clone()));
            units.extend(all.filter(|files| is_read[files.clone()].contains(&true)).map(|files| &view.files[files]));
        }
        units
    }
}
