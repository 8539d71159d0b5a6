//! The file that bad records go to, one JSON object a line.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use datafusion::arrow::json::LineDelimitedWriter;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::chunk::Fault;
use super::job::Mark;
use crate::error::{Error, Result, bail, error};

pub(super) struct Rejects {
    path: PathBuf,
    file: File,
    job: Option<String>,
    /// The records that earlier runs of the job have rejected.
    written: HashSet<Mark>,
}

fn failure(path: &Path, cause: &io::Error) -> Error {
    error!(Storage, "cannot use {} for rejects: {cause}", path.display())
}

impl Rejects {
    pub(super) fn open(path: &Path, job: Option<String>) -> Result<Self> {
        let mut file =
            File::options().create(true).read(true).append(true).open(path).map_err(|cause| failure(path, &cause))?;
        let (mut written, mut line, mut is_cut_off) = (HashSet::new(), Vec::new(), false);
        // A pipe or a terminal has nothing to read back.
        let mut earlier = Some(BufReader::new(&file)).filter(|_| file.metadata().is_ok_and(|file| file.is_file()));
        while let Some(earlier) = &mut earlier
            && earlier.read_until(b'\n', &mut line).map_err(|cause| failure(path, &cause))? > 0
        {
            if !line.starts_with(b"{\"file\":") && !b"{\"file\":".starts_with(line.trim_ascii_end()) {
                bail!(Invalid, "{} holds something other than rejects; name another file", path.display());
            }
            let entry: Json = serde_json::from_slice(&line).unwrap_or_default();
            if job.is_some() && entry["job"].as_str() == job.as_deref() {
                written.extend(Mark::deserialize(&entry["position"]));
            }
            is_cut_off = !std::mem::take(&mut line).ends_with(b"\n");
        }
        if is_cut_off {
            file.write_all(b"\n").map_err(|cause| failure(path, &cause))?;
        }
        Ok(Self { path: path.to_owned(), file, job, written })
    }

    /// Comes before the commit that passes over these records, so that none is lost. Returns how many are new.
    pub(super) fn write(&mut self, faults: &[Fault]) -> Result<u64> {
        let (mut lines, mut count) = (String::new(), 0);
        for fault in faults.iter().filter(|fault| !self.written.contains(&fault.record().mark)) {
            let record = fault.record();
            let mut entry = json!({"file": &*fault.chunk.input, "line": record.line, "error": fault.problem.cause, "record": text_of(fault)});
            if let Some(job) = &self.job {
                (entry["job"], entry["position"]) = (job.as_str().into(), json!(record.mark));
            }
            (lines, count) = (lines + &entry.to_string() + "\n", count + 1);
        }
        if count > 0 {
            self.file.write_all(lines.as_bytes()).map_err(|cause| failure(&self.path, &cause))?;
            if self.file.metadata().is_ok_and(|file| file.is_file()) {
                self.file.sync_all().map_err(|cause| failure(&self.path, &cause))?;
            }
        }
        Ok(count)
    }
}

fn text_of(fault: &Fault) -> String {
    let Some(batch) = &fault.chunk.batch else {
        let bytes = &fault.chunk.raw[fault.record().raw.clone()];
        return bytes.utf8_chunks().map(|part| format!("{}{}", part.valid(), part.invalid().escape_ascii())).collect();
    };
    let (row, mut writer) = (batch.slice(fault.index, 1), LineDelimitedWriter::new(Vec::new()));
    match writer.write(&row) {
        Ok(()) => String::from_utf8_lossy(writer.into_inner().trim_ascii_end()).into_owned(),
        Err(_) => format!("{:?}", row.columns()),
    }
}
