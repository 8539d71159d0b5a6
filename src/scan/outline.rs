//! A planned scan as independent units of work, for other processes to run.

use std::sync::Arc;

use datafusion::datasource::physical_plan::FileScanConfig;

use super::Request;
use super::open::Shared;
use super::source::ViewSource;
use crate::view::ViewFile;

pub(crate) struct Outline(Arc<Shared>);

impl Outline {
    /// `None` for a scan of anything else than a view.
    pub(crate) fn of(config: &FileScanConfig) -> Option<Self> {
        Some(Self(Arc::clone(&config.file_source.downcast_ref::<ViewSource>()?.shared)))
    }

    pub(crate) fn request(&self) -> &Request {
        &self.0.request
    }

    pub(crate) fn facts(&self) -> Vec<(&'static str, String)> {
        self.0.facts()
    }

    /// Single files, and whole groups of overlapping ones: a file that is not read still supersedes rows.
    pub(crate) fn units(&self) -> Vec<&[ViewFile]> {
        let (view, mut units) = (&self.0.view, Vec::new());
        let mut is_read = vec![false; view.files.len()];
        self.0.read.iter().for_each(|(file, _)| is_read[*file] = true);
        for bucket in &view.buckets {
            let plain = bucket.plain_files().map(|file| file..file + 1);
            let all = plain.chain(bucket.overlaps.iter().map(|overlap| overlap.files.clone()));
            units.extend(all.filter(|files| is_read[files.clone()].contains(&true)).map(|files| &view.files[files]));
        }
        units
    }
}
