//! Rewrites the plan shapes that Ballista would cut into stages wrongly. The client's planner calls it just before it
//! checks and sends a plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn rewrite_for_stages(plan: Plan) -> Result<Plan> {
    plan.transform_up(sort_after_shuffle)?.data.transform_up(separate_sorted_branches).data()
}

/// Replaces an order-preserving shuffle by a plain one and a sort, because a shuffle through files keeps no order.
fn sort_after_shuffle(node: Plan) -> Result<Transformed<Plan>> {
    let (Some(shuffle), Some(order)) = (node.downcast_ref::<RepartitionExec>(), node.output_ordering()) else {
        return Ok(Transformed::no(node));
    };
    let unordered = RepartitionExec::try_new(Arc::clone(shuffle.input()), shuffle.partitioning().clone())?;
    Ok(Transformed::yes(Arc::new(SortExec::new(order.clone(), Arc::new(unordered)).with_preserve_partitioning(true))))
}

/// Gives each sorted branch of a union a stage of its own. A task for one branch gets the others with no partitions,
/// and a sort of none panics.
fn separate_sorted_branches(node: Plan) -> Result<Transformed<Plan>> {
    if !node.is::<UnionExec>() {
        return Ok(Transformed::no(node));
    }
    let separate = |branch: Plan| {
        if !sorts_in_stage(&branch) {
            return Ok(Transformed::no(branch));
        }
        Ok(Transformed::yes(match branch.output_ordering().cloned() {
            Some(order) => Arc::new(SortPreservingMergeExec::new(order, branch)) as Plan,
            None => Arc::new(CoalescePartitionsExec::new(branch)),
        }))
    };
    node.map_children(separate)
}

/// Returns whether a sort runs in the same stage as the node.
fn sorts_in_stage(node: &Plan) -> bool {
    let starts_stage =
        node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>();
    node.is::<SortExec>() || (!starts_stage && node.children().into_iter().any(sorts_in_stage))
}
