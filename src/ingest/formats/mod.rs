//! Splits each format into records and cells.

mod batches;
mod connect;
mod csv;
mod debezium;
mod json;

use std::path::Path;

pub(super) use batches::Batches;
pub(super) use json::Members;
use serde_json::value::RawValue;

use super::chunk::{Chunk, Source};
use super::input::Format;
use super::options::IngestOptions;
use crate::error::{Result, bail};

pub(super) const NOT_UTF8: &str = "it is not UTF-8; save the file in that encoding";

pub(super) trait Decoder {
    /// Adds the complete records at the start of `bytes` to the chunk, and returns how many bytes they took.
    fn decode(&mut self, bytes: &[u8], at_end: bool, chunk: &mut Chunk) -> Result<usize>;

    /// The line that the next record starts on.
    fn line(&self) -> u64;
}

/// `None` for JSON too, whose first record tells which kind it is.
pub(super) fn by_name(path: &Path) -> Option<Format> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "csv" | "tsv" | "tab" => Some(Format::Csv),
        "parquet" | "pq" => Some(Format::Parquet),
        _ => None,
    }
}

fn full_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r'));
    lines.filter(|line| matches!(line.last(), Some(b'\n' | b'\r')) && !line.trim_ascii().is_empty())
}

/// Whether the start of a stream is enough to tell how it is written.
pub(super) fn shows_enough(start: &[u8], format: Option<Format>) -> bool {
    match format {
        Some(Format::Csv) => full_lines(start).nth(1).is_some(),
        None => full_lines(start).any(|line| !debezium::is_notice(line)),
        Some(_) => start.len() > 3,
    }
}

/// Takes a byte-order mark off `start`.
pub(super) fn decoder(
    start: &mut Vec<u8>,
    format: Option<Format>,
    source: &Source,
    options: &IngestOptions,
) -> Result<Box<dyn Decoder>> {
    if start.starts_with("\u{feff}".as_bytes()) {
        start.drain(..3);
    }
    match &start[..] {
        _ if format == Some(Format::Parquet) => bail!(Invalid, "Parquet cannot be read from a stream; name a file"),
        [b'P', b'A', b'R', b'1', 0x15, ..] => bail!(Invalid, "it is Parquet; name it as a file, with --format parquet"),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            bail!(Invalid, "it is compressed; decompress it into standard input")
        }
        [b'P', b'K', 3, 4, ..] => bail!(Invalid, "it is a ZIP archive or a spreadsheet; save it as CSV"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, ..] | [0, ..] => {
            bail!(Invalid, "it is UTF-16 or binary; save it as UTF-8")
        }
        _ => {}
    }
    let array = start.trim_ascii_start().strip_prefix(b"[").map(<[u8]>::trim_ascii_start);
    if let Some(elements) = array.filter(|elements| matches!(elements.first(), None | Some(b'{' | b']')))
        && format != Some(Format::Csv)
    {
        let first = serde_json::Deserializer::from_slice(elements).into_iter::<&RawValue>().next();
        let is_event =
            first.and_then(Result::ok).is_some_and(|first| debezium::looks_like_event(first.get().as_bytes()));
        return Ok(match format {
            Some(Format::DebeziumJson) => Box::new(json::Elements::new(debezium::Events::default())),
            None if is_event => Box::new(json::Elements::new(debezium::Events::default())),
            _ => Box::new(json::Elements::new(json::Objects::new(source))),
        });
    }
    let mut lines =
        start.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !matches!(*line, b"" | b"null"));
    let format = match (format, lines.clone().next()) {
        (Some(format), _) => format,
        (None, None) => Format::DebeziumJson,
        (None, Some(_)) if lines.clone().take(100).any(debezium::looks_like_event) => Format::DebeziumJson,
        (None, Some(_)) if lines.any(|line| matches!(line[0], b'{' | b'[')) => Format::Json,
        (None, Some(_)) => bail!(Invalid, "neither its name nor its first line tells its format; give --format"),
    };
    Ok(match format {
        Format::DebeziumJson => Box::new(json::Lines::new(debezium::Events::default())),
        Format::Json => Box::new(json::Lines::new(json::Objects::new(source))),
        Format::Csv | Format::Parquet => Box::new(csv::Csv::new(start, source, options)),
    })
}
