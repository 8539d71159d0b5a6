//! The procedures for tags. `write::maintenance` does the work.

use super::procedure::{Call, Procedure, ProcedureOutput, counts};
use crate::error::{Result, error};
use crate::paimon::options::parse_duration;
use crate::write::maintenance;

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "create_tag",
        parameters: &[&["tag"], &["snapshot_id", "snapshot"], &["time_retained"]],
        run: |call| Box::pin(create_tag(call)),
    },
    Procedure { name: "delete_tag", parameters: &[&["tag"]], run: |call| Box::pin(delete_tag(call)) },
];

async fn create_tag(call: &Call<'_>) -> Result<ProcedureOutput> {
    let Call { table, arguments, context, .. } = call;
    let duration = |text: String| {
        parse_duration(&text)
            .ok_or_else(|| error!(Invalid, "time_retained is '{text}', but must be a duration such as '7 d'"))
    };
    let retained_for = arguments.text("time_retained").map(duration).transpose()?;
    let id = maintenance::create_tag(
        &table.handle,
        &arguments.required("tag")?,
        arguments.number("snapshot_id")?,
        retained_for,
        context,
    )
    .await?;
    Ok(counts(&[("snapshot_id", id)]))
}

async fn delete_tag(call: &Call<'_>) -> Result<ProcedureOutput> {
    let Call { table, arguments, context, .. } = call;
    maintenance::delete_tag(&table.handle, &arguments.required("tag")?, context).await?;
    Ok(ProcedureOutput::default())
}
