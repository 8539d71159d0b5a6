//! The crate's one error type. Code decides by an error's [`ErrorKind`] and fields, never by its text.

use std::fmt::{self, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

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
///
/// The message is complete. Where another library's error lies behind it, that is its
/// [`source`](std::error::Error::source).
#[derive(Clone)]
pub struct Error {
    // Boxed, so that a `Result` stays small.
    details: Box<Details>,
}

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    /// The way out, where a caller may have a better one to offer.
    advice: Option<String>,
    /// The table and the file that the message names already.
    table: Option<String>,
    file: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

// An error never changes, so a panic cannot leave it half updated.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let details = Details { kind, message: message.into(), advice: None, table: None, file: None, source: None };
        Self { details: Box::new(details) }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.details.kind
    }

    /// The error of this crate that a DataFusion error carries, if there is one.
    pub fn find_in(error: &DataFusionError) -> Option<&Self> {
        find_cause(error)
    }

    /// Returns the error of this crate that a DataFusion error carries, or else one with the same message.
    pub(crate) fn behind(error: &DataFusionError) -> Self {
        match (Self::find_in(error), error.find_root()) {
            (Some(ours), _) => ours.clone(),
            (None, DataFusionError::ResourcesExhausted(_)) => {
                Self::new(ErrorKind::OutOfMemory, error.strip_backtrace())
            }
            (None, _) => Self::new(ErrorKind::Engine, error.strip_backtrace()),
        }
    }

    pub(crate) fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.details.source = Some(match source.into().downcast::<DataFusionError>() {
            Ok(of_engine) => Arc::new(EngineError(*of_engine)),
            Err(other) => other.into(),
        });
        self
    }

    /// Sets the way out, which is printed after the message and a semicolon.
    pub(crate) fn with_advice(mut self, advice: impl Display) -> Self {
        self.details.advice = Some(advice.to_string());
        self
    }

    /// The message without the advice of [`Self::with_advice`].
    pub(crate) fn without_advice(&self) -> &str {
        &self.details.message
    }

    /// Records that the message names this table.
    pub(crate) fn naming_table(mut self, table: impl Display) -> Self {
        self.details.table = Some(table.to_string());
        self
    }

    /// Records that the message names this file.
    pub(crate) fn naming_file(mut self, file: impl Display) -> Self {
        self.details.file = Some(file.to_string());
        self
    }

    pub(crate) fn names_file(&self, file: impl Display) -> bool {
        self.details.file.as_ref().is_some_and(|named| *named == file.to_string())
    }

    /// Starts the message with the table's name, unless it names that table already.
    pub(crate) fn in_table(self, table: &str) -> Self {
        if self.details.table.as_deref() == Some(table) {
            return self;
        }
        self.context(format_args!("table {table}")).naming_table(table)
    }

    /// Starts the message with what was being done.
    pub(crate) fn context(mut self, context: impl Display) -> Self {
        self.details.message = format!("{context}: {}", self.details.message);
        self
    }

    /// Whether a file is missing or damaged, as opposed to out of reach.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self.kind(), ErrorKind::NotFound | ErrorKind::Damaged)
    }

    pub(crate) fn damaged_file(file: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Damaged, format!("file {file} is damaged ({cause})"))
            .with_advice("restore it from a backup, or read an earlier snapshot")
            .naming_file(file)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.details.advice {
            Some(advice) => write!(f, "{}; {advice}", self.details.message),
            None => f.write_str(&self.details.message),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error").field("kind", &self.kind()).field("message", &self.to_string()).finish()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.details.source.as_deref()?)
    }
}

/// A DataFusion error as a source. It is wrapped so that `DataFusionError::find_root` stops at this crate's error,
/// which is where callers look for the kind.
#[derive(Debug)]
struct EngineError(DataFusionError);

impl Display for EngineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for EngineError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.find_root().source()
    }
}

/// Returns the first error of this type among `error` and its sources.
pub(crate) fn find_cause<'a, T: std::error::Error + 'static>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a T> {
    std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref())
}

/// Builds an [`Error`] of the named kind from a format string. Before that string may stand `source: cause,`,
/// `advice: text,` and `table: name,` for a message that names its table.
macro_rules! error {
    ($kind:ident, source: $source:expr, $($rest:tt)+) => {
        $crate::error::error!($kind, $($rest)+).with_source($source)
    };
    ($kind:ident, advice: $advice:expr, $($rest:tt)+) => {
        $crate::error::error!($kind, $($rest)+).with_advice($advice)
    };
    ($kind:ident, table: $table:expr, $($rest:tt)+) => {
        $crate::error::error!($kind, $($rest)+).naming_table(&$table)
    };
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns early with an [`Error`]. It takes the arguments of `error!`.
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
        match Self::find_in(&error) {
            Some(ours) => ours.clone(),
            None => Self::behind(&error).with_source(error),
        }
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
