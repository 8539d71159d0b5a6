//! Applies a table's `scan.*` options to a query, for `PaimonTable`. Under `scan.fallback-branch` or
//! `scan.primary-branch`, the query is a union of two scans, and each partition comes whole from one of them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;

use super::pin::{SnapshotPin, pin_latest};
use crate::error::{Result, bail};
use crate::paimon::config::OtherBranch;
use crate::paimon::options::OptionSpec;
use crate::paimon::schema::TableSchema;
use crate::paimon::support::check_readable;
use crate::scan::{self, Filters, Request};
use crate::view::{Levels, Selection, TableState, Version, View};

/// Refuses a branch whose rows cannot stand in for the table's. Only `NOT NULL` may differ.
fn check_same_columns(own: &TableSchema, other: &TableSchema, option: &OptionSpec, branch: &str) -> Result<()> {
    let columns = |schema: &TableSchema| -> Vec<_> {
        schema.fields.iter().map(|field| field.to_arrow().with_nullable(true)).collect()
    };
    if columns(own) != columns(other) || own.partition_keys != other.partition_keys {
        bail!(
            Invalid,
            "option '{option}' names branch '{branch}', which has other columns or partition keys; alter both alike, or reset the option"
        );
    }
    Ok(())
}

/// What a query reads of the table's own branch, and perhaps of another.
pub(super) struct QuerySources {
    own: Selection,
    other: Option<OtherSource>,
    pins: Vec<Arc<SnapshotPin>>,
}

struct OtherSource {
    selection: Selection,
    is_primary: bool,
}

/// The files of one branch that a scan reads.
struct BranchScan {
    state: TableState,
    view: Arc<View>,
    pruning: Filters,
}

impl QuerySources {
    /// `state` is the version that the query names, or else the newest.
    pub(super) async fn resolve(session: &dyn Session, state: &TableState, version: Option<&Version>) -> Result<Self> {
        let config = state.schema.config().scan()?;
        let own = match version {
            Some(_) => Selection::at(state.clone(), config),
            None => Selection::of_options(state.clone(), config).await?,
        };
        let mut sources = Self { own, other: None, pins: Vec::new() };
        if let Some(branch) = &config.other_branch {
            sources.add_branch(session, branch, version).await?;
        }
        Ok(sources)
    }

    async fn add_branch(
        &mut self,
        session: &dyn Session,
        other: &OtherBranch,
        version: Option<&Version>,
    ) -> Result<()> {
        let own = &self.own.state;
        let table = own.table.on_branch(&other.name)?;
        // Java too reads the table alone once the branch is gone.
        if table.branch_root == own.table.branch_root || !table.exists().await? {
            return Ok(());
        }
        let (latest, pin) = pin_latest(session, &table).await?;
        let schema = Arc::clone(&latest.schema);
        check_readable(&schema).map_err(|error| table.name_in(error))?;
        let config = schema.config().scan()?;
        let selection = match version {
            Some(version) => Selection::at(same_version(own, version, latest).await?, config),
            None => Selection::of_options(latest, config).await?,
        };
        check_same_columns(&own.schema, &selection.state.schema, other.option(), &other.name)?;
        self.other = Some(OtherSource { selection, is_primary: other.is_primary });
        self.pins.push(pin);
        Ok(())
    }

    /// Returns the scan of each branch, the one that has precedence first.
    async fn scans(&self, session: &dyn Session, levels: Levels, filters: &[Expr]) -> Result<Vec<BranchScan>> {
        let selections = match &self.other {
            None => vec![&self.own],
            Some(other) if other.is_primary => vec![&other.selection, &self.own],
            Some(other) => vec![&self.own, &other.selection],
        };
        let mut scans: Vec<BranchScan> = Vec::new();
        for selection in selections {
            let files = scans.iter().flat_map(|scan| &scan.view.files).filter_map(|file| file.entry());
            let taken: HashSet<_> = files.map(|file| file.partition.clone()).collect();
            let mut pruning = Filters::of_table(session, filters, &selection.state.schema)?;
            let view = selection.view(levels, pruning.of_partitions(), &taken).await?;
            pruning.ask_file_indexes(&view, filters, &selection.state.schema).await?;
            scans.push(BranchScan { state: selection.state.clone(), view, pruning });
        }
        Ok(scans)
    }

    pub(super) async fn plan(
        self,
        session: &dyn Session,
        levels: Levels,
        request: Request,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scans = self.scans(session, levels, &request.filters).await?;
        let request = Request { _guard: Arc::new((request._guard, self.pins)), ..request };
        let plan = |BranchScan { state, view, pruning }| {
            scan::plan(session, view, &pruning, Request { state: Some(state), ..request.clone() })
        };
        Ok(UnionExec::try_new(scans.into_iter().map(plan).collect::<Result<_>>()?)?)
    }
}

/// Returns the other branch at the version that the query names for the table's own.
async fn same_version(own: &TableState, version: &Version, latest: TableState) -> Result<TableState> {
    let table = &latest.table;
    let is_snapshot_id = match version {
        Version::Snapshot(_) => true,
        Version::Tag(name) => own.table.find_tag(name).await?.is_none(),
        Version::TimestampMillis(_) => false,
    };
    match &own.snapshot {
        // Branches number their snapshots apart, so Java goes by the time, and takes the first if all are later.
        Some(snapshot) if is_snapshot_id => {
            if latest.snapshot.is_none() {
                return Ok(latest);
            }
            let then = table.snapshots().await?.as_of(snapshot.time_millis).await?;
            TableState::at(table, &Version::Snapshot(then.map_or(1, |then| then.id))).await
        }
        _ => TableState::at(table, version).await,
    }
}

/// Refuses a scan of the table that the statement changes, if a query with the same filters would give other rows
/// than those that the change builds on.
pub(super) async fn check_scan_of_target(session: &dyn Session, state: &TableState, filters: &[Expr]) -> Result<()> {
    let config = state.schema.config().scan()?;
    if let Some(option) = config.pinned_by {
        bail!(
            Unsupported,
            "under option '{option}' a query does not see the table's present rows, so a statement cannot both read and change it; reset the option first"
        );
    }
    let Some(other) = &config.other_branch else { return Ok(()) };
    let mut sources = QuerySources { own: Selection::at(state.clone(), config), other: None, pins: Vec::new() };
    sources.add_branch(session, other, None).await?;
    for scan in sources.scans(session, Levels::Readable, filters).await? {
        let is_other = scan.state.table.branch_root != state.table.branch_root;
        if is_other && !scan.view.buckets_in(scan.pruning.of_partitions())?.is_empty() {
            bail!(
                Unsupported,
                "under option '{}' some of the partitions that this statement reads come from branch '{}', which it cannot change; add a condition on the partition columns that leaves those out, or reset the option first",
                other.option(),
                other.name
            );
        }
    }
    Ok(())
}
