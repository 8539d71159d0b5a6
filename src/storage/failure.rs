//! What is said when storage fails.

use std::fmt;

use super::Location;
use crate::error::{Error, ErrorKind, error};

impl Location {
    pub(crate) fn damaged(&self, cause: impl fmt::Display) -> Error {
        Error::damaged_file(self, cause)
    }

    pub(crate) fn failure(&self, verb: &str, cause: object_store::Error) -> Error {
        match cause {
            object_store::Error::NotFound { .. } if cause.to_string().contains("NoSuchBucket") => {
                error!(Storage, "cannot {verb} {self}: the bucket does not exist; check its name and the endpoint")
            }
            object_store::Error::NotFound { .. } => self.missing(),
            object_store::Error::AlreadyExists { .. } => error!(AlreadyExists, "file {self} exists already"),
            object_store::Error::NotImplemented { .. } => self.lacks_conditional_put(),
            cause if cause.to_string().contains("error sending request") => error!(
                Storage,
                "cannot {verb} {self}: the store does not answer ({}); check its endpoint and the network",
                without_echo(&cause.to_string())
            ),
            cause => error!(Storage, "cannot {verb} {self}: {}", without_echo(&cause.to_string())),
        }
    }

    fn missing(&self) -> Error {
        error!(
            NotFound,
            "file {self} is missing; if its snapshot has just expired, try again, and otherwise restore the file"
        )
    }

    pub(super) fn lacks_conditional_put(&self) -> Error {
        error!(
            Unsupported,
            "cannot write to {self}: the store lacks conditional put, without which a commit could be lost; its tables can still be read"
        )
    }

    pub(crate) fn io_failure(&self, verb: &str, cause: &std::io::Error) -> Error {
        let kind = match cause.kind() {
            std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory if verb == "read" => {
                return self.missing();
            }
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => {
                return error!(
                    Storage,
                    "cannot {verb} {self}: {cause}; free some space, as CALL sys.remove_orphan_files may"
                );
            }
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            std::io::ErrorKind::NotADirectory => {
                return error!(
                    Storage,
                    "cannot {verb} {self}: a part of that path is a file, not a folder; choose another path"
                );
            }
            std::io::ErrorKind::AlreadyExists => ErrorKind::AlreadyExists,
            _ => ErrorKind::Storage,
        };
        Error::new(kind, format!("cannot {verb} {self}: {cause}"))
    }
}

/// Keeps only the code and message of an S3 error, whose other elements echo the request and its session token.
fn without_echo(text: &str) -> String {
    let Some(start) = text.find("<?xml").or(text.find("<Error>")) else { return text.to_owned() };
    let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let kept: Vec<_> = ["Code", "Message"].into_iter().filter_map(element).collect();
    format!("{}{}", &text[..start], kept.join(": "))
}
