//! Queries for which DataFusion and the scan take shortcuts: pruning, statistics, limits and dynamic filters.

use std::sync::Arc;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::PaimonSession;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::Run;
use super::changes::KEYS;
use super::statement::{Generator, Target};
use super::world::{Row, cell};
use crate::support::lines;

struct Query {
    sql: String,
    rows: Vec<Vec<Option<i64>>>,
}

impl Generator {
    fn queries(&mut self, target: &Target) -> Vec<Query> {
        let table = format!("\"{}\"", target.name);
        let schema = &target.branch.schema;
        let all = &target.branch.rows;
        let [a, b] = [(); 2].map(|()| schema.columns.choose(&mut self.random).unwrap().clone());
        let a_name = &a.name;
        let b_name = &b.name;
        let condition = self.condition(schema);
        let matching = condition.matches(target.branch).unwrap();
        let (from, rows) = match self.random.random_bool(0.4) {
            true => (format!("{table} WHERE {}", condition.sql), &matching),
            false => (table.clone(), all),
        };
        let values = |id: usize| rows.iter().filter_map(move |row| row.get(id));
        let count = |count: usize| Some(count as i64);
        let one_row = |select: String, row: Vec<Option<i64>>| Query {
            sql: format!("SELECT {select} FROM {from}"),
            rows: vec![row],
        };

        let is_descending = self.random.random_bool(0.5);
        let has_nulls_first = self.random.random_bool(0.5);
        let limit = self.random.random_range(1..5);
        let mut sorted: Vec<_> = rows.iter().map(|row| row.get(a.id)).collect();
        sorted.sort_by_key(|value| {
            (value.is_none() != has_nulls_first, value.map(|n| if is_descending { !n } else { n }))
        });
        let order = format!(
            "{a_name} {} NULLS {}",
            if is_descending { "DESC" } else { "ASC" },
            if has_nulls_first { "FIRST" } else { "LAST" }
        );
        let wanted = [(); 2].map(|()| self.random.random_range(0..KEYS));
        let pairs = |is_joined: &dyn Fn(&Row, &Row) -> bool| {
            let pairs = all.iter().flat_map(|left| all.iter().map(move |right| (left, right)));
            let joined = pairs.filter(|(left, right)| is_joined(left, right));
            joined.map(|(left, right)| vec![Some(left.k), right.get(b.id)]).collect()
        };
        vec![
            Query {
                sql: format!("SELECT k, p, {a_name} FROM {table} WHERE {}", condition.sql),
                rows: matching.iter().map(|row| vec![Some(row.k), Some(row.p), row.get(a.id)]).collect(),
            },
            Query {
                sql: format!("SELECT p, {b_name} FROM {table} WHERE k = {}", wanted[0]),
                rows: all.iter().filter(|row| row.k == wanted[0]).map(|row| vec![Some(row.p), row.get(b.id)]).collect(),
            },
            one_row(format!("min({a_name}), max({a_name})"), vec![values(a.id).min(), values(a.id).max()]),
            one_row(
                format!("min({a_name}), max({b_name} + 1)"),
                vec![values(a.id).min(), values(b.id).map(|value| value.wrapping_add(1)).max()],
            ),
            one_row(format!("count(*), count({b_name})"), vec![count(rows.len()), count(values(b.id).count())]),
            one_row(format!("sum({a_name})"), vec![values(a.id).reduce(i64::wrapping_add)]),
            Query {
                sql: format!("SELECT count(*) FROM (SELECT k FROM {from} LIMIT {limit})"),
                rows: vec![vec![count(rows.len().min(limit))]],
            },
            Query {
                sql: format!("SELECT {a_name} FROM {from} ORDER BY {order} LIMIT {limit}"),
                rows: sorted.into_iter().take(limit).map(|value| vec![value]).collect(),
            },
            Query {
                sql: format!(
                    "SELECT k, {a_name} FROM (VALUES ({}), ({})) v JOIN {table} ON k = column1",
                    wanted[0], wanted[1]
                ),
                rows: wanted
                    .iter()
                    .flat_map(|k| all.iter().filter(move |row| row.k == *k))
                    .map(|row| vec![Some(row.k), row.get(a.id)])
                    .collect(),
            },
            Query {
                sql: format!("SELECT l.k, r.{b_name} FROM {table} l JOIN {table} r ON l.k = r.{a_name}"),
                rows: pairs(&|left, right| right.get(a.id) == Some(left.k)),
            },
        ]
    }
}

impl Run {
    /// Asks through a plain `SessionContext`, which has every shortcut of DataFusion's on.
    pub(super) async fn check_queries(&mut self, reader: &PaimonSession) {
        if self.world.is_empty() {
            return;
        }
        let config = SessionConfig::new()
            .with_default_catalog_and_schema("paimon", "default")
            .with_target_partitions(self.generator.random.random_range(1..6));
        let context = SessionContext::new_with_config(config);
        context.register_catalog("paimon", Arc::clone(&reader.context().catalog("paimon").unwrap()));
        let target = self.generator.target(&self.world);
        for query in self.generator.queries(&target) {
            let batches = async { context.sql(&query.sql).await?.collect().await }.await;
            let found = lines(&batches.unwrap_or_else(|error| self.fail(format!("{}: {error}", query.sql))));
            let line = |row: Vec<_>| row.into_iter().map(cell).collect::<Vec<_>>().join(" ");
            let mut expected: Vec<_> = query.rows.into_iter().map(line).collect();
            expected.sort();
            self.expect(&query.sql, &found, &expected);
        }
    }
}
