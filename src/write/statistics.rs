//! Which bounds a manifest keeps of a file, under `metadata.stats-mode`.

use crate::error::Result;
use crate::paimon::datum::Datum;
use crate::paimon::manifest::{Bounds, Stats};
use crate::paimon::options::Options;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::{Field, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    None,
    Counts,
    Truncate(usize),
}

const KEY_MODE: Mode = Mode::Truncate(128);

impl Mode {
    fn parse(options: &Options, key: &str) -> Result<Option<Self>> {
        let Some(text) = options.get(key).map(|text| text.trim().to_ascii_lowercase()) else { return Ok(None) };
        let length = text
            .strip_prefix("truncate(")
            .and_then(|rest| rest.strip_suffix(')')?.parse().ok())
            .filter(|length| *length > 0);
        match (text.as_str(), length) {
            ("none", _) => Ok(Some(Self::None)),
            ("counts", _) => Ok(Some(Self::Counts)),
            ("full", _) => Ok(Some(Self::Truncate(usize::MAX))),
            (_, Some(length)) => Ok(Some(Self::Truncate(length))),
            _ => Err(options.invalid(key, "none, counts, full or truncate(n)")),
        }
    }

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

/// The shortest value of at most `length` units that is not below the given one.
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
    modes: Vec<Mode>,
    /// Whether columns without statistics are left out of the row.
    is_dense: bool,
}

impl StatisticsPolicy {
    pub(super) fn new(schema: &TableSchema) -> Result<Self> {
        let options = &schema.options;
        let default = Mode::parse(options, "metadata.stats-mode")?.unwrap_or(Mode::Truncate(16));
        let kept = options
            .number::<i64>("metadata.stats-keep-first-n-columns")?
            .and_then(|count| usize::try_from(count).ok())
            .unwrap_or(usize::MAX);
        let is_thin = options.flag("data-file.thin-mode", false)?;
        let keys = schema.key_fields();
        let mode = |(index, field): (usize, &Field)| {
            let implied = match index {
                _ if is_thin && keys.contains(field) => KEY_MODE,
                _ if index < kept => default,
                _ => Mode::None,
            };
            Ok(Mode::parse(options, &format!("fields.{}.stats-mode", field.name))?.unwrap_or(implied))
        };
        Ok(Self {
            modes: schema.fields.iter().enumerate().map(mode).collect::<Result<_>>()?,
            is_dense: options.flag("metadata.stats-dense-store", true)?,
        })
    }

    /// The value statistics, and their columns if those are not all.
    pub(super) fn of_values(&self, bounds: &[Bounds], fields: &[Field]) -> (Stats, Option<Vec<String>>) {
        let says_something = |bounds: &Bounds| bounds.nulls.is_some() || bounds.min != Datum::Null;
        let (bounds, kept): (Vec<_>, Vec<_>) = (self.modes.iter().zip(bounds).zip(fields))
            .map(|((mode, bounds), field)| (mode.apply(bounds, field.kind()), field.clone()))
            .filter(|(bounds, _)| !self.is_dense || says_something(bounds))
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
