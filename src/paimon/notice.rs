//! Empty files in the snapshot folder that say that snapshots are being deleted.
//!
//! A store cannot delete a file only if it is unchanged, and a rollback or a new table uses snapshot ids again.
//! So expiry and rollback each post a notice and then look for the other's, and a drop looks for both. Java
//! passes over these files.

use std::time::Duration;

use chrono::Utc;

use crate::error::Result;
use crate::storage::Location;

/// An older notice was left by a process that died. Its holder stops after half this time.
pub(crate) const NOTICE_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deletion {
    /// Of the snapshots up to and including this id.
    ExpiryThrough(i64),
    /// Of the snapshots above this id.
    RollbackTo(i64),
}

#[derive(Debug, Clone)]
pub(crate) struct Notice {
    pub file: Location,
    pub deletion: Deletion,
    posted_millis: i64,
}

impl Notice {
    pub(crate) async fn post(branch_root: &Location, deletion: Deletion) -> Result<Self> {
        let (kind, id) = match deletion {
            Deletion::ExpiryThrough(id) => ("expiry", id),
            Deletion::RollbackTo(id) => ("rollback", id),
        };
        let posted_millis = Utc::now().timestamp_millis();
        let name = format!(".{kind}-{id}-{posted_millis}-{}", uuid::Uuid::new_v4().simple());
        let notice = Self { file: branch_root.child("snapshot")?.child(&name)?, deletion, posted_millis };
        if let Err(error) = notice.file.write(Vec::new()).await {
            // The write may have taken effect.
            notice.withdraw().await;
            return Err(error);
        }
        Ok(notice)
    }

    /// Returns `None` for a file that is no notice.
    pub(crate) fn parse(file: &Location) -> Option<Self> {
        let mut parts = file.name().strip_prefix('.')?.split('-');
        let deletion = match parts.next()? {
            "expiry" => Deletion::ExpiryThrough(parts.next()?.parse().ok()?),
            "rollback" => Deletion::RollbackTo(parts.next()?.parse().ok()?),
            _ => return None,
        };
        Some(Self { file: file.clone(), deletion, posted_millis: parts.next()?.parse().ok()? })
    }

    fn age(&self) -> Duration {
        Duration::from_millis(Utc::now().timestamp_millis().saturating_sub(self.posted_millis).max(0) as u64)
    }

    /// Returns whether others have to respect it.
    pub(crate) fn is_in_force(&self) -> bool {
        self.age() < NOTICE_LIFETIME
    }

    /// Returns whether its holder may still send a delete request.
    pub(crate) fn covers_another_request(&self) -> bool {
        self.age() < NOTICE_LIFETIME / 2
    }

    pub(crate) async fn withdraw(&self) {
        if let Err(cause) = self.file.delete().await {
            log::warn!("a notice stays until it runs out: {cause}");
        }
    }
}
