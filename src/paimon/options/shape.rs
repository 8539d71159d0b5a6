//! Tells which of a table's options have a meaning for it. Only those are parsed, and only those can be refused.

use super::keys;
use super::map::Options;
use super::spec::AppliesTo;
use crate::paimon::types::{Field, Kind};

/// What a schema says about its table, apart from the options.
#[derive(Clone, Copy)]
pub(crate) struct TableShape<'a> {
    pub fields: &'a [Field],
    pub primary_keys: &'a [String],
    pub partition_keys: &'a [String],
}

impl TableShape<'_> {
    /// Returns whether this one of the table's options has a meaning for it.
    pub(crate) fn gives_meaning_to(&self, key: &str, options: &Options) -> bool {
        let Some(spec) = keys::find(key) else { return true };
        let is_keyed = !self.primary_keys.is_empty();
        let has_buckets = |count: i32| is_keyed && options.value(&keys::BUCKET).ok() == Some(count);
        match spec.applies_to {
            AppliesTo::AnyTable => true,
            AppliesTo::KeyedTables => is_keyed,
            AppliesTo::AppendTables => !is_keyed,
            AppliesTo::PartitionedTables => !self.partition_keys.is_empty(),
            AppliesTo::DynamicBuckets => has_buckets(-1),
            AppliesTo::PostponedBuckets => has_buckets(-2),
            AppliesTo::VariantColumns => {
                self.fields.iter().any(|field| field.find(&|kind| *kind == Kind::Variant).is_some())
            }
            AppliesTo::ItsColumn => self.fields.iter().any(|field| spec.wildcard_in(key) == Some(&field.name)),
        }
    }
}
