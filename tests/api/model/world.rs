//! What a table should hold: its branches, and their columns, rows, versions and tags.

use std::collections::BTreeMap;

use super::design::Rules;

/// The column that an aggregate function computes. It may be `NOT NULL`.
pub const TOTAL: usize = 0;
/// The column that may be the sequence field, or order a sequence group.
pub const ORDER: usize = 1;
/// The column that may have a default.
pub const PLAIN: usize = 2;

pub const MAIN: &str = "t";

/// A table has the columns `k` and `p`, and then its value columns.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Row {
    pub k: i64,
    pub p: i64,
    /// By column id. An absent value is NULL.
    pub values: BTreeMap<usize, i64>,
}

impl Row {
    pub fn get(&self, id: usize) -> Option<i64> {
        self.values.get(&id).copied()
    }

    pub fn set(&mut self, id: usize, value: Option<i64>) {
        self.values.remove(&id);
        self.values.extend(value.map(|value| (id, value)));
    }
}

pub fn cell(value: Option<i64>) -> String {
    value.map_or("NULL".to_owned(), |value| value.to_string())
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub id: usize,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Schema {
    pub columns: Vec<Column>,
    pub rules: Rules,
}

impl Schema {
    pub fn id_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().find(|column| column.name == name).map(|column| column.id)
    }

    pub fn cells(&self, row: &Row) -> Vec<String> {
        let values = self.columns.iter().map(|column| row.get(column.id));
        [Some(row.k), Some(row.p)].into_iter().chain(values).map(cell).collect()
    }

    /// The rows as a query prints them.
    pub fn lines<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
        let mut lines: Vec<_> = rows.into_iter().map(|row| self.cells(row).join(" ")).collect();
        lines.sort();
        lines
    }
}

/// A snapshot whose columns and rows the model knows.
#[derive(Debug, Clone)]
pub struct Version {
    pub id: i64,
    /// Its delta manifest list, which tells it from a snapshot that has the same id after a rollback.
    pub identity: String,
    pub schema: Schema,
    pub rows: Vec<Row>,
    /// It is the first of a write's two snapshots, so a query does not see all of its rows.
    pub hides_rows: bool,
}

#[derive(Debug, Clone)]
pub struct Branch {
    pub schema: Schema,
    pub rows: Vec<Row>,
    pub history: Vec<Version>,
    pub tags: BTreeMap<String, Version>,
}

impl Branch {
    pub fn empty(schema: Schema) -> Self {
        Self { schema, rows: Vec::new(), history: Vec::new(), tags: BTreeMap::new() }
    }

    pub fn lines(&self) -> Vec<String> {
        self.schema.lines(&self.rows)
    }
}

/// The branches by their names in SQL. A dropped table has none.
pub type World = BTreeMap<String, Branch>;

pub fn branch_name(name: &str) -> String {
    format!("t$branch_{name}")
}
