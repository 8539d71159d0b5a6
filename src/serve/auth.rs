//! The middleware that every request passes first. It requires the bearer token or, on a server without one, a `Host`
//! header that names loopback.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use super::error_response::ErrorResponse;

pub(super) async fn check(
    State(token): State<Option<String>>,
    request: Request,
    next: Next,
) -> Result<Response, ErrorResponse> {
    check_headers(token.as_deref(), request.headers())?;
    Ok(next.run(request).await)
}

fn check_headers(token: Option<&str>, headers: &HeaderMap) -> Result<(), ErrorResponse> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match token {
        Some(token) => {
            let given = header(AUTHORIZATION).and_then(|value| value.split_once(' '));
            let is_right = |(scheme, given): (&str, &str)| {
                scheme.eq_ignore_ascii_case("bearer") && bool::from(given.trim().as_bytes().ct_eq(token.as_bytes()))
            };
            if !given.is_some_and(is_right) {
                let message = "this catalog needs its bearer token; set the client's `token`";
                return Err(ErrorResponse::new(StatusCode::UNAUTHORIZED, "NotAuthorizedException", message));
            }
        }
        // A web page can reach loopback under a name of its own.
        None if !header(HOST).is_none_or(is_loopback) => {
            let message = "without a token, this catalog answers only as localhost or a loopback address";
            return Err(ErrorResponse::new(StatusCode::FORBIDDEN, "ForbiddenException", message));
        }
        None => {}
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
