//! Describes one option: its names, its default and how far it is supported. `keys` has such a description for each.

/// What this crate does about an option.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Support {
    /// It has the effect that it has in Java.
    Honoured,
    /// It is honoured by the Iceberg publisher, which takes it as an override too.
    Publication,
    /// It has no effect here, but a rule or a message names it. Most such options are not listed at all.
    Ignored,
    /// It gives a writer a duty, unless it has one of these values.
    RefusedForWriting { unless: &'static [&'static str] },
    /// It changes which rows a read returns, unless it has one of these values.
    RefusedForReading { unless: &'static [&'static str] },
}

/// What follows from changing an option.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnChange {
    Nothing,
    /// Writers make other files, so a write that is under way has to start again.
    AffectsWrites,
    /// The records of a key are merged otherwise, which must not change the stored rows.
    AffectsMerging,
    /// It cannot change once the table has data.
    FixedWithData,
    /// It can only be given when the table is created.
    Fixed,
}

/// The tables in which an option has a meaning. In the others its value is not even parsed, as in Java.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AppliesTo {
    AnyTable,
    KeyedTables,
    AppendTables,
    PartitionedTables,
    DynamicBuckets,
    PostponedBuckets,
    /// Tables with a `VARIANT` in some column.
    VariantColumns,
    /// Tables that have the column which the `*` in the key names.
    ItsColumn,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct OptionSpec {
    /// Java's name. One `*` may stand for any text, such as a column's name.
    pub key: &'static str,
    /// Earlier names, which count where the key itself is not set.
    pub fallback_keys: &'static [&'static str],
    pub default: Option<&'static str>,
    pub support: Support,
    pub applies_to: AppliesTo,
    pub on_change: OnChange,
    /// Tables may carry any property, so only a near miss of a common option is taken for a typing error.
    pub is_common: bool,
    /// Whether the value is a list of columns, which follows them when they are renamed.
    pub lists_columns: bool,
}

impl OptionSpec {
    pub(super) const fn new(key: &'static str, support: Support) -> Self {
        Self {
            key,
            fallback_keys: &[],
            default: None,
            support,
            applies_to: AppliesTo::AnyTable,
            on_change: OnChange::Nothing,
            is_common: false,
            lists_columns: false,
        }
    }

    pub(super) const fn default(self, text: &'static str) -> Self {
        Self { default: Some(text), ..self }
    }

    pub(super) const fn fallbacks(self, fallback_keys: &'static [&'static str]) -> Self {
        Self { fallback_keys, ..self }
    }

    pub(super) const fn only(self, applies_to: AppliesTo) -> Self {
        Self { applies_to, ..self }
    }

    pub(super) const fn on_change(self, on_change: OnChange) -> Self {
        Self { on_change, ..self }
    }

    pub(super) const fn common(self) -> Self {
        Self { is_common: true, ..self }
    }

    pub(super) const fn of_columns(self) -> Self {
        Self { lists_columns: true, ..self }
    }

    /// Returns what the `*` stands for in a table's key, or `None` if that key is not this option's.
    pub(crate) fn wildcard_in<'a>(&self, key: &'a str) -> Option<&'a str> {
        let (start, end) = self.key.split_once('*')?;
        key.strip_prefix(start)?.strip_suffix(end)
    }

    pub(crate) fn matches(&self, key: &str) -> bool {
        self.key == key || self.fallback_keys.contains(&key) || self.wildcard_in(key).is_some()
    }

    /// Returns the key with a name in place of its `*`.
    pub(crate) fn key_for(&self, name: &str) -> String {
        self.key.replacen('*', name, 1)
    }
}

impl std::fmt::Display for OptionSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.key)
    }
}
