//! The statements that DataFusion lacks.
//!
//! DataFusion has no hook for statements, so a statement is tokenized here. Ours are parsed into a
//! [`command::Command`]; all others go to DataFusion's planner, after time travel is resolved.

mod arguments;
mod catalogs;
mod command;
mod ddl;
mod dml;
mod embedded;
mod literals;
mod procedures;
mod query;
mod session;
mod show;
#[cfg(feature = "spatial")]
mod spatial;
mod statement;
mod syntax;
mod time_travel;
mod time_zone;
mod tokens;
mod type_planner;
mod variant;

#[cfg(feature = "cluster")]
pub(crate) use dml::{assign, checked};
pub(crate) use embedded::Declaration;
pub use session::PaimonSession;
