//! Stores `geo_types` values in a table and reads some back: `cargo run --example geometry`.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_paimon::geometry::geo_types::{Geometry, Point};
use datafusion_paimon::{PaimonCatalog, PaimonSession, geometry};

#[tokio::main]
async fn main() -> Result<()> {
    let warehouse = tempfile::tempdir()?;
    let context = SessionContext::new();
    context.register_catalog("paimon", Arc::new(PaimonCatalog::open(&warehouse.path().to_string_lossy()).await?));

    let names = StringArray::from(vec!["Bergen", "Oslo", "Arica"]);
    let places = [(5.32, 60.39), (10.75, 59.91), (-70.3, -18.48)].map(|at| Some(Geometry::from(Point::from(at))));
    let fields = vec![Field::new("name", DataType::Utf8, false), geometry::field("place", "OGC:CRS84", None)];
    let columns = vec![Arc::new(names) as _, Arc::new(geometry::from_geometries(places)?) as _];
    context.register_batch("given", RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)?;

    let session = PaimonSession::new(context);
    session.sql("CREATE TABLE paimon.default.cities AS SELECT * FROM given").await?;
    let query = "SELECT place FROM paimon.default.cities WHERE ST_Within(place, ST_MakeEnvelope(0, 55, 15, 65))";
    for batch in session.sql(query).await?.collect().await? {
        for place in geometry::to_geometries(batch.column(0))?.into_iter().flatten() {
            println!("{place:?}");
        }
    }
    Ok(())
}
