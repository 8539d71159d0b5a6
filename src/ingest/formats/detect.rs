//! Detects an input's format from its name and its first bytes, and gives `input` the decoder for it.

use std::path::Path;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::decoder::Decoder;
use super::{csv, debezium, json};
use crate::error::{Result, bail};
use crate::ingest::chunk::Source;
use crate::ingest::options::IngestOptions;

/// How an input is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "shell", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Format {
    /// A Debezium change event on each line, with or without its schema
    DebeziumJson,
    /// A JSON object on each line, or one array of objects
    #[cfg_attr(feature = "shell", value(alias = "jsonl", alias = "ndjson", alias = "json-lines"))]
    Json,
    /// A header and rows, with commas, semicolons, tabs or bars between the values
    #[cfg_attr(feature = "shell", value(alias = "tsv"))]
    Csv,
    /// A Parquet file
    Parquet,
}

/// Returns the format that the extension names. JSON gives `None`, since its first record tells which kind it is.
pub(in crate::ingest) fn format_from_extension(path: &Path) -> Option<Format> {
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

/// Returns whether the start of a stream is enough to detect its format.
pub(in crate::ingest) fn can_detect_format(start: &[u8], format: Option<Format>) -> bool {
    match format {
        Some(Format::Csv) => full_lines(start).nth(1).is_some(),
        None => full_lines(start).any(|line| !debezium::is_metadata_event(line)),
        Some(_) => start.len() > 3,
    }
}

/// Returns the decoder for an input that begins with `start`, and takes a byte-order mark off `start`.
pub(in crate::ingest) fn new_decoder(
    start: &mut Vec<u8>,
    format: Option<Format>,
    source: &Source,
    options: &Arc<IngestOptions>,
) -> Result<Box<dyn Decoder>> {
    if start.starts_with("\u{feff}".as_bytes()) {
        start.drain(..3);
    }
    match &start[..] {
        _ if format == Some(Format::Parquet) => bail!(Invalid, "Parquet cannot be read from a stream; name a file"),
        [b'P', b'A', b'R', b'1', 0x15, ..] => bail!(
            Invalid,
            "it is Parquet; name it as a file, with {}",
            options.option_with_value("Input::with_format", "Parquet")
        ),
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
            Some(Format::DebeziumJson) => Box::new(json::ArrayDecoder::new(debezium::EventParser::new(options))),
            None if is_event => Box::new(json::ArrayDecoder::new(debezium::EventParser::new(options))),
            _ => Box::new(json::ArrayDecoder::new(json::ObjectParser::new(source))),
        });
    }
    let mut lines =
        start.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !matches!(*line, b"" | b"null"));
    let format = match (format, lines.clone().next()) {
        (Some(format), _) => format,
        (None, None) => Format::DebeziumJson,
        (None, Some(_)) if lines.clone().take(100).any(debezium::looks_like_event) => Format::DebeziumJson,
        (None, Some(_)) if lines.any(|line| matches!(line[0], b'{' | b'[')) => Format::Json,
        (None, Some(_)) => bail!(
            Invalid,
            "neither its name nor its first line tells its format; give {}",
            options.option_name("Input::with_format")
        ),
    };
    Ok(match format {
        Format::DebeziumJson => Box::new(json::LineDecoder::new(debezium::EventParser::new(options))),
        Format::Json => Box::new(json::LineDecoder::new(json::ObjectParser::new(source))),
        Format::Csv | Format::Parquet => Box::new(csv::Csv::new(start, source, options)),
    })
}
