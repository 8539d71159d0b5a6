//! Creates and deletes branches for the procedures of those names. A deletion also removes the files that `liveness`
//! finds unused afterwards.

use super::drop_checks::{check_not_being_dropped, wait_for_deletions};
use super::file_set::FileSet;
use super::liveness::Purpose;
use crate::error::{Result, bail};
use crate::paimon::config::ScanConfig;
use crate::paimon::table::{MAIN_BRANCH, Table};
use crate::paimon::table_location::check_name;
use crate::storage::{delete_all, if_found};
use crate::write::WriteContext;

/// Creates a branch that starts at the tag. Without a tag, the branch starts empty.
pub(crate) async fn create_branch(table: &Table, name: &str, tag_name: Option<&str>) -> Result<()> {
    check_name("branch", name)?;
    if name.contains('$') || name.chars().all(|c| c.is_ascii_digit()) {
        bail!(Invalid, "'{name}' cannot name a branch: a name has no $ and is not a number");
    }
    let branch = table.on_branch(name)?;
    let schemas = table.schemas().await?;
    check_not_being_dropped(&branch).await?;
    if branch.exists().await? || branch.snapshots().await?.ids().len() > 0 {
        bail!(AlreadyExists, "branch '{name}' exists already; delete it first with CALL sys.delete_branch");
    }
    if let Some(versions) = table.catalog.version_management() {
        return versions.create_branch(table, name, tag_name).await;
    }
    let mut last_schema = schemas.latest.id;
    let mut written = Vec::new();
    let mut is_source_intact = true;
    if let Some(tag_name) = tag_name {
        let tag = table.tag(tag_name).await?;
        last_schema = tag.schema_id;
        written.extend([branch.tag_file(tag_name)?, branch.snapshot_file(tag.id)?]);
        written[0].write(tag.to_json()?).await?;
        written[1].write(tag.untagged().to_json()?).await?;
        // Whoever deletes the tag looks at the branches afterwards. If it is still there, they will see this one.
        is_source_intact = table.find_tag(tag_name).await?.is_some_and(|found| found.identity() == tag.identity());
    }
    let mut copy_schemas = async || {
        // A branch exists once it has a schema, so those come last, the newest first.
        for schema in schemas.all().await?.iter().rev().filter(|schema| schema.id <= last_schema) {
            let file = branch.schema_file(schema.id)?;
            written.push(file.clone());
            file.write(table.schema_file(schema.id)?.read().await?).await?;
        }
        table.schemas().await?.contains(&schemas.latest).await
    };
    if is_source_intact && if_found(copy_schemas().await)? == Some(true) {
        return Ok(());
    }
    delete_all(&written).await?;
    branch.branch_root.delete_folder_if_empty().await?;
    bail!(Conflict, "the tag or the table was deleted while the branch was being created; nothing was created")
}

pub(crate) async fn delete_branch(table: &Table, name: &str, context: &WriteContext) -> Result<()> {
    check_name("branch to delete", name)?;
    let main = table.on_branch(MAIN_BRANCH)?;
    let branch = table.on_branch(name)?;
    if !main.branches().await?.iter().any(|known| known == name) {
        bail!(NotFound, "it has no branch '{name}'; its $branches table lists them");
    }
    let schema = main.schemas().await?.latest;
    if let Ok(ScanConfig { other_branch: Some(other), .. }) = schema.config().scan()
        && other.name == name
    {
        bail!(Invalid, "option '{}' has queries read branch '{name}'; reset the option first", other.option());
    }
    let mut files = FileSet::of(&main, &[]).await?;
    files.add_branch_to_delete(&branch).await?;
    wait_for_deletions(&branch, |_| true).await?;
    match table.catalog.version_management() {
        Some(versions) => versions.drop_branch(table, name).await?,
        None => branch.remove_folder().await?,
    }
    files.delete_unused(Purpose::Delete, context).await
}
