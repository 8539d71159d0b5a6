//! Parses the format, the compression and the statistics mode of new files, which may differ by level and for the
//! changelog. `FileConfig` holds the result.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result, bail, error};
use crate::paimon::data_format::DataFormat;
use crate::paimon::options::{OptionSpec, OptionValue, Options, keys};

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

/// A compression algorithm. Each format has its own names for these, and only some of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileCodec {
    None,
    Zstd,
    Snappy,
    Deflate,
    Lz4,
    /// One that Java has for the format, and this crate has no encoder for.
    Other,
}

impl FileCodec {
    fn names_in(format: DataFormat) -> &'static [(&'static str, Self)] {
        match format {
            DataFormat::Parquet => &[
                ("zstd", Self::Zstd),
                ("snappy", Self::Snappy),
                ("gzip", Self::Deflate),
                ("lz4", Self::Lz4),
                ("none", Self::None),
                ("uncompressed", Self::None),
            ],
            DataFormat::Orc => &[
                ("zstd", Self::Zstd),
                ("snappy", Self::Snappy),
                ("zlib", Self::Deflate),
                ("lz4", Self::Other),
                ("lzo", Self::Other),
                ("brotli", Self::Other),
                ("none", Self::None),
            ],
            DataFormat::Avro => &[
                ("zstd", Self::Zstd),
                ("zstandard", Self::Zstd),
                ("snappy", Self::Snappy),
                ("deflate", Self::Deflate),
                ("bzip2", Self::Other),
                ("xz", Self::Other),
                ("null", Self::None),
                ("none", Self::None),
            ],
        }
    }
}

/// How the options ask for a file to be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileStyle {
    pub format: DataFormat,
    pub codec: FileCodec,
    pub stats_mode: StatsMode,
}

/// The styles of one kind of file: data files, or changelog files.
#[derive(Debug)]
pub(crate) struct LevelStyles {
    default: FileStyle,
    levels: BTreeMap<i32, FileStyle>,
}

impl LevelStyles {
    pub(crate) fn of_data(options: &Options) -> Result<Self> {
        Settings::of_data(options)?.parse(options)
    }

    /// The changelog follows the data files, except in what its own options say.
    pub(crate) fn of_changelog(options: &Options) -> Result<Self> {
        let data = Settings::of_data(options)?;
        let own = |spec| options.is_set(spec).then(|| ByLevel::uniform(options, spec));
        let settings = Settings {
            format: own(&keys::CHANGELOG_FILE_FORMAT).unwrap_or(data.format),
            compression: own(&keys::CHANGELOG_FILE_COMPRESSION).unwrap_or(data.compression),
            stats_mode: own(&keys::CHANGELOG_FILE_STATS_MODE).unwrap_or(data.stats_mode),
        };
        settings.parse(options)
    }

    pub(crate) fn at(&self, level: i32) -> FileStyle {
        self.levels.get(&level).copied().unwrap_or(self.default)
    }
}

/// A value, with the key that an error about it names.
struct Setting {
    key: String,
    text: String,
}

impl Setting {
    fn new(key: &str, text: &str) -> Self {
        Self { key: key.to_owned(), text: text.trim().to_ascii_lowercase() }
    }

    fn invalid(&self, expected: &str) -> Error {
        error!(Invalid, "option '{}' is '{}', but must be {expected}", self.key, self.text)
    }

    fn format(&self) -> Result<DataFormat> {
        let formats = [DataFormat::Parquet, DataFormat::Orc, DataFormat::Avro];
        match formats.into_iter().find(|format| format.extension() == self.text) {
            Some(format) => Ok(format),
            None => bail!(
                Unsupported,
                "option '{}' = '{}' is not supported for writing; use parquet, orc or avro",
                self.key,
                self.text
            ),
        }
    }

    fn codec(&self, format: DataFormat) -> Result<FileCodec> {
        let codecs = FileCodec::names_in(format);
        match codecs.iter().find(|(name, _)| *name == self.text) {
            Some((_, codec)) => Ok(*codec),
            None => {
                let names: Vec<_> = codecs.iter().map(|(name, _)| *name).collect();
                Err(self.invalid(&format!("one of {} for {} files", names.join(", "), format.extension())))
            }
        }
    }

    fn stats_mode(&self) -> Result<StatsMode> {
        StatsMode::parse(&self.text).ok_or_else(|| self.invalid(StatsMode::EXPECTED))
    }
}

/// One option, and the levels that have another value for it.
struct ByLevel {
    default: Setting,
    levels: BTreeMap<i32, Setting>,
}

impl ByLevel {
    fn uniform(options: &Options, spec: &OptionSpec) -> Self {
        Self { default: Setting::new(spec.key, options.text_or_default(spec)), levels: BTreeMap::new() }
    }

    /// Java takes a map either as `0:avro,1:orc` under its key, or else as one key for each entry.
    fn new(options: &Options, spec: &OptionSpec, map: &OptionSpec, entry: &OptionSpec) -> Result<Self> {
        let mut levels = BTreeMap::new();
        for pair in options.list(map) {
            let invalid = || options.invalid(map.key, "a list of level:value, with commas between them");
            let (level, text) = pair.split_once(':').ok_or_else(invalid)?;
            let level = level.trim().parse().map_err(|_| invalid())?;
            if levels.insert(level, Setting::new(map.key, text)).is_some() {
                return Err(options.invalid(map.key, "a list that has each level once"));
            }
        }
        if !options.is_set(map) {
            for (key, level) in options.matching(entry) {
                let level = level.parse().map_err(|_| error!(Invalid, "option '{key}' must end in a level"))?;
                levels.insert(level, Setting::new(key, options.get(key).unwrap_or_default()));
            }
        }
        Ok(Self { levels, ..Self::uniform(options, spec) })
    }

    fn at(&self, level: Option<i32>) -> &Setting {
        level.and_then(|level| self.levels.get(&level)).unwrap_or(&self.default)
    }
}

struct Settings {
    format: ByLevel,
    compression: ByLevel,
    stats_mode: ByLevel,
}

impl Settings {
    fn of_data(options: &Options) -> Result<Self> {
        let by_level = |spec, map, entry| ByLevel::new(options, spec, map, entry);
        Ok(Self {
            format: by_level(&keys::FILE_FORMAT, &keys::FILE_FORMAT_PER_LEVEL, &keys::FILE_FORMAT_OF_LEVEL)?,
            compression: by_level(
                &keys::FILE_COMPRESSION,
                &keys::FILE_COMPRESSION_PER_LEVEL,
                &keys::FILE_COMPRESSION_OF_LEVEL,
            )?,
            stats_mode: by_level(&keys::STATS_MODE, &keys::STATS_MODE_PER_LEVEL, &keys::STATS_MODE_OF_LEVEL)?,
        })
    }

    fn parse(&self, options: &Options) -> Result<LevelStyles> {
        let settings = [&self.format, &self.compression, &self.stats_mode];
        let levels: BTreeSet<i32> = settings.iter().flat_map(|setting| setting.levels.keys().copied()).collect();
        let styles = levels.into_iter().map(|level| Ok((level, self.style(options, Some(level))?)));
        Ok(LevelStyles { default: self.style(options, None)?, levels: styles.collect::<Result<_>>()? })
    }

    fn style(&self, options: &Options, level: Option<i32>) -> Result<FileStyle> {
        let format = self.format.at(level).format()?;
        // A format's own option overrides all others.
        let own_codec = match format {
            DataFormat::Parquet => &keys::PARQUET_COMPRESSION,
            DataFormat::Orc => &keys::ORC_COMPRESSION,
            DataFormat::Avro => &keys::AVRO_CODEC,
        };
        let codec = match options.text(own_codec) {
            Some(text) => Setting::new(own_codec.key, text).codec(format)?,
            None => self.compression.at(level).codec(format)?,
        };
        Ok(FileStyle { format, codec, stats_mode: self.stats_mode.at(level).stats_mode()? })
    }
}
