//! Queries and inserts on an Apache DataFusion Ballista cluster.
//!
//! Start a [`Scheduler`] and any number of [`Executor`]s, then [`connect`] a context. The client reads the
//! manifests and plans, executors read and write the data files, and the client commits.

mod address;
mod client;
mod cluster_exec;
mod codec;
mod executor;
mod insert;
mod messages;
mod plan_check;
mod run_once;
mod scan;
mod scheduler;
mod settings;
mod stages;
mod table_opener;
mod task_error;

pub use client::connect;
pub use executor::Executor;
pub use scheduler::Scheduler;
