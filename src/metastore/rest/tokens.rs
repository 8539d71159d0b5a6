//! Gets the credentials that a REST catalog hands out for one table's files, and new ones before they expire.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::Utc;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::table_route;
use crate::error::Result;
use crate::paimon::secrets::is_secret;
use crate::paimon::table_location::Identifier;
use crate::services::RetryBudget;
use crate::services::paimon_rest::{Method, PaimonRest};
use crate::storage::RenewedOptions;

/// Java's margin. A token that lives less than twice as long is renewed half way.
const RENEW_BEFORE_MILLIS: i64 = 3_600_000;

pub(super) struct TableToken {
    client: Arc<PaimonRest>,
    table: Identifier,
    held: Mutex<Option<Held>>,
}

struct Held {
    options: Arc<BTreeMap<String, String>>,
    renew_at_millis: i64,
    expires_at_millis: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TokenResponse {
    token: BTreeMap<String, String>,
    expires_at_millis: i64,
}

impl TableToken {
    pub(super) fn new(client: Arc<PaimonRest>, table: Identifier) -> Self {
        Self { client, table, held: Mutex::default() }
    }

    async fn fetch(&self) -> Result<Held> {
        let action = format!("give credentials for table {}", self.table);
        let route = table_route(&self.table, &["token"]);
        let TokenResponse { mut token, expires_at_millis } =
            RetryBudget::retrying(|| self.client.call(&action, Method::GET, &route, None)).await?;
        token
            .iter()
            .filter(|(key, value)| is_secret(key, value))
            .for_each(|(_, secret)| self.client.add_secret(secret));
        token.extend(
            self.client.options.get("dlf.oss-endpoint").map(|url| ("fs.oss.endpoint".to_owned(), url.to_owned())),
        );
        let margin =
            (expires_at_millis.saturating_sub(Utc::now().timestamp_millis()) / 2).clamp(0, RENEW_BEFORE_MILLIS);
        Ok(Held {
            options: Arc::new(token),
            renew_at_millis: expires_at_millis.saturating_sub(margin),
            expires_at_millis,
        })
    }
}

#[async_trait]
impl RenewedOptions for TableToken {
    async fn current(&self) -> Result<Arc<BTreeMap<String, String>>> {
        let mut held = self.held.lock().await;
        let now = Utc::now().timestamp_millis();
        if let Some(held) = held.as_ref().filter(|held| now < held.renew_at_millis) {
            return Ok(Arc::clone(&held.options));
        }
        match (self.fetch().await, held.as_mut()) {
            (Ok(fresh), _) => Ok(Arc::clone(&held.insert(fresh).options)),
            // The old one serves while the catalog is down.
            (Err(cause), Some(old)) if now < old.expires_at_millis => {
                log::debug!("the credentials of {} are not renewed yet: {cause}", self.table);
                old.renew_at_millis = now.midpoint(old.expires_at_millis);
                Ok(Arc::clone(&old.options))
            }
            (Err(cause), _) => Err(cause),
        }
    }
}

impl fmt::Debug for TableToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableToken").field("table", &self.table).finish_non_exhaustive()
    }
}
