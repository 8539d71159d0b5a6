//! Creating, altering, renaming and dropping tables.

mod alter;
mod validate;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use alter::{Alteration, Position, alter_table, altered, check_alterations};
pub(crate) use validate::{check_fields, check_option_values};

use self::validate::validate;
use super::maintenance::{check_not_being_dropped, remove_folder, wait_for_deletions};
use super::schema_change::FIRST_FIELD_ID;
use super::{WriteContext, upkeep};
use crate::error::{Result, bail};
use crate::paimon::options::Options;
use crate::paimon::schema::TableSchema;
use crate::paimon::table::Table;
use crate::paimon::types::{Field, Kind};
use crate::publish::{self, Base, Withdrawal, hide_storage_from_java};

/// A table as a statement describes it. Its fields have no ids yet.
#[derive(Debug, Clone, Default)]
pub(crate) struct Definition {
    pub fields: Vec<Field>,
    pub primary_keys: Vec<String>,
    pub partition_keys: Vec<String>,
    pub options: BTreeMap<String, String>,
    pub comment: Option<String>,
}

impl Definition {
    pub(crate) fn into_schema(mut self) -> Result<TableSchema> {
        for (key, declared) in [("primary-key", &mut self.primary_keys), ("partition", &mut self.partition_keys)] {
            let Some(names) = self.options.remove(key) else { continue };
            if !declared.is_empty() {
                bail!(Invalid, "option '{key}' repeats what the statement declares; give one of them");
            }
            // Unquoted names have been lowercased, and a name in an option cannot be quoted.
            let spelled = |name: &str| {
                if self.fields.iter().any(|field| field.name == name) {
                    name.to_owned()
                } else {
                    name.to_ascii_lowercase()
                }
            };
            declared.extend(names.split(',').map(str::trim).filter(|name| !name.is_empty()).map(spelled));
        }
        let options = Options(self.options);
        if let Some(connector) = options.get("connector").filter(|name| !name.trim().eq_ignore_ascii_case("paimon")) {
            bail!(
                Invalid,
                "'connector' = '{connector}' asks for a table that is not Paimon's; to read files where they are, use CREATE EXTERNAL TABLE ... STORED AS ... LOCATION ..."
            );
        }
        let mut highest_field_id = options.choice(FIRST_FIELD_ID, &[("0", -1), ("1", 0)])?;
        let keys_may_be_null = options.flag("primary-key.nullable", false)?;
        for field in &mut self.fields {
            number(field, &mut highest_field_id);
            field.data_type.nullable &= keys_may_be_null || !self.primary_keys.contains(&field.name);
        }
        let (version, time_millis) = (TableSchema::VERSION, chrono::Utc::now().timestamp_millis());
        let Self { fields, primary_keys, partition_keys, comment, .. } = self;
        Ok(TableSchema {
            version,
            id: 0,
            fields,
            highest_field_id,
            partition_keys,
            primary_keys,
            options,
            comment,
            time_millis,
        })
    }
}

/// Gives the field, and the fields inside it, the next ids.
fn number(field: &mut Field, highest: &mut i32) {
    fn inside(kind: &mut Kind, highest: &mut i32) {
        match kind {
            // Below the top level, Java numbers a field after its children.
            Kind::Row(fields) => {
                for field in fields {
                    inside(&mut field.data_type.kind, highest);
                    *highest += 1;
                    field.id = *highest;
                }
            }
            Kind::Array(element) | Kind::Multiset(element) => inside(&mut element.kind, highest),
            Kind::Map(key, value) => [key, value].into_iter().for_each(|part| inside(&mut part.kind, highest)),
            _ => {}
        }
    }
    *highest += 1;
    field.id = *highest;
    inside(&mut field.data_type.kind, highest);
}

/// Refuses names that could not be told from a system table, or that listings hide.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.trim().is_empty()
        || name.starts_with('.')
        || name.contains(['$', '/', '\\'])
        || name.contains(char::is_control)
        || (what == "database" && name == "sys")
    {
        bail!(
            Invalid,
            "\"{name}\" cannot name a {what}: a name is not blank or sys, does not start with a dot, and has no $, slash or control character"
        );
    }
    Ok(())
}

/// The first schema of a table that could be created so. Nothing is written.
pub(crate) fn check_definition(
    table: &Table,
    definition: Definition,
    context: &WriteContext,
) -> Result<Arc<TableSchema>> {
    let mut schema = definition.into_schema()?;
    hide_storage_from_java(&mut schema);
    let keys: Vec<_> = schema.options.0.keys().cloned().collect();
    let schema = Arc::new(schema);
    validate(table, std::slice::from_ref(&schema), &keys, context)?;
    super::check_writable(&schema).map(|()| schema)
}

/// Returns `false` if the table exists already.
pub(crate) async fn create_table(table: &Table, definition: Definition, context: &WriteContext) -> Result<bool> {
    let schema = check_definition(table, definition, context)?;
    if table.exists().await? {
        return Ok(false);
    }
    check_not_being_dropped(table).await?;
    if table.snapshots().await?.ids().len() > 0 && !table.exists().await? {
        bail!(
            AlreadyExists,
            "{} holds snapshots of a table that has lost its schema; restore or remove that folder",
            table.root
        );
    }
    table.schema_file(0)?.create(schema.to_json()?).await
}

/// Also finishes a drop that was interrupted.
pub(crate) async fn drop_table(table: &Table) -> Result<()> {
    wait_for_deletions_on_all_branches(table).await?;
    let withdrawal = Withdrawal::prepare(table).await?;
    withdrawal.leave_catalogs().await;
    withdrawal.delete_metadata().await?;
    remove_folder(table).await?;
    // A writer may have published again before the table went.
    publish::withdraw_if_dropped(table).await
}

/// A delete request that is under way must not meet a later table of the same name.
async fn wait_for_deletions_on_all_branches(table: &Table) -> Result<()> {
    for name in table.branches().await? {
        wait_for_deletions(&table.on_branch(&name)?, |_| true).await?;
    }
    wait_for_deletions(table, |_| true).await
}

/// Published metadata holds absolute paths, so it is written again for the new place.
pub(crate) async fn rename_table(table: &Table, target: &Table, context: &WriteContext) -> Result<()> {
    table.root.check_renamable()?;
    let listing = target.root.list().await?;
    if !listing.files.is_empty() || !listing.folders.is_empty() {
        bail!(AlreadyExists, "table {} exists already", target.name);
    }
    if let Some(database) = target.root.parent() {
        database.create_folder().await?;
    }
    wait_for_deletions_on_all_branches(table).await?;
    let withdrawal = Withdrawal::prepare(table).await?;
    withdrawal.leave_catalogs().await;
    if let Err(error) = table.root.rename_folder(&target.root).await {
        return publish::catch_up(table, context.pool()).await.and(Err(error));
    }
    let republish = async {
        if let Some(options) = withdrawal.delete_metadata().await? {
            publish::publish(target, &options, Base::Extend, context.pool()).await?;
        }
        publish::catch_up(target, context.pool()).await
    };
    republish.await.map_err(|cause| upkeep::unpublished(target, &cause))
}
