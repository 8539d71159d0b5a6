//! Refuses tables whose features this crate would misread. All such checks are here.

use super::options::{Options, Support, keys};
use super::schema::TableSchema;
use super::types::Kind;
use crate::error::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Returns the key and the value of the first option that rules this access out.
pub(crate) fn refused_option(options: &Options, access: Access) -> Option<(&str, &str)> {
    keys::all().find_map(|spec| {
        let allowed = match spec.support {
            Support::RefusedForReading { unless } => unless,
            Support::RefusedForWriting { unless } if access == Access::Write => unless,
            _ => return None,
        };
        let is_allowed = |value: &str| allowed.iter().any(|allowed| value.trim().eq_ignore_ascii_case(allowed));
        let mut set = options.0.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        set.find(|(key, value)| spec.matches(key) && !is_allowed(value))
    })
}

pub(crate) fn check_readable(schema: &TableSchema) -> Result<()> {
    if let Some((key, value)) = refused_option(&schema.options, Access::Read) {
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
