//! Decides which bounds a manifest keeps of a file, under `metadata.stats-mode`. `data_files` calls it for each file.

use crate::error::Result;
use crate::paimon::config::StatsMode;
use crate::paimon::datum::Datum;
use crate::paimon::manifest::{Bounds, Stats};
use crate::paimon::schema::TableSchema;
use crate::paimon::types::{Field, Kind};

const KEY_MODE: StatsMode = StatsMode::Truncate(128);

impl StatsMode {
    fn apply(self, bounds: &Bounds, kind: &Kind) -> Bounds {
        let (length, min, max) = match (self, &bounds.min, &bounds.max) {
            (Self::None, ..) => return Bounds::UNKNOWN,
            (Self::Counts, ..) => return Bounds { nulls: bounds.nulls, ..Bounds::UNKNOWN },
            (Self::Truncate(length), Datum::Bytes(min), Datum::Bytes(max)) => (length, min, max),
            (Self::Truncate(_), ..) => return bounds.clone(),
        };
        let (min, max) = if kind.is_text() {
            let chars = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().collect::<Vec<_>>();
            let text = |chars: Vec<char>| chars.into_iter().collect::<String>().into_bytes();
            (
                text(chars(min).into_iter().take(length).collect()),
                upper_bound(chars(max), length, |c| (c..=char::MAX).nth(1)).map(text),
            )
        } else {
            (min[..min.len().min(length)].to_vec(), upper_bound(max.to_vec(), length, |byte| byte.checked_add(1)))
        };
        let (min, max) =
            max.map_or((Datum::Null, Datum::Null), |max| (Datum::Bytes(min.into()), Datum::Bytes(max.into())));
        Bounds { min, max, nulls: bounds.nulls }
    }
}

/// Returns the shortest value of at most `length` units that is not below the given one.
fn upper_bound<T: Copy>(mut value: Vec<T>, length: usize, next: impl Fn(T) -> Option<T>) -> Option<Vec<T>> {
    if value.len() <= length {
        return Some(value);
    }
    value.truncate(length);
    let last = std::iter::from_fn(|| value.pop()).find_map(next)?;
    value.push(last);
    Some(value)
}

#[derive(Debug)]
pub(super) struct StatisticsPolicy {
    /// For each column, the mode that it has whatever the file's mode is.
    fixed_modes: Vec<Option<StatsMode>>,
    /// Whether columns without statistics are left out of the row.
    is_dense: bool,
}

impl StatisticsPolicy {
    pub(super) fn new(schema: &std::sync::Arc<TableSchema>) -> Result<Self> {
        let config = schema.config().files()?;
        let keys = schema.key_fields();
        let mode = |(index, field): (usize, &Field)| match config.stats.column_modes.get(&field.name) {
            Some(own) => Some(*own),
            None if config.thin_mode && keys.contains(field) => Some(KEY_MODE),
            None if index < config.stats.max_columns => None,
            None => Some(StatsMode::None),
        };
        Ok(Self { fixed_modes: schema.fields.iter().enumerate().map(mode).collect(), is_dense: config.stats.is_dense })
    }

    /// Returns the value statistics, and their columns if those are not all.
    pub(super) fn of_values(
        &self,
        file_mode: StatsMode,
        bounds: &[Bounds],
        fields: &[Field],
    ) -> (Stats, Option<Vec<String>>) {
        let is_known = |bounds: &Bounds| bounds.nulls.is_some() || bounds.min != Datum::Null;
        let (bounds, kept): (Vec<_>, Vec<_>) = (self.fixed_modes.iter().zip(bounds).zip(fields))
            .map(|((mode, bounds), field)| (mode.unwrap_or(file_mode).apply(bounds, field.kind()), field.clone()))
            .filter(|(bounds, _)| !self.is_dense || is_known(bounds))
            .unzip();
        (
            Stats::new(&bounds, &kept),
            (kept.len() < fields.len()).then(|| kept.into_iter().map(|field| field.name).collect()),
        )
    }

    pub(super) fn of_keys(bounds: &[Bounds], fields: &[Field]) -> Stats {
        Stats::new(
            &bounds.iter().zip(fields).map(|(bounds, field)| KEY_MODE.apply(bounds, field.kind())).collect::<Vec<_>>(),
            fields,
        )
    }
}
