//! Refuses the ORC and Avro files that Iceberg would misread. Those have no field ids that it knows, and Paimon stores
//! some types in them otherwise than Iceberg does.

use crate::error::{Result, bail};
use crate::files::{DataFile, Naming};
use crate::paimon::data_format::DataFormat;
use crate::paimon::types::Kind;

const WAY_OUT: &str = "rewrite the files with ALTER TABLE ... SET ('file.format' = 'parquet') and CALL sys.compact, and expire the older snapshots and tags";

/// `reused_name` is a column's name in the file's schema that a later schema has given to another column.
pub(super) fn check_format(file: &DataFile, reused_name: Option<&String>) -> Result<()> {
    let Naming::Schema(written) = &file.naming else { return Ok(()) };
    let DataFile { location, format, .. } = file;
    if *format == DataFormat::Parquet {
        return Ok(());
    }
    let format_name = format.iceberg_name();
    if let Some(name) = reused_name {
        bail!(
            Unsupported,
            "the name of column \"{name}\" was reused, so Iceberg would read the old column of {format_name} file {location} as the new one; {WAY_OUT}"
        );
    }
    let has_legacy_instants = written.config().layout()?.legacy_orc_instants;
    let is_misread = |kind: &Kind| match format {
        DataFormat::Orc => is_misread_in_orc(kind) || (has_legacy_instants && matches!(kind, Kind::TimestampLtz(_))),
        _ => is_misread_in_avro(kind),
    };
    if let Some((column, kind)) = written.fields.iter().find_map(|field| field.find(&is_misread)) {
        bail!(
            Unsupported,
            "Iceberg would misread column \"{column}\" of type {kind} in {format_name} file {location}; {WAY_OUT}"
        );
    }
    Ok(())
}

fn is_misread_in_orc(kind: &Kind) -> bool {
    // Iceberg keeps a time as microseconds in a long, and does not take the padding off a CHAR.
    matches!(kind, Kind::Time(_) | Kind::Char(_))
}

fn is_misread_in_avro(kind: &Kind) -> bool {
    // Paimon marks timestamps with and without a zone the other way round, and Iceberg has no milliseconds.
    matches!(kind, Kind::Time(_) | Kind::Timestamp(_) | Kind::TimestampLtz(_))
}
