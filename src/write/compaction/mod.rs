//! Rewrites a bucket's files into fewer, without changing its rows. It only writes files; `compact` commits them.

mod append;
mod hazards;
mod jobs;
mod keyed;
mod ordered;
mod pick;
mod reconcile;
mod schedule;

pub(super) use append::copy_rows;
pub(super) use jobs::{rewrite, settle};
pub(super) use keyed::renumber;
pub(crate) use ordered::Order;
pub(super) use reconcile::reconcile;
pub(crate) use schedule::{PartitionTest, Request};
pub(super) use schedule::{Trigger, plan};
