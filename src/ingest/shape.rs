//! The schema that some records need: a new table's, or the changes to an existing one's.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::chunk::{Column, Fault, Layout, Piece, Problem, Source, layout_id};
use super::columns::Columns;
use super::options::IngestOptions;
use super::transform::{Transform, option_of};
use super::values::{Converter, Encoding, Guess};
use crate::error::{Result, Suggestion, bail, error};
use crate::paimon::schema::TableSchema;
use crate::paimon::types::{Field, Kind, Type};
use crate::write::ddl::{Alteration, Definition};

const SOURCE_PARTITION_KEYS: &str = "${partition_keys}";

pub(super) struct Needs<'a> {
    pub pieces: &'a [Piece],
    pub options: &'a IngestOptions,
    /// Each layout, with the first record that has it.
    layouts: Vec<(&'a Arc<Layout>, &'a Piece, usize)>,
}

impl<'a> Needs<'a> {
    pub(super) fn new(pieces: &'a [Piece], options: &'a IngestOptions) -> Self {
        let (mut layouts, mut seen, mut last) = (Vec::new(), HashSet::new(), 0);
        for piece in pieces {
            for (index, _, row, before) in piece.changes() {
                for layout in [Some(row), before].into_iter().flatten().map(|row| &row.layout) {
                    if std::mem::replace(&mut last, layout_id(layout)) != last && seen.insert(last) {
                        layouts.push((layout, piece, index));
                    }
                }
            }
        }
        Self { pieces, options, layouts }
    }

    /// The input's columns that `fields` lacks, typed as they are declared or as their values suggest.
    fn new_fields(&self, fields: &[Field], moments: &[String]) -> Vec<Field> {
        let (mut new, mut guesses) = (Vec::<Field>::new(), Vec::new());
        let (known, mut added) = (Columns::of(fields, self.options), Columns::of(&[], self.options));
        let moments = Columns::new(moments, self.options);
        let mut undeclared: HashMap<usize, Vec<(usize, usize, bool)>> = HashMap::new();
        for (layout, ..) in &self.layouts {
            for (cell, column) in
                layout.columns.iter().enumerate().filter(|(_, column)| known.position(&column.name).is_none())
            {
                let index = added.position(&column.name).unwrap_or_else(|| {
                    new.push(Field::new(0, self.options.spelled(&column.name), Kind::STRING.nullable()));
                    guesses.push(Some(Guess::default()));
                    added.push(&column.name)
                });
                match &column.kind {
                    Some(kind) if guesses[index].take().is_some() || new[index].kind().widens_to(kind) => {
                        new[index].data_type.kind = self.spelled(kind)
                    }
                    Some(_) => {}
                    None => {
                        let is_moment = moments.position(&column.name).is_some();
                        undeclared.entry(layout_id(layout)).or_default().push((cell, index, is_moment));
                    }
                }
            }
        }
        for piece in self.pieces.iter().filter(|piece| !undeclared.is_empty() && piece.chunk.batch.is_none()) {
            let converter = Converter { options: self.options, notation: piece.chunk.notation };
            for row in piece.changes().flat_map(|(_, _, row, before)| [Some(row), before]).flatten() {
                for (cell, index, is_moment) in undeclared.get(&layout_id(&row.layout)).into_iter().flatten() {
                    guesses[*index]
                        .iter_mut()
                        .for_each(|guess| guess.see(piece.chunk.cell(row, *cell), converter, *is_moment));
                }
            }
        }
        let guessed = new.iter_mut().zip(guesses).filter_map(|(field, guess)| Some((field, guess?)));
        for (field, guess) in guessed {
            if matches!(guess, Guess::Mixed) {
                log::warn!(
                    "column \"{}\" becomes STRING, because its values have different types; if a total, a unit or a word stands among numbers or dates, correct the input or create the table first",
                    field.name
                );
            }
            field.data_type.kind = guess.kind();
        }
        new
    }

    /// The type with the names in it as they are created.
    fn spelled(&self, kind: &Kind) -> Kind {
        let part = |part: &Type| Box::new(self.spelled(&part.kind).nullable());
        match kind {
            Kind::Array(element) => Kind::Array(part(element)),
            Kind::Map(key, value) => Kind::Map(part(key), part(value)),
            Kind::Row(fields) => Kind::Row(
                fields
                    .iter()
                    .map(|field| Field::new(0, self.options.spelled(&field.name), *part(&field.data_type)))
                    .collect(),
            ),
            atomic => atomic.clone(),
        }
    }

    pub(super) fn definition(&self) -> Result<Definition> {
        let named = |keys: fn(&Source) -> &Vec<String>| {
            self.layouts
                .iter()
                .map(|(layout, ..)| keys(&layout.source))
                .find(|keys| !keys.is_empty())
                .cloned()
                .unwrap_or_default()
        };
        let expand = |key: &String| {
            if key == SOURCE_PARTITION_KEYS { named(|source| &source.partition_keys) } else { vec![key.clone()] }
        };
        let partitioning = self
            .options
            .partition_keys
            .iter()
            .flat_map(expand)
            .map(|key| Ok((Transform::parse(&key)?, key)))
            .collect::<Result<Vec<_>>>()?;
        let moments: Vec<_> = partitioning
            .iter()
            .flat_map(|(transform, _)| transform)
            .filter(|transform| transform.is_of_time())
            .map(|transform| transform.column.clone())
            .collect();
        let mut definition = Definition {
            fields: self.new_fields(&[], &moments),
            options: self.options.table_options.clone(),
            ..Definition::default()
        };
        let field = |name: &str, fields: &[Field], role: &str| {
            let missing = || {
                error!(
                    Invalid,
                    "the input has no column \"{name}\" for the {role}{}",
                    Suggestion::among(name, fields.iter().map(|field| &field.name))
                )
            };
            Columns::of(fields, self.options).position(name).map(|index| fields[index].clone()).ok_or_else(missing)
        };
        for (transform, key) in partitioning {
            let source = field(
                transform.as_ref().map_or(&key, |transform| &transform.column),
                &definition.fields,
                "partition key",
            )?;
            let Some(transform) = transform.map(|transform| Transform { column: source.name.clone(), ..transform })
            else {
                definition.partition_keys.push(source.name);
                continue;
            };
            let name = transform.derived_name();
            if Columns::of(&definition.fields, self.options).position(&name).is_some() {
                bail!(
                    Invalid,
                    "{transform} makes a column \"{name}\", and the input has one already; partition by that"
                );
            }
            definition.fields.push(Field::new(0, &name, transform.derived_kind(source.kind())?.nullable()));
            definition.options.insert(option_of(&name), transform.to_string());
            definition.partition_keys.push(name);
        }
        let keys = match &self.options.primary_keys[..] {
            [] if !definition.options.contains_key("primary-key") => named(|source| &source.primary_keys),
            given => given.to_vec(),
        };
        definition.primary_keys =
            keys.iter().map(|key| Ok(field(key, &definition.fields, "primary key")?.name)).collect::<Result<_>>()?;
        Ok(definition)
    }

    /// What the declared columns ask of the table, or the first record that it cannot take.
    /// `declared` has each column's last declared type, since a change in mid-stream is one even if the values fit.
    pub(super) fn alterations(
        &self,
        schema: &TableSchema,
        declared: &mut HashMap<String, Kind>,
    ) -> Result<Vec<Alteration>, Fault> {
        let (mut alterations, mut fields) = (Vec::new(), schema.fields.clone());
        let evolve = "give --evolve-schema, or ALTER TABLE first";
        for field in self.new_fields(&fields, &[]).into_iter().filter(|_| self.options.evolve_schema) {
            fields.push(field.clone());
            alterations.push(Alteration::Add { parent: Vec::new(), field, position: None, if_absent: false });
        }
        let columns = Columns::of(&fields, self.options);
        for (layout, piece, index) in &self.layouts {
            let stop = |cause| piece.fault(*index, Problem::stopping(cause));
            for column @ Column { name, kind, .. } in &layout.columns {
                let Some(position) = columns.position(name) else {
                    let suggestion = Suggestion::among(name, fields.iter().map(|field| &field.name));
                    return Err(stop(format!("the table has no column \"{name}\"; {evolve}{suggestion}")));
                };
                let (field, Some(kind)) = (&mut fields[position], kind) else { continue };
                let earlier = declared.insert(field.name.clone(), kind.clone());
                let has_changed = earlier.is_some_and(|earlier| {
                    earlier.is_ordered() && !earlier.widens_to(kind) && !kind.widens_to(&earlier)
                });
                match self.widened(field.kind(), kind) {
                    Some(wider) if wider == *field.kind() => {}
                    Some(wider)
                        if self.options.evolve_schema && !(field.kind().is_text() || field.kind().is_binary()) =>
                    {
                        field.data_type.kind = wider.clone();
                        alterations.push(Alteration::Retype(vec![field.name.clone()], wider.nullable()));
                    }
                    _ if !has_changed && fits_by_value(column, kind, field.kind()) => {}
                    Some(_) => {
                        return Err(stop(format!(
                            "column \"{name}\" is {} in the table, and {kind} in the input; {evolve}",
                            field.kind()
                        )));
                    }
                    None => {
                        return Err(stop(format!(
                            "column \"{name}\" is {} in the table, and {kind} in the input, which is no widening; convert the input, or use another table",
                            field.kind()
                        )));
                    }
                }
            }
        }
        Ok(alterations)
    }

    /// The table's type, widened to hold the input's. `None` if no widening does.
    fn widened(&self, ours: &Kind, theirs: &Kind) -> Option<Kind> {
        let part = |ours: &Type, theirs: &Type| {
            // Lengths and precisions are checked value by value.
            let is_checked = ours.kind.is_ordered() && is_same_family(&ours.kind, &theirs.kind);
            let kind = if is_checked { ours.kind.clone() } else { self.widened(&ours.kind, &theirs.kind)? };
            Some(Box::new(Type { kind, nullable: ours.nullable }))
        };
        Some(match (ours, theirs) {
            (Kind::Array(ours), Kind::Array(theirs)) => Kind::Array(part(ours, theirs)?),
            (Kind::Multiset(ours), Kind::Map(theirs, _)) => Kind::Multiset(part(ours, theirs)?),
            (Kind::Map(key, value), Kind::Map(their_key, their_value)) => {
                Kind::Map(part(key, their_key)?, part(value, their_value)?)
            }
            (Kind::Row(ours), Kind::Row(theirs)) => {
                let (mut fields, columns) = (ours.clone(), Columns::of(ours, self.options));
                for theirs in theirs {
                    let field = &mut fields[columns.position(&theirs.name)?];
                    field.data_type = *part(&field.data_type, &theirs.data_type)?;
                }
                Kind::Row(fields)
            }
            _ if theirs.widens_to(ours) => ours.clone(),
            _ => ours.widens_to(theirs).then(|| theirs.clone())?,
        })
    }
}

/// Types that differ in a length or a precision that inputs do not declare, or declare generously.
fn is_same_family(left: &Kind, right: &Kind) -> bool {
    let is_instant = |kind: &Kind| matches!(kind, Kind::Timestamp(_) | Kind::TimestampLtz(_));
    let tests: [&dyn Fn(&Kind) -> bool; 4] =
        [&Kind::is_text, &Kind::is_binary, &is_instant, &|kind| matches!(kind, Kind::Time(_))];
    tests.iter().any(|test| test(left) && test(right))
}

/// Whether a column of another type is how such values are usually sent, so that each is checked by itself.
fn fits_by_value(column: &Column, theirs: &Kind, ours: &Kind) -> bool {
    match (theirs, ours) {
        (Kind::Decimal { precision: 38, scale }, Kind::Decimal { scale: our_scale, .. }) => {
            scale <= our_scale || column.encoding == Encoding::VariableDecimal
        }
        (_, Kind::Decimal { .. } | Kind::Date | Kind::Time(_) | Kind::Timestamp(_) | Kind::TimestampLtz(_))
            if theirs.is_text() =>
        {
            true
        }
        (Kind::Row(_), _) if ours.is_spatial() => column.encoding != Encoding::Plain,
        _ => is_same_family(theirs, ours) || (ours.is_spatial() && (theirs.is_binary() || theirs.is_text())),
    }
}
