//! The kinds of table, and what their rows should be after a write.

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    Append,
    Deduplicate,
    /// `deduplicate`, with the first value column as the sequence field.
    Sequenced,
    FirstRow,
    PartialUpdate,
    /// Sums the first value column, and keeps the last value that is not NULL in the others.
    Aggregation,
}

/// A table has the columns `k` and `p`, and then its value columns.
#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub k: i64,
    pub p: i64,
    /// By column id. An absent value is NULL.
    pub values: BTreeMap<usize, i64>,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub id: usize,
    pub name: String,
}

impl Row {
    pub fn cells(&self, columns: &[Column]) -> Vec<String> {
        let values = columns.iter().map(|column| self.values.get(&column.id).map_or("NULL".into(), i64::to_string));
        [self.k.to_string(), self.p.to_string()].into_iter().chain(values).collect()
    }
}

#[derive(Debug)]
pub struct Design {
    pub engine: Engine,
    pub is_partitioned: bool,
    /// The key is `k` alone, though `p` partitions.
    pub is_cross_partition: bool,
    pub can_delete: bool,
    /// Whether Iceberg readers see every commit, and not only full compactions.
    pub publishes_every_commit: bool,
    options: Vec<(&'static str, &'static str)>,
}

impl Design {
    /// Consecutive seeds go through every engine with every bucket mode.
    pub fn new(seed: u64, random: &mut StdRng) -> Self {
        use Engine::*;
        let engines = [Append, Deduplicate, PartialUpdate, Aggregation, Deduplicate, FirstRow, Append, Sequenced];
        let (engine, mode) = (engines[seed as usize % engines.len()], seed % 3);
        let is_cross_partition = mode == 2 && ![Append, Sequenced].contains(&engine);
        let has_vectors = engine != FirstRow && random.random_bool(0.5);
        let computes_rows = [PartialUpdate, Aggregation].contains(&engine);
        let shows_latest = (has_vectors || !computes_rows) && random.random_bool(0.5);
        let removes = computes_rows && random.random_bool(0.5);
        let mut options = vec![("metadata.iceberg.storage", "hadoop-catalog")];
        options.extend(match engine {
            Append | Deduplicate => vec![],
            Sequenced => vec![("sequence.field", "c0")],
            FirstRow => vec![("merge-engine", "first-row")],
            PartialUpdate => vec![("merge-engine", "partial-update")],
            Aggregation => vec![("merge-engine", "aggregation"), ("fields.c0.aggregate-function", "sum")],
        });
        let wanted = [
            (mode == 0, "bucket", *["1", "2"].choose(random).unwrap()),
            (mode == 0 && engine == Append, "bucket-key", "k"),
            (mode != 0 && random.random_bool(0.7), "dynamic-bucket.target-row-num", "4"),
            (removes && engine == PartialUpdate, "partial-update.remove-record-on-delete", "true"),
            (removes && engine == Aggregation, "aggregation.remove-record-on-delete", "true"),
            (has_vectors, "deletion-vectors.enabled", "true"),
            (has_vectors && random.random_bool(0.5), "deletion-vectors.bitmap64", "true"),
            (shows_latest, "metadata.iceberg.visibility", "latest"),
            (has_vectors || shows_latest || random.random_bool(0.3), "metadata.iceberg.format-version", "3"),
            (random.random_bool(0.3), "write-buffer-size", "1 b"),
            (random.random_bool(0.3), "target-file-size", "1 b"),
            (random.random_bool(0.2), "write-only", "true"),
            (random.random_bool(0.5), "num-sorted-run.compaction-trigger", "2"),
            (random.random_bool(0.3), "manifest.merge-min-count", "3"),
            (random.random_bool(0.3), "metadata.iceberg.compaction.min.file-num", "2"),
            (random.random_bool(0.3), "metadata.iceberg.previous-versions-max", "0"),
            (random.random_bool(0.2), "metadata.stats-mode", "none"),
        ];
        options.extend(wanted.into_iter().filter(|option| option.0).map(|(_, key, value)| (key, value)));
        if random.random_bool(0.3) {
            options.extend([("snapshot.num-retained.min", "1"), ("snapshot.num-retained.max", "3")]);
        }
        // Files of one size are always compacted all together, unless no size can cause a compaction.
        if random.random_bool(0.6) {
            options.extend([("compaction.size-ratio", "-99"), ("compaction.max-size-amplification-percent", "99999")]);
        }
        Self {
            engine,
            is_partitioned: is_cross_partition || random.random_bool(0.5),
            is_cross_partition,
            can_delete: removes || [Append, Deduplicate, Sequenced].contains(&engine),
            publishes_every_commit: has_vectors || shows_latest || [Append, FirstRow].contains(&engine),
            options,
        }
    }

    pub fn create_table(&self) -> String {
        let key = match self.engine {
            Engine::Append => "",
            _ if self.is_cross_partition => ", PRIMARY KEY (k) NOT ENFORCED",
            _ => ", PRIMARY KEY (k, p) NOT ENFORCED",
        };
        let partitions = if self.is_partitioned { " PARTITIONED BY (p)" } else { "" };
        let options: Vec<_> = self.options.iter().map(|(key, value)| format!("'{key}' = '{value}'")).collect();
        format!("CREATE TABLE t (k INT, p INT, c0 INT, c1 INT{key}){partitions} WITH ({})", options.join(", "))
    }

    pub fn same_key(&self, left: &Row, right: &Row) -> bool {
        left.k == right.k && (self.is_cross_partition || left.p == right.p)
    }

    pub fn insert(&self, rows: &mut Vec<Row>, mut new: Row) {
        let Some(old) = rows.iter_mut().find(|old| self.engine != Engine::Append && self.same_key(old, &new)) else {
            return rows.push(new);
        };
        match self.engine {
            Engine::FirstRow => {}
            Engine::Sequenced if new.values.get(&0) < old.values.get(&0) => {}
            Engine::Append | Engine::Deduplicate | Engine::Sequenced => *old = new,
            Engine::PartialUpdate => old.values.extend(new.values),
            Engine::Aggregation => {
                new.values.entry(0).and_modify(|sum| *sum += old.values.get(&0).unwrap_or(&0));
                old.values.extend(new.values);
            }
        }
    }
}
