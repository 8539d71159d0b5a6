//! Lists, adds and drops the metastore's partitions of a table with `metastore.partitioned-table`.

use async_trait::async_trait;
use percent_encoding::percent_decode_str;

use super::{HiveRegistry, entry};
use crate::error::Result;
use crate::paimon::catalog::PartitionRegistry;
use crate::paimon::table_location::{Identifier, TableLocation};
use crate::services::hive::{Value, calls};
use crate::services::{RetryBudget, ServiceError};
use crate::storage::Location;

const PARTITIONS_PER_CALL: usize = 100;

fn names(table: &Identifier) -> [(i16, Value); 2] {
    [(1, table.database.as_str().into()), (2, table.table.as_str().into())]
}

impl HiveRegistry {
    pub(super) async fn partitions_of(&self, table: &Identifier) -> Result<Vec<Vec<String>>> {
        let [database, name] = names(table);
        let arguments = Value::record([database, name, (3, Value::I16(-1))]);
        let listed =
            RetryBudget::retrying(|| self.hive.call(calls::GET_PARTITION_NAMES, table, arguments.clone())).await?;
        // A name is `key=value/key=value`, escaped as folders are.
        let value = |pair: &str| {
            percent_decode_str(pair.split_once('=').unwrap_or_default().1).decode_utf8_lossy().into_owned()
        };
        Ok(listed.iter().flat_map(Value::texts).map(|name| name.split('/').map(value).collect()).collect())
    }

    pub(super) async fn drop_partitions_of(&self, table: &Identifier, partitions: &[Vec<String>]) -> Result<()> {
        for values in partitions {
            let [database, name] = names(table);
            let delete_data = Value::Bool(false);
            let arguments = Value::record([database, name, (3, Value::text_list(values)), (4, delete_data)]);
            let drop = || async {
                ServiceError::if_found(self.hive.call(calls::DROP_PARTITION, table, arguments.clone()).await)
            };
            RetryBudget::retrying(drop).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl PartitionRegistry for HiveRegistry {
    async fn list_partitions(&self, table: &TableLocation) -> Result<Vec<Vec<String>>> {
        self.partitions_of(table.identifier()?).await
    }

    async fn add_partitions(&self, table: &TableLocation, partitions: &[(Vec<String>, Location)]) -> Result<()> {
        let table = table.identifier()?;
        let found = self.existing_table(table).await?;
        if !entry::is_partitioned(&found) {
            return Ok(());
        }
        for partitions in partitions.chunks(PARTITIONS_PER_CALL) {
            let [database, name] = names(table);
            let partitions = partitions.iter().map(|(values, folder)| entry::partition(&found, table, values, folder));
            let [if_not_exists, needs_result] = [true, false].map(Value::Bool);
            let request =
                Value::record([database, name, (3, Value::records(partitions)), (4, if_not_exists), (5, needs_result)]);
            let arguments = Value::record([(1, request)]);
            RetryBudget::retrying(|| self.hive.call(calls::ADD_PARTITIONS, table, arguments.clone())).await?;
        }
        Ok(())
    }

    async fn drop_partitions(&self, table: &TableLocation, partitions: &[Vec<String>]) -> Result<()> {
        self.drop_partitions_of(table.identifier()?, partitions).await
    }
}
