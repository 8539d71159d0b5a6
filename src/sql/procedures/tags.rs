//! The procedures for tags. `write::maintenance` does the work.

use std::time::Duration;

use super::procedure::{Call, Procedure, ProcedureOutput, counts, names};
use crate::error::{Result, bail, error};
use crate::paimon::options::parse_duration;
use crate::paimon::types::Kind;
use crate::sql::arguments::Parameter;
use crate::write::maintenance::{Tags, first_snapshot_since};

const TAG_PARAMETERS: &[Parameter] = &[&["tag"], &["snapshot_id", "snapshot"], &["time_retained"]];

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure { name: "create_tag", parameters: TAG_PARAMETERS, run: |call| Box::pin(create_tag(call)) },
    Procedure {
        name: "create_tag_from_timestamp",
        parameters: &[&["tag"], &["timestamp"], &["time_retained"]],
        run: |call| Box::pin(create_tag_from_timestamp(call)),
    },
    Procedure { name: "replace_tag", parameters: TAG_PARAMETERS, run: |call| Box::pin(replace_tag(call)) },
    Procedure {
        name: "rename_tag",
        parameters: &[&["tag", "tagname"], &["target_tag", "targettagname"]],
        run: |call| Box::pin(rename_tag(call)),
    },
    Procedure { name: "delete_tag", parameters: &[&["tag"]], run: |call| Box::pin(delete_tag(call)) },
    Procedure { name: "expire_tags", parameters: &[&["older_than"]], run: |call| Box::pin(expire_tags(call)) },
];

fn tags<'a>(call: &'a Call<'_>) -> Result<Tags<'a>> {
    Tags::new(&call.table.handle, &call.table.schema, &call.context)
}

fn time_retained(call: &Call<'_>) -> Result<Option<Duration>> {
    let duration = |text: String| {
        parse_duration(&text)
            .ok_or_else(|| error!(Invalid, "time_retained is '{text}', but must be a duration such as '7 d'"))
    };
    call.arguments.text("time_retained").map(duration).transpose()
}

async fn create_tag(call: &Call<'_>) -> Result<ProcedureOutput> {
    let name = call.arguments.required("tag")?;
    let id = tags(call)?.create(&name, call.arguments.number("snapshot_id")?, time_retained(call)?).await?;
    Ok(counts(&[("snapshot_id", id)]))
}

async fn create_tag_from_timestamp(call: &Call<'_>) -> Result<ProcedureOutput> {
    let name = call.arguments.required("tag")?;
    let Some(snapshot) = first_snapshot_since(&call.table.handle, call.arguments.epoch_millis("timestamp")?).await?
    else {
        bail!(NotFound, "it has no snapshot from that time or later; its $snapshots table lists what it keeps");
    };
    tags(call)?.create(&name, Some(snapshot.id), time_retained(call)?).await?;
    Ok(ProcedureOutput {
        columns: vec![
            ("tag_name", Kind::STRING),
            ("snapshot_id", Kind::BigInt),
            ("commit_time", Kind::BigInt),
            ("watermark", Kind::BigInt),
        ],
        rows: vec![vec![name.into(), snapshot.id.into(), snapshot.time_millis.into(), snapshot.watermark.into()]],
    })
}

async fn replace_tag(call: &Call<'_>) -> Result<ProcedureOutput> {
    let name = call.arguments.required("tag")?;
    let id = tags(call)?.replace(&name, call.arguments.number("snapshot_id")?, time_retained(call)?).await?;
    Ok(counts(&[("snapshot_id", id)]))
}

async fn rename_tag(call: &Call<'_>) -> Result<ProcedureOutput> {
    tags(call)?.rename(&call.arguments.required("tag")?, &call.arguments.required("target_tag")?).await?;
    Ok(ProcedureOutput::default())
}

async fn delete_tag(call: &Call<'_>) -> Result<ProcedureOutput> {
    tags(call)?.delete(&call.arguments.required("tag")?).await?;
    Ok(ProcedureOutput::default())
}

async fn expire_tags(call: &Call<'_>) -> Result<ProcedureOutput> {
    Ok(names("expired_tags", tags(call)?.expire(call.arguments.instant("older_than")?).await?))
}
