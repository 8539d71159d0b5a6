//! The steps that change rows.

use rand::Rng;

use super::Run;
use super::table::{Engine, Row};
use crate::support::try_rows;

/// Few keys, so that statements meet each other's rows.
const KEYS: i64 = 10;
const PARTITIONS: i64 = 3;

pub struct Condition {
    pub sql: String,
    pub holds: Test,
}

type Test = Box<dyn Fn(&Row) -> bool>;

impl Run {
    pub(super) fn condition(&mut self) -> Condition {
        let (k, p) = (self.random.random_range(0..KEYS), self.random.random_range(0..PARTITIONS));
        let column = self.columns[self.random.random_range(0..self.columns.len())].clone();
        let (id, name, limit) = (column.id, column.name, self.random.random_range(0..50));
        let (sql, holds): (_, Test) = match self.random.random_range(0..6) {
            0 => (format!("k = {k}"), Box::new(move |row| row.k == k)),
            1 => (format!("k >= {k} AND p = {p}"), Box::new(move |row| row.k >= k && row.p == p)),
            2 => (format!("k % 3 = {p}"), Box::new(move |row| row.k % 3 == p)),
            3 => (format!("{name} IS NULL"), Box::new(move |row| !row.values.contains_key(&id))),
            4 => (format!("{name} < {limit}"), Box::new(move |row| row.values.get(&id).is_some_and(|v| *v < limit))),
            _ => (
                format!("k IN (SELECT column1 FROM (VALUES ({k}), ({p})))"),
                Box::new(move |row| row.k == k || row.k == p),
            ),
        };
        Condition { sql, holds }
    }

    fn new_rows(&mut self) -> Vec<Row> {
        let (random, is_sequenced) = (&mut self.random, self.design.engine == Engine::Sequenced);
        let count = random.random_range(1..10);
        let mut row = || {
            let values = self.columns.iter().filter_map(|column| match column.id {
                0 if is_sequenced => Some((0, random.random_range(0..4))),
                id => random.random_bool(0.7).then(|| (id, random.random_range(0..50))),
            });
            Row { values: values.collect(), k: random.random_range(0..KEYS), p: random.random_range(0..PARTITIONS) }
        };
        (0..count).map(|_| row()).collect()
    }

    fn values(&self, rows: &[Row]) -> String {
        let rows: Vec<_> = rows.iter().map(|row| format!("({})", row.cells(&self.columns).join(", "))).collect();
        format!("VALUES {}", rows.join(", "))
    }

    async fn change(&mut self, sql: String, count: usize) {
        let reported = self.execute(sql).await;
        if reported != [count.to_string()] {
            self.fail(format!("it reported {reported:?} rows, and not {count}"));
        }
        self.contents.is_compacted &= count == 0;
    }

    async fn refused(&mut self, sql: String) {
        self.script.push(format!("-- refused: {sql}"));
        match try_rows(&self.session, &sql).await {
            Err(error) if error.to_string().contains("merge engine") => {}
            other => self.fail(format!("it gave {other:?}")),
        }
    }

    /// Whether a late row revives a deleted key depends on compaction, which the model does not follow.
    fn is_sequenced(&self) -> bool {
        self.design.engine == Engine::Sequenced
    }

    fn can_update(&self) -> bool {
        ![Engine::FirstRow, Engine::Aggregation].contains(&self.design.engine)
    }

    pub(super) async fn insert(&mut self) {
        let rows = self.new_rows();
        self.change(format!("INSERT INTO t {}", self.values(&rows)), rows.len()).await;
        rows.into_iter().for_each(|row| self.design.insert(&mut self.contents.rows, row));
    }

    pub(super) async fn overwrite(&mut self) {
        let mut rows = self.new_rows();
        rows.truncate(3);
        let sql = format!("INSERT OVERWRITE t {}", self.values(&rows));
        if self.design.is_cross_partition && self.design.engine != Engine::Deduplicate {
            return self.refused(sql).await;
        }
        self.change(sql, rows.len()).await;
        self.contents.rows.retain(|old| self.design.is_partitioned && rows.iter().all(|new| new.p != old.p));
        rows.into_iter().for_each(|row| self.design.insert(&mut self.contents.rows, row));
    }

    pub(super) async fn update(&mut self) {
        let (condition, column) = (self.condition(), self.columns[self.columns.len() - 1].clone());
        let can_move = self.design.engine == Engine::Append
            || (self.design.is_cross_partition && self.design.engine == Engine::Deduplicate);
        let moves = can_move && self.random.random_bool(0.5);
        let movement = if moves { format!(", p = (p + 1) % {PARTITIONS}") } else { String::new() };
        let sql = format!("UPDATE t SET {0} = {0} + 1{movement} WHERE {1}", column.name, condition.sql);
        if !self.can_update() {
            return self.refused(sql).await;
        }
        let mut count = 0;
        for row in self.contents.rows.iter_mut().filter(|row| (condition.holds)(row)) {
            row.values.entry(column.id).and_modify(|value| *value += 1);
            row.p = (row.p + i64::from(moves)) % PARTITIONS;
            count += 1;
        }
        self.change(sql, count).await;
    }

    pub(super) async fn delete(&mut self) {
        let condition = self.condition();
        let sql = format!("DELETE FROM t WHERE {}", condition.sql);
        if self.is_sequenced() {
            self.insert().await;
        } else if self.design.can_delete {
            let count = self.contents.rows.extract_if(.., |row| (condition.holds)(row)).count();
            self.change(sql, count).await;
        } else {
            self.refused(sql).await;
        }
    }

    /// Removes whole files, which every engine allows.
    pub(super) async fn drop_rows(&mut self) {
        if self.design.is_partitioned {
            let p = self.random.random_range(0..PARTITIONS);
            let count = self.contents.rows.extract_if(.., |row| row.p == p).count();
            self.change(format!("DELETE FROM t WHERE p = {p}"), count).await;
        } else {
            self.execute("TRUNCATE TABLE t".to_owned()).await;
            (self.contents.rows, self.contents.versions) = Default::default();
        }
    }

    pub(super) async fn merge(&mut self) {
        let mut source: Vec<Row> = Vec::new();
        for row in self.new_rows() {
            if !source.iter().any(|known| self.design.same_key(known, &row)) {
                source.push(row);
            }
        }
        let deletes = self.design.can_delete && !self.is_sequenced();
        let (updates, column) = (self.can_update(), self.columns[self.columns.len() - 1].clone());
        let (mut rows, mut count) = (Vec::new(), 0);
        for old in &self.contents.rows {
            match source.iter().find(|new| self.design.same_key(old, new)) {
                Some(new) if deletes && new.k % 2 == 0 => count += 1,
                Some(new) if updates => {
                    let mut row = old.clone();
                    row.values.insert(column.id, new.k + 50);
                    rows.push(row);
                    count += 1;
                }
                _ => rows.push(old.clone()),
            }
        }
        for new in source.iter().filter(|new| !self.contents.rows.iter().any(|old| self.design.same_key(old, new))) {
            rows.push(new.clone());
            count += 1;
        }
        let inserted: Vec<_> = (1..=self.columns.len() + 2).map(|index| format!("s.column{index}")).collect();
        let sql = format!(
            "MERGE INTO t USING ({}) s ON t.k = s.column1{}{}{} WHEN NOT MATCHED THEN INSERT VALUES ({})",
            self.values(&source),
            if self.design.is_cross_partition { "" } else { " AND t.p = s.column2" },
            if deletes { " WHEN MATCHED AND s.column1 % 2 = 0 THEN DELETE" } else { "" },
            if updates { format!(" WHEN MATCHED THEN UPDATE SET {} = s.column1 + 50", column.name) } else { "".into() },
            inserted.join(", ")
        );
        self.change(sql, count).await;
        self.contents.rows = rows;
    }
}
