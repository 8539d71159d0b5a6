//! Defines the options of a sync, and names them in its report.

/// Settings of [`sync`](super::sync). Start from `default()`, and set fields.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SyncOptions {
    /// Plans and checks, and changes nothing.
    pub dry_run: bool,
    /// Drops the columns that are not declared.
    pub allow_drop: bool,
    /// Spells an option in the report, for a program whose users know it by another name. It works like
    /// [`IngestOptions::spell_option`](crate::ingest::IngestOptions::spell_option).
    pub spell_option: Option<fn(&str, Option<&str>) -> String>,
}

impl SyncOptions {
    /// Returns how the report names the option with this Rust name.
    pub(super) fn option_name(&self, name: &str) -> String {
        match self.spell_option {
            Some(spell) => spell(name, None),
            None => format!("`{name}`"),
        }
    }
}
