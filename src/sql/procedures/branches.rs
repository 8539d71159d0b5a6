//! The procedures for branches. `write::maintenance` does the work.

use super::procedure::{Call, Procedure, ProcedureOutput};
use crate::error::Result;
use crate::write::maintenance;

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "create_branch",
        parameters: &[&["branch"], &["tag"]],
        run: |call| Box::pin(create_branch(call)),
    },
    Procedure { name: "delete_branch", parameters: &[&["branch"]], run: |call| Box::pin(delete_branch(call)) },
];

async fn create_branch(call: &Call<'_>) -> Result<ProcedureOutput> {
    let Call { table, arguments, .. } = call;
    maintenance::create_branch(&table.handle, &arguments.required("branch")?, arguments.text("tag").as_deref()).await?;
    Ok(ProcedureOutput::default())
}

async fn delete_branch(call: &Call<'_>) -> Result<ProcedureOutput> {
    let Call { table, arguments, context, .. } = call;
    maintenance::delete_branch(&table.handle, &arguments.required("branch")?, context).await?;
    Ok(ProcedureOutput::default())
}
