//! Parses the options that say where data files lie and how new ones are written. `TableConfig` holds the result.

use std::collections::BTreeMap;

use parquet::basic::{Compression, GzipLevel, ZstdLevel};

use crate::error::Result;
use crate::paimon::options::{ByteSize, OptionValue, Options, keys};

/// What readers and writers need to find a file's folder.
#[derive(Debug)]
pub(crate) struct LayoutConfig {
    /// The path from the table's root to its partitions.
    pub data_directory: String,
    pub default_partition_name: String,
    pub legacy_partition_names: bool,
    pub index_beside_data: bool,
}

impl LayoutConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        Ok(Self {
            data_directory: options.text_or_default(&keys::DATA_FILE_DIRECTORY).to_owned(),
            default_partition_name: options.text_or_default(&keys::PARTITION_DEFAULT_NAME).to_owned(),
            legacy_partition_names: options.value(&keys::PARTITION_LEGACY_NAME)?,
            index_beside_data: options.value(&keys::INDEX_FILE_IN_DATA_FILE_DIR)?,
        })
    }
}

#[derive(Debug)]
pub(crate) struct FileConfig {
    pub target_size: usize,
    pub target_rows: usize,
    /// Files below this size are worth rewriting together.
    pub small_size: i64,
    /// Whether the files of a keyed table leave out the copies of the key columns.
    pub thin_mode: bool,
    pub data_prefix: String,
    pub changelog_prefix: String,
    /// What stands before a file's extension: nothing, or a dot and the compression's name.
    pub compression_suffix: String,
    pub parquet: ParquetConfig,
    pub stats: StatsConfig,
}

impl FileConfig {
    pub(super) fn parse(options: &Options, primary_keys: &[String]) -> Result<Self> {
        let target_size = match options.optional(&keys::TARGET_FILE_SIZE)? {
            Some(ByteSize(bytes)) => bytes,
            None if primary_keys.is_empty() => 256 << 20,
            None => 128 << 20,
        };
        let target_rows = options.optional(&keys::TARGET_FILE_ROWS)?.unwrap_or(usize::MAX);
        let small_file_ratio: f64 = options.value(&keys::SMALL_FILE_RATIO)?;
        let compression_suffix = if options.value(&keys::SUFFIX_INCLUDES_COMPRESSION)? {
            format!(".{}", options.text_or_default(&keys::FILE_COMPRESSION))
        } else {
            String::new()
        };
        Ok(Self {
            target_size,
            target_rows: target_rows.clamp(1, i32::MAX as usize),
            small_size: (target_size as f64 * small_file_ratio) as i64,
            thin_mode: options.value(&keys::THIN_MODE)?,
            data_prefix: options.text_or_default(&keys::DATA_FILE_PREFIX).to_owned(),
            changelog_prefix: options.text_or_default(&keys::CHANGELOG_FILE_PREFIX).to_owned(),
            compression_suffix,
            parquet: ParquetConfig::parse(options)?,
            stats: StatsConfig::parse(options)?,
        })
    }
}

#[derive(Debug)]
pub(crate) struct ParquetConfig {
    pub compression: Compression,
    pub row_group_bytes: usize,
    pub page_bytes: Option<usize>,
    pub has_dictionaries: bool,
    pub has_checksums: bool,
}

impl ParquetConfig {
    fn parse(options: &Options) -> Result<Self> {
        let zstd_level = ZstdLevel::try_new(options.value(&keys::ZSTD_LEVEL)?)
            .map_err(|_| options.invalid(keys::ZSTD_LEVEL.key, "from 1 to 22"))?;
        let codecs = [
            ("zstd", Compression::ZSTD(zstd_level)),
            ("snappy", Compression::SNAPPY),
            ("gzip", Compression::GZIP(GzipLevel::default())),
            ("lz4", Compression::LZ4),
            ("none", Compression::UNCOMPRESSED),
            ("uncompressed", Compression::UNCOMPRESSED),
        ];
        let codec_option = if options.is_set(&keys::PARQUET_COMPRESSION) {
            &keys::PARQUET_COMPRESSION
        } else {
            &keys::FILE_COMPRESSION
        };
        Ok(Self {
            compression: options.choice(codec_option, &codecs)?,
            row_group_bytes: options.value::<ByteSize>(&keys::FILE_BLOCK_SIZE)?.0,
            page_bytes: options.optional(&keys::PARQUET_PAGE_SIZE)?.map(|ByteSize(bytes)| bytes),
            has_dictionaries: options.value(&keys::PARQUET_DICTIONARY)?,
            has_checksums: options.value(&keys::PARQUET_CHECKSUMS)?,
        })
    }
}

/// What a manifest keeps of a column's bounds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StatsMode {
    None,
    Counts,
    /// Bounds too, with text and bytes cut to this length.
    Truncate(usize),
}

impl OptionValue for StatsMode {
    const EXPECTED: &str = "none, counts, full or truncate(n)";

    fn parse(text: &str) -> Option<Self> {
        match text {
            "none" => Some(Self::None),
            "counts" => Some(Self::Counts),
            "full" => Some(Self::Truncate(usize::MAX)),
            _ => {
                let length = text.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok()?;
                (length > 0).then_some(Self::Truncate(length))
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct StatsConfig {
    pub mode: StatsMode,
    /// The columns that have a mode of their own, by name.
    pub column_modes: BTreeMap<String, StatsMode>,
    /// Columns past this many have no statistics, unless they have their own mode.
    pub max_columns: usize,
    /// Whether columns without statistics are left out of a manifest entry.
    pub is_dense: bool,
}

impl StatsConfig {
    fn parse(options: &Options) -> Result<Self> {
        let mut column_modes = BTreeMap::new();
        for (key, column) in options.matching(&keys::FIELD_STATS_MODE) {
            column_modes.extend(options.value_at(key)?.map(|mode| (column.to_owned(), mode)));
        }
        let max_columns: i64 = options.value(&keys::STATS_KEEP_FIRST_COLUMNS)?;
        Ok(Self {
            mode: options.value(&keys::STATS_MODE)?,
            column_modes,
            max_columns: max_columns.try_into().unwrap_or(usize::MAX),
            is_dense: options.value(&keys::STATS_DENSE_STORE)?,
        })
    }
}
