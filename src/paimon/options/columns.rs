//! Finds the columns that options name, and rewrites the options when a column is renamed.

use super::keys;
use super::map::Options;

/// Returns the column, or the columns with commas between them, that an option `fields.<columns>.<property>` is about.
pub(crate) fn columns_of_option(key: &str) -> Option<&str> {
    let (columns, property) = key.strip_prefix("fields.")?.rsplit_once('.')?;
    // The function's name comes before this one.
    if property == "fail-on-overflow" { Some(columns.rsplit_once('.')?.0) } else { Some(columns) }
}

/// Returns the columns that an option lists, in its key and in its value.
pub(crate) fn columns_in<'a>(key: &'a str, value: &'a str) -> Vec<&'a str> {
    let mut lists: Vec<_> = keys::SEQUENCE_GROUP.wildcard_in(key).into_iter().collect();
    if keys::find(key).is_some_and(|spec| spec.lists_columns) {
        lists.push(value);
    }
    lists.into_iter().flat_map(|names| names.split(',')).map(str::trim).collect()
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
