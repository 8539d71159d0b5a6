//! The error of a call to a catalog service. Every client reports an HTTP status, or the nearest to it, so that callers
//! treat REST, Hive and Glue alike.

use crate::error::{Error, ErrorKind, Result};

pub(crate) type ServiceResult<T> = Result<T, ServiceError>;

#[derive(Debug, Clone)]
pub(crate) struct ServiceError {
    /// An HTTP status, or the nearest to it. `None` when no answer came.
    pub status: Option<u16>,
    /// Names the service, and holds no secret.
    pub message: String,
}

impl ServiceError {
    /// Not an HTTP status: the failure is on our side or in the form of the reply, and another attempt cannot help.
    pub(crate) const FATAL: u16 = 0;
    /// Not an HTTP status: Paimon's REST server has the table, but not the snapshot.
    pub(crate) const NO_SNAPSHOT: u16 = 1;
    pub(crate) const INVALID: u16 = 400;
    pub(crate) const NOT_FOUND: u16 = 404;
    pub(crate) const CONFLICT: u16 = 409;

    pub(crate) fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), message: message.into() }
    }

    pub(super) fn unanswered(service: &str, cause: &dyn std::error::Error) -> Self {
        let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
        Self {
            status: None,
            message: format!("{service} does not answer ({root}); check its address and that it runs"),
        }
    }

    pub(crate) fn has_status(&self, status: u16) -> bool {
        self.status == Some(status)
    }

    /// Returns whether the service was down or overloaded. The call may or may not have taken effect, and another may
    /// succeed.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self.status, None | Some(408 | 429 | 500 | 502..))
    }

    /// Turns "not found" into `None`.
    pub(crate) fn if_found<T>(result: ServiceResult<T>) -> ServiceResult<Option<T>> {
        match result {
            Err(error) if error.has_status(Self::NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// A failure on our side is not worth another attempt.
impl From<Error> for ServiceError {
    fn from(error: Error) -> Self {
        Self::new(Self::FATAL, error.to_string())
    }
}

impl From<ServiceError> for Error {
    fn from(error: ServiceError) -> Self {
        Self::new(ErrorKind::Storage, error.message)
    }
}
