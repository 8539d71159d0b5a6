//! Walks the records of each key through an aggregate function. The functions' own files implement [`Fold`].

use super::aggregator::{Aggregator, Function};
use crate::error::Result;
use crate::merge::steps::{Action, Steps};

/// An aggregate function over one column of records.
pub(super) trait Fold {
    type Value;

    fn value(&self, record: usize) -> Option<Self::Value>;
    fn add(&mut self, state: Option<Self::Value>, input: Option<Self::Value>) -> Result<Option<Self::Value>>;
    fn retract(&mut self, state: Option<Self::Value>, input: Option<Self::Value>) -> Result<Option<Self::Value>>;
    fn start_key(&mut self) {}
}

pub(super) struct Plan<'a> {
    pub aggregator: &'a Aggregator,
    pub steps: &'a Steps,
    pub actions: &'a [Action],
    pub key_of: &'a dyn Fn(usize) -> String,
}

impl Plan<'_> {
    pub(super) fn run<F: Fold>(&self, mut fold: F) -> Result<Vec<Option<F::Value>>> {
        let Aggregator { function, ignores_retractions, ignores_late_records, .. } = *self.aggregator;
        let mut results = Vec::with_capacity(self.steps.outcomes.len());
        for outcome in &self.steps.outcomes {
            fold.start_key();
            let mut state = None;
            for record in outcome.records.clone() {
                if self.steps.resets[record] {
                    state = fold.value(record);
                }
                let next = match self.actions[record] {
                    Action::Skip => Ok(state),
                    Action::AddLate | Action::RetractLate if ignores_late_records => Ok(state),
                    Action::Retract | Action::RetractLate if ignores_retractions => Ok(state),
                    Action::Retract | Action::RetractLate => fold.retract(state, fold.value(record)),
                    // Java puts a late value first, except in a plain `collect`.
                    Action::AddLate if function != Function::Collect || ignores_retractions => {
                        fold.add(fold.value(record), state)
                    }
                    Action::Add | Action::AddLate => fold.add(state, fold.value(record)),
                };
                state = next.map_err(|error| error.context((self.key_of)(record)))?;
            }
            results.push(state);
        }
        Ok(results)
    }
}
