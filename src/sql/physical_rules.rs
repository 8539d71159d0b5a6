//! Adds our physical optimizer rules to a session, and takes them out for a plan that has to leave the process.

use std::sync::Arc;

use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::scan::PerBucketRule;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Returns our rules that run before DataFusion's, and those that run after them.
fn own_rules() -> [Vec<Rule>; 2] {
    let after: Vec<Rule> = vec![
        #[cfg(feature = "spatial")]
        Arc::new(crate::geo::SpatialJoinRule),
    ];
    [vec![Arc::new(PerBucketRule)], after]
}

/// Returns the rules with ours around them.
pub(super) fn with_own_rules(rules: &[Rule]) -> Vec<Rule> {
    let [before, after] = own_rules();
    [before, without_own_rules(rules), after].concat()
}

pub(crate) fn without_own_rules(rules: &[Rule]) -> Vec<Rule> {
    let own = own_rules().concat();
    rules.iter().filter(|rule| own.iter().all(|own| own.name() != rule.name())).cloned().collect()
}
