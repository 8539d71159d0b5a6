//! The statements that DataFusion lacks.
//!
//! DataFusion has no hook for statements, so a statement is tokenized here. Ours are parsed into a
//! [`command::Command`]; all others go to DataFusion's planner, after time travel is resolved.

mod catalogs;
mod command;
mod query;
mod session;
mod show;
mod statement;
mod syntax;
mod time_travel;

pub use session::PaimonSession;
