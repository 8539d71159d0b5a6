//! Merges the sorted runs of a primary-key table, into either the positions of superseded rows or merged rows. `view`,
//! `scan`, `publish` and `write` call it through [`Merge`], and it reads data through `files`.
//!
//! ```text
//! files -> sections (overlapping files) -> runs -> chunks (whole keys, in merge order)
//!                                                    |-> resolve: the superseded positions
//!                                                    |-> combine: one row a key
//!                                                    |-> changes: each key's row before and after
//!                                                    |-> difference: the same, between two snapshots
//!                                                    |-> recombine: the rows that a publisher combines
//!                                                    '-> replay: the rows that a write is meant to leave
//! ```

mod aggregate;
mod changes;
mod chunk;
mod combine;
mod constant_columns;
mod difference;
mod key_filter;
mod key_index;
mod keys;
mod lookup;
mod lookup_blocks;
mod lookup_file;
mod merger;
mod one_key;
mod recombine;
mod replay;
mod resolve;
mod rules;
mod runs;
mod section;
mod step_planner;
mod steps;
mod visible_rows;

pub(crate) use changes::FileRole;
pub(crate) use combine::{Retractions, sort_and_combine};
pub(crate) use difference::{ComparedFile, Updates};
pub(crate) use key_filter::KeyFilter;
pub(crate) use lookup_file::LookupColumns;
pub(crate) use merger::{Merge, RowsByFile};
pub(crate) use one_key::KeyReader;
pub(crate) use recombine::Standing;
pub(crate) use replay::{Intent, ReplayedKeys};
pub(crate) use rules::MergeRules;
pub(crate) use section::{Section, SortedFile};
