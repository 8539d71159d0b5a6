//! Random statements on random tables. After each, SQL and the published view must agree with a model.
//!
//! `MODEL_SEEDS=500` runs more seeds, and `MODEL_SEEDS=17..18` runs one. A failure prints its statements.

mod changes;
mod maintenance;
mod table;

use std::collections::{BTreeMap, HashSet};

use datafusion_paimon::PaimonSession;
use futures::StreamExt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::table::{Column, Design, Row};
use crate::support::{Warehouse, try_rows};

const SEEDS: &str = "16";
const STEPS: usize = 16;

#[derive(Clone, Default)]
struct Contents {
    rows: Vec<Row>,
    /// Every row since the last full compaction, of which Iceberg readers see some.
    versions: Vec<Row>,
    is_compacted: bool,
}

#[derive(Clone)]
struct Snapshot {
    id: i64,
    columns: Vec<Column>,
    contents: Contents,
}

struct Run {
    random: StdRng,
    design: Design,
    warehouse: Warehouse,
    session: PaimonSession,
    script: Vec<String>,
    columns: Vec<Column>,
    contents: Contents,
    /// The last snapshot of each statement, while it is retained.
    snapshots: Vec<Snapshot>,
    tags: BTreeMap<String, Snapshot>,
}

impl Run {
    async fn start(seed: u64) -> Self {
        let (mut random, warehouse) = (StdRng::seed_from_u64(seed), Warehouse::with(&[]));
        let mut run = Self {
            design: Design::new(seed, &mut random),
            random,
            session: warehouse.session_with_ice().await,
            warehouse,
            script: vec![format!("-- seed {seed}")],
            columns: (0..2).map(|id| Column { id, name: format!("c{id}") }).collect(),
            contents: Contents::default(),
            snapshots: Vec::new(),
            tags: BTreeMap::new(),
        };
        run.execute(run.design.create_table()).await;
        run
    }

    fn fail(&self, what: String) -> ! {
        panic!("{};\n{what}", self.script.join(";\n"))
    }

    async fn query(&self, sql: &str) -> Vec<String> {
        try_rows(&self.session, sql).await.unwrap_or_else(|error| self.fail(format!("{sql}: {error}")))
    }

    async fn execute(&mut self, sql: String) -> Vec<String> {
        self.script.push(sql.clone());
        self.query(&sql).await
    }

    async fn step(&mut self) {
        match self.random.random_range(0..if self.snapshots.is_empty() { 1 } else { 24 }) {
            0..8 => self.insert().await,
            8..10 => self.update().await,
            10..13 => self.delete().await,
            13..15 => self.merge().await,
            15 => self.overwrite().await,
            16 => self.drop_rows().await,
            17..19 => self.alter().await,
            19 => self.compact().await,
            20 => self.expire().await,
            21 => self.roll_back().await,
            _ => self.tag().await,
        }
        self.contents.versions.extend(self.contents.rows.clone());
        let ids = self.query("SELECT snapshot_id FROM \"t$snapshots\"").await;
        let ids: Vec<i64> = ids.iter().map(|id| id.parse().unwrap()).collect();
        self.snapshots.retain(|snapshot| ids.contains(&snapshot.id));
        if let Some(&id) = ids.iter().max().filter(|id| self.snapshots.last().is_none_or(|last| last.id < **id)) {
            self.snapshots.push(Snapshot { id, columns: self.columns.clone(), contents: self.contents.clone() });
        }
    }

    async fn check(&mut self) {
        if self.random.random_bool(0.2) {
            self.script.push("-- a new session".to_owned());
            self.session = self.warehouse.session_with_ice().await;
        }
        self.compare("t", &self.columns, &self.contents, |_| true).await;
        if self.random.random_bool(0.3) {
            let condition = self.condition();
            self.compare(&format!("t WHERE {}", condition.sql), &self.columns, &self.contents, condition.holds).await;
        }
        let snapshots = self.snapshots.iter().map(|snapshot| (snapshot.id.to_string(), snapshot));
        let past: Vec<_> = self.tags.iter().map(|(name, tag)| (format!("'{name}'"), tag)).chain(snapshots).collect();
        if let Some((version, snapshot)) = past.get(self.random.random_range(0..=2 * past.len())) {
            self.compare(&format!("t VERSION AS OF {version}"), &snapshot.columns, &snapshot.contents, |_| true).await;
        }
    }

    async fn compare(&self, from: &str, columns: &[Column], contents: &Contents, keep: impl Fn(&Row) -> bool) {
        let lines = |rows: &[Row]| {
            let mut lines: Vec<_> =
                rows.iter().filter(|row| keep(row)).map(|row| row.cells(columns).join(" ")).collect();
            lines.sort();
            lines
        };
        let (expected, found) = (lines(&contents.rows), self.query(&format!("SELECT * FROM {from}")).await);
        if found != expected {
            self.fail(format!("{from}\n   found {found:?}\nexpected {expected:?}"));
        }
        let published = self.query(&format!("SELECT * FROM ice.default.{from}")).await;
        let is_right = if self.design.publishes_every_commit || contents.is_compacted {
            published == expected
        } else {
            let (versions, mut keys) = (lines(&contents.versions), HashSet::new());
            published
                .iter()
                .all(|row| versions.contains(row) && keys.insert(row.split(' ').take(2).collect::<Vec<_>>()))
        };
        if !is_right {
            self.fail(format!("ice.default.{from}\n found {published:?}\nPaimon {expected:?}"));
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_statements_agree_with_the_model() {
    let seeds = std::env::var("MODEL_SEEDS").unwrap_or(SEEDS.to_owned());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let run = async |seed| {
        let mut run = Run::start(seed).await;
        for _ in 0..STEPS {
            Box::pin(run.step()).await;
            Box::pin(run.check()).await;
        }
    };
    let failed: Vec<u64> = futures::stream::iter(first.parse().unwrap()..end.parse().unwrap())
        .map(async |seed| {
            futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(run(seed))).await.err().map(|_| seed)
        })
        .buffer_unordered(3)
        .filter_map(std::future::ready)
        .collect()
        .await;
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
