//! Keeps the removal of a table or a branch apart from expiries, rollbacks and a new table of the same name.

use std::time::Duration;

use crate::error::{Result, bail};
use crate::paimon::notice::{Deletion, NOTICE_LIFETIME};
use crate::paimon::table::Table;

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
                table: table.name,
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

/// Waits for every expiry and rollback of the table. A delete request that is under way must not meet a later
/// table of the same name.
pub(crate) async fn wait_for_deletions_on_all_branches(table: &Table) -> Result<()> {
    for name in table.branches().await? {
        wait_for_deletions(&table.on_branch(&name)?, |_| true).await?;
    }
    wait_for_deletions(table, |_| true).await
}
