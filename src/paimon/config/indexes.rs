//! Parses the options that say which file indexes a writer builds. `file_index` builds them.

use crate::error::{Result, Suggestion, bail};
use crate::paimon::options::{ByteSize, IndexedColumn, OptionSpec, Options, index_property, keys};
use crate::paimon::types::{Field, Kind};

#[derive(Debug)]
pub(crate) struct FileIndexConfig {
    pub indexes: Vec<ColumnIndex>,
    /// Up to this size, a data file's indexes are kept in its manifest entry.
    pub max_embedded_bytes: usize,
}

/// One index on one column, or on one key of a map column.
#[derive(Debug, Clone)]
pub(crate) struct ColumnIndex {
    /// An [`IndexedColumn`].
    pub name: String,
    /// The column's place in the table.
    pub position: usize,
    /// The type of the indexed values.
    pub kind: Kind,
    pub layout: IndexLayout,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum IndexLayout {
    BloomFilter {
        bytes: usize,
        hashes: u32,
    },
    /// Version 1 has one list of values. Version 2 cuts it into blocks of this size.
    Bitmap {
        block_bytes: Option<usize>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IndexType {
    BloomFilter,
    Bitmap,
}

impl IndexType {
    pub(crate) const ALL: [Self; 2] = [Self::BloomFilter, Self::Bitmap];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::BloomFilter => "bloom-filter",
            Self::Bitmap => "bitmap",
        }
    }

    /// The option that lists the columns with such an index.
    pub(crate) fn columns_option(self) -> &'static OptionSpec {
        match self {
            Self::BloomFilter => &keys::BLOOM_FILTER_COLUMNS,
            Self::Bitmap => &keys::BITMAP_COLUMNS,
        }
    }

    pub(crate) fn applies_to(self, kind: &Kind) -> bool {
        match kind {
            Kind::Boolean => self == Self::Bitmap,
            Kind::Binary(_) | Kind::VarBinary(_) => self == Self::BloomFilter,
            Kind::Decimal { .. } => false,
            _ => kind.is_ordered(),
        }
    }
}

impl IndexLayout {
    pub(crate) fn index_type(self) -> IndexType {
        match self {
            Self::BloomFilter { .. } => IndexType::BloomFilter,
            Self::Bitmap { .. } => IndexType::Bitmap,
        }
    }
}

/// Returns the type of the values that an index on this column or map key holds, if it can have one.
pub(crate) fn indexed_kind<'a>(column: &'a Field, map_key: Option<&str>) -> Option<&'a Kind> {
    match (column.kind(), map_key) {
        (kind, None) => Some(kind),
        (Kind::Map(key, value), Some(_)) if key.kind.is_text() => Some(&value.kind),
        _ => None,
    }
}

impl FileIndexConfig {
    pub(super) fn parse(options: &Options, fields: &[Field]) -> Result<Self> {
        let mut indexes = Vec::new();
        for index_type in IndexType::ALL {
            let option = index_type.columns_option();
            let Some(list) = options.text(option) else { continue };
            let mut names: Vec<_> = list.split(',').map(str::trim).collect();
            // Java drops what is empty after the last name, and refuses any other empty name.
            while names.len() > 1 && names.last() == Some(&"") {
                names.pop();
            }
            names.sort_unstable();
            names.dedup();
            for name in names {
                let (position, kind) = find_column(fields, name, index_type)
                    .map_err(|error| error.context(format_args!("option '{option}'")))?;
                let layout = match index_type {
                    IndexType::BloomFilter => bloom_filter_layout(options, name)?,
                    IndexType::Bitmap => bitmap_layout(options, name)?,
                };
                indexes.push(ColumnIndex { name: name.to_owned(), position, kind: kind.clone(), layout });
            }
        }
        check_properties_have_an_index(options)?;
        let ByteSize(max_embedded_bytes) = options.value(&keys::FILE_INDEX_IN_MANIFEST_THRESHOLD)?;
        Ok(Self { indexes, max_embedded_bytes })
    }
}

/// Returns the position of the column that an index names, and the type of the indexed values.
fn find_column<'a>(fields: &'a [Field], name: &str, index_type: IndexType) -> Result<(usize, &'a Kind)> {
    let IndexedColumn { column, map_key } = IndexedColumn::parse(name);
    let Some(position) = fields.iter().position(|field| field.name == column) else {
        let suggestion = Suggestion::among(column, fields.iter().map(|field| &field.name));
        bail!(Invalid, "there is no column \"{column}\"{suggestion}");
    };
    let Some(kind) = indexed_kind(&fields[position], map_key) else {
        bail!(Invalid, "{name} needs column \"{column}\" to be a map with text keys");
    };
    if !index_type.applies_to(kind) {
        bail!(Invalid, "\"{name}\" has type {kind}, which a {} index cannot hold; leave it out", index_type.name());
    }
    Ok((position, kind))
}

/// Returns the key under which an index has this property. That of a map column holds for all its indexed keys.
fn property_key(options: &Options, property: &OptionSpec, name: &str) -> String {
    let own = property.key_for(name);
    if options.get(&own).is_some() { own } else { property.key_for(IndexedColumn::parse(name).column) }
}

/// Sizes the filter as Java does, from the expected number of values and the wanted rate of false positives.
fn bloom_filter_layout(options: &Options, name: &str) -> Result<IndexLayout> {
    use std::f64::consts::LN_2;
    let items_key = property_key(options, &keys::BLOOM_FILTER_ITEMS, name);
    let fpp_key = property_key(options, &keys::BLOOM_FILTER_FPP, name);
    let items = f64::from(options.value_at::<i32>(&items_key)?.unwrap_or(1_000_000));
    let fpp: f64 = options.value_at(&fpp_key)?.unwrap_or(0.1);
    if items < 1.0 {
        return Err(options.invalid(&items_key, "above 0"));
    }
    if !(fpp > 0.0 && fpp < 1.0) {
        return Err(options.invalid(&fpp_key, "above 0 and below 1"));
    }
    let bytes = (-items * fpp.ln() / (LN_2 * LN_2)) as usize / 8 + 1;
    if bytes > i32::MAX as usize / 8 {
        bail!(Invalid, "the Bloom filter of \"{name}\" would pass 256 MiB; lower '{items_key}' or raise '{fpp_key}'");
    }
    let hashes = ((bytes * 8) as f64 / items * LN_2).round().max(1.0) as u32;
    Ok(IndexLayout::BloomFilter { bytes, hashes })
}

fn bitmap_layout(options: &Options, name: &str) -> Result<IndexLayout> {
    let version_key = property_key(options, &keys::BITMAP_VERSION, name);
    let block_size = options.value_at(&property_key(options, &keys::BITMAP_BLOCK_SIZE, name))?;
    let block_bytes = block_size.map_or(16 << 10, |ByteSize(bytes)| bytes);
    let block_bytes = options.choice_at(&version_key, &[("2", Some(block_bytes)), ("1", None)])?;
    Ok(IndexLayout::Bitmap { block_bytes })
}

/// Refuses a property of a column that has no such index, as Java's writers do.
fn check_properties_have_an_index(options: &Options) -> Result<()> {
    for key in options.0.keys() {
        // Java passes over a key with more parts.
        let Some([index_type, name, _]) = index_property(key).filter(|[_, name, _]| !name.contains('.')) else {
            continue;
        };
        let list_key = keys::FILE_INDEX_COLUMNS.key_for(index_type);
        let mut listed = options.get(&list_key).unwrap_or_default().split(',').map(str::trim);
        if !listed.any(|listed| listed == name || IndexedColumn::parse(listed).column == name) {
            bail!(
                Invalid,
                "option '{key}' is about \"{name}\", which '{list_key}' does not list; add it there, or reset the option"
            );
        }
    }
    Ok(())
}
