//! Finds the columns that options name, and rewrites the options when a column is renamed.

use super::indexed_column::{IndexedColumn, index_property};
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
    let names = lists.into_iter().flat_map(|names| names.split(',')).map(str::trim);
    let is_index = key.starts_with("file-index.");
    names.map(|name| if is_index { IndexedColumn::parse(name).column } else { name }).collect()
}

/// Returns the options with each old name of a column replaced by its new one.
pub(crate) fn with_columns_renamed(options: &Options, renames: &[(&str, &str)]) -> Options {
    let renamed_item = |item: &str| {
        let named = IndexedColumn::parse(item.trim());
        match renames.iter().find(|(old, _)| *old == item.trim() || *old == named.column) {
            Some((old, new)) => item.trim().replacen(old, new, 1),
            None => item.to_owned(),
        }
    };
    let renamed = |names: &str| names.split(',').map(renamed_item).collect::<Vec<_>>().join(",");
    let follow = |(key, value): (&String, &String)| {
        let value = if columns_in(key, value).is_empty() { value.clone() } else { renamed(value) };
        let key = match (columns_of_option(key), index_property(key)) {
            (Some(columns), _) => {
                key.replacen(&format!("fields.{columns}"), &format!("fields.{}", renamed(columns)), 1)
            }
            (_, Some([index_type, column, property])) => {
                format!("file-index.{index_type}.{}.{property}", renamed(column))
            }
            (None, None) => key.clone(),
        };
        (key, value)
    };
    Options(options.0.iter().map(follow).collect())
}
