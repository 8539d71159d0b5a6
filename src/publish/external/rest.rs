//! Takes a REST catalog's table to our metadata a step at a time, looking again after each.

use serde_json::Value as Json;

use super::files::{Files, for_service};
use super::rest_plan::Comparison;
use super::{belongs_to, rest_create, taken, unsettled};
use crate::error::{Result, bail};
use crate::iceberg::metadata::TableMetadata;
use crate::publish::FORMAT_VERSION;
use crate::services::{Answer, EntryName, Fault, Patience, RestClient};
use crate::storage::Location;

/// How often the table may be made anew in one publication.
const MOST_CREATIONS: usize = 5;

/// Returns whether the catalog had to change.
pub(super) async fn sync(client: &RestClient, name: &EntryName, files: &Files<'_>) -> Result<bool> {
    let mut sync = Syncing { client, name, files, learned: Learned::default() };
    let (mut patience, mut seen) = (Patience::default(), None);
    loop {
        let step = match client.load(name).await {
            Ok(theirs) => {
                // A change that lost its reply, or another publisher's, is progress all the same.
                let progress = theirs.as_ref().map(|theirs| (theirs.last_sequence_number, theirs.schemas.len()));
                if progress > seen {
                    (patience, seen) = (Patience::default(), progress);
                }
                sync.step(theirs.as_ref(), &files.newest().await?).await?
            }
            Err(fault) => Step::Tried(Err(fault)),
        };
        match step {
            Step::Done => return Ok(sync.learned.has_written),
            Step::Tried(Ok(())) => patience = Patience::default(),
            Step::Tried(Err(fault)) => patience.after(fault).await?,
        }
    }
}

pub(super) async fn withdraw(client: &RestClient, name: &EntryName, root: &Location) -> Result<()> {
    Patience::retrying(|| async {
        match client.load(name).await? {
            Some(theirs) if is_of(&theirs, root) => client.remove(name).await,
            _ => Ok(()),
        }
    })
    .await
}

fn is_of(theirs: &TableMetadata, root: &Location) -> bool {
    belongs_to(root, &theirs.location)
        || theirs.snapshots.iter().any(|snapshot| belongs_to(root, &snapshot.manifest_list))
}

enum Step {
    Done,
    /// Whatever the answer, the next look tells what happened.
    Tried(Answer<()>),
}

/// What this publication has found out and done so far.
#[derive(Default)]
struct Learned {
    has_written: bool,
    creations: usize,
    failed_registrations: usize,
    cannot_overwrite: bool,
    /// Set once the service has refused a snapshot, which it may have found too old.
    not_before_ms: i64,
    /// The last commit that was accepted, with its requirements.
    accepted: Vec<Json>,
    /// A service may rewrite or drop properties, so they are sent once.
    has_sent_properties: bool,
    needs_tidying: bool,
}

struct Syncing<'a> {
    client: &'a RestClient,
    name: &'a EntryName,
    files: &'a Files<'a>,
    learned: Learned,
}

impl Syncing<'_> {
    async fn step(&mut self, theirs: Option<&TableMetadata>, ours: &TableMetadata) -> Result<Step> {
        let Some(theirs) = theirs else {
            let answer = self.create(ours).await.map_err(|fault| match fault.status {
                Some(Fault::NOT_FOUND | Fault::CONFLICT) => Fault {
                    message: format!(
                        "{}; if it lists that table and cannot load it, remove the entry without purging it",
                        fault.message
                    ),
                    ..fault
                },
                _ => fault,
            });
            return self.after_creation(answer);
        };
        if !theirs.snapshots.is_empty() && !is_of(theirs, &self.files.table.root) {
            return Err(taken(self.client, self.name));
        }
        if theirs.snapshots.is_empty() && theirs.format_version > ours.format_version {
            bail!(
                Invalid,
                "table {} in {} has format {}; set '{FORMAT_VERSION}' to that, or remove the entry",
                self.name,
                self.client,
                theirs.format_version
            );
        }
        let comparison = Comparison { ours, theirs };
        if comparison.conflicts() {
            let answer = self.replace(ours).await?;
            return self.after_creation(answer);
        }
        if comparison.has_replaced_snapshots() && self.may_register() && !self.learned.cannot_overwrite {
            match self.register(ours, true).await {
                Err(fault) if is_refusal(&fault) || fault.is(Fault::CONFLICT) => self.learned.cannot_overwrite = true,
                answer => return self.after_creation(answer),
            }
        }
        self.learned.needs_tidying |= theirs.snapshots.is_empty();
        let mut updates = comparison.structure();
        if !updates.is_empty() {
            return self.commit(&comparison, &updates).await.map(Step::Tried);
        }
        let next = comparison.addable().next();
        if let Some(snapshot) = next {
            let list = self.files.list_for_spec(snapshot, theirs.default_spec_id, ours.format_version).await?;
            updates = comparison.adding(snapshot, list, self.learned.not_before_ms);
        }
        let is_last = comparison.addable().nth(1).is_none();
        if is_last {
            updates.extend(comparison.references(next.is_some()));
            updates.extend(comparison.properties().into_iter().filter(|_| !self.learned.has_sent_properties));
        }
        if updates.is_empty() {
            self.tidy(&comparison).await;
            return Ok(Step::Done);
        }
        Ok(Step::Tried(match self.commit(&comparison, &updates).await? {
            Err(Fault { status: Some(400 | 422), .. }) if next.is_some() && self.learned.not_before_ms == 0 => {
                self.learned.not_before_ms = chrono::Utc::now().timestamp_millis();
                Ok(())
            }
            answer => answer.inspect(|()| self.learned.has_sent_properties |= is_last),
        }))
    }

    async fn commit(&mut self, comparison: &Comparison<'_>, updates: &[Json]) -> Result<Answer<()>> {
        let requirements = comparison.requirements();
        let whole = [&requirements[..], updates].concat();
        if whole == self.learned.accepted {
            return Err(unsettled(self.client, self.name));
        }
        self.learned.has_written = true;
        Ok(self.client.commit(self.name, &requirements, updates).await.inspect(|()| self.learned.accepted = whole))
    }

    /// Only after a first commit, so that a service that cannot do this is not asked at every later one.
    async fn tidy(&self, comparison: &Comparison<'_>) {
        for update in comparison.leftovers().into_iter().filter(|_| self.learned.needs_tidying) {
            if let Err(fault) = self.client.commit(self.name, &comparison.requirements(), &[update]).await {
                log::debug!("an unused schema or partition spec stays: {}", fault.message);
            }
        }
    }

    fn after_creation(&mut self, answer: Answer<()>) -> Result<Step> {
        self.learned = Learned {
            has_written: true,
            creations: self.learned.creations + usize::from(answer.is_ok()),
            failed_registrations: self.learned.failed_registrations,
            ..Learned::default()
        };
        if self.learned.creations > MOST_CREATIONS {
            Err(unsettled(self.client, self.name))
        } else {
            Ok(Step::Tried(answer))
        }
    }

    /// A service that cannot read our files says so with a 500, every time.
    fn may_register(&self) -> bool {
        self.client.offers_registration() && self.learned.failed_registrations < 2
    }

    async fn register(&mut self, ours: &TableMetadata, overwrite: bool) -> Answer<()> {
        let copy = self.files.copy_of(&TableMetadata { location: for_service(&ours.location), ..ours.clone() })?;
        copy.write().await?;
        let answer = self.client.register(self.name, &for_service(&copy.file.to_string()), overwrite).await;
        answer.inspect_err(|fault| self.learned.failed_registrations += usize::from(fault.is(500)))
    }

    /// Registration keeps every id, the UUID and the history, so it comes first.
    async fn create(&mut self, ours: &TableMetadata) -> Answer<()> {
        self.client.create_namespace(&self.name.database).await?;
        if self.may_register() {
            match self.register(ours, false).await {
                Err(fault) if is_refusal(&fault) => self.learned.failed_registrations = 2,
                other => return other,
            }
        }
        match self.client.create(self.name, &rest_create::request(&self.name.table, ours, None)).await {
            Err(fault) if is_refusal(&fault) || fault.is(500) => {
                let request = rest_create::request(&self.name.table, ours, Some(&for_service(&ours.location)));
                self.client.create(self.name, &request).await
            }
            other => other,
        }
    }

    /// Overwrites the entry, or else removes it, so that the next step makes it anew.
    async fn replace(&mut self, ours: &TableMetadata) -> Result<Answer<()>> {
        let mut can_register = false;
        if self.may_register() {
            let answer = match self.register(ours, true).await {
                // It may be only the overwriting that the service does not know.
                Err(fault) if is_refusal(&fault) => self.register(ours, false).await,
                other => other,
            };
            match answer {
                Err(fault) if fault.is(Fault::CONFLICT) => can_register = true,
                // A user who may not register may not be able to make the table again either.
                Err(fault) if is_refusal(&fault) && !fault.is(403) => {}
                other => return Ok(other),
            }
        }
        if !can_register && ours.snapshots.first().and_then(|oldest| oldest.first_row_id).is_some_and(|id| id > 0) {
            bail!(
                Unsupported,
                "table {} in {} no longer matches this table's history, and the service cannot register metadata, which format 3 needs to keep its row ids; the entry is left as it is: remove it without purging it, and publish again",
                self.name,
                self.client
            );
        }
        Ok(self.client.remove(self.name).await)
    }
}

/// The service will not do this, as opposed to being down, not knowing the user, or having been outrun.
fn is_refusal(fault: &Fault) -> bool {
    !fault.is_outage() && !matches!(fault.status, Some(0 | 401 | Fault::CONFLICT))
}
