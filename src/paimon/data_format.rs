//! The formats of data files. This is the one place that tells a file's format; `files` reads it by that.

use crate::error::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DataFormat {
    Parquet,
    Orc,
    Avro,
}

impl DataFormat {
    const ALL: [Self; 3] = [Self::Parquet, Self::Orc, Self::Avro];

    /// Paimon tells a file's format by its extension.
    pub(crate) fn of_file_name(file_name: &str) -> Result<Self> {
        let extension = file_name.rsplit('.').next().unwrap_or_default();
        match Self::ALL.into_iter().find(|format| format.extension() == extension) {
            Some(format) => Ok(format),
            None => bail!(
                Unsupported,
                "data file {file_name} is {}, and only Parquet, ORC and Avro are supported; set 'file.format' = 'parquet' and rewrite the table with INSERT OVERWRITE in Flink or Spark",
                extension.to_uppercase()
            ),
        }
    }

    /// Returns the format that an Iceberg manifest names, if it can be read.
    pub(crate) fn of_iceberg_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.iceberg_name().eq_ignore_ascii_case(name))
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Orc => "orc",
            Self::Avro => "avro",
        }
    }

    pub(crate) fn iceberg_name(self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Orc => "ORC",
            Self::Avro => "AVRO",
        }
    }
}
