//! The steps that change columns, files and history.

use rand::Rng;

use super::Run;
use super::table::Column;

impl Run {
    /// The first value column, which options name, is never dropped, and it always has a neighbour.
    pub(super) async fn alter(&mut self) {
        let (index, id) = (self.random.random_range(0..self.columns.len()), self.script.len());
        let name = self.columns[index].name.clone();
        let change = match self.random.random_range(0..4) {
            0 => format!("ALTER COLUMN {name} TYPE BIGINT"),
            1 => {
                self.columns[index].name = format!("c{id}");
                format!("RENAME COLUMN {name} TO c{id}")
            }
            2 if index > 0 && self.columns.len() > 2 => format!("DROP COLUMN {}", self.columns.remove(index).name),
            _ => {
                // The lowest free name, so that the name of a dropped or renamed column comes back.
                let is_free = |name: &String| self.columns.iter().all(|column| column.name != *name);
                let name = (0..=id).map(|number| format!("c{number}")).find(is_free).unwrap();
                self.columns.push(Column { id, name: name.clone() });
                format!("ADD COLUMN {name} INT")
            }
        };
        self.execute(format!("ALTER TABLE t {change}")).await;
    }

    pub(super) async fn compact(&mut self) {
        if self.random.random_bool(0.3) {
            self.execute("CALL sys.compact(table => 't', compact_strategy => 'minor')".to_owned()).await;
        } else {
            self.execute("CALL sys.compact('t')".to_owned()).await;
            self.contents.versions.clear();
            self.contents.is_compacted = true;
        }
    }

    /// Expiry leaves no file behind.
    pub(super) async fn expire(&mut self) {
        let most = self.random.random_range(1..4);
        self.execute(format!("CALL sys.expire_snapshots(table => 't', retain_max => {most})")).await;
        let now = chrono::Utc::now().format("%F %T%.3f");
        let orphans = self.execute(format!("CALL sys.remove_orphan_files('t', '{now}')")).await;
        if !orphans.is_empty() {
            self.fail(format!("it found {orphans:?}"));
        }
    }

    pub(super) async fn tag(&mut self) {
        if self.random.random_bool(0.3)
            && let Some((name, _)) = self.tags.pop_first()
        {
            self.execute(format!("CALL sys.delete_tag('t', '{name}')")).await;
        } else {
            let snapshot = self.snapshots[self.random.random_range(0..self.snapshots.len())].clone();
            let name = format!("tag{}", self.script.len());
            self.execute(format!("CALL sys.create_tag('t', '{name}', {})", snapshot.id)).await;
            self.tags.insert(name, snapshot);
        }
    }

    pub(super) async fn roll_back(&mut self) {
        let snapshot = &self.snapshots[self.random.random_range(0..self.snapshots.len())];
        let (argument, target) = match self.tags.first_key_value().filter(|_| self.random.random_bool(0.5)) {
            Some((name, tag)) => (format!("tag => '{name}'"), tag.clone()),
            None => (format!("snapshot_id => {}", snapshot.id), snapshot.clone()),
        };
        self.execute(format!("CALL sys.rollback_to(table => 't', {argument})")).await;
        self.tags.retain(|_, tag| tag.id <= target.id);
        self.snapshots.retain(|snapshot| snapshot.id < target.id);
        self.contents = target.contents.clone();
        self.snapshots.push(target);
    }
}
