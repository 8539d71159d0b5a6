//! Runs `CALL sys.<procedure>(...)`, under Paimon's names. It reads the arguments and formats the result, and leaves
//! the work to `write`, `publish` and `verify`.

use std::collections::BTreeMap;

use datafusion::common::ResolvedTableReference;
use datafusion::sql::sqlparser::ast::Expr;
use futures::future::BoxFuture;

use super::arguments::{Arguments, Parameter};
use super::statement::{StatementContext, StatementResult};
use crate::catalog::{Cell, PaimonCatalog, PaimonTable};
use crate::error::{Suggestion, bail, error};
use crate::paimon::config::RetentionConfig;
use crate::paimon::options::parse_duration;
use crate::paimon::secrets::is_secret;
use crate::paimon::types::Kind;
use crate::publish::{self, BuildMode, Settings};
use crate::tasks::on_heap;
use crate::verify::Depth;
use crate::view::Version;
use crate::write::maintenance::{self, OrphanAction, Retention};
use crate::write::{Compacted, WriteContext, compact_on_request, compaction};

/// Each procedure's parameters after `table`, in Flink's order, with Spark's names where they differ.
const PROCEDURES: [(&str, &[Parameter]); 11] = [
    ("publish_iceberg", &[&["options"], &["rebuild"]]),
    (
        "compact",
        &[
            &["partitions"],
            &["order_strategy"],
            &["order_by"],
            &["options"],
            &["where"],
            &["partition_idle_time"],
            &["compact_strategy"],
        ],
    ),
    ("expire_snapshots", &[&["retain_max"], &["retain_min"], &["older_than"], &["max_deletes"]]),
    ("remove_orphan_files", &[&["older_than"], &["dry_run"]]),
    ("create_tag", &[&["tag"], &["snapshot_id", "snapshot"], &["time_retained"]]),
    ("delete_tag", &[&["tag"]]),
    ("rollback_to", &[&["tag", "version"], &["snapshot_id", "snapshot"]]),
    ("rollback", &[&["tag", "version"], &["snapshot_id", "snapshot"]]),
    ("create_branch", &[&["branch"], &["tag"]]),
    ("delete_branch", &[&["branch"]]),
    ("verify", &[&["deep"]]),
];

/// A day, as in Java, which is longer than any write should take.
const DEFAULT_ORPHAN_AGE_MILLIS: i64 = 24 * 3600 * 1000;

/// What a procedure returns. One without a result has no columns.
#[derive(Default)]
struct ProcedureOutput {
    columns: Vec<(&'static str, Kind)>,
    rows: Vec<Vec<Cell>>,
}

/// Returns one row of named `BIGINT` values.
fn counts(values: &[(&'static str, i64)]) -> ProcedureOutput {
    let columns = values.iter().map(|(name, _)| (*name, Kind::BigInt)).collect();
    let row: Vec<Cell> = values.iter().map(|(_, value)| (*value).into()).collect();
    ProcedureOutput { columns, rows: vec![row] }
}

fn compaction_counts(compacted: Compacted) -> ProcedureOutput {
    counts(&[("files_before", compacted.files_before as i64), ("files_after", compacted.files_after as i64)])
}

impl StatementContext<'_> {
    pub(super) fn call<'f>(
        &'f self,
        name: &'f [String],
        given: Vec<(Option<String>, Expr)>,
    ) -> BoxFuture<'f, StatementResult> {
        Box::pin(async move {
            let (catalog, procedure) = match name {
                [sys, procedure] if sys == "sys" => (None, procedure),
                [catalog, sys, procedure] if sys == "sys" => (Some(catalog), procedure),
                _ => bail!(Invalid, "procedures are in sys, as in CALL sys.compact('db.table')"),
            };
            let names = PROCEDURES.map(|(name, _)| name);
            let Some((_, parameters)) = PROCEDURES.iter().find(|(known, _)| known == procedure) else {
                bail!(
                    NotFound,
                    "there is no procedure sys.{procedure} (there are {}){}",
                    names.join(", "),
                    Suggestion::among(procedure, names)
                );
            };
            let arguments = self.arguments(procedure, parameters, given).await?;
            let name = self.table_argument(catalog, &arguments.required("table")?).await?;
            let ProcedureOutput { columns, rows } = match self.writable_warehouse(&name.catalog).await? {
                Some(warehouse) if &*name.table == "*" && self.find_stored_table(&name).await?.is_none() => {
                    on_heap(|| self.call_on_database(procedure, &warehouse, &name.schema, &arguments)).await?
                }
                _ => on_heap(|| self.call_on_table(procedure, &name, &arguments)).await?,
            };
            if columns.is_empty() { self.empty_result() } else { self.rows_result(&columns, &rows) }
        })
    }

    /// Runs a procedure for `'db.*'`. Compactions are added up, and other results are joined.
    async fn call_on_database(
        &self,
        procedure: &str,
        warehouse: &PaimonCatalog,
        database: &str,
        arguments: &Arguments,
    ) -> crate::Result<ProcedureOutput> {
        if !["compact", "expire_snapshots", "remove_orphan_files", "verify"].contains(&procedure) {
            bail!(Invalid, "sys.{procedure} works on one table; name it");
        }
        if !warehouse.has_database(database).await? {
            return Err(warehouse.no_such_database(database).await);
        }
        let mut all = ProcedureOutput::default();
        let mut compacted = Compacted::default();
        for name in warehouse.tables_in(database).await? {
            let table = warehouse.table(database, &name).await?;
            if procedure == "compact" {
                let one = self.compact(&table, arguments).await.map_err(|error| table.name_in(error))?;
                compacted.files_before += one.files_before;
                compacted.files_after += one.files_after;
            } else {
                let ProcedureOutput { columns, rows } = self.run_procedure(procedure, &table, arguments).await?;
                all.columns = columns;
                all.rows.extend(rows);
            }
        }
        Ok(if procedure == "compact" { compaction_counts(compacted) } else { all })
    }

    async fn call_on_table(
        &self,
        procedure: &str,
        name: &ResolvedTableReference,
        arguments: &Arguments,
    ) -> crate::Result<ProcedureOutput> {
        if let Some(warehouse) = self.writable_warehouse(&name.catalog).await?
            && self.find_stored_table(name).await?.is_none()
        {
            return Err(warehouse.no_such_table(&name.schema, &name.table).await);
        }
        self.run_procedure(procedure, &self.paimon_table(name).await?, arguments).await
    }

    /// Runs a procedure on one table, and names that table in any error.
    fn run_procedure<'f>(
        &'f self,
        procedure: &'f str,
        table: &'f PaimonTable,
        arguments: &'f Arguments,
    ) -> BoxFuture<'f, crate::Result<ProcedureOutput>> {
        Box::pin(async move {
            let context = self.write_context();
            let result = match procedure {
                "publish_iceberg" => publish_iceberg(table, arguments, &context).await,
                "compact" => self.compact(table, arguments).await.map(compaction_counts),
                "expire_snapshots" => expire_snapshots(table, arguments, &context).await,
                "remove_orphan_files" => remove_orphan_files(table, arguments, &context).await,
                "verify" => verify(table, arguments, &context).await,
                other => run_tag_branch_or_rollback(other, table, arguments, &context).await,
            };
            result.map_err(|error| table.name_in(error))
        })
    }

    fn compact<'f>(
        &'f self,
        table: &'f PaimonTable,
        arguments: &'f Arguments,
    ) -> BoxFuture<'f, crate::Result<Compacted>> {
        Box::pin(async move {
            // Spark has the strategy where Flink has the order.
            let (strategy, order) = match arguments.text("order_strategy").map(|order| order.to_ascii_lowercase()) {
                Some(order) if order == "full" || order == "minor" => (Some(order), None),
                order => (
                    arguments.text("compact_strategy").map(|strategy| strategy.to_ascii_lowercase()),
                    order.filter(|order| order != "none"),
                ),
            };
            let unsupported =
                ["options", "partition_idle_time"].into_iter().find(|name| arguments.text(name).is_some());
            if let Some(name) = unsupported {
                bail!(Unsupported, "argument {name} of sys.compact is not supported; leave it out");
            }
            let is_full = match strategy.as_deref() {
                None | Some("full") => true,
                Some("minor") => false,
                Some(other) => bail!(Invalid, "compact_strategy is '{other}', but must be 'full' or 'minor'"),
            };
            let request = compaction::Request {
                is_full,
                order: compaction::Order::parse(order.as_deref(), arguments.text("order_by").as_deref())?,
                partitions: self.partition_filter(
                    &table.schema,
                    arguments.text("partitions"),
                    arguments.text("where"),
                )?,
            };
            compact_on_request(&table.handle, &request, &self.write_context()).await
        })
    }
}

async fn publish_iceberg(
    table: &PaimonTable,
    arguments: &Arguments,
    context: &WriteContext,
) -> crate::Result<ProcedureOutput> {
    let text = arguments.text("options").unwrap_or_default();
    let pair = |pair: &str| {
        let (key, value) = pair
            .split_once('=')
            .ok_or_else(|| error!(Invalid, "options are written 'key=value,key=value', and one has no =; set a value with a comma on the table instead"))?;
        Ok((key.trim().to_owned(), value.trim().to_owned()))
    };
    let options: BTreeMap<_, _> =
        text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect::<crate::Result<_>>()?;
    // The rest of a secret with a comma in it would be quoted as an unknown key.
    if options.iter().any(|(key, value)| is_secret(key, value)) && !options.keys().all(|key| Settings::is_option(key)) {
        bail!(
            Invalid,
            "every key in options starts with metadata.iceberg.; set a value with a comma on the table instead"
        );
    }
    let base = if arguments.flag("rebuild")? { BuildMode::Rebuild } else { BuildMode::Extend };
    let publication = publish::publish(&table.handle, &options, base, context.pool()).await?;
    let columns =
        vec![("metadata_location", Kind::STRING), ("snapshot_id", Kind::BigInt), ("hidden_files", Kind::BigInt)];
    let row: Vec<Cell> = vec![
        publication.metadata_location.into(),
        publication.snapshot_id.into(),
        (publication.hidden_files as i64).into(),
    ];
    Ok(ProcedureOutput { columns, rows: vec![row] })
}

async fn expire_snapshots(
    table: &PaimonTable,
    arguments: &Arguments,
    context: &WriteContext,
) -> crate::Result<ProcedureOutput> {
    let configured = *table.schema.config().retention()?;
    let max_snapshots = arguments.number("retain_max")?.unwrap_or(configured.max_snapshots);
    let config = RetentionConfig {
        min_snapshots: arguments.number("retain_min")?.unwrap_or(configured.min_snapshots.min(max_snapshots)),
        max_snapshots,
        expire_limit: arguments.number("max_deletes")?.unwrap_or(usize::MAX),
        ..configured
    };
    let retention =
        Retention { config, older_than: arguments.instant("older_than")?.unwrap_or(config.cutoff_millis()) };
    Ok(counts(&[("expired_snapshots", maintenance::expire_snapshots(&table.handle, retention, context).await? as i64)]))
}

async fn remove_orphan_files(
    table: &PaimonTable,
    arguments: &Arguments,
    context: &WriteContext,
) -> crate::Result<ProcedureOutput> {
    let older_than =
        arguments.instant("older_than")?.unwrap_or(chrono::Utc::now().timestamp_millis() - DEFAULT_ORPHAN_AGE_MILLIS);
    let action = if arguments.flag("dry_run")? { OrphanAction::DryRun } else { OrphanAction::Delete };
    let orphans = maintenance::remove_orphan_files(&table.handle, older_than, action, context).await?;
    let rows = orphans.into_iter().map(|(file, size)| vec![file.to_string().into(), (size as i64).into()]);
    let columns = vec![("file_path", Kind::STRING), ("file_size_in_bytes", Kind::BigInt)];
    Ok(ProcedureOutput { columns, rows: rows.collect() })
}

async fn verify(table: &PaimonTable, arguments: &Arguments, context: &WriteContext) -> crate::Result<ProcedureOutput> {
    let depth = if arguments.flag("deep")? { Depth::Contents } else { Depth::Metadata };
    let findings = on_heap(|| crate::verify::verify(&table.handle, depth, context.pool())).await?.into_iter();
    let rows =
        findings.map(|found| vec![found.status.into(), found.file.into(), found.detail.into(), found.advice.into()]);
    let columns = ["status", "file", "detail", "advice"].map(|name| (name, Kind::STRING));
    Ok(ProcedureOutput { columns: columns.into(), rows: rows.collect() })
}

async fn run_tag_branch_or_rollback(
    procedure: &str,
    table: &PaimonTable,
    arguments: &Arguments,
    context: &WriteContext,
) -> crate::Result<ProcedureOutput> {
    let table = &table.handle;
    match procedure {
        "create_tag" => {
            let duration = |text: String| {
                parse_duration(&text)
                    .ok_or_else(|| error!(Invalid, "time_retained is '{text}', but must be a duration such as '7 d'"))
            };
            let retained_for = arguments.text("time_retained").map(duration).transpose()?;
            let id = maintenance::create_tag(
                table,
                &arguments.required("tag")?,
                arguments.number("snapshot_id")?,
                retained_for,
                context,
            )
            .await?;
            return Ok(counts(&[("snapshot_id", id)]));
        }
        "delete_tag" => maintenance::delete_tag(table, &arguments.required("tag")?, context).await?,
        "create_branch" => {
            maintenance::create_branch(table, &arguments.required("branch")?, arguments.text("tag").as_deref()).await?
        }
        "delete_branch" => maintenance::delete_branch(table, &arguments.required("branch")?, context).await?,
        _ => {
            let version = match (arguments.version("tag"), arguments.number("snapshot_id")?) {
                (Some(version), None) => version,
                (None, Some(id)) => Version::Snapshot(id),
                _ => bail!(Invalid, "sys.{procedure} takes either a tag or a snapshot_id"),
            };
            let done = maintenance::rollback_to(table, &version, context).await?;
            let mut output = counts(&[
                ("previous_snapshot_id", done.previous_snapshot_id),
                ("current_snapshot_id", done.current_snapshot_id),
            ]);
            if !done.deleted_tags.is_empty() {
                output.columns.push(("deleted_tags", Kind::STRING));
                output.rows[0].push(done.deleted_tags.join(", ").into());
            }
            return Ok(output);
        }
    }
    Ok(ProcedureOutput::default())
}
