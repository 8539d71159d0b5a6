//! DataFusion's and Ballista's settings for a plan that runs on the cluster.

use ballista_core::config::{BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, BallistaConfig};
use ballista_core::extension::SessionConfigExt;
use datafusion::common::config::{ConfigOptions, Extensions};
use datafusion::prelude::SessionConfig;

use super::MOST_MESSAGE_BYTES;

/// Turns off what works only within one process.
fn restrict(options: &mut ConfigOptions) {
    let optimizer = &mut options.optimizer;
    optimizer.enable_round_robin_repartition = false;
    optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // As in Ballista's defaults: only a sort-merge join spills.
    optimizer.prefer_hash_join = false;
    optimizer.repartition_joins = true;
    options.execution.target_partitions = options.execution.target_partitions.max(2);
}

/// What goes to the cluster. An application's own extensions stay here, because they can hold secrets.
pub(super) fn settings(options: &ConfigOptions) -> SessionConfig {
    let mut options = options.clone();
    restrict(&mut options);
    options.extensions = Extensions::new();
    SessionConfig::from(options)
        .with_option_extension(BallistaConfig::default())
        .with_ballista_grpc_client_max_message_size(MOST_MESSAGE_BYTES as usize)
        // The scheduler would choose joins again, without the statistics and checks of the client.
        .set_usize(BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, 0)
}

/// With more partitions to aim for, the scheduler would add shuffles inside stages, where every task sees all rows.
pub(super) fn submitted(options: &ConfigOptions) -> SessionConfig {
    settings(options).with_target_partitions(1)
}
