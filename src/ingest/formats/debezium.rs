//! Parses Debezium's change events, each perhaps after its Kafka key and a tab. The decoders in `json` call it for
//! each record, and `connect` reads an event's schema.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::connect;
use super::json::{LayoutCache, LineParser, malformed};
use crate::ingest::chunk::{Chunk, Column, Event, Layout, Problem, Row, Source};
use crate::ingest::json_object::{Members, Text};
use crate::ingest::options::IngestOptions;
use crate::ingest::values::Encoding;
use crate::paimon::schema::row_kind::{DELETE, INSERT, UPDATE_AFTER};

#[derive(Deserialize, Default)]
#[serde(default)]
struct Envelope<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    /// The event, inside an envelope with a schema or beside a key.
    #[serde(borrow, alias = "value", deserialize_with = "present")]
    payload: Option<Option<Box<Envelope<'a>>>>,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow)]
    op: Option<Text<'a>>,
    #[serde(borrow)]
    before: Option<Members<'a>>,
    #[serde(borrow)]
    after: Option<Members<'a>>,
    #[serde(borrow)]
    source: Origin<'a>,
    #[serde(borrow, rename = "pkNames", alias = "primaryKeyColumnNames")]
    primary_keys: Option<&'a RawValue>,
    #[serde(borrow, rename = "partitionKeys")]
    partition_keys: Option<&'a RawValue>,
    #[serde(rename = "tableChanges")]
    table_changes: Option<Vec<Json>>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Origin<'a> {
    #[serde(borrow)]
    db: Option<Text<'a>>,
    #[serde(borrow)]
    schema: Option<Text<'a>>,
    #[serde(borrow)]
    table: Option<Text<'a>>,
    #[serde(borrow, rename = "pkNames")]
    primary_keys: Option<&'a RawValue>,
}

/// Tells a null from a member that is not there.
fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

pub(super) fn looks_like_event(line: &[u8]) -> bool {
    fn is_event(json: &Json) -> bool {
        let has = |name| json.get(name).is_some();
        (has("op") && (has("before") || has("after")))
            || (has("payload") && json.get("schema").is_some_and(|schema| schema.is_object() || schema.is_null()))
            || (has("key") && is_event(&json["value"]))
            || (has("payload") && is_event(&json["payload"]))
    }
    serde_json::Deserializer::from_slice(line).into_iter().map_while(Result::ok).any(|json| is_event(&json))
}

pub(super) struct EventParser {
    options: Arc<IngestOptions>,
    layouts: LayoutCache,
    /// From schema change events, by the quoted and dotted name of the table.
    keys: HashMap<String, Vec<String>>,
}

impl LineParser for EventParser {
    fn parse(&mut self, line: &str, chunk: &mut Chunk) -> Result<Event, Problem> {
        let (key, envelope) = match serde_json::from_str::<Option<Envelope>>(line) {
            Ok(envelope) => (None, envelope),
            Err(cause) => {
                match line.split_once('\t').and_then(|(key, value)| Some((serde_json::from_str(key).ok()?, value))) {
                    Some((key, value)) => (key, serde_json::from_str(value).map_err(|cause| malformed(value, &cause))?),
                    None => return Err(malformed(line, &cause)),
                }
            }
        };
        let Some(mut event) = envelope else { return Ok(Event::NoChange) };
        event.key = event.key.or(key);
        while let Some(payload) = event.payload.take() {
            let Some(payload) = payload else { return Ok(Event::NoChange) };
            event = Envelope { schema: payload.schema.or(event.schema), key: event.key, ..*payload };
        }
        let before = event.before.take();
        let after = event.after.take();
        let mut row = |members: Option<Members>, side: &str| match members {
            Some(members) => self.row(&event, members, chunk),
            None => Err(Problem::rejectable(format!("the event has no \"{side}\" row"))),
        };
        Ok(match event.op.as_ref().map(|op| &*op.0) {
            Some("c" | "r") => Event::Change { kind: INSERT, row: row(after, "after")?, before: None },
            Some("d") => Event::Change { kind: DELETE, row: row(before, "before")?, before: None },
            Some("u") => {
                let before = before.map(|before| row(Some(before), "before")).transpose()?;
                Event::Change { kind: UPDATE_AFTER, row: row(after, "after")?, before }
            }
            Some("m") => Event::NoChange,
            Some("t") => {
                return Err(Problem::fatal(format!(
                    "the source table was truncated; run TRUNCATE TABLE, and ingest what follows this event, under a new {} name if there is one",
                    self.options.option_name("job")
                )));
            }
            Some(other) => return Err(Problem::rejectable(format!("\"op\" is {other:?}, and must be r, c, u or d"))),
            None if is_metadata_event(line.as_bytes()) => {
                self.remember_keys(event.table_changes.unwrap_or_default());
                Event::NoChange
            }
            None => {
                return Err(Problem::rejectable(format!(
                    "it has no \"op\", so it is no Debezium event; turn off any transform that flattens events, or for plain rows use {}",
                    self.options.option_with_value("Input::with_format", "Json")
                )));
            }
        })
    }
}

/// Returns whether the line is a tombstone, a heartbeat, a transaction's boundary or a schema change, which has no row.
pub(super) fn is_metadata_event(line: &[u8]) -> bool {
    let Some(Ok(json)) = serde_json::Deserializer::from_slice(line).into_iter::<Json>().last() else { return false };
    let unwrap = |json: &'_ Json, name| json.get(name).cloned().unwrap_or_else(|| json.clone());
    let Json::Object(members) = unwrap(&unwrap(&json, "value"), "payload") else { return json.is_null() };
    let has = |name| members.contains_key(name);
    let is_transaction_boundary = members.get("status").is_some_and(|status| status == "BEGIN" || status == "END")
        && has("id")
        && has("event_count");
    is_transaction_boundary
        || (has("ts_ms") && members.len() == 1)
        || has("tableChanges")
        || (has("ddl") && has("source") && has("databaseName"))
}

impl EventParser {
    pub(super) fn new(options: &Arc<IngestOptions>) -> Self {
        Self { options: Arc::clone(options), layouts: LayoutCache::default(), keys: HashMap::new() }
    }

    /// Remembers the primary keys that a schema change event announces.
    fn remember_keys(&mut self, changes: Vec<Json>) {
        for change in changes {
            let keys = Vec::deserialize(&change["table"]["primaryKeyColumnNames"]).unwrap_or_default();
            self.keys.insert(change["id"].as_str().unwrap_or_default().replace('"', ""), keys);
            self.layouts = LayoutCache::default();
        }
    }

    fn row(&mut self, event: &Envelope, members: Members, chunk: &mut Chunk) -> Result<Row, Problem> {
        let Origin { db, schema, table, primary_keys } = &event.source;
        let names = [db, schema, table].map(|name| name.as_ref().map(|name| &*name.0));
        let lists = [event.primary_keys.or(*primary_keys), event.partition_keys];
        let texts = lists.into_iter().chain([event.schema]).map(|raw| raw.map(RawValue::get));
        let identity = names.into_iter().chain(texts).chain([event.key.map(|_| "key")]).map(Option::unwrap_or_default);
        let make = || {
            let [mut primary_keys, partition_keys]: [Vec<String>; 2] =
                lists.map(|list| list.and_then(|list| serde_json::from_str(list.get()).ok()).unwrap_or_default());
            if primary_keys.is_empty() {
                let announced = self.keys.get(&names.into_iter().flatten().collect::<Vec<_>>().join("."));
                primary_keys = event.key.and_then(key_names).or(announced.cloned()).unwrap_or_default();
            }
            let declared =
                event.schema.map(connect::row_columns).transpose().map_err(Problem::rejectable)?.unwrap_or_default();
            let column = |name: &str| {
                let known = declared.iter().find(|column| column.name == name).cloned();
                known.unwrap_or_else(|| Column { name: name.to_owned(), kind: None, encoding: Encoding::Undeclared })
            };
            let [database, schema, table] = names.map(|name| name.map(str::to_owned));
            Ok(Layout {
                source: Source { database, schema, table, primary_keys, partition_keys },
                columns: members.names().map(column).collect(),
            })
        };
        let layout = self.layouts.get(identity.chain(members.names()), make)?;
        Ok(Row { layout, at: chunk.push_cells(members.values()) })
    }
}

/// Returns the column names in a Kafka key.
fn key_names(key: &RawValue) -> Option<Vec<String>> {
    let key: Json = serde_json::from_str(key.get()).ok()?;
    let columns = key.get("schema").and(key.get("payload")).unwrap_or(&key).as_object()?;
    // Debezium's topic routing adds a member of its own.
    Some(columns.keys().filter(|name| !name.starts_with("__dbz__")).cloned().collect())
}
