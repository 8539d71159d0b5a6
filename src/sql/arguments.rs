//! Evaluates the arguments of a `CALL`, which are given by position or by name, and converts them for `procedures`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::common::{DFSchema, ResolvedTableReference, ScalarValue, TableReference};
use datafusion::sql::sqlparser::ast::Expr;

use super::statement::StatementContext;
use super::time_travel::instant_millis;
use crate::error::{Result, Suggestion, bail, error};
use crate::paimon::arrow_types::{arrow_schema, non_utc_time_zone};
use crate::paimon::datum::Datum;
use crate::paimon::schema::TableSchema;
use crate::view::Version;
use crate::write::coerce_in_zone;
use crate::write::compaction::PartitionPredicate;

/// A parameter's name, and its other names.
pub(super) type Parameter = &'static [&'static str];

/// The evaluated arguments of a call. NULL and empty text stand for an argument that is left out, as in Flink.
pub(super) struct Arguments {
    values: HashMap<&'static str, ScalarValue>,
    time_zone: Option<String>,
}

impl Arguments {
    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.values.get(name).map(ScalarValue::to_string)
    }

    pub(super) fn required(&self, name: &str) -> Result<String> {
        self.text(name).ok_or_else(|| error!(Invalid, "argument {name} is missing"))
    }

    pub(super) fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.text(name)
            .map(|text| {
                text.parse()
                    .map_err(|_| error!(Invalid, "{name} is '{text}', but must be a whole number that is not negative"))
            })
            .transpose()
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        self.text(name).map_or(Ok(false), |text| {
            text.to_ascii_lowercase()
                .parse()
                .map_err(|_| error!(Invalid, "{name} is '{text}', but must be true or false"))
        })
    }

    /// Returns the argument as milliseconds since 1970.
    pub(super) fn instant(&self, name: &str) -> Result<Option<i64>> {
        let parse = |value| {
            instant_millis(value, self.time_zone.as_deref()).ok_or_else(|| {
                error!(Invalid, "{name} is '{value}', but must be a timestamp such as '2026-01-31 12:00:00'")
            })
        };
        self.values.get(name).map(parse).transpose()
    }

    /// Returns a required argument that is a timestamp, or as in Java a number of milliseconds since 1970.
    pub(super) fn epoch_millis(&self, name: &str) -> Result<i64> {
        match self.required(name)?.parse() {
            Ok(millis) => Ok(millis),
            Err(_) => Ok(self.instant(name)?.unwrap_or_default()),
        }
    }

    /// Returns an integer argument as a snapshot id, and any other as a tag.
    pub(super) fn version(&self, name: &str) -> Option<Version> {
        self.values.get(name).map(|value| {
            if let ScalarValue::Int64(Some(id)) = value {
                Version::Snapshot(*id)
            } else {
                Version::Tag(value.to_string())
            }
        })
    }
}

impl StatementContext<'_> {
    /// Matches the given arguments to `table` and the procedure's other parameters, and evaluates them.
    pub(super) async fn arguments(
        &self,
        procedure: &str,
        parameters: &[Parameter],
        given: Vec<(Option<String>, Expr)>,
    ) -> Result<Arguments> {
        let parameters = [&[&["table"][..]], parameters].concat();
        let names: Vec<_> = parameters.iter().map(|names| names[0]).collect();
        let mut values = HashMap::new();
        for (position, (name, expr)) in given.into_iter().enumerate() {
            let known = match &name {
                Some(name) => parameters.iter().find(|names| names.contains(&name.as_str())),
                None => parameters.get(position),
            };
            let Some(known) = known else {
                let name = name.unwrap_or_else(|| format!("number {}", position + 1));
                bail!(
                    Invalid,
                    "sys.{procedure} has no argument {name} (it takes {}){}",
                    names.join(", "),
                    Suggestion::among(&name, &names)
                );
            };
            let value = self.evaluate_constant(expr).await?;
            let is_left_out = value.is_null() || value.try_as_str() == Some(Some(""));
            if !is_left_out && values.insert(known[0], value).is_some() {
                bail!(Invalid, "argument {} of sys.{procedure} is given twice", known[0]);
            }
        }
        Ok(Arguments { values, time_zone: self.state.config_options().execution.time_zone.clone() })
    }

    /// Resolves an argument such as `'db.table'`. As in Java the text is taken as it is, and only then as SQL would
    /// read it.
    pub(super) async fn table_argument(&self, catalog: Option<&String>, text: &str) -> Result<ResolvedTableReference> {
        let defaults = &self.state.config_options().catalog;
        let resolve = |reference: TableReference| {
            reference.resolve(catalog.unwrap_or(&defaults.default_catalog), &defaults.default_schema)
        };
        let literal = resolve(match text.split_once('.') {
            Some((database, table)) => TableReference::partial(database, table),
            None => TableReference::bare(text),
        });
        let parsed = resolve(TableReference::parse_str(text));
        Ok(if self.find_stored_table(&literal).await?.is_some() || parsed.table.contains('.') {
            literal
        } else {
            parsed
        })
    }

    /// Returns a test for the partitions that match both arguments. `partitions` is written `'a=1,b=2;a=3'`, and
    /// `condition` is SQL over the partition columns.
    pub(super) fn partition_filter(
        &self,
        schema: &std::sync::Arc<TableSchema>,
        partitions: Option<String>,
        condition: Option<String>,
    ) -> Result<PartitionPredicate> {
        let fields = schema.partition_fields();
        let default_name = &schema.config().layout()?.default_partition_name;
        let parse_pair = |pair: &str| {
            let found = pair.split_once('=').and_then(|(name, text)| {
                Some((fields.iter().position(|field| field.name == name.trim())?, text.trim()))
            });
            let (position, text) = found.ok_or_else(|| {
                error!(
                    Invalid,
                    "'{pair}' is not <partition column>=<value>; the table is partitioned by ({})",
                    schema.partition_keys.join(", ")
                )
            })?;
            let text = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(text);
            let text = if text == default_name { None } else { Some(text) };
            let text: ArrayRef = Arc::new(StringArray::from(vec![text]));
            let value = coerce_in_zone(&text, &fields[position], non_utc_time_zone(self.state.config_options()))?;
            Ok((position, Datum::from_array(&value, 0)?))
        };
        let alternatives = partitions
            .iter()
            .flat_map(|text| text.split(';'))
            .map(|pairs| pairs.split(',').map(parse_pair).collect())
            .collect::<Result<Vec<Vec<_>>>>()?;
        let columns = arrow_schema(&fields);
        let row = DFSchema::try_from(Arc::clone(&columns))?;
        let condition = condition
            .map(|sql| self.state.create_physical_expr(self.state.create_logical_expr(&sql, &row)?, &row))
            .transpose();
        let condition = condition.map_err(
            |cause| error!(Invalid, source: cause, "where must be a condition on partition columns: {cause}"),
        )?;
        Ok(Box::new(move |values| {
            let is_listed = alternatives.is_empty()
                || alternatives.iter().any(|pairs| pairs.iter().all(|(position, value)| values[*position] == *value));
            if !is_listed {
                return Ok(false);
            }
            let Some(condition) = &condition else { return Ok(true) };
            let arrays = fields
                .iter()
                .zip(values)
                .map(|(field, value)| Datum::to_array(field.kind(), std::iter::once(value)))
                .collect::<Result<_>>()?;
            let matched = condition.evaluate(&RecordBatch::try_new(Arc::clone(&columns), arrays)?)?.into_array(1)?;
            Ok(matched.as_boolean_opt().is_some_and(|matched| matched.is_valid(0) && matched.value(0)))
        }))
    }
}
