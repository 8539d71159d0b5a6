//! Derives DataFusion's and Ballista's settings for the cluster from those of the client's session.

use ballista_core::config::{BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, BallistaConfig};
use ballista_core::extension::SessionConfigExt;
use datafusion::common::config::{ConfigOptions, Extensions};
use datafusion::prelude::SessionConfig;

/// A plan names every file that it reads, which outgrows Ballista's default of 16 MiB.
pub(super) const MAX_MESSAGE_BYTES: u32 = 1 << 30;

/// Turns off what works only within one process.
fn disable_single_process_features(options: &mut ConfigOptions) {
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

/// Returns the settings that the client plans with. An application's own extensions are left out, because they can hold
/// secrets.
pub(super) fn cluster_config(options: &ConfigOptions) -> SessionConfig {
    let mut options = options.clone();
    disable_single_process_features(&mut options);
    options.extensions = Extensions::new();
    SessionConfig::from(options)
        .with_option_extension(BallistaConfig::default())
        .with_ballista_grpc_client_max_message_size(MAX_MESSAGE_BYTES as usize)
        // The scheduler would choose joins again, without the statistics and checks of the client.
        .set_usize(BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, 0)
}

/// Returns the settings that a job is submitted with. With more target partitions than one, the scheduler would add
/// shuffles inside stages, where every task sees all rows.
pub(super) fn job_config(options: &ConfigOptions) -> SessionConfig {
    cluster_config(options).with_target_partitions(1)
}
