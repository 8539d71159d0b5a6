//! Opens the table of `CREATE EXTERNAL TABLE ... STORED AS PAIMON`. DataFusion calls the factory, which checks the
//! statement and returns a `PaimonTable`.

use futures::future::BoxFuture;
use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result;
use datafusion::logical_expr::CreateExternalTable;

use super::{OpenOptions, PaimonTable};
use crate::error::bail;
use crate::storage::is_store_option;

/// Serves `CREATE EXTERNAL TABLE t STORED AS PAIMON LOCATION '...'`.
///
/// [`PaimonSession`](crate::PaimonSession) registers it. Without one, pass it to
/// `SessionStateBuilder::with_table_factory` under the name `PAIMON`.
#[derive(Debug, Clone, Copy, Default)]
pub struct PaimonTableFactory;

impl TableProviderFactory for PaimonTableFactory {
    // Spelled out for the reason that `delegate_scan` gives.
    fn create<'factory, 'session, 'command, 'future>(
        &'factory self,
        session: &'session dyn Session,
        command: &'command CreateExternalTable,
    ) -> BoxFuture<'future, Result<Arc<dyn TableProvider>>>
    where
        'factory: 'future,
        'session: 'future,
        'command: 'future,
    {
        open(session, command)
    }
}

fn open<'a>(
    session: &'a dyn Session,
    command: &'a CreateExternalTable,
) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
    Box::pin(async move {
        let [location] = &command.locations[..] else { bail!(Invalid, "a Paimon table has exactly one LOCATION") };
        if !command.schema.fields().is_empty()
            || !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty()
        {
            bail!(Invalid, "a Paimon table describes itself; leave out the columns, PARTITIONED BY and WITH ORDER");
        }
        if let Some(key) = command.options.keys().find(|key| !is_store_option(key)) {
            bail!(
                Invalid,
                "option '{}' does not apply here; an external Paimon table takes only 's3.*' and other options of its store",
                key.trim_start_matches("format.")
            );
        }
        let options =
            OpenOptions::in_session(session.runtime_env(), location, command.options.clone().into_iter().collect());
        Ok(Arc::new(PaimonTable::open_with(location, options).await?) as _)
    })
}
