//! The procedures that rewrite a table's files. `write` does the work.

use super::procedure::{Call, Procedure, ProcedureOutput, counts};
use crate::error::{Result, bail};
use crate::write::{Compacted, compact_on_request, compaction, rescale_on_request};

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "compact",
        parameters: &[
            &["partitions"],
            &["order_strategy"],
            &["order_by"],
            &["options"],
            &["where"],
            &["partition_idle_time"],
            &["compact_strategy"],
        ],
        run: |call| Box::pin(compact(call)),
    },
    Procedure {
        name: "rescale",
        // Flink's two parallelisms are taken, and have no effect.
        parameters: &[
            &["bucket_num"],
            &["partitions", "partition"],
            &["scan_parallelism"],
            &["sink_parallelism"],
            &["where"],
        ],
        run: |call| Box::pin(rescale(call)),
    },
];

pub(super) fn compaction_counts(compacted: Compacted) -> ProcedureOutput {
    counts(&[("files_before", compacted.files_before as i64), ("files_after", compacted.files_after as i64)])
}

async fn compact(call: &Call<'_>) -> Result<ProcedureOutput> {
    compact_table(call).await.map(compaction_counts)
}

pub(super) async fn compact_table(call: &Call<'_>) -> Result<Compacted> {
    let Call { statement, table, arguments, context } = call;
    // Spark has the strategy where Flink has the order.
    let (strategy, order) = match arguments.text("order_strategy").map(|order| order.to_ascii_lowercase()) {
        Some(order) if order == "full" || order == "minor" => (Some(order), None),
        order => (
            arguments.text("compact_strategy").map(|strategy| strategy.to_ascii_lowercase()),
            order.filter(|order| order != "none"),
        ),
    };
    let unsupported = ["options", "partition_idle_time"].into_iter().find(|name| arguments.text(name).is_some());
    if let Some(name) = unsupported {
        bail!(Unsupported, "argument {name} of sys.compact is not supported; leave it out");
    }
    let extent = match strategy.as_deref() {
        None | Some("full") => compaction::Extent::Full,
        Some("minor") => compaction::Extent::Minor,
        Some("auto") => compaction::Extent::Auto,
        Some(other) => bail!(Invalid, "compact_strategy is '{other}', but must be 'full' or 'minor', or else 'auto'"),
    };
    let request = compaction::Request {
        extent,
        order: compaction::Order::parse(order.as_deref(), arguments.text("order_by").as_deref())?,
        partitions: statement.partition_filter(&table.schema, arguments.text("partitions"), arguments.text("where"))?,
    };
    compact_on_request(&table.handle, &request, context).await
}

async fn rescale(call: &Call<'_>) -> Result<ProcedureOutput> {
    let Call { statement, table, arguments, context } = call;
    let partitions =
        statement.partition_filter(&table.schema, arguments.text("partitions"), arguments.text("where"))?;
    rescale_on_request(&table.handle, arguments.number("bucket_num")?, &partitions, context)
        .await
        .map(compaction_counts)
}
