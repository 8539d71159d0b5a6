//! Refuses tables whose features this crate would misread. All such checks are here.

use super::options::{Support, keys};
use super::schema::TableSchema;
use super::types::Kind;
use crate::error::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Returns the key and the value of the first option that rules this access out.
pub(crate) fn refused_option(schema: &TableSchema, access: Access) -> Option<(&str, &str)> {
    let is_refused = |key: &str, value: &str| {
        let allowed = match keys::find(key).map(|spec| spec.support) {
            Some(Support::RefusedForReading { unless }) => unless,
            Some(Support::RefusedForWriting { unless }) if access == Access::Write => unless,
            _ => return false,
        };
        !allowed.iter().any(|allowed| value.trim().eq_ignore_ascii_case(allowed))
            && schema.shape().gives_meaning_to(key, &schema.options)
    };
    schema
        .options
        .0
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .find(|(key, value)| is_refused(key, value))
}

pub(crate) fn check_readable(schema: &TableSchema) -> Result<()> {
    if let Some((key, value)) = refused_option(schema, Access::Read) {
        bail!(Unsupported, "option '{key}' = '{value}' is not supported; reset it, or read the table with Java Paimon");
    }
    if let Some((column, kind)) =
        schema.fields.iter().find_map(|field| field.find(&|kind| matches!(kind, Kind::Unknown(_))))
    {
        bail!(
            Unsupported,
            "column \"{column}\" has type {kind}, which is not supported; drop the column, or read the table with Java Paimon"
        );
    }
    if let Some(key) = schema.key_fields().iter().chain(&schema.partition_fields()).find(|key| !key.kind().is_ordered())
    {
        bail!(
            Unsupported,
            "key column \"{}\" has type {}, which is not supported in a primary or partition key",
            key.name,
            key.kind()
        );
    }
    Ok(())
}
