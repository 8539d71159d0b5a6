//! Table options, with Java's names, fallback names and defaults.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bucket::BucketFunction;
use super::secrets::is_secret;
use crate::error::{Error, Result, error};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum MergeEngine {
    Deduplicate,
    FirstRow,
    PartialUpdate,
    Aggregation,
}

impl MergeEngine {
    /// Whether a key's result is one of its stored rows, so that the others can simply be hidden.
    pub(crate) fn picks_a_stored_row(self) -> bool {
        matches!(self, Self::Deduplicate | Self::FirstRow)
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Options(pub BTreeMap<String, String>);

impl Options {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(crate) fn invalid(&self, key: &str, expected: &str) -> Error {
        error!(Invalid, "option '{key}' is '{}', but must be {expected}", self.get(key).unwrap_or_default())
    }

    fn parsed<T>(&self, key: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        self.get(key)
            .map(|text| parse(&text.trim().to_ascii_lowercase()).ok_or_else(|| self.invalid(key, expected)))
            .transpose()
    }

    pub(crate) fn flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.parsed(key, "true or false", |text| text.parse().ok())?.unwrap_or(default))
    }

    pub(crate) fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.parsed(key, "a number in range", |text| text.parse().ok())
    }

    /// The first choice is the default.
    pub(crate) fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let chosen = self
            .parsed(key, &format!("one of {}", names.join(", ")), |text| names.iter().position(|name| *name == text))?;
        Ok(choices[chosen.unwrap_or_default()].1)
    }

    pub(crate) fn list(&self, key: &str) -> Vec<&str> {
        self.get(key)
            .map_or_else(Vec::new, |text| text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect())
    }

    pub(crate) fn bytes(&self, key: &str) -> Result<Option<usize>> {
        self.parsed(key, "a size such as '128 mb'", parse_bytes)
    }

    pub(crate) fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.parsed(key, "a duration such as '30 min'", parse_duration)
    }

    pub(crate) fn merge_engine(&self) -> Result<MergeEngine> {
        use MergeEngine::{Aggregation, Deduplicate, FirstRow, PartialUpdate};
        self.choice(
            "merge-engine",
            &[
                ("deduplicate", Deduplicate),
                ("first-row", FirstRow),
                ("partial-update", PartialUpdate),
                ("aggregation", Aggregation),
            ],
        )
    }

    pub(crate) fn bucket(&self) -> Result<i32> {
        Ok(self.number("bucket")?.unwrap_or(-1))
    }

    pub(crate) fn bucket_function(&self) -> Result<BucketFunction> {
        self.choice(
            "bucket-function.type",
            &[("default", BucketFunction::Default), ("mod", BucketFunction::Mod), ("hive", BucketFunction::Hive)],
        )
    }

    pub(crate) fn deletion_vectors(&self) -> Result<bool> {
        self.flag("deletion-vectors.enabled", false)
    }

    pub(crate) fn ignore_delete(&self) -> Result<bool> {
        let keys =
            ["ignore-delete", "first-row.ignore-delete", "deduplicate.ignore-delete", "partial-update.ignore-delete"];
        keys.into_iter().find(|key| self.get(key).is_some()).map_or(Ok(false), |key| self.flag(key, false))
    }

    /// Whether compaction leaves at most one live row a key above level 0.
    pub(crate) fn levels_are_merged(&self) -> Result<bool> {
        Ok(self.deletion_vectors()? || self.merge_engine()? == MergeEngine::FirstRow)
    }

    /// Whether readers of a keyed table ignore level 0.
    pub(crate) fn hides_level_zero(&self) -> Result<bool> {
        if self.deletion_vectors()? {
            return Ok(!self.flag("deletion-vectors.merge-on-read", false)?);
        }
        self.levels_are_merged()
    }

    pub(crate) fn compaction_trigger(&self) -> Result<usize> {
        Ok(self.number::<u16>("num-sorted-run.compaction-trigger")?.map_or(5, usize::from))
    }

    pub(crate) fn top_level(&self) -> Result<i32> {
        Ok(self.number::<u16>("num-levels")?.map_or(self.compaction_trigger()? as i32, |levels| i32::from(levels) - 1))
    }

    /// The options as they may be shown, with credentials masked.
    pub(crate) fn redacted(&self) -> BTreeMap<&str, &str> {
        self.0.iter().map(|(key, value)| (key.as_str(), if is_secret(key, value) { "******" } else { value })).collect()
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.redacted().fmt(f)
    }
}

/// Returns the column, or the columns with commas between them, that an option `fields.<columns>.<property>` is about.
pub(crate) fn columns_of_option(key: &str) -> Option<&str> {
    let (columns, property) = key.strip_prefix("fields.")?.rsplit_once('.')?;
    // The function's name comes before this one.
    if property == "fail-on-overflow" { Some(columns.rsplit_once('.')?.0) } else { Some(columns) }
}

/// The columns that an option lists, in its key and in its value.
pub(crate) fn columns_in<'a>(key: &'a str, value: &'a str) -> Vec<&'a str> {
    let group = key.strip_prefix("fields.").and_then(|rest| rest.strip_suffix(".sequence-group"));
    let lists_columns = group.is_some()
        || ["bucket-key", "sequence.field", "rowkind.field", "partial-update.remove-record-on-sequence-group"]
            .contains(&key);
    group.into_iter().chain(lists_columns.then_some(value)).flat_map(|names| names.split(',')).map(str::trim).collect()
}

/// Returns the options with each old name of a column replaced by its new one.
pub(crate) fn with_columns_renamed(options: &Options, renames: &[(&str, &str)]) -> Options {
    let renamed = |names: &str| {
        let names = names
            .split(',')
            .map(|name| renames.iter().find(|(old, _)| *old == name.trim()).map_or(name, |(_, new)| new));
        names.collect::<Vec<_>>().join(",")
    };
    let follow = |(key, value): (&String, &String)| {
        let value = if columns_in(key, value).is_empty() { value.clone() } else { renamed(value) };
        match columns_of_option(key) {
            Some(columns) => {
                (key.replacen(&format!("fields.{columns}"), &format!("fields.{}", renamed(columns)), 1), value)
            }
            None => (key.clone(), value),
        }
    };
    Options(options.0.iter().map(follow).collect())
}

fn split_unit(text: &str) -> Option<(u64, &str)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim()))
}

fn parse_bytes(text: &str) -> Option<usize> {
    let (number, unit) = split_unit(text)?;
    let shift = match unit {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kibibytes" => 10,
        "m" | "mb" | "mebibytes" => 20,
        "g" | "gb" | "gibibytes" => 30,
        "t" | "tb" | "tebibytes" => 40,
        _ => return None,
    };
    number.checked_mul(1 << shift)?.try_into().ok()
}

/// A bare number is milliseconds, as in Java.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    match split_unit(text)? {
        (millis, "" | "milli" | "millisecond" | "milliseconds") => Some(Duration::from_millis(millis)),
        _ => humantime::parse_duration(text).ok(),
    }
}
