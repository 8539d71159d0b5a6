//! One table of a run: what is to be written to it, and the commit.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use futures::{StreamExt, TryStreamExt, stream};

use super::chunk::{Fault, Piece};
use super::columns::Columns;
use super::job::{Job, Mark};
use super::options::{DataMode, IngestOptions, SchemaMode};
use super::rows::RowMaker;
use super::run::TableReport;
use super::shape::Needs;
use crate::catalog::{ChangedTable, PaimonCatalog};
use crate::error::{ErrorKind, Result, bail};
use crate::files::BatchStream;
use crate::merge::Intent;
use crate::paimon::schema::TableSchema;
use crate::paimon::table::{MAIN_BRANCH, Table};
use crate::paimon::types::Kind;
use crate::scan::row_address_fields;
use crate::sql::PaimonSession;
use crate::tasks::{cores, in_parallel, on_heap};
use crate::view::TableState;
use crate::write::ddl::{self, Alteration, Definition};
use crate::write::maintenance::create_branch;
use crate::write::{Applied, Change, Operation, Overwrite, Retries, check_writable, latest_of_same_table};

pub(super) struct Target {
    session: PaimonSession,
    options: Arc<IngestOptions>,
    main: Table,
    /// The main table, or the branch that is written.
    pub table: Table,
    /// The job's newest commit to it.
    pub committed: Option<Mark>,
    /// Whether this run has yet to read as far as an earlier one committed.
    pub is_catching_up: bool,
    /// Whether the next commit is the first, which overwrites or deletes.
    pub is_untouched: bool,
    declared: HashMap<String, Kind>,
    pub report: TableReport,
}

/// A commit that is ready in memory. Nothing has been written for it.
#[derive(Default)]
pub(super) struct Prepared {
    definition: Option<Definition>,
    alterations: Vec<Alteration>,
    schema: Option<Arc<TableSchema>>,
    declared: HashMap<String, Kind>,
    batches: Vec<RecordBatch>,
    records: u64,
    pub faults: Vec<Fault>,
}

impl Target {
    pub(super) async fn open(
        session: &PaimonSession,
        catalog: &PaimonCatalog,
        (database, name): &(String, String),
        options: &Arc<IngestOptions>,
    ) -> Result<Self> {
        let (database, name) = match options.case_sensitive {
            true => (database.clone(), name.clone()),
            false => {
                catalog.refresh().await?;
                catalog.in_any_case(&database.to_lowercase(), &name.to_lowercase())
            }
        };
        let main = catalog.handle(&database, &name)?;
        let table = main.on_branch(options.branch.as_deref().unwrap_or(MAIN_BRANCH))?;
        if options.schema_mode == SchemaMode::ErrorIfMissing && !main.exists().await? {
            return Err(catalog.no_such_table(&database, &name).await);
        }
        let committed = match &options.job {
            Some(name) if table.exists().await? => Job { name, table: &table }.committed().await?,
            _ => None,
        };
        let target = Self {
            session: session.clone(),
            options: Arc::clone(options),
            report: TableReport { name: table.name.to_string(), ..TableReport::default() },
            main,
            table,
            committed,
            is_catching_up: committed.is_some(),
            is_untouched: committed.is_none(),
            declared: HashMap::new(),
        };
        target.check().await.map_err(|error| target.table.name_in(error))?;
        Ok(target)
    }

    fn replaces_table(&self) -> bool {
        self.is_untouched && self.options.schema_mode == SchemaMode::Recreate
    }

    /// The state whose schema the rows need. A branch that is missing will start with the main table's.
    async fn existing(&self) -> Result<Option<TableState>> {
        for table in [&self.table, &self.main].into_iter().filter(|_| !self.replaces_table()) {
            if table.exists().await? {
                return TableState::latest(table).await.map(Some);
            }
        }
        Ok(None)
    }

    /// Refuses what can be refused before the input is read.
    async fn check(&self) -> Result<()> {
        let (options, existing) = (&self.options, self.existing().await?);
        let has_key = existing
            .as_ref()
            .map_or(!options.primary_keys.is_empty() || options.table_options.contains_key("primary-key"), |state| {
                state.schema.is_keyed()
            });
        match &existing {
            None if options.upsert && !has_key => bail!(Invalid, "--upsert needs --primary-keys to create it"),
            Some(_) if !has_key && (options.upsert || !options.primary_keys.is_empty()) => {
                bail!(
                    Invalid,
                    "it has no primary key, so it cannot take upserts; use a new table with --primary-keys, or --schema-mode recreate"
                )
            }
            _ => {}
        }
        let Some(state) = existing else { return Ok(()) };
        let own = &state.schema.primary_keys;
        let is_own = |key: &String| Columns::new(own, options).position(key).is_some();
        if !options.primary_keys.is_empty()
            && (options.primary_keys.len() != own.len() || !options.primary_keys.iter().all(is_own))
        {
            bail!(Invalid, "its primary key is {}, which --primary-keys cannot change", own.join(", "));
        }
        check_writable(&state.schema)?;
        if let Some(condition) = options.delete_where.as_ref().filter(|_| self.is_untouched) {
            drop(
                self.session
                    .rows_to_delete(&state, condition)
                    .await
                    .map_err(|error| error.context("--delete-where"))?,
            );
        }
        if options.data_mode == DataMode::ErrorIfData
            && self.is_untouched
            && state.table.branch_root == self.table.branch_root
        {
            let rows = self.session.context().read_table(Arc::new(ChangedTable::new(&state)))?;
            if rows.limit(0, Some(1))?.count().await? > 0 {
                bail!(AlreadyExists, "it has rows, and the data mode is error-if-data; choose append or overwrite");
            }
        }
        Ok(())
    }

    pub(super) async fn prepare(&self, pieces: &[Piece]) -> Result<Prepared> {
        let (needs, context) = (Needs::new(pieces, &self.options), self.session.write_context());
        let (existing, mut prepared) =
            (self.existing().await?, Prepared { declared: self.declared.clone(), ..Prepared::default() });
        let base = match &existing {
            Some(state) => Arc::clone(&state.schema),
            None if pieces.is_empty() => return Ok(prepared),
            None => {
                ddl::check_definition(&self.main, prepared.definition.insert(needs.definition()?).clone(), &context)?
            }
        };
        match needs.alterations(&base, &mut prepared.declared) {
            Ok(alterations) => prepared.alterations = alterations,
            Err(fault) => return Ok(Prepared { faults: vec![fault], ..prepared }),
        }
        loop {
            let schema = match &existing {
                Some(state) => ddl::check_alterations(state, &prepared.alterations, &context).await?,
                None => Some(Arc::new(ddl::altered(&base, &prepared.alterations)?)),
            };
            let schema = schema.unwrap_or_else(|| Arc::clone(&base));
            ddl::check_option_values(&self.table, &schema.overridden(&self.options.write_options), &context)?;
            let maker = Arc::new(RowMaker::new(&schema, &self.options)?);
            let conversions = pieces
                .iter()
                .map(|piece| (Arc::clone(&maker), piece.clone()))
                .map(|(maker, piece)| async move { maker.make(&piece) });
            let made = in_parallel(cores(), conversions).await?;
            if let Some((column, kind)) = made.iter().find_map(|made| made.widening.as_ref()) {
                prepared.alterations.push(Alteration::Retype(vec![column.clone()], kind.clone().nullable()));
                continue;
            }
            for made in made {
                prepared.batches.extend(made.batch);
                prepared.faults.extend(made.faults);
            }
            prepared.records =
                (pieces.iter().map(|piece| piece.indexes.len()).sum::<usize>() - prepared.faults.len()) as u64;
            return Ok(Prepared { schema: Some(schema), ..prepared });
        }
    }

    /// `mark` is that of the last record that has been read, for any table.
    pub(super) async fn commit(&mut self, prepared: Prepared, mark: Mark) -> Result<()> {
        let Some(schema) = prepared
            .schema
            .filter(|_| !prepared.batches.is_empty() || (self.is_untouched && prepared.faults.is_empty()))
        else {
            return Ok(());
        };
        let context = self.session.write_context();
        if let Some(definition) = prepared.definition {
            if self.replaces_table() && self.main.exists().await? {
                on_heap(|| ddl::drop_table(&self.main)).await?;
            }
            self.report.is_created |= ddl::create_table(&self.main, definition, &context).await?;
        }
        if let Some(branch) = &self.options.branch
            && !self.table.exists().await?
        {
            create_branch(&self.main, branch, None).await?;
        }
        if !prepared.alterations.is_empty() {
            on_heap(|| ddl::alter_table(&self.table, &prepared.alterations, &context)).await?;
        }
        let (table, mut retries) = (self.table.overridden(&self.options.write_options), Retries::new(&schema.options)?);
        let mut state = TableState::latest(&table).await?;
        let written = loop {
            if !state
                .schema
                .fields
                .iter()
                .map(|field| (&field.name, field.kind()))
                .eq(schema.fields.iter().map(|field| (&field.name, field.kind())))
            {
                bail!(Conflict, "another writer changed its columns meanwhile; run again");
            }
            match on_heap(|| self.write(state.clone(), &prepared.batches, mark)).await {
                // A file is missing when its snapshot has expired under the write.
                Err(error)
                    if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound) && retries.wait().await =>
                {
                    let latest = latest_of_same_table(&state).await?;
                    if error.kind() == ErrorKind::NotFound && latest.snapshot == state.snapshot {
                        return Err(error);
                    }
                    state = latest;
                }
                Err(error) if error.kind() != ErrorKind::Committed => return Err(error),
                outcome => break outcome,
            }
        };
        // The only error left is that of a step after the commit.
        let made_snapshot = written.as_ref().map_or(true, |applied| applied.made_snapshot);
        let overwrites = self.is_untouched && self.options.data_mode == DataMode::Overwrite;
        if let (true, Some(before)) = (made_snapshot && overwrites && prepared.batches.is_empty(), state.snapshot_id())
        {
            let name = &self.report.name;
            log::warn!(
                "the input has no rows, so table {name} is now empty; to undo that, run CALL sys.rollback_to(table => '{name}', snapshot_id => {before})"
            );
        }
        (self.is_untouched, self.declared) = (false, prepared.declared);
        self.report.records += prepared.records;
        self.report.commits += u64::from(made_snapshot);
        if let Some(name) = &self.options.job {
            let unsaved = |cause| {
                crate::error::error!(
                    Committed,
                    "the rows are committed, but noting that for job {name} failed: {cause}; run the job again"
                )
            };
            self.committed = Job { name, table: &self.table }.save().await.map_err(unsaved)?;
        }
        written.map(drop)
    }

    async fn write(&self, state: TableState, batches: &[RecordBatch], mark: Mark) -> Result<Applied> {
        let job = self.options.job.as_ref().map(|name| Job { name, table: &self.table });
        if let Some(job) = &job
            && job.committed().await? != self.committed
        {
            bail!(
                Invalid,
                "another run of job {} has committed to it, or it was rolled back; start one run again",
                job.name
            );
        }
        let mut rows: BatchStream = stream::iter(batches.to_vec()).map(Ok).boxed();
        let operation =
            match self.options.delete_where.as_ref().filter(|_| self.is_untouched && state.snapshot.is_some()) {
                Some(condition) => {
                    let deleted = self
                        .session
                        .rows_to_delete(&state, condition)
                        .await
                        .map_err(|error| error.context("--delete-where"))?;
                    if !state.schema.is_keyed() {
                        rows = rows.and_then(|batch| async move { without_address(&batch) }).boxed();
                    }
                    rows = deleted.chain(rows).boxed();
                    Operation::Modify { depends_on_absence: true, intent: Intent::Merge }
                }
                None if self.is_untouched && self.options.data_mode == DataMode::Overwrite => {
                    Operation::Overwrite(Overwrite::Matching(Vec::new()))
                }
                None => Operation::Insert,
            };
        Change { state, operation, commit_id: job.map(|job| job.commit_id(mark)) }
            .apply(crate::write::Input::Rows(vec![rows]), &self.session.write_context())
            .await
    }

    /// Finishes what follows a commit, in case the earlier run was killed before that.
    pub(super) async fn resume(&mut self) -> Result<()> {
        self.is_catching_up = false;
        let state = TableState::latest(&self.table.overridden(&self.options.write_options)).await?;
        on_heap(|| self.write(state, &[], self.committed.unwrap_or_default())).await.map(drop)
    }
}

/// New rows of an append table have no file and position to remove.
fn without_address(batch: &RecordBatch) -> Result<RecordBatch> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
    let addresses =
        row_address_fields().map(|field| (field.name().clone(), new_null_array(field.data_type(), batch.num_rows())));
    Ok(RecordBatch::try_from_iter(names.zip(batch.columns().iter().cloned()).chain(addresses))?)
}
