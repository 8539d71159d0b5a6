//! Turns a store's errors into this crate's, with the location and the way out.

use std::{fmt, io};

use super::backend::StoreError;
use super::location::Location;
use crate::error::{Error, ErrorKind, Result, error};

impl Location {
    pub(crate) fn damaged(&self, cause: impl fmt::Display) -> Error {
        Error::damaged_file(self, cause)
    }

    /// Describes a request that failed. `verb` says what it was to do, such as "read".
    pub(crate) fn failure(&self, verb: &str, cause: impl Into<StoreError>) -> Error {
        let error = match cause.into() {
            StoreError::Io(cause) => self.io_failure(verb, &cause).with_source(cause),
            StoreError::Object(cause) => self.object_failure(verb, cause),
        };
        error.naming_file(self)
    }

    fn object_failure(&self, verb: &str, cause: object_store::Error) -> Error {
        let text = cause.to_string();
        let reply = S3ErrorReply::find_in(&text);
        let text = reply.as_ref().map_or_else(|| text.clone(), S3ErrorReply::to_string);
        let error = match &cause {
            object_store::Error::NotFound { .. } if reply.as_ref().is_some_and(S3ErrorReply::is_no_such_bucket) => {
                error!(Storage, "cannot {verb} {self}: the bucket does not exist; check its name and the endpoint")
            }
            object_store::Error::NotFound { .. } => self.missing(),
            object_store::Error::AlreadyExists { .. } => error!(AlreadyExists, "file {self} exists already"),
            object_store::Error::NotImplemented { .. } => self.lacks_conditional_put(),
            cause if is_unanswered(cause) => error!(
                Storage,
                "cannot {verb} {self}: the store does not answer ({text}); check its endpoint and the network"
            ),
            _ => error!(Storage, "cannot {verb} {self}: {text}"),
        };
        // The whole of S3's reply echoes the request, with its session token.
        if reply.is_some() { error } else { error.with_source(cause) }
    }

    fn io_failure(&self, verb: &str, cause: &io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory if verb == "read" => self.missing(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                error!(Storage, "cannot {verb} {self}: {cause}; free some space, as CALL sys.remove_orphan_files may")
            }
            io::ErrorKind::NotADirectory => {
                error!(
                    Storage,
                    "cannot {verb} {self}: a part of that path is a file, not a folder; choose another path"
                )
            }
            io::ErrorKind::NotFound => error!(NotFound, "cannot {verb} {self}: {cause}"),
            io::ErrorKind::AlreadyExists => error!(AlreadyExists, "cannot {verb} {self}: {cause}"),
            _ => error!(Storage, "cannot {verb} {self}: {cause}"),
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
}

/// Returns whether the request failed before any reply came.
#[cfg(feature = "cloud")]
fn is_unanswered(cause: &object_store::Error) -> bool {
    use object_store::client::{HttpError, HttpErrorKind};

    crate::error::find_cause::<HttpError>(cause).is_some_and(|error| error.kind() != HttpErrorKind::Decode)
}

#[cfg(not(feature = "cloud"))]
fn is_unanswered(_: &object_store::Error) -> bool {
    false
}

/// The XML of an S3 error, which `object_store` hands out only as the end of its own message.
struct S3ErrorReply<'a> {
    client_message: &'a str,
    code: Option<&'a str>,
    message: Option<&'a str>,
}

impl<'a> S3ErrorReply<'a> {
    fn find_in(text: &'a str) -> Option<Self> {
        let start = text.find("<?xml").or(text.find("<Error>"))?;
        let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        Some(Self { client_message: &text[..start], code: element("Code"), message: element("Message") })
    }

    fn is_no_such_bucket(&self) -> bool {
        self.code == Some("NoSuchBucket")
    }
}

impl fmt::Display for S3ErrorReply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = [self.code, self.message].into_iter().flatten().collect();
        write!(f, "{}{}", self.client_message, parts.join(": "))
    }
}

/// Turns "not found" into `None`.
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Turns "not found" and "damaged" into `None`.
pub(crate) fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_unreadable() => Ok(None),
        other => other.map(Some),
    }
}
