//! Translates a query's filters into what file indexes can answer, and tests one file's indexes against that.
//! `file_indexes` calls it.
//!
//! A condition gives a superset of the rows for which its filter is true. That survives `AND` and `OR` but not `NOT`,
//! so only the negations that DataFusion has moved into a comparison are used.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use roaring::RoaringBitmap;

use crate::error::Result;
use crate::paimon::config::{IndexType, indexed_kind};
use crate::paimon::file_index::{ColumnReader, FileIndex, Value};
use crate::paimon::options::IndexedColumn;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Kind;

/// A filter, in the names and types of the schema that some files were written with.
#[derive(Debug)]
pub(super) enum Condition {
    And(Vec<Condition>),
    Or(Vec<Condition>),
    Leaf(Target, Test),
}

/// An indexed column or map key.
#[derive(Debug)]
pub(super) struct Target {
    name: String,
    /// The type that the index holds.
    stored: Kind,
    /// The type that the query sees.
    current: Kind,
}

/// A literal is an array of one value, which is not NULL.
#[derive(Debug)]
pub(super) enum Test {
    IsNull,
    In(Vec<ArrayRef>),
    /// The value is none of these, and not NULL.
    NotIn(Vec<ArrayRef>),
}

/// Translates filters on the columns of `current` for files of `written`.
pub(super) struct Translator<'a> {
    pub current: &'a TableSchema,
    pub written: &'a TableSchema,
}

impl Translator<'_> {
    /// Returns `None` if no index can rule out a row for which all the filters are true.
    pub(super) fn all_of<'e>(&self, filters: impl IntoIterator<Item = &'e Expr>) -> Option<Condition> {
        let conditions: Vec<_> = filters.into_iter().filter_map(|filter| self.condition(filter)).collect();
        (!conditions.is_empty()).then_some(Condition::And(conditions))
    }

    fn condition(&self, filter: &Expr) -> Option<Condition> {
        match filter {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => self.all_of(split_binary(filter, Operator::And)),
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
                let branches = split_binary(filter, Operator::Or).into_iter().map(|branch| self.condition(branch));
                branches.collect::<Option<_>>().map(Condition::Or)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), right }) => {
                let (column, literal) = if left.as_literal().is_some() { (right, left) } else { (left, right) };
                let test = if *op == Operator::Eq { Test::In } else { Test::NotIn };
                self.compare(column, test, &[literal.as_literal()?])
            }
            Expr::InList(InList { expr, list, negated }) => {
                let literals = list.iter().map(Expr::as_literal).collect::<Option<Vec<_>>>()?;
                self.compare(expr, if *negated { Test::NotIn } else { Test::In }, &literals)
            }
            Expr::IsNull(column) => Some(Condition::Leaf(self.target(column)?, Test::IsNull)),
            Expr::IsNotNull(column) => Some(Condition::Leaf(self.target(column)?, Test::NotIn(Vec::new()))),
            Expr::Not(column) => self.compare(column, Test::In, &[&ScalarValue::from(false)]),
            column => self.compare(column, Test::In, &[&ScalarValue::from(true)]),
        }
    }

    fn compare(&self, column: &Expr, test: fn(Vec<ArrayRef>) -> Test, literals: &[&ScalarValue]) -> Option<Condition> {
        let target = self.target(column)?;
        let mut values = Vec::new();
        // A comparison with NULL is never true, so it adds no row.
        for literal in literals.iter().filter(|literal| !literal.is_null()) {
            let data_type = literal.data_type();
            if data_type != target.current.column_type() && !(data_type == DataType::Utf8 && target.current.is_text()) {
                return None;
            }
            values.extend(with_equals(literal).iter().map(|value| value.to_array().ok()).collect::<Option<Vec<_>>>()?);
        }
        let test = match test(values) {
            Test::NotIn(_) if !target.tells_values_apart() => Test::NotIn(Vec::new()),
            test => test,
        };
        Some(Condition::Leaf(target, test))
    }

    /// Returns what the expression reads, if that can have an index which still describes it.
    fn target(&self, expr: &Expr) -> Option<Target> {
        let (column, map_key) = match expr {
            Expr::Column(column) => (column, None),
            Expr::ScalarFunction(call) if call.func.inner().is::<GetFieldFunc>() => match &call.args[..] {
                [Expr::Column(column), Expr::Literal(key, _)] => (column, Some(key.try_as_str()??)),
                _ => return None,
            },
            _ => return None,
        };
        let field = self.current.field(&column.name).ok()?;
        // An index goes by name, and a name can have passed to another column since.
        let stored_field = self.written.fields.iter().find(|stored| stored.id == field.id)?;
        let stored_column = IndexedColumn { column: &stored_field.name, map_key };
        let name = stored_column.to_string();
        // Java can add the indexes of the current options to older files.
        let is_indexed = is_listed(self.written, stored_column)
            || is_listed(self.current, IndexedColumn { column: &field.name, map_key });
        let stored = indexed_kind(stored_field, map_key)?;
        let current = indexed_kind(field, map_key)?;
        let keeps_its_form = stored == current
            || (stored.widens_to(current) && !current.is_float() && !matches!(current, Kind::Decimal { .. }));
        let can_have_index = IndexType::ALL.iter().any(|index_type| index_type.applies_to(stored));
        let is_usable = is_indexed && can_have_index && keeps_its_form && IndexedColumn::parse(&name) == stored_column;
        is_usable.then(|| Target { name, stored: stored.clone(), current: current.clone() })
    }
}

fn is_listed(schema: &TableSchema, column: IndexedColumn) -> bool {
    let lists = IndexType::ALL.into_iter().filter_map(|index_type| schema.options.text(index_type.columns_option()));
    lists.flat_map(|list| list.split(',')).any(|name| IndexedColumn::parse(name.trim()) == column)
}

/// Returns the literal, and any value that is equal to it but has other bits.
fn with_equals(literal: &ScalarValue) -> Vec<ScalarValue> {
    match literal {
        ScalarValue::Float32(Some(0.0)) => vec![0.0_f32.into(), (-0.0_f32).into()],
        ScalarValue::Float64(Some(0.0)) => vec![0.0_f64.into(), (-0.0_f64).into()],
        _ => vec![literal.clone()],
    }
}

impl Target {
    /// Returns whether the rows that the index has under a literal are all equal to it.
    fn tells_values_apart(&self) -> bool {
        match self.current {
            Kind::Float | Kind::Double => false,
            Kind::Timestamp(precision) | Kind::TimestampLtz(precision) => precision <= 6 && self.stored == self.current,
            _ => true,
        }
    }

    fn values<'a>(&self, literals: &'a [ArrayRef]) -> Result<Vec<Option<Value<'a>>>> {
        literals.iter().map(|literal| Value::at(Arc::as_ref(literal), 0, &self.stored)).collect()
    }
}

/// Tests conditions against the indexes of one file.
pub(super) struct Matcher<'a> {
    index: &'a FileIndex,
    all_rows: RoaringBitmap,
    columns: HashMap<&'a str, ColumnReader<'a>>,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(index: &'a FileIndex, all_rows: RoaringBitmap) -> Self {
        Self { index, all_rows, columns: HashMap::new() }
    }

    /// Returns the rows that can meet the condition.
    pub(super) fn rows(&mut self, condition: &'a Condition) -> Result<RoaringBitmap> {
        match condition {
            Condition::And(parts) => {
                parts.iter().try_fold(self.all_rows.clone(), |rows, part| Ok(rows & self.rows(part)?))
            }
            Condition::Or(parts) => {
                parts.iter().try_fold(RoaringBitmap::new(), |rows, part| Ok(rows | self.rows(part)?))
            }
            Condition::Leaf(target, test) => Ok(self.test(target, test)?.unwrap_or_else(|| self.all_rows.clone())),
        }
    }

    /// Returns `None` if the indexes do not tell.
    fn test(&mut self, target: &'a Target, test: &Test) -> Result<Option<RoaringBitmap>> {
        let column = match self.columns.entry(&target.name) {
            Entry::Occupied(column) => column.into_mut(),
            Entry::Vacant(slot) => slot.insert(self.index.column(&target.name, &target.stored)?),
        };
        match test {
            Test::IsNull => column.rows_with([None]),
            Test::In(literals) => {
                let values = target.values(literals)?;
                if !values.iter().flatten().any(|value| column.may_contain(*value)) {
                    return Ok(Some(RoaringBitmap::new()));
                }
                column.rows_with(values)
            }
            Test::NotIn(literals) => {
                let excluded = column.rows_with(target.values(literals)?.into_iter().chain([None]))?;
                Ok(excluded.map(|excluded| &self.all_rows - excluded))
            }
        }
    }
}
