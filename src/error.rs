//! The crate's one error type.

use std::fmt::{self, Display};

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms of what the caller can do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A warehouse, table, snapshot, tag or file does not exist.
    NotFound,
    /// Something that was to be created exists already.
    AlreadyExists,
    /// The request is wrong: change it.
    Invalid,
    /// The table or the request needs a feature that this crate lacks.
    Unsupported,
    /// A file does not hold what its format or its table says it should.
    Damaged,
    /// Another writer changed the same data first. Nothing was committed: run the statement again.
    Conflict,
    /// The change is committed, but a step after that failed, such as publishing it. Do not repeat the change.
    Committed,
    /// The storage failed while the change was being committed, and it is not known whether it was. Look
    /// before repeating it, or repeat it under the same [commit id](crate::PaimonTable::with_commit_id).
    InDoubt,
    /// The storage failed or refused a request.
    Storage,
    /// The memory pool is too small.
    OutOfMemory,
    /// A scheduler or an executor cannot be reached, or was lost. Nothing was committed.
    Cluster,
    /// DataFusion or Arrow failed.
    Engine,
}

/// An error whose message names the cause and, where there is one, the way out.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The error of this crate that a DataFusion error carries, if there is one.
    pub fn find_in(error: &DataFusionError) -> Option<&Self> {
        std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
            .find_map(|error| error.downcast_ref())
    }

    pub(crate) fn behind(error: &DataFusionError) -> Self {
        match (Self::find_in(error), error.find_root()) {
            (Some(ours), _) => ours.clone(),
            (None, DataFusionError::ResourcesExhausted(_)) => {
                Self::new(ErrorKind::OutOfMemory, error.strip_backtrace())
            }
            (None, _) => Self::new(ErrorKind::Engine, error.strip_backtrace()),
        }
    }

    pub(crate) fn context(self, context: impl Display) -> Self {
        Self::new(self.kind, format!("{context}: {}", self.message))
    }

    /// Whether a file is missing or damaged, as opposed to out of reach.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self.kind, ErrorKind::NotFound | ErrorKind::Damaged)
    }

    /// Adds the advice to an error of kind [`ErrorKind::InDoubt`].
    pub(crate) fn unless_sure(self, advice: impl Display) -> Self {
        if self.kind == ErrorKind::InDoubt { Self::new(self.kind, format!("{}; {advice}", self.message)) } else { self }
    }

    /// The message up to the way out, which follows its last semicolon.
    pub(crate) fn without_advice(&self) -> &str {
        self.message.rsplit_once("; ").map_or(&self.message, |(cause, _)| cause)
    }

    pub(crate) fn damaged_file(path: impl Display, cause: impl Display) -> Self {
        let advice = "restore it from a backup, or read an earlier snapshot";
        Self::new(ErrorKind::Damaged, format!("file {path} is damaged ({cause}); {advice}"))
    }
}

/// Builds an [`Error`] of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns early with an [`Error`] of the named kind.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::error!($kind, $($message)+).into())
    };
}

pub(crate) use {bail, error};

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::behind(&error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        DataFusionError::from(error).into()
    }
}

/// Prints "; did you mean ...?" when one of the known names is close to the given one.
pub(crate) struct Suggestion(Option<String>);

impl Suggestion {
    pub(crate) fn among<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let name = name.to_lowercase();
        let distance = |candidate: &S| strsim::damerau_levenshtein(&name, &candidate.as_ref().to_lowercase());
        let closest = known.into_iter().min_by_key(distance);
        Self(closest.filter(|found| distance(found) <= 1 + name.len() / 6).map(|found| found.as_ref().to_owned()))
    }

    pub(crate) fn is_some(&self) -> bool {
        self.0.is_some()
    }
}

impl Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|name| write!(f, "; did you mean \"{name}\"?"))
    }
}
