//! The error body of the Iceberg REST protocol, into which the routes and the middleware turn every failure.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::error::{Error, ErrorKind};

pub(super) struct ErrorResponse {
    status: StatusCode,
    /// The name of the exception that Iceberg's Java client raises.
    kind: &'static str,
    message: String,
}

impl ErrorResponse {
    pub(super) fn new(status: StatusCode, kind: &'static str, message: impl Into<String>) -> Self {
        Self { status, kind, message: message.into() }
    }

    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequestException", message)
    }
}

impl From<Error> for ErrorResponse {
    fn from(error: Error) -> Self {
        match error.kind() {
            // Clients show the message of a 400, and retry a 500 before they do.
            ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Damaged | ErrorKind::NotFound => {
                Self::bad_request(error.to_string())
            }
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "ServiceFailureException", error.to_string()),
        }
    }
}

impl From<PathRejection> for ErrorResponse {
    fn from(rejection: PathRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<QueryRejection> for ErrorResponse {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        let error = json!({"message": self.message, "type": self.kind, "code": self.status.as_u16()});
        (self.status, Json(json!({"error": error}))).into_response()
    }
}
