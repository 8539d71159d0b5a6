//! JSON lines, and one JSON array of objects.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Decoder, NOT_UTF8};
use crate::error::{Result, bail};
use crate::ingest::chunk::{Chunk, Column, Event, Layout, Problem, Row, Source};
use crate::ingest::input::MOST_RECORD_BYTES;
use crate::ingest::values::Encoding;
use crate::paimon::schema::row_kind::INSERT;

/// Text that is borrowed from the input unless it has escapes.
#[derive(Deserialize, Hash, PartialEq, Eq)]
pub(in crate::ingest) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's members in order. Values stay text, so that no number loses a digit.
pub(in crate::ingest) struct Members<'a>(pub Vec<(Text<'a>, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect;
        impl<'de> Visitor<'de> for Collect {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some(member) = map.next_entry()? {
                    members.push(member);
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(Collect)
    }
}

impl Members<'_> {
    pub(super) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| &*name.0)
    }

    pub(super) fn into_row(self, layout: Arc<Layout>, chunk: &mut Chunk) -> Row {
        Row { layout, at: chunk.push_cells(self.0.iter().map(|(_, value)| value.get())) }
    }
}

/// The layouts seen lately, by the names in them and whatever else tells them apart.
#[derive(Default)]
pub(super) struct Layouts {
    last: Option<(Vec<u8>, Arc<Layout>)>,
    others: HashMap<Vec<u8>, Arc<Layout>>,
    key: Vec<u8>,
}

impl Layouts {
    const MOST: usize = 1024;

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
        if self.others.len() >= Self::MOST {
            self.others.clear();
        }
        self.others.extend(self.last.replace((key, Arc::clone(&layout))));
        Ok(layout)
    }
}

pub(super) fn malformed(line: &str, cause: &serde_json::Error) -> Problem {
    let text = cause.to_string();
    let what = text.split(" at line ").next().unwrap_or_default();
    let advice = match line.as_bytes() {
        [b'[', ..] | [b'{'] => "; put each object on one line of its own, as `jq -c` does, or all in one array",
        bytes if bytes.contains(&b'\r') => "; end lines with LF or CRLF, not CR alone",
        _ => "",
    };
    Problem::of_record(format!("it is not the expected JSON ({what}, at character {}){advice}", cause.column()))
}

pub(super) trait LineParser {
    fn parse(&mut self, line: &str, chunk: &mut Chunk) -> Result<Event, Problem>;
}

pub(super) struct Lines<P> {
    parser: P,
    line: u64,
}

impl<P> Lines<P> {
    pub(super) fn new(parser: P) -> Self {
        Self { parser, line: 1 }
    }
}

impl<P: LineParser> Decoder for Lines<P> {
    fn decode(&mut self, bytes: &[u8], at_end: bool, chunk: &mut Chunk) -> Result<usize> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes).chain(at_end.then_some(bytes.len())) {
            if end - start > MOST_RECORD_BYTES {
                break;
            }
            let line = bytes[start..end].trim_ascii_end();
            if !line.is_empty() {
                // Files that were joined have a byte-order mark in the middle.
                let text = std::str::from_utf8(line).map(|text| text.trim_start_matches(['\u{feff}', ' ']));
                let event =
                    text.map_err(|_| Problem::of_record(NOT_UTF8)).and_then(|text| self.parser.parse(text, chunk));
                chunk.push(self.line, start..start + line.len(), event);
            }
            (start, self.line) = (bytes.len().min(end + 1), self.line + 1);
        }
        Ok(start)
    }

    fn line(&self) -> u64 {
        self.line
    }
}

/// Where a reader of an array is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Outside,
    BeforeFirst,
    BeforeNext,
    AfterElement,
}

/// Takes the elements of an array as records, one at a time, so the array may be of any size.
pub(super) struct Elements<P> {
    parser: P,
    line: u64,
    place: Place,
}

impl<P> Elements<P> {
    pub(super) fn new(parser: P) -> Self {
        Self { parser, line: 1, place: Place::Outside }
    }
}

impl<P: LineParser> Decoder for Elements<P> {
    fn decode(&mut self, bytes: &[u8], at_end: bool, chunk: &mut Chunk) -> Result<usize> {
        let mut start = 0;
        while let Some(byte) = bytes.get(start) {
            let mut length = 1;
            self.place = match (self.place, byte) {
                (place, _) if byte.is_ascii_whitespace() => place,
                (Place::Outside, b'[') => Place::BeforeFirst,
                (Place::BeforeFirst | Place::AfterElement, b']') => Place::Outside,
                (Place::AfterElement, b',') => Place::BeforeNext,
                (Place::BeforeNext, b']') => {
                    bail!(Invalid, "line {}: a comma follows the array's last element; remove it", self.line)
                }
                (Place::BeforeFirst | Place::BeforeNext, _) => {
                    let mut values = serde_json::Deserializer::from_slice(&bytes[start..]).into_iter::<IgnoredAny>();
                    let value = values.next().transpose();
                    length = values.byte_offset();
                    match value {
                        Err(cause) if !cause.is_eof() => {
                            let what = cause.to_string();
                            let line = self.line + cause.line() as u64 - 1;
                            bail!(
                                Invalid,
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
                        std::str::from_utf8(&bytes[start..start + length]).map_err(|_| Problem::of_record(NOT_UTF8));
                    let event = text.and_then(|text| self.parser.parse(text, chunk));
                    chunk.push(self.line, start..start + length, event);
                    Place::AfterElement
                }
                _ => bail!(Invalid, "line {}: a comma or a bracket of the JSON array is missing", self.line),
            };
            self.line += memchr::memchr_iter(b'\n', &bytes[start..start + length]).count() as u64;
            start += length;
        }
        if at_end && self.place != Place::Outside {
            bail!(Invalid, "line {}: the JSON array is never closed, so the input may be cut off", self.line);
        }
        Ok(start)
    }

    fn line(&self) -> u64 {
        self.line
    }
}

/// Each line is a row to insert.
pub(super) struct Objects {
    source: Source,
    layouts: Layouts,
}

impl Objects {
    pub(super) fn new(source: &Source) -> Self {
        Self { source: source.clone(), layouts: Layouts::default() }
    }
}

impl LineParser for Objects {
    fn parse(&mut self, line: &str, chunk: &mut Chunk) -> Result<Event, Problem> {
        let members: Members = serde_json::from_str(line).map_err(|cause| malformed(line, &cause))?;
        let column = |name: &str| Column { name: name.to_owned(), kind: None, encoding: Encoding::Plain };
        let make = || Ok(Layout { source: self.source.clone(), columns: members.names().map(column).collect() });
        let layout = self.layouts.get(members.names(), make)?;
        Ok(Event::Change { kind: INSERT, row: members.into_row(layout, chunk), before: None })
    }
}
