//! Sorted runs in; superseded rows or merged rows out.
//!
//! ```text
//! files -> sections (overlapping files) -> runs -> chunks (whole keys, in merge order)
//!                                                    |-> resolve: the positions that lose
//!                                                    |-> combine: one row a key
//!                                                    '-> replay: the rows that a write is meant to leave
//! ```

mod aggregate;
mod chunk;
mod combine;
mod constants;
mod keys;
mod narrow;
mod replay;
mod resolve;
mod rules;
mod runs;
mod section;
mod steps;

pub(crate) use combine::{Retractions, sort_and_combine};
pub(crate) use narrow::KeyFilter;
pub(crate) use replay::{Intent, Keys as ReplayedKeys};
pub(crate) use rules::MergeRules;
pub(crate) use runs::Merge;
pub(crate) use section::{Section, SortedFile};
