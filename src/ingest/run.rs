//! Gathers records into rounds, sorts each round by table, and commits it.

use std::collections::{BTreeMap, HashMap};
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::BoxFuture;

use super::chunk::{Chunk, Event, Fault, Piece, Problem, Source, layout_id};
use super::input::{self, Input};
use super::naming::Template;
use super::options::{DataMode, IngestOptions, SchemaMode};
use super::rejects::Rejects;
use super::round::Round;
use super::target::Target;
use crate::catalog::PaimonCatalog;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::sql::PaimonSession;
use crate::tasks::on_heap;

/// What a run did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IngestReport {
    /// The records that went into tables.
    pub records: u64,
    /// The records that an earlier run of the job had committed.
    pub skipped: u64,
    /// The records that went to the rejects file.
    pub rejected: u64,
    /// Whether it was told to stop before the input ended.
    pub was_stopped: bool,
    /// Each table that it met, in that order.
    pub tables: Vec<TableReport>,
}

/// What a run did to one table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableReport {
    /// `database.table`
    pub name: String,
    /// Whether the run created it.
    pub is_created: bool,
    /// The records that went into it.
    pub records: u64,
    /// The commits that they took, without compactions.
    pub commits: u64,
}

/// Writes inputs to tables of the session's default catalog.
///
/// Each commit is atomic for one table, and is published like any other.
#[derive(Debug)]
pub struct Ingest {
    session: PaimonSession,
    options: Arc<IngestOptions>,
    read: AtomicU64,
}

impl Ingest {
    /// Nothing is checked or written until it runs.
    pub fn new(session: &PaimonSession, options: IngestOptions) -> Self {
        Self { session: session.clone(), options: Arc::new(options), read: AtomicU64::default() }
    }

    /// How many records have been read so far. It can drive a progress display.
    pub fn records_read(&self) -> u64 {
        self.read.load(Ordering::Relaxed)
    }

    /// Reads the inputs in order, to their end.
    pub async fn run(&self, inputs: Vec<Input>) -> Result<IngestReport> {
        self.run_until(inputs, pending()).await
    }

    /// Like [`run`](Self::run), but once `stop` is ready it commits the complete records that it has read, and returns.
    pub async fn run_until(&self, inputs: Vec<Input>, stop: impl Future<Output = ()> + Send) -> Result<IngestReport> {
        self.boxed(inputs, Box::pin(stop)).await
    }

    /// Keeps callers' crates from compiling the whole run again.
    fn boxed<'a>(&'a self, inputs: Vec<Input>, stop: BoxFuture<'a, ()>) -> BoxFuture<'a, Result<IngestReport>> {
        Box::pin(self.execute(inputs, stop))
    }

    async fn execute(&self, inputs: Vec<Input>, stop: BoxFuture<'_, ()>) -> Result<IngestReport> {
        let options = &self.options;
        options.check()?;
        inputs.iter().try_for_each(Input::check)?;
        let mut run = Run {
            ingest: self,
            catalog: self.session.default_warehouse().await?,
            template: Template::new(options.table.as_deref())?,
            rejects: options.rejects.as_ref().map(|path| Rejects::open(path, options.job.clone())).transpose()?,
            targets: Vec::new(),
            by_name: HashMap::new(),
            round: Round::default(),
            committed_through: None,
            report: IngestReport::default(),
        };
        if let Some(condition) = &options.delete_where {
            self.session.parse_condition(condition).map_err(|error| error.context("--delete-where"))?;
        }
        if run.template.is_fixed() {
            run.target(run.template.fill(&Source::default())?).await?;
        }
        let outcome = on_heap(|| run.read(inputs, stop)).await;
        run.report.tables = run.targets.into_iter().map(|target| target.report).collect();
        run.report.records = run.report.tables.iter().map(|table| table.records).sum();
        outcome.map(|()| run.report).map_err(|error| match &run.committed_through {
            _ if error.kind() == ErrorKind::Committed => error,
            Some(place) => Error::new(error.kind(), format!("{error} (committed: everything through {place})")),
            None => error,
        })
    }
}

struct Run<'a> {
    ingest: &'a Ingest,
    catalog: PaimonCatalog,
    template: Template,
    rejects: Option<Rejects>,
    targets: Vec<Target>,
    by_name: HashMap<(String, String), usize>,
    round: Round,
    committed_through: Option<String>,
    report: IngestReport,
}

impl Run<'_> {
    async fn read(&mut self, inputs: Vec<Input>, mut stop: BoxFuture<'_, ()>) -> Result<()> {
        let mut chunks = input::read(inputs, &self.ingest.options)?;
        loop {
            let due = self.round.started.and_then(|started| started.checked_add(self.ingest.options.commit_interval));
            tokio::select! {
                biased;
                () = &mut stop, if !self.report.was_stopped => {
                    self.report.was_stopped = true;
                    chunks.close();
                }
                () = async { tokio::time::sleep_until(due.unwrap_or_else(tokio::time::Instant::now)).await }, if due.is_some() => self.commit(false).await?,
                queued = chunks.recv() => match queued.map(|queued| queued.map(|(chunk, _share)| chunk)) {
                    // Whatever stopped this run may have cut its producer off in mid-record.
                    Some(Ok(chunk)) if chunk.is_unterminated && chunk.is_stream && self.report.was_stopped => {}
                    Some(Ok(chunk)) => self.add(Arc::new(chunk)).await?,
                    Some(Err(error)) if self.round.parts.last().is_some_and(|(chunk, _)| chunk.is_stream) => {
                        return self.commit(false).await.and(Err(error));
                    }
                    Some(Err(error)) => return Err(error),
                    None => break,
                },
            }
        }
        self.commit(!self.report.was_stopped).await?;
        let replaces = self.ingest.options.schema_mode == SchemaMode::Recreate
            || self.ingest.options.data_mode == DataMode::Overwrite;
        for target in self.targets.iter().filter(|target| target.is_untouched && replaces) {
            log::warn!("table {} is left as it was, because no row came for it", target.report.name);
        }
        match self.targets.iter().find(|target| target.is_catching_up && !self.report.was_stopped) {
            Some(target) => Err(self.other_input(target)),
            None => Ok(()),
        }
    }

    async fn add(&mut self, chunk: Arc<Chunk>) -> Result<()> {
        self.ingest.read.fetch_add(chunk.records.len() as u64, Ordering::Relaxed);
        let (mut start, most) = (0, self.ingest.options.commit_rows);
        while start < chunk.records.len() {
            start = self.round.add(&chunk, start, most);
            if self.round.is_full(most) {
                self.commit(false).await?;
            }
        }
        Ok(())
    }

    async fn target(&mut self, name: (String, String)) -> Result<usize> {
        let options = &self.ingest.options;
        let key = (options.spelled(&name.0), options.spelled(&name.1));
        if let Some(index) = self.by_name.get(&key) {
            return Ok(*index);
        }
        self.targets.push(on_heap(|| Target::open(&self.ingest.session, &self.catalog, &name, options)).await?);
        Ok(*self.by_name.entry(key).or_insert(self.targets.len() - 1))
    }

    /// With `is_last`, an overwrite or a delete happens even if no record came.
    async fn commit(&mut self, is_last: bool) -> Result<()> {
        let mut round = std::mem::take(&mut self.round);
        let Some(mut fault) = on_heap(|| self.try_commit(&round, is_last)).await? else { return Ok(()) };
        // A stream cannot be read again, so what precedes the bad record is kept.
        while fault.chunk.is_stream {
            round.cut_before(fault.record().mark);
            let Some(earlier) = on_heap(|| self.try_commit(&round, false)).await? else { break };
            fault = earlier;
        }
        let advice = if fault.problem.stops { "" } else { "; correct it, or set such records aside with --rejects" };
        let outcome = if self.committed_through.is_none() && self.has_committed_nothing() {
            " (nothing was committed)"
        } else {
            ""
        };
        bail!(Invalid, "{}: {}{advice}{outcome}", fault.chunk.place(fault.index), fault.problem.cause)
    }

    /// Commits to every table, or else to none and returns the record that stands in the way.
    async fn try_commit(&mut self, round: &Round, is_last: bool) -> Result<Option<Fault>> {
        let (mut work, mut faults, skipped) = self.sort(round).await?;
        if is_last && self.template.is_fixed() && self.targets[0].is_untouched && faults.is_empty() {
            work.entry(0).or_default();
        }
        let mut prepared = Vec::new();
        for (index, pieces) in &work {
            let target = &self.targets[*index];
            let commit = target.prepare(pieces).await.map_err(|error| target.table.name_in(error))?;
            faults.extend(commit.faults.iter().cloned());
            prepared.push((*index, commit));
        }
        faults.sort_by_key(|fault| fault.record().mark);
        if let Some(fault) = faults.iter().find(|fault| fault.problem.stops || self.rejects.is_none()) {
            return Ok(Some(fault.clone()));
        }
        if let Some(rejects) = &mut self.rejects {
            self.report.rejected += rejects.write(&faults)?;
        }
        for (index, commit) in prepared {
            let target = &mut self.targets[index];
            on_heap(|| target.commit(commit, round.last_mark()))
                .await
                .map_err(|error| self.targets[index].table.name_in(error))?;
        }
        self.report.skipped += skipped;
        // Skipped records count as committed only once the input has proved to be the earlier run's.
        if let Some((chunk, range)) = round.parts.iter().rfind(|(_, range)| !range.is_empty())
            && self.targets.iter().all(|target| !target.is_catching_up)
        {
            self.committed_through = Some(chunk.place(range.end - 1));
        }
        Ok(None)
    }

    /// The records of each target, the bad ones, and the count of those that are committed already.
    async fn sort(&mut self, round: &Round) -> Result<(BTreeMap<usize, Vec<Piece>>, Vec<Fault>, u64)> {
        let (mut work, mut faults, mut skipped) = (BTreeMap::<_, Vec<Piece>>::new(), Vec::new(), 0);
        let mut routes: HashMap<usize, Result<usize>> = HashMap::new();
        for (chunk, range) in &round.parts {
            for index in range.clone() {
                let (record, fault) =
                    (&chunk.records[index], |problem| Fault { chunk: Arc::clone(chunk), index, problem });
                let layout = match &record.event {
                    Event::Change { row, .. } => &row.layout,
                    Event::Nothing => continue,
                    Event::Bad(problem) => {
                        faults.push(fault((**problem).clone()));
                        continue;
                    }
                };
                let route = match routes.get(&layout_id(layout)) {
                    Some(route) => route,
                    None => {
                        let route = match self.template.fill(&layout.source) {
                            Ok(name) => Ok(self.target(name).await?),
                            Err(error) => Err(error),
                        };
                        routes.entry(layout_id(layout)).or_insert(route)
                    }
                };
                match route {
                    Err(error) => faults.push(fault(Problem::of_record(error.to_string()))),
                    Ok(target)
                        if self.targets[*target].committed.is_some_and(|done| record.mark.count() <= done.count()) =>
                    {
                        skipped += 1
                    }
                    Ok(target) => match work.entry(*target).or_default() {
                        pieces if pieces.last().is_some_and(|last| Arc::ptr_eq(&last.chunk, chunk)) => {
                            pieces.last_mut().into_iter().for_each(|last| last.indexes.push(index))
                        }
                        pieces => pieces.push(Piece { chunk: Arc::clone(chunk), indexes: vec![index] }),
                    },
                }
            }
        }
        self.catch_up(round).await?;
        // A commit came only after the bad records before it were set aside.
        let passed = self.targets.iter().filter_map(|target| target.committed).max().unwrap_or_default();
        faults.retain(|fault| fault.record().mark.count() > passed.count());
        Ok((work, faults, skipped))
    }

    /// Where the round reaches an earlier run's last commit, makes sure that the input was the same so far.
    async fn catch_up(&mut self, round: &Round) -> Result<()> {
        for index in 0..self.targets.len() {
            let target = &self.targets[index];
            let Some(done) =
                target.committed.filter(|done| target.is_catching_up && done.count() <= round.last_mark().count())
            else {
                continue;
            };
            if done.count() > 0 && !round.records().any(|record| record.mark == done) {
                return Err(self.other_input(target));
            }
            self.targets[index].resume().await?;
        }
        Ok(())
    }

    fn has_committed_nothing(&self) -> bool {
        self.targets.iter().all(|target| target.report.commits == 0)
    }

    fn other_input(&self, target: &Target) -> Error {
        let (job, count) =
            (self.ingest.options.job.as_deref().unwrap_or_default(), target.committed.unwrap_or_default().count());
        let outcome = if self.has_committed_nothing() { " (nothing was committed)" } else { "" };
        error!(
            Invalid,
            "job {job} has committed its first {count} records to table {}, and this input does not start with those; give it the same input, or use a new job name{outcome}",
            target.report.name
        )
    }
}
