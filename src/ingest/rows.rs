//! Turns records into batches of one table's columns and a row kind.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int8Array, RecordBatch};

use super::chunk::{Chunk, Fault, Layout, Piece, Problem, Row, layout_id};
use super::columns::Columns;
use super::options::IngestOptions;
use super::transform::{Transform, option_of};
use super::values::{Converter, Encoding, Value, build, is_unavailable};
use crate::error::Result;
use crate::merge::MergeRules;
use crate::paimon::schema::TableSchema;
use crate::paimon::schema::row_kind::{DELETE, INSERT, UPDATE_BEFORE, is_retraction};
use crate::paimon::types::{Field, Kind};
use crate::write::{ACTION, coerce, with_default};

const MOST_QUOTED_CHARS: usize = 60;

pub(super) struct RowMaker {
    pub schema: Arc<TableSchema>,
    pub options: Arc<IngestOptions>,
    /// Each column's index, by its name.
    columns: Columns,
    /// For each column that is computed, how and from which.
    derived: Vec<Option<(Transform, usize)>>,
    /// The input columns that decide a row's key.
    keys: Vec<usize>,
    /// The columns that a delete cannot do without.
    needed_to_delete: Vec<usize>,
    rules: Option<Arc<MergeRules>>,
    logs_input: bool,
}

#[derive(Default)]
pub(super) struct Made {
    pub batch: Option<RecordBatch>,
    pub faults: Vec<Fault>,
    /// A column that has to be wider for a value, which is in neither of the above.
    pub widening: Option<(String, Kind)>,
}

/// For each column of the table, its place in a layout.
pub(super) type Mapping = Vec<Option<usize>>;

enum Setback {
    Problem(Problem),
    Widen(usize, Kind),
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl RowMaker {
    pub(super) fn new(schema: &Arc<TableSchema>, options: &Arc<IngestOptions>) -> Result<Self> {
        let derivation = |field: &Field| {
            let Some(transform) =
                schema.options.get(&option_of(&field.name)).map(Transform::parse).transpose()?.flatten()
            else {
                return Ok(None);
            };
            let source = schema
                .position(&transform.column)
                .map_err(|error| error.context(format_args!("option '{}'", option_of(&field.name))))?;
            Ok(Some((transform, source)))
        };
        let derived: Vec<_> = schema.fields.iter().map(derivation).collect::<Result<_>>()?;
        let source_of = |name: &str| {
            schema.position(name).map(|index| derived[index].as_ref().map_or(index, |(_, source)| *source))
        };
        let keys: Vec<_> = schema.primary_keys.iter().map(|name| source_of(name)).collect::<Result<_>>()?;
        let sequence = schema.options.list("sequence.field").into_iter().map(source_of);
        Ok(Self {
            schema: Arc::clone(schema),
            options: Arc::clone(options),
            columns: Columns::of(&schema.fields, options),
            needed_to_delete: keys.iter().copied().map(Ok).chain(sequence).collect::<Result<_>>()?,
            keys,
            derived,
            rules: schema.is_keyed().then(|| MergeRules::new(schema)).transpose()?,
            logs_input: schema
                .options
                .get("changelog-producer")
                .is_some_and(|producer| producer.eq_ignore_ascii_case("input")),
        })
    }

    pub(super) fn make(&self, piece: &Piece) -> Result<Made> {
        match &piece.chunk.batch {
            Some(batch) => self.make_from_batch(piece, batch),
            None => self.make_from_cells(piece),
        }
    }

    pub(super) fn mapping(&self, layout: &Layout) -> Result<Mapping, Problem> {
        let mut mapping = vec![None; self.schema.fields.len()];
        for (cell, column) in layout.columns.iter().enumerate() {
            let name = &column.name;
            let index = self
                .columns
                .position(name)
                .ok_or_else(|| Problem::stopping(format!("the table has no column \"{name}\"")))?;
            if let Some((transform, _)) = &self.derived[index] {
                return Err(Problem::stopping(format!(
                    "column \"{name}\" is computed as {transform}, so the input cannot have it"
                )));
            }
            if mapping[index].replace(cell).is_some() {
                return Err(Problem::of_record(format!(
                    "column \"{name}\" is there twice; if the names differ in case, give --case-sensitive"
                )));
            }
        }
        Ok(mapping)
    }

    /// Follows the rules of SQL's `UPDATE` and `DELETE`.
    pub(super) fn admit(&self, kind: i8) -> Result<(), Problem> {
        let cause = match &self.rules {
            _ if kind == INSERT => return Ok(()),
            None => {
                "it is an update or a delete, and the table has no primary key; create the table with --primary-keys"
            }
            Some(rules) if is_retraction(kind) && !rules.can_delete() && !rules.ignore_delete => {
                "it removes a row, which the table's merge engine cannot; give the table 'ignore-delete' or its engine's 'remove-record-on-delete'"
            }
            Some(rules) if !is_retraction(kind) && !rules.can_update() => {
                "it is an update, which the table's merge engine would combine with the old row"
            }
            Some(_) => return Ok(()),
        };
        Err(Problem::stopping(cause))
    }

    /// Whether a row of this kind must have a value in the column.
    pub(super) fn needs_value(&self, index: usize, kind: i8) -> Option<Problem> {
        let field = &self.schema.fields[index];
        let is_required = !field.data_type.nullable && field.default_value.is_none() && self.derived[index].is_none();
        match is_retraction(kind) {
            _ if self.keys.contains(&index)
                && !self.schema.options.flag("primary-key.nullable", false).unwrap_or_default() =>
            {
                Some(Problem::of_record(format!("column \"{}\" is part of the key, and has no value", field.name)))
            }
            true if self.needed_to_delete.contains(&index) && !self.keys.contains(&index) => {
                Some(Problem::stopping(format!(
                    "a delete needs a value in \"{}\", the table's sequence field; have the source send whole rows",
                    field.name
                )))
            }
            false if is_required => {
                Some(Problem::of_record(format!("column \"{}\" is NOT NULL, and has no value", field.name)))
            }
            _ => None,
        }
    }

    /// Adds the computed columns and the kinds.
    pub(super) fn finish(&self, mut columns: Vec<ArrayRef>, kinds: Vec<i8>) -> Result<Option<RecordBatch>> {
        if kinds.is_empty() {
            return Ok(None);
        }
        for (index, (transform, source)) in
            self.derived.iter().enumerate().filter_map(|(index, derived)| Some((index, derived.as_ref()?)))
        {
            columns[index] = coerce(
                &transform.apply(&columns[*source], self.schema.fields[*source].kind())?,
                &self.schema.fields[index],
            )?;
        }
        for (column, field) in columns.iter_mut().zip(&self.schema.fields) {
            *column = with_default(coerce(column, field)?, field)?;
        }
        let named = self.schema.fields.iter().map(|field| field.name.as_str()).zip(columns);
        Ok(Some(RecordBatch::try_from_iter(named.chain([(ACTION, Arc::new(Int8Array::from(kinds)) as ArrayRef)]))?))
    }

    fn make_from_cells(&self, piece: &Piece) -> Result<Made> {
        let columns = self.schema.fields.iter().map(|_| Vec::with_capacity(piece.indexes.len())).collect();
        let mut rows = Rows { maker: self, chunk: &piece.chunk, columns, kinds: Vec::new(), mappings: HashMap::new() };
        let mut made = Made::default();
        for (index, kind, row, before) in piece.changes() {
            let length = rows.kinds.len();
            let Err(setback) = rows.push_change(kind, row, before) else { continue };
            rows.kinds.truncate(length);
            rows.columns.iter_mut().for_each(|column| column.truncate(length));
            match setback {
                Setback::Problem(problem) => made.faults.push(piece.fault(index, problem)),
                Setback::Widen(column, kind) => {
                    return Ok(Made { widening: Some((self.schema.fields[column].name.clone(), kind)), ..made });
                }
            }
        }
        let columns = rows
            .columns
            .into_iter()
            .zip(&self.schema.fields)
            .map(|(values, field)| build(values, &field.to_arrow().with_nullable(true)));
        Ok(Made { batch: self.finish(columns.collect::<Result<_>>()?, rows.kinds)?, ..made })
    }
}

struct Rows<'a> {
    maker: &'a RowMaker,
    chunk: &'a Chunk,
    columns: Vec<Vec<Value<'a>>>,
    kinds: Vec<i8>,
    mappings: HashMap<usize, Arc<Mapping>>,
}

impl<'a> Rows<'a> {
    fn mapping(&mut self, row: &Row) -> Result<Arc<Mapping>, Problem> {
        if let Some(known) = self.mappings.get(&layout_id(&row.layout)) {
            return Ok(Arc::clone(known));
        }
        let mapping = Arc::new(self.maker.mapping(&row.layout)?);
        Ok(Arc::clone(self.mappings.entry(layout_id(&row.layout)).or_insert(mapping)))
    }

    fn push_change(&mut self, kind: i8, row: &Row, before: Option<&Row>) -> Result<(), Setback> {
        let (maker, chunk, mapping) = (self.maker, self.chunk, self.mapping(row)?);
        maker.admit(kind)?;
        if let Some(before) = before {
            let old = self.mapping(before)?;
            let key = |row, mapping: &Mapping, index: usize| {
                mapping[index].map(|cell| chunk.cell(row, cell)).filter(|cell| *cell != "null")
            };
            // A source that logs no old row sends nulls.
            let has_key = maker.keys.iter().all(|index| key(before, &old, *index).is_some());
            if has_key && maker.keys.iter().any(|index| key(before, &old, *index) != key(row, &mapping, *index)) {
                maker.admit(DELETE)?;
                self.push(DELETE, before, &old)?;
                return self.push(INSERT, row, &mapping);
            } else if has_key
                && maker.logs_input
                && maker.rules.as_ref().is_some_and(|rules| rules.engine.picks_a_stored_row())
            {
                self.push(UPDATE_BEFORE, before, &old)?;
            }
        }
        self.push(kind, row, &mapping)
    }

    fn push(&mut self, kind: i8, row: &Row, mapping: &Mapping) -> Result<(), Setback> {
        let converter = Converter { options: &self.maker.options, notation: self.chunk.notation };
        for (index, field) in self.maker.schema.fields.iter().enumerate() {
            let given = mapping[index].map(|cell| (self.chunk.cell(row, cell), &row.layout.columns[cell].encoding));
            let mut value = match given {
                Some((cell, _)) if is_unavailable(cell) && !is_retraction(kind) => {
                    let cause = format!(
                        "the source left out the value of column \"{}\"; have it log whole rows (REPLICA IDENTITY FULL)",
                        field.name
                    );
                    return Err(Problem::stopping(cause).into());
                }
                Some((cell, encoding)) if !is_unavailable(cell) => converter
                    .convert(cell, encoding, field.kind())
                    .map_err(|cause| misfit(converter, cell, encoding, (index, field), &cause))?,
                _ => Value::Null,
            };
            if matches!(value, Value::Null) {
                self.maker.needs_value(index, kind).map_or(Ok(()), Err)?;
                if !field.data_type.nullable && is_retraction(kind) {
                    value = Value::filler(field.kind());
                }
            }
            self.columns[index].push(value);
        }
        self.kinds.push(kind);
        Ok(())
    }
}

fn misfit(
    converter: Converter,
    cell: &str,
    encoding: &Encoding,
    (index, field): (usize, &Field),
    cause: &str,
) -> Setback {
    let wider = wider_kinds(field.kind()).into_iter().find(|kind| converter.convert(cell, encoding, kind).is_ok());
    let advice = match wider {
        Some(kind) if converter.options.evolve_schema => return Setback::Widen(index, kind),
        Some(kind) => format!("; --evolve-schema would widen the column to {kind}"),
        None => String::new(),
    };
    let shown: String = cell.trim_matches('"').chars().take(MOST_QUOTED_CHARS).collect();
    Problem::of_record(format!(
        "column \"{}\" is {}, and the value {shown:?} {cause}{advice}",
        field.name,
        field.kind()
    ))
    .into()
}

/// The types that a column can become, in the order to try them.
fn wider_kinds(kind: &Kind) -> Vec<Kind> {
    let mut kinds = match kind {
        Kind::Decimal { precision, scale } => {
            let scales = *scale..=38 - (precision - scale);
            scales
                .flat_map(|to| [precision - scale + to, 38].map(|precision| Kind::Decimal { precision, scale: to }))
                .collect()
        }
        _ => vec![Kind::Int, Kind::BigInt, Kind::Double, Kind::STRING, Kind::BYTES, Kind::Time(3)],
    };
    kinds.extend(
        [3, 6, 9].into_iter().flat_map(|precision| [Kind::Timestamp(precision), Kind::TimestampLtz(precision)]),
    );
    kinds.retain(|wider| wider != kind && kind.widens_to(wider));
    kinds
}
