//! Whether a plan gives the same rows on a cluster as here.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};

use super::codec::Codec;
use super::scan::ParcelSource;
use crate::error::{Error, Result, bail, error};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn any(plan: &Plan, test: impl Fn(&Plan) -> bool) -> bool {
    plan.exists(|node| Ok(test(node))).unwrap_or(true)
}

fn is_parcel_scan(node: &Plan) -> bool {
    node.downcast_ref::<DataSourceExec>().is_some_and(|scan| scan.downcast_to_file_source::<ParcelSource>().is_some())
}

/// Whether a second run gives the same rows. A lost stage is run again for only some of the tasks that
/// read it, so other rows would be lost or doubled.
pub(super) fn is_repeatable(plan: &Plan) -> bool {
    let has_any_rows = |node: &Plan| {
        let skips = node.downcast_ref::<GlobalLimitExec>().is_some_and(|limit| limit.skip() > 0);
        (skips || node.fetch().is_some()) && node.output_ordering().is_none()
    };
    !any(plan, |node| has_any_rows(node) || expressions(node).iter().any(is_volatile))
}

/// The error says why the plan cannot be sent. `remote` has the functions that executors have.
pub(super) fn check(plan: &Plan, remote: &TaskContext) -> Result<()> {
    check_node(plan)?;
    let codec = Codec::default();
    let bytes = physical_plan_to_bytes_with_extension_codec(Arc::clone(plan), &codec)
        .map_err(|_| error!(Unsupported, "Ballista cannot send a step of its plan"))?;
    let back = physical_plan_from_bytes_with_extension_codec(&bytes, remote, &codec).map_err(Error::from)?;
    compare(plan, &back)
}

fn check_node(node: &Plan) -> Result<()> {
    let children = node.children();
    let is_constant = node.is::<EmptyExec>()
        || node.is::<PlaceholderRowExec>()
        || node.is::<LazyMemoryExec>()
        || node.downcast_ref::<DataSourceExec>().is_some_and(|scan| scan.data_source().is::<MemorySourceConfig>());
    if children.is_empty() && !is_constant && !is_parcel_scan(node) {
        bail!(Unsupported, "it reads something else than Paimon tables and values");
    }
    if node.properties().boundedness.is_unbounded() || shares_state(node) {
        bail!(Unsupported, "its step {} works only within one process", node.name());
    }
    if node.is::<RepartitionExec>() && !is_repeatable(node) {
        bail!(Unsupported, "it shuffles random values, or the rows of a LIMIT without ORDER BY");
    }
    children.into_iter().try_for_each(check_node)
}

/// Whether the node's partitions tell each other something through memory, such as which rows found no match.
fn shares_state(node: &Plan) -> bool {
    let is_split = node.output_partitioning().partition_count() > 1;
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
        return is_split && ![Inner, Right, RightSemi, RightAnti, RightMark].contains(join.join_type());
    }
    // The scheduler would also change a hash join's partitioning and order, under the steps that rely on them.
    ["HashJoinExec", "ScalarSubqueryExec", "PiecewiseMergeJoinExec", "AnalyzeExec"].contains(&node.name())
}

/// Without dynamic filters, which each process makes anew.
fn expressions(node: &Plan) -> Vec<Arc<dyn PhysicalExpr>> {
    let mut found = Vec::new();
    let _ = node.apply_expressions(&mut |expr| {
        found.extend((!expr.is::<DynamicFilterPhysicalExpr>()).then(|| Arc::clone(expr)));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// DataFusion's serialization silently drops some things, such as that a value is a geography.
fn compare(sent: &Plan, back: &Plan) -> Result<()> {
    let shape = |node: &Plan| (node.schema(), node.fetch(), node.children().len(), expressions(node));
    if sent.name() != back.name() || shape(sent) != shape(back) {
        bail!(
            Unsupported,
            "Ballista would change its step {}, as it does with spatial and VARIANT values",
            sent.name()
        );
    }
    sent.children().into_iter().zip(back.children()).try_for_each(|(sent, back)| compare(sent, back))
}
