//! Takes back what a table has published outside its folder, when it is dropped or renamed.

use super::publisher::{Overrides, existing_publications};
use super::settings::{External, Place, Settings};
use crate::error::Result;
use crate::paimon::table::Table;
use crate::tasks::on_heap;

pub(crate) struct Withdrawal {
    table: Table,
    /// The options of the publication beside the databases.
    beside: Option<Overrides>,
    catalogs: Vec<External>,
}

impl Withdrawal {
    /// Finds the publications while the table is still in its place.
    pub(crate) async fn prepare(table: &Table) -> Result<Self> {
        let publications = existing_publications(table).await?;
        // A table with a damaged schema or bad options can still be dropped.
        let schema = table.schemas().await.ok().map(|schemas| schemas.latest);
        let catalog = |(_, recorded): &(_, Overrides)| Settings::new(schema.as_ref()?, recorded).ok()??.external;
        let catalogs = publications.iter().filter_map(catalog).collect();
        let beside = publications.into_iter().find(|(place, _)| *place == Place::Catalog).map(|(_, recorded)| recorded);
        Ok(Self { table: table.clone(), beside, catalogs })
    }

    /// Must come before the table's folder goes, where a REST service keeps the file that it loads the entry from.
    /// A catalog that is down does not stop it.
    pub(crate) async fn leave_catalogs(&self) {
        for catalog in &self.catalogs {
            if let Err(cause) = on_heap(|| catalog.withdraw(&self.table)).await {
                log::warn!(
                    "table {} keeps its entry in the Iceberg catalog, so remove that yourself: {cause}",
                    self.table.name
                );
            }
        }
    }

    /// Returns the options of the publication that it deleted.
    pub(crate) async fn delete_metadata(self) -> Result<Option<Overrides>> {
        if self.beside.is_some() {
            Place::Catalog.folder(&self.table.root)?.0.delete_folder().await?;
        }
        Ok(self.beside)
    }
}
