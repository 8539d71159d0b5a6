//! Implements `TableProvider::scan` without `async_trait`, which would cost each provider seconds of compile time.
//!
//! That macro gives the method `where` clauses on lifetimes. Under those the compiler cannot reuse its proof that
//! DataFusion's `Expr` is `Send`, and walks the whole SQL syntax tree again. So the method only calls a function
//! that has no such clauses.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

pub(super) type PlanFuture<'a> = BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>>;

/// Defines `scan` as a call of the given method, which takes the same arguments and returns a [`PlanFuture`].
macro_rules! delegate_scan {
    ($method:ident) => {
        fn scan<'table, 'session, 'projection, 'filters, 'future>(
            &'table self,
            session: &'session dyn Session,
            projection: Option<&'projection Vec<usize>>,
            filters: &'filters [Expr],
            limit: Option<usize>,
        ) -> PlanFuture<'future>
        where
            'table: 'future,
            'session: 'future,
            'projection: 'future,
            'filters: 'future,
        {
            self.$method(session, projection, filters, limit)
        }
    };
}

pub(super) use delegate_scan;
