//! Decodes JSON lines, and one JSON array of objects. It finds each record, and hands it to a parser: the one here for
//! plain rows, or that of `debezium` for change events.

use std::collections::HashMap;
use std::sync::Arc;

use serde::de::IgnoredAny;

use super::decoder::{Decoder, InputState, MAX_RECORD_BYTES, NOT_UTF8};
use crate::error::{Result, bail};
use crate::ingest::chunk::{Chunk, Column, Event, Layout, Problem, Row, Source};
use crate::ingest::json_object::Members;
use crate::ingest::values::Encoding;
use crate::paimon::schema::row_kind::INSERT;

/// The layouts seen lately, by the names in them and whatever else tells them apart.
#[derive(Default)]
pub(super) struct LayoutCache {
    last: Option<(Vec<u8>, Arc<Layout>)>,
    others: HashMap<Vec<u8>, Arc<Layout>>,
    key: Vec<u8>,
}

impl LayoutCache {
    const MAX_ENTRIES: usize = 1024;

    /// Returns the layout that `parts` identify, and calls `make` only if it is not cached.
    pub(super) fn get<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a str>,
        make: impl FnOnce() -> Result<Layout, Problem>,
    ) -> Result<Arc<Layout>, Problem> {
        self.key.clear();
        for part in parts {
            self.key.extend_from_slice(part.as_bytes());
            // No UTF-8 has this byte.
            self.key.push(0xff);
        }
        if let Some((_, layout)) = self.last.as_ref().filter(|(key, _)| *key == self.key) {
            return Ok(Arc::clone(layout));
        }
        let (key, layout) = match self.others.remove_entry(&self.key) {
            Some(known) => known,
            None => (self.key.clone(), Arc::new(make()?)),
        };
        if self.others.len() >= Self::MAX_ENTRIES {
            self.others.clear();
        }
        self.others.extend(self.last.replace((key, Arc::clone(&layout))));
        Ok(layout)
    }
}

/// Describes a line that is not the expected JSON, with advice for the usual mistakes.
pub(super) fn malformed(line: &str, cause: &serde_json::Error) -> Problem {
    let text = cause.to_string();
    let what = text.split(" at line ").next().unwrap_or_default();
    let advice = match line.as_bytes() {
        [b'[', ..] | [b'{'] => "; put each object on one line of its own, as `jq -c` does, or all in one array",
        bytes if bytes.contains(&b'\r') => "; end lines with LF or CRLF, not CR alone",
        _ => "",
    };
    Problem::rejectable(format!("it is not the expected JSON ({what}, at character {}){advice}", cause.column()))
}

pub(super) trait LineParser {
    fn parse(&mut self, line: &str, chunk: &mut Chunk) -> Result<Event, Problem>;
}

/// Takes each line as a record.
pub(super) struct LineDecoder<P> {
    parser: P,
    line: u64,
}

impl<P> LineDecoder<P> {
    pub(super) fn new(parser: P) -> Self {
        Self { parser, line: 1 }
    }
}

impl<P: LineParser> Decoder for LineDecoder<P> {
    fn decode(&mut self, bytes: &[u8], state: InputState, chunk: &mut Chunk) -> Result<usize> {
        let at_end = state == InputState::Ended;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes).chain(at_end.then_some(bytes.len())) {
            if end - start > MAX_RECORD_BYTES {
                break;
            }
            let line = bytes[start..end].trim_ascii_end();
            if !line.is_empty() {
                // Files that were joined have a byte-order mark in the middle.
                let text = std::str::from_utf8(line).map(|text| text.trim_start_matches(['\u{feff}', ' ']));
                let event =
                    text.map_err(|_| Problem::rejectable(NOT_UTF8)).and_then(|text| self.parser.parse(text, chunk));
                chunk.push(self.line, start..start + line.len(), event);
            }
            start = bytes.len().min(end + 1);
            self.line += 1;
        }
        Ok(start)
    }

    fn line(&self) -> u64 {
        self.line
    }
}

/// Where a reader of an array is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ArrayState {
    Outside,
    BeforeFirst,
    BeforeNext,
    AfterElement,
}

/// Takes the elements of an array as records, one at a time, so the array may be of any size.
pub(super) struct ArrayDecoder<P> {
    parser: P,
    line: u64,
    place: ArrayState,
}

impl<P> ArrayDecoder<P> {
    pub(super) fn new(parser: P) -> Self {
        Self { parser, line: 1, place: ArrayState::Outside }
    }
}

impl<P: LineParser> Decoder for ArrayDecoder<P> {
    fn decode(&mut self, bytes: &[u8], state: InputState, chunk: &mut Chunk) -> Result<usize> {
        let at_end = state == InputState::Ended;
        let mut start = 0;
        while let Some(byte) = bytes.get(start) {
            let mut length = 1;
            self.place = match (self.place, byte) {
                (place, _) if byte.is_ascii_whitespace() => place,
                (ArrayState::Outside, b'[') => ArrayState::BeforeFirst,
                (ArrayState::BeforeFirst | ArrayState::AfterElement, b']') => ArrayState::Outside,
                (ArrayState::AfterElement, b',') => ArrayState::BeforeNext,
                (ArrayState::BeforeNext, b']') => {
                    bail!(Invalid, "line {}: a comma follows the array's last element; remove it", self.line)
                }
                (ArrayState::BeforeFirst | ArrayState::BeforeNext, _) => {
                    let mut values = serde_json::Deserializer::from_slice(&bytes[start..]).into_iter::<IgnoredAny>();
                    let value = values.next().transpose();
                    length = values.byte_offset();
                    match value {
                        Err(cause) if !cause.is_eof() => {
                            let what = cause.to_string();
                            let line = self.line + cause.line() as u64 - 1;
                            bail!(
                                Invalid,
                                source: cause,
                                "line {line}: it is not JSON ({}), which has no NaN, comments or trailing commas; correct it",
                                what.split(" at line ").next().unwrap_or_default()
                            )
                        }
                        // More of it may follow.
                        Err(_) => break,
                        Ok(_) if start + length == bytes.len() && !at_end => break,
                        Ok(_) => {}
                    }
                    let text =
                        std::str::from_utf8(&bytes[start..start + length]).map_err(|_| Problem::rejectable(NOT_UTF8));
                    let event = text.and_then(|text| self.parser.parse(text, chunk));
                    chunk.push(self.line, start..start + length, event);
                    ArrayState::AfterElement
                }
                _ => bail!(Invalid, "line {}: a comma or a bracket of the JSON array is missing", self.line),
            };
            self.line += memchr::memchr_iter(b'\n', &bytes[start..start + length]).count() as u64;
            start += length;
        }
        if at_end && self.place != ArrayState::Outside {
            bail!(Invalid, "line {}: the JSON array is never closed, so the input may be cut off", self.line);
        }
        Ok(start)
    }

    fn line(&self) -> u64 {
        self.line
    }
}

/// Parses each record as a row to insert.
pub(super) struct ObjectParser {
    source: Source,
    layouts: LayoutCache,
}

impl ObjectParser {
    pub(super) fn new(source: &Source) -> Self {
        Self { source: source.clone(), layouts: LayoutCache::default() }
    }
}

impl LineParser for ObjectParser {
    fn parse(&mut self, line: &str, chunk: &mut Chunk) -> Result<Event, Problem> {
        let members: Members = serde_json::from_str(line).map_err(|cause| malformed(line, &cause))?;
        let column = |name: &str| Column { name: name.to_owned(), kind: None, encoding: Encoding::Plain };
        let make = || Ok(Layout { source: self.source.clone(), columns: members.names().map(column).collect() });
        let layout = self.layouts.get(members.names(), make)?;
        Ok(Event::Change { kind: INSERT, row: Row { layout, at: chunk.push_cells(members.values()) }, before: None })
    }
}
