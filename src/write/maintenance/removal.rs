//! Removes the folder of a table or a branch, so that others find it either whole or gone.

use std::time::Duration;

use crate::error::{Result, bail, error};
use crate::paimon::notice::{Deletion, NOTICE_LIFETIME};
use crate::paimon::table::Table;
use crate::storage::delete_all;

const WAIT: Duration = Duration::from_millis(50);
const MAX_WAITS: usize = 40;

/// Waits a moment for the expiries and rollbacks of the branch that stand in the way, and fails if one goes on.
pub(in crate::write) async fn wait_for_deletions(
    table: &Table,
    is_in_the_way: impl Fn(Deletion) -> bool,
) -> Result<()> {
    let mut waits = 0;
    loop {
        let notices = table.snapshots().await?.notices;
        let Some(notice) = notices.iter().find(|notice| notice.is_in_force() && is_in_the_way(notice.deletion)) else {
            return Ok(());
        };
        if waits == MAX_WAITS {
            bail!(
                Conflict,
                "an expiry or a rollback is deleting snapshots of table {}; nothing was changed, so run this again. If that process has died, delete {} or wait {} minutes",
                table.name,
                notice.file,
                NOTICE_LIFETIME.as_secs() / 60
            );
        }
        waits += 1;
        tokio::time::sleep(WAIT).await;
    }
}

/// Refuses to reuse a name whose old files are still being deleted.
pub(in crate::write) async fn check_not_being_dropped(table: &Table) -> Result<()> {
    if table.is_being_dropped().await? {
        bail!(Conflict, "{} is still being dropped; if that was interrupted, drop it again first", table.name);
    }
    Ok(())
}

pub(in crate::write) async fn remove_folder(table: &Table) -> Result<()> {
    let folder = &table.branch_root;
    if folder.delete_folder_atomically().await? {
        return Ok(());
    }
    let marker = table.drop_marker()?;
    marker.write(Vec::new()).await.map_err(|cause| error!(InDoubt, "{cause}; run the statement again"))?;
    let delete = async {
        let listed = folder.list_recursively().await?.into_iter().map(|file| folder.with_path(file.location));
        delete_all(&listed.filter(|file| *file != marker).collect::<Vec<_>>()).await?;
        marker.delete().await?;
        folder.delete_folder_if_empty().await
    };
    delete.await.map_err(|cause| {
        error!(Committed, "{} is dropped, but files are left: {cause}; run the statement again", table.name)
    })
}
