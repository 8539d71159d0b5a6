//! Makes the Hive client a [`Metastore`], whose entries point at Iceberg metadata.

use async_trait::async_trait;

use super::calls::{CREATE_DATABASE, CREATE_TABLE, GET_DATABASE};
use super::{Hive, Struct, Value, hadoop_user};
use crate::services::entry_name::EntryName;
use crate::services::error::{ServiceError, ServiceResult};
use crate::services::metastore::{
    INPUT_FORMAT, METADATA_LOCATION, MetadataPointer, Metastore, OUTPUT_FORMAT, SERDE, TABLE_TYPE, hive_type,
    short_comment,
};

// Field ids of the metastore's Table and StorageDescriptor.
const STORAGE: i16 = 7;
const PARAMETERS: i16 = 9;
const COLUMNS: i16 = 1;
const LOCATION: i16 = 2;

fn storage_of(table: &Struct) -> Struct {
    table.get(&STORAGE).and_then(Value::fields).cloned().unwrap_or_default()
}

/// Returns the table with the pointer's columns, location and parameters, and its other fields as they are.
fn with_pointer(table: &Struct, pointer: &MetadataPointer) -> Struct {
    let column = |field: &crate::paimon::types::Field| {
        let mut column = Struct::from([(1, field.name.as_str().into()), (2, hive_type(field.kind()).as_str().into())]);
        column.extend(short_comment(field).map(|comment| (3, comment.as_str().into())));
        Value::Struct(column)
    };
    let mut storage = storage_of(table);
    storage.insert(COLUMNS, Value::records(pointer.columns.iter().map(column)));
    // The metastore would look for a bare path in its own default file system.
    let scheme = if pointer.table_location.starts_with('/') { "file:" } else { "" };
    storage.insert(LOCATION, format!("{scheme}{}", pointer.table_location).as_str().into());
    let parameters = table.get(&PARAMETERS).into_iter().flat_map(Value::text_pairs);
    let parameters = pointer.parameters(parameters.map(|(key, value)| (key.to_owned(), value.to_owned())).collect());
    let changed = [(STORAGE, Value::Struct(storage)), (PARAMETERS, Value::text_map(parameters))];
    table.clone().into_iter().chain(changed).collect()
}

#[async_trait]
impl Metastore for Hive {
    type Entry = Struct;

    fn metadata_location(table: &Struct) -> Option<&str> {
        table.get(&PARAMETERS)?.text_pairs().find(|(key, _)| *key == METADATA_LOCATION).map(|(_, value)| value)
    }

    async fn load(&self, name: &EntryName) -> ServiceResult<Option<Struct>> {
        self.get_table(&name.database, &name.table).await
    }

    async fn create(&self, name: &EntryName, pointer: &MetadataPointer) -> ServiceResult<()> {
        let database = Value::from(name.database.as_str());
        let no_parameters = Value::no_texts();
        if ServiceError::if_found(self.call(GET_DATABASE, name, Value::record([(1, database.clone())])).await)?
            .is_none()
        {
            let database = Value::record([(1, database.clone()), (4, no_parameters.clone())]);
            self.call(CREATE_DATABASE, name, Value::record([(1, database)])).await?;
        }
        let serde = Value::record([(2, SERDE.into()), (3, no_parameters.clone())]);
        let table = Struct::from([
            (1, name.table.as_str().into()),
            (2, database),
            (3, hadoop_user().as_str().into()),
            (
                STORAGE,
                Value::record([(3, INPUT_FORMAT.into()), (4, OUTPUT_FORMAT.into()), (7, serde), (10, no_parameters)]),
            ),
            (8, Value::records([])),
            (12, TABLE_TYPE.into()),
        ]);
        self.call(CREATE_TABLE, name, Value::record([(1, Value::Struct(with_pointer(&table, pointer)))]))
            .await
            .map(drop)
    }

    async fn update(&self, name: &EntryName, table: &Struct, pointer: &MetadataPointer) -> ServiceResult<()> {
        let context = [
            ("expected_parameter_key", METADATA_LOCATION),
            ("expected_parameter_value", Self::metadata_location(table).unwrap_or_default()),
        ];
        let alter = |table| self.alter_table((&name.database, &name.table), table, &context);
        let mut changed = with_pointer(table, pointer);
        match alter(changed.clone()).await {
            // The pointer matters more than columns that this metastore will not change.
            Err(error) if error.has_status(ServiceError::INVALID) => {
                changed.insert(STORAGE, Value::Struct(storage_of(table)));
                alter(changed).await?;
                log::warn!("the entry points at the new metadata, but lists its old columns: {}", error.message);
                Ok(())
            }
            other => other,
        }
    }

    async fn remove(&self, name: &EntryName) -> ServiceResult<()> {
        self.drop_table(&name.database, &name.table).await
    }
}
