//! Tries to write a folder's next metadata version until that succeeds. `publisher` and `served` both run in it.

use async_trait::async_trait;

use super::draft::Draft;
use super::history::Base;
use crate::cache::Fingerprint;
use crate::error::Result;
use crate::paimon::table::Table;
use crate::storage::Location;

/// How often a publication starts over because the table or the folder changed under it.
pub(super) const MAX_ATTEMPTS: usize = 20;

pub(super) enum Attempt<T> {
    Done(T),
    /// A version was replaced. Another publisher may have replaced it too, from an older state, so look again.
    Replaced,
    /// Another publisher was first.
    Lost,
}

#[async_trait]
pub(super) trait Publish: Send {
    type Output: Send;

    /// Writes its files through the draft, which is discarded afterwards.
    async fn attempt(&mut self, draft: &Draft, base: Base) -> Result<Attempt<Self::Output>>;
}

/// Returns `None` if other publishers win every attempt. Those of this process that name the same `folder` take turns.
pub(super) async fn publish_in_turn<T: Send>(
    publisher: &mut dyn Publish<Output = T>,
    table: &Table,
    folder: &Location,
    mut base: Base,
) -> Result<Option<T>> {
    let turn = table.cache.shared::<tokio::sync::Mutex<()>>(Fingerprint::of(folder));
    let _turn = turn.lock().await;
    for _ in 0..MAX_ATTEMPTS {
        let draft = Draft::default();
        let outcome = publisher.attempt(&draft, base).await;
        draft.discard().await;
        match outcome {
            Ok(Attempt::Done(output)) => return Ok(Some(output)),
            Ok(Attempt::Replaced) => base = Base::Extend,
            Ok(Attempt::Lost) => {}
            // The snapshot may have expired, or a file of the base may be lost. A fresh start tells.
            Err(error) if error.is_unreadable() && base == Base::Extend => base = Base::Rebuild,
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
