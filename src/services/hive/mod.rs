//! A client of the Hive metastore, as a [`Metastore`]. It makes only calls that Hive 2.3 and Hive 4 both have. The
//! numbers in its records are the field ids of `hive_metastore.thrift`.

mod protocol;
mod site;

use std::fmt;

use async_trait::async_trait;
pub(crate) use site::read_hive_site;
use thrift::protocol::TType;
use url::Url;

use self::protocol::{Connection, Struct, Value};
use super::entry_name::EntryName;
use super::error::{ServiceError, ServiceResult};
use super::metastore::{
    INPUT_FORMAT, METADATA_LOCATION, MetadataPointer, Metastore, OUTPUT_FORMAT, SERDE, TABLE_TYPE, hive_type,
    short_comment,
};
use crate::error::{Result, bail};
use crate::paimon::options::Options;
use crate::tasks::blocking;

const URI: &str = "metadata.iceberg.uri";

// Field ids of the metastore's Table and StorageDescriptor.
const STORAGE: i16 = 7;
const PARAMETERS: i16 = 9;
const COLUMNS: i16 = 1;
const LOCATION: i16 = 2;

/// A call, and the statuses that its declared exceptions stand for, in their order.
struct Call(&'static str, &'static [u16]);

const GET_TABLE: Call = Call("get_table_req", &[500, ServiceError::NOT_FOUND]);
const GET_DATABASE: Call = Call("get_database", &[ServiceError::NOT_FOUND, 500]);
const CREATE_DATABASE: Call = Call("create_database", &[ServiceError::CONFLICT, ServiceError::INVALID, 500]);
const CREATE_TABLE: Call =
    Call("create_table", &[ServiceError::CONFLICT, ServiceError::INVALID, 500, ServiceError::NOT_FOUND]);
const ALTER_TABLE: Call = Call("alter_table_with_environment_context", &[ServiceError::INVALID, 500]);
const DROP_TABLE: Call = Call("drop_table", &[ServiceError::NOT_FOUND, 500]);

#[derive(Clone)]
pub(crate) struct Hive {
    /// Each is `host:port`.
    addresses: Vec<String>,
}

impl Hive {
    /// Checks the options, which are the table's over those of `hive-site.xml`. It does not connect.
    pub(crate) fn new(options: &Options) -> Result<Self> {
        let is_on = |key: &&str| options.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let transports =
            ["sasl.enabled", "use.SSL", "thrift.framed.transport.enabled", "thrift.compact.protocol.enabled"];
        let transports = transports.map(|name| format!("hive.metastore.{name}"));
        if let Some(key) = transports.iter().map(String::as_str).find(is_on) {
            bail!(
                Unsupported,
                "'{key}' is on, and only the metastore's plain Thrift is supported; publish through a REST catalog instead"
            );
        }
        let Some(uris) = [URI, "hive.metastore.uris", "metastore.thrift.uris"].iter().find_map(|key| options.get(key))
        else {
            bail!(
                Invalid,
                "a Hive metastore needs '{URI}' = 'thrift://host:9083', or a hive-site.xml with hive.metastore.uris in 'metadata.iceberg.hive-conf-dir'"
            )
        };
        let address = |uri: &str| {
            let url = Url::parse(uri.trim()).ok().filter(|url| url.scheme() == "thrift" && !uri.contains('@'))?;
            Some(format!("{}:{}", url.host_str()?, url.port().unwrap_or(9083)))
        };
        match uris.split(',').map(address).collect() {
            Some(addresses) => Ok(Self { addresses }),
            None => bail!(
                Invalid,
                "the metastore's address ('{URI}') must be thrift://host:port, or several with commas between"
            ),
        }
    }

    /// Makes one call on a new connection, and returns the call's value if it has one.
    async fn call(
        &self,
        Call(method, statuses): Call,
        name: &EntryName,
        arguments: Value,
    ) -> ServiceResult<Option<Value>> {
        let service = self.to_string();
        let addresses = self.addresses.clone();
        let result = blocking(move || {
            let connection = Connection::open(&addresses)?;
            if method == ALTER_TABLE.0 {
                // Hive compares column types by position, so it would refuse a dropped or moved column.
                let setting = "hive.metastore.disallow.incompatible.col.type.changes";
                connection.call("setMetaConf", &Value::record([(1, setting.into()), (2, "false".into())]))?;
            }
            connection.call(method, &arguments)
        });
        let status_error =
            |status, text: &str| ServiceError::new(status, format!("{service} refused {method} for {name}: {text}"));
        let mut result = result.await?.map_err(|cause| match cause {
            thrift::Error::Application(error) => status_error(ServiceError::INVALID, &error.message),
            thrift::Error::Transport(error) => {
                ServiceError::unanswered(&service, &std::io::Error::other(error.message))
            }
            _ => ServiceError::new(
                ServiceError::FATAL,
                format!("{service} does not speak the metastore's plain Thrift; check its address"),
            ),
        })?;
        match result.pop_first() {
            None => Ok(None),
            Some((0, value)) => Ok(Some(value)),
            Some((id, exception)) => {
                let text = exception.fields().and_then(|fields| fields.get(&1)?.text()).unwrap_or_default();
                // The metastore reports a failed compare-and-swap as a general exception, with no code of its own.
                // The message is all that it gives to tell a lost race from any other failure, so it is matched here.
                if text.contains("The table has been modified") {
                    return Err(status_error(ServiceError::CONFLICT, text));
                }
                let status = usize::try_from(id - 1).ok().and_then(|index| statuses.get(index));
                Err(status_error(*status.unwrap_or(&500), text))
            }
        }
    }
}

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
    storage.insert(COLUMNS, Value::List(TType::Struct, pointer.columns.iter().map(column).collect()));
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
        let request = Value::record([(1, name.database.as_str().into()), (2, name.table.as_str().into())]);
        let result = ServiceError::if_found(self.call(GET_TABLE, name, Value::record([(1, request)])).await)?;
        Ok(result.flatten().and_then(|result| result.fields()?.get(&1)?.fields().cloned()))
    }

    async fn create(&self, name: &EntryName, pointer: &MetadataPointer) -> ServiceResult<()> {
        let database = Value::from(name.database.as_str());
        let no_parameters = Value::text_map::<&str, &str>([]);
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
            (3, std::env::var("HADOOP_USER_NAME").or(std::env::var("USER")).unwrap_or_default().as_str().into()),
            (
                STORAGE,
                Value::record([(3, INPUT_FORMAT.into()), (4, OUTPUT_FORMAT.into()), (7, serde), (10, no_parameters)]),
            ),
            (8, Value::List(TType::Struct, Vec::new())),
            (12, TABLE_TYPE.into()),
        ]);
        self.call(CREATE_TABLE, name, Value::record([(1, Value::Struct(with_pointer(&table, pointer)))]))
            .await
            .map(drop)
    }

    async fn update(&self, name: &EntryName, table: &Struct, pointer: &MetadataPointer) -> ServiceResult<()> {
        let context = [
            ("DO_NOT_UPDATE_STATS", "true"),
            ("expected_parameter_key", METADATA_LOCATION),
            ("expected_parameter_value", Self::metadata_location(table).unwrap_or_default()),
        ];
        let alter = |table| {
            let database = Value::from(name.database.as_str());
            let context = Value::record([(1, Value::text_map(context))]);
            let arguments = [(1, database), (2, name.table.as_str().into()), (3, Value::Struct(table)), (4, context)];
            self.call(ALTER_TABLE, name, Value::record(arguments))
        };
        let mut changed = with_pointer(table, pointer);
        match alter(changed.clone()).await {
            // The pointer matters more than columns that this metastore will not change.
            Err(error) if error.has_status(ServiceError::INVALID) => {
                changed.insert(STORAGE, Value::Struct(storage_of(table)));
                alter(changed).await?;
                log::warn!("the entry points at the new metadata, but lists its old columns: {}", error.message);
                Ok(())
            }
            other => other.map(drop),
        }
    }

    async fn remove(&self, name: &EntryName) -> ServiceResult<()> {
        let delete_data = Value::Bool(false);
        let arguments = [(1, name.database.as_str().into()), (2, name.table.as_str().into()), (3, delete_data)];
        ServiceError::if_found(self.call(DROP_TABLE, name, Value::record(arguments)).await).map(drop)
    }
}

impl fmt::Display for Hive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Hive metastore at {}", self.addresses.join(","))
    }
}
