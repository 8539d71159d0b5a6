//! Files and folders in a store, and the few operations that tables need of them.
//!
//! Everything above this module works with a [`Location`], and asks for its capabilities where stores differ.
//! A kind of store is an implementation of `backend::Backend`.

mod atomic;
#[cfg(feature = "cloud")]
pub(crate) mod aws;
mod backend;
#[cfg(feature = "cloud")]
mod cloud;
mod failure;
mod listing;
mod local;
mod location;
mod object;
mod open;
mod operations;
mod options;
mod staged;

pub(crate) use self::atomic::VersionedBytes;
pub(crate) use self::failure::{if_found, if_readable};
pub(crate) use self::listing::ListedFile;
pub(crate) use self::location::Location;
pub(crate) use self::operations::delete_all;
pub(crate) use self::options::is_store_option;
pub(crate) use self::staged::{StagedFiles, discard};
