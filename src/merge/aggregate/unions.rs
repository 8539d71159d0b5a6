//! Implements the `rbm32`, `rbm64`, `hll_sketch` and `theta_sketch` aggregate functions, which unite sets that are stored
//! as bytes. As in Java, a value that meets no other keeps its bytes. `Aggregator::fold` calls it for one column at a
//! time.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use roaring::RoaringBitmap;

use super::aggregator::{Aggregator, SetFormat};
use super::bitmap64::Bitmap64;
use super::fold::{Fold, Plan};
use super::sketches;
use crate::error::{Error, Result, error};
use crate::merge::steps::Outcome;

pub(super) fn fold(plan: &Plan, values: &ArrayRef, format: SetFormat) -> Result<ArrayRef> {
    let values = values.as_binary::<i32>();
    let folded = plan.run(Operands { aggregator: plan.aggregator, values, format })?;
    let result = |(operands, outcome): (Option<Vec<_>>, &Outcome)| {
        let united = operands.map(|operands| unite(operands, format)).transpose();
        united.map_err(|error| error.context((plan.key_of)(outcome.last)))
    };
    Ok(Arc::new(folded.into_iter().zip(&plan.steps.outcomes).map(result).collect::<Result<BinaryArray>>()?))
}

/// Refuses a value that cannot be united with another.
pub(super) fn check(values: &ArrayRef, format: SetFormat) -> Result<()> {
    for bytes in values.as_binary::<i32>().iter().flatten() {
        let is_sound = match format {
            SetFormat::Bitmap32 => RoaringBitmap::deserialize_from(bytes).is_ok(),
            SetFormat::Bitmap64 => Bitmap64::deserialize(bytes).is_some(),
            SetFormat::HllSketch => sketches::unite_hll(bytes, bytes).is_some(),
            SetFormat::ThetaSketch => sketches::unite_theta([bytes]).is_some(),
        };
        if !is_sound {
            return Err(not_in(format));
        }
    }
    Ok(())
}

fn not_in(format: SetFormat) -> Error {
    let expected = match format {
        SetFormat::Bitmap32 => "a Roaring bitmap in the portable format, which 'rbm32' needs",
        SetFormat::Bitmap64 => "a bitmap as Java's Roaring64Bitmap serializes it, which 'rbm64' needs",
        SetFormat::HllSketch => "a DataSketches HLL sketch, which 'hll_sketch' needs",
        SetFormat::ThetaSketch => {
            "a compact DataSketches theta sketch with the default seed, which 'theta_sketch' needs"
        }
    };
    error!(Invalid, "a value is not {expected}; write such a value or NULL, and overwrite a row that holds another")
}

/// Returns the union of one or more sets.
fn unite(mut operands: Vec<Cow<'_, [u8]>>, format: SetFormat) -> Result<Cow<'_, [u8]>> {
    if operands.len() == 1 {
        return Ok(operands.swap_remove(0));
    }
    let mut sets = operands.iter().map(AsRef::as_ref);
    let union = match format {
        SetFormat::Bitmap32 => unite_bitmaps32(sets),
        SetFormat::Bitmap64 => unite_bitmaps64(sets),
        SetFormat::HllSketch => {
            let first = sets.next().unwrap_or_default().to_vec();
            sets.try_fold(first, |union, sketch| sketches::unite_hll(&union, sketch))
        }
        SetFormat::ThetaSketch => sketches::unite_theta(sets),
    };
    union.map(Cow::Owned).ok_or_else(|| not_in(format))
}

fn unite_bitmaps32<'a>(bitmaps: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    let mut union = RoaringBitmap::new();
    for bytes in bitmaps {
        union |= RoaringBitmap::deserialize_from(bytes).ok()?;
    }
    // Where two encodings are equally small, `optimize` keeps the one it finds. The bytes must depend on the set alone.
    union.remove_run_compression();
    union.optimize();
    let mut bytes = Vec::with_capacity(union.serialized_size());
    union.serialize_into(&mut bytes).ok()?;
    Some(bytes)
}

fn unite_bitmaps64<'a>(bitmaps: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    let mut union = Bitmap64::default();
    for bytes in bitmaps {
        union.add_all(Bitmap64::deserialize(bytes)?);
    }
    Some(union.serialize())
}

/// Gathers the sets of each key, so that each is decoded once however many records the key has.
struct Operands<'a> {
    aggregator: &'a Aggregator,
    values: &'a BinaryArray,
    format: SetFormat,
}

impl<'a> Fold for Operands<'a> {
    type Value = Vec<Cow<'a, [u8]>>;

    fn value(&self, record: usize) -> Option<Self::Value> {
        self.values.is_valid(record).then(|| vec![Cow::Borrowed(self.values.value(record))])
    }

    fn add(&mut self, state: Option<Self::Value>, input: Option<Self::Value>) -> Result<Option<Self::Value>> {
        let Some(mut operands) = state else { return Ok(input) };
        operands.extend(input.into_iter().flatten());
        // The bytes of an HLL union depend on how its sketches are paired, so each step is taken at once.
        if self.format == SetFormat::HllSketch {
            operands = vec![unite(operands, self.format)?];
        }
        Ok(Some(operands))
    }

    fn retract(&mut self, _: Option<Self::Value>, _: Option<Self::Value>) -> Result<Option<Self::Value>> {
        Err(self.aggregator.cannot_retract())
    }
}
