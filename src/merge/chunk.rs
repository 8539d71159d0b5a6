//! Groups records by key, and puts each group in the order in which its records apply. `runs` builds a [`Chunk`] from
//! stored files and `combine` builds one from a write buffer. `resolve`, `combine` and `replay` then read its groups.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Int8Type, Int64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::execution::memory_pool::MemoryReservation;

use super::keys::{KeyEncoder, Keys, columns_named};
use super::rules::MergeRules;
use crate::error::{Result, bail};
use crate::paimon::config::MergeEngine;
use crate::paimon::schema::row_kind::{DELETE, INSERT, is_retraction};

/// A batch in the layout of [`MergeRules::input_schema`], with its keys and sequences encoded for sorting.
pub(super) struct InputBatch {
    pub batch: RecordBatch,
    pub keys: Keys,
    user_sequence: Option<Rows>,
    pub sequence_numbers: ScalarBuffer<i64>,
    pub kinds: ScalarBuffer<i8>,
    /// Whether the keys are strictly ascending and no row is a retraction.
    pub is_sorted_unique_inserts: bool,
    /// The index in its section of the file that the batch came from.
    pub file: usize,
    /// Each row's position in that file.
    pub positions: Vec<u32>,
    pub level: i32,
    /// Whether each record already includes those of its key in the levels above `level`.
    pub shadows_older_levels: bool,
    pub memory: Option<MemoryReservation>,
}

pub(super) struct InputBatchBuilder {
    keys: KeyEncoder,
    sequence: Option<(Vec<String>, RowConverter)>,
}

impl InputBatchBuilder {
    pub(super) fn new(rules: &MergeRules) -> Result<Self> {
        let order = SortOptions { descending: rules.sequence_descending, nulls_first: true };
        let (names, fields): (Vec<_>, _) = rules
            .sequence
            .iter()
            .map(|field| (field.name.clone(), SortField::new_with_options(field.kind().column_type(), order)))
            .unzip();
        let sequence = if names.is_empty() { None } else { Some((names, RowConverter::new(fields)?)) };
        Ok(Self { keys: KeyEncoder::new(&rules.key)?, sequence })
    }

    pub(super) fn build(&self, batch: RecordBatch) -> Result<InputBatch> {
        let [.., sequence_numbers, kinds] = batch.columns() else {
            bail!(Engine, "a merge did not read the system columns")
        };
        let sequence_numbers = sequence_numbers.as_primitive::<Int64Type>().values().clone();
        let kinds = kinds.as_primitive::<Int8Type>().values().clone();
        if kinds.iter().fold(false, |unknown, kind| unknown | !(INSERT..=DELETE).contains(kind)) {
            bail!(Engine, "a record has an unknown kind");
        }
        let user_sequence = match &self.sequence {
            Some((names, converter)) => Some(converter.convert_columns(&columns_named(&batch, names)?)?),
            None => None,
        };
        let keys = self.keys.encode(&batch)?;
        Ok(InputBatch {
            is_sorted_unique_inserts: keys.is_strictly_sorted()
                && !kinds.iter().fold(false, |found, kind| found | is_retraction(*kind)),
            keys,
            batch,
            user_sequence,
            sequence_numbers,
            kinds,
            file: 0,
            positions: Vec::new(),
            level: 0,
            shadows_older_levels: false,
            memory: None,
        })
    }
}

/// A reference to a row of one of a chunk's input batches, with the prefix of its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Record {
    prefix: [u64; 2],
    pub input: u32,
    pub row: u32,
}

impl Record {
    fn new(prefix: u128, input: u32, row: usize) -> Self {
        Self { prefix: [(prefix >> 64) as u64, prefix as u64], input, row: row as u32 }
    }

    fn prefix(&self) -> u128 {
        u128::from(self.prefix[0]) << 64 | u128::from(self.prefix[1])
    }
}

/// Which records a chunk has to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ChunkScope {
    All,
    /// The chunk may leave out a record that is the only one of its key and is no retraction.
    SkipUniqueKeys,
    /// As `All`, and shadowed records stay in their groups.
    WithShadowed,
}

/// All records of a range of keys, sorted by key and then in merge order.
pub(super) struct Chunk {
    pub inputs: Vec<Arc<InputBatch>>,
    pub records: Vec<Record>,
    /// Where each key's records end.
    ends: Vec<u32>,
    /// The records that are in no group, because one of a newer level stands for them.
    pub shadowed: Vec<Record>,
}

impl Chunk {
    /// Sorts these row ranges, which must hold every record of their keys.
    pub(super) fn new(parts: Vec<(Arc<InputBatch>, Range<usize>)>, scope: ChunkScope) -> Self {
        let (inputs, rows): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let (records, ends) = if inputs.iter().all(|input| input.keys.full_keys.is_none()) {
            sort_records(&inputs, &rows, scope, Record::prefix)
        } else {
            sort_records(&inputs, &rows, scope, |record| inputs[record.input as usize].keys.get(record.row as usize))
        };
        let chunk = Self { inputs, records, ends, shadowed: Vec::new() };
        let has_shadows = chunk.inputs.iter().any(|input| input.shadows_older_levels);
        if has_shadows && scope != ChunkScope::WithShadowed { chunk.without_shadowed() } else { chunk }
    }

    /// Returns a test of whether one of a key's records is shadowed. This is the rule of Java's `LookupMergeFunction`:
    /// above level 0, only a key's newest level counts.
    fn shadow_test<'a>(&'a self, group: &[Record]) -> impl Fn(&Record) -> bool + use<'a> {
        let input_of = |record: &Record| &self.inputs[record.input as usize];
        let shadowing = group.iter().map(input_of).filter(|input| input.shadows_older_levels);
        let last_level = shadowing.map(|input| input.level).min().unwrap_or(i32::MAX);
        move |record| input_of(record).level > last_level
    }

    /// Drops the shadowed ones from records of one key.
    pub(super) fn unshadowed(&self, mut group: Vec<Record>) -> Vec<Record> {
        let is_shadowed = self.shadow_test(&group);
        group.retain(|record| !is_shadowed(record));
        group
    }

    fn without_shadowed(self) -> Self {
        let mut records = Vec::with_capacity(self.records.len());
        let mut ends = Vec::with_capacity(self.ends.len());
        let mut shadowed = Vec::new();
        for group in self.groups() {
            let is_shadowed = self.shadow_test(group);
            for record in group {
                if is_shadowed(record) { shadowed.push(*record) } else { records.push(*record) }
            }
            ends.push(records.len() as u32);
        }
        Self { records, ends, shadowed, ..self }
    }

    pub(super) fn key_count(&self) -> usize {
        self.ends.len()
    }

    /// Returns the records of each key, by ascending key.
    pub(super) fn groups(&self) -> impl Iterator<Item = &[Record]> {
        self.groups_in(0..self.ends.len())
    }

    /// Returns the records of the keys with these indexes.
    pub(super) fn groups_in(&self, keys: Range<usize>) -> impl Iterator<Item = &[Record]> {
        let first = keys.start.checked_sub(1).map_or(0, |previous| self.ends[previous] as usize);
        self.ends[keys]
            .iter()
            .scan(first, |start, end| Some(&self.records[std::mem::replace(start, *end as usize)..*end as usize]))
    }

    pub(super) fn kind(&self, record: &Record) -> i8 {
        self.inputs[record.input as usize].kinds[record.row as usize]
    }

    /// Returns whether neighbouring records of a key have the same sequence number.
    pub(super) fn has_tie(&self, group: &[Record]) -> bool {
        group.windows(2).any(|pair| self.sequence_number(&pair[0]) == self.sequence_number(&pair[1]))
    }

    pub(super) fn sequence_number(&self, record: &Record) -> i64 {
        self.inputs[record.input as usize].sequence_numbers[record.row as usize]
    }

    /// Returns the index of the record's file, and its position there.
    pub(super) fn origin(&self, record: &Record) -> (usize, u32) {
        let input = &self.inputs[record.input as usize];
        (input.file, input.positions[record.row as usize])
    }

    /// Returns the record that a deduplicate or first-row table keeps. It can be a retraction.
    pub(super) fn winner<'a>(&self, group: &'a [Record], rules: &MergeRules) -> Result<Option<&'a Record>> {
        let is_considered = |record: &&Record| !(rules.ignore_delete && is_retraction(self.kind(record)));
        match group {
            [only] => Ok(Some(only)),
            _ if rules.engine != MergeEngine::FirstRow => Ok(group.iter().rfind(is_considered)),
            _ if group.iter().filter(is_considered).any(|record| is_retraction(self.kind(record))) => {
                bail!(Invalid, "a first-row table holds a delete record; set option 'ignore-delete' = 'true'")
            }
            _ => Ok(group.iter().find(is_considered)),
        }
    }
}

/// Returns the records in merge order, and the offset at which each key's records end.
fn sort_records<K: Ord>(
    inputs: &[Arc<InputBatch>],
    rows: &[Range<usize>],
    scope: ChunkScope,
    key: impl Fn(&Record) -> K,
) -> (Vec<Record>, Vec<u32>) {
    let records_of = |input: usize| {
        let record = move |(prefix, row): (&u128, usize)| Record::new(*prefix, input as u32, row);
        inputs[input].keys.prefixes[rows[input].clone()].iter().zip(rows[input].clone()).map(record)
    };
    // The oldest run usually has most of the rows. It is walked through once instead of being sorted.
    let largest = (0..inputs.len())
        .filter(|input| inputs[*input].is_sorted_unique_inserts)
        .max_by_key(|input| rows[*input].len());
    let mut others = Vec::new();
    for input in 0..inputs.len() {
        if Some(input) != largest {
            others.extend(records_of(input));
        }
    }
    // The standard stable sort finds sorted runs and merges them, so this is a k-way merge.
    others.sort_by_key(&key);

    let mut walk =
        largest.map(|input| Walk { keys: &inputs[input].keys, input: input as u32, rows: rows[input].clone() });
    let has_user_sequence = inputs.iter().any(|input| input.user_sequence.is_some());
    let keeps_unique_keys = scope != ChunkScope::SkipUniqueKeys;
    let capacity = if keeps_unique_keys { rows.iter().map(Range::len).sum() } else { 2 * others.len() };
    let mut records = Vec::with_capacity(capacity);
    let mut ends = Vec::with_capacity(capacity);
    for group in others.chunk_by(|left, right| key(left) == key(right)) {
        let mut same_key = None;
        if let Some(walk) = &mut walk {
            let unique = walk.rows_below(&group[0], &key);
            if keeps_unique_keys {
                ends.extend((1..=unique.len()).map(|count| (records.len() + count) as u32));
                records.extend(unique.map(|row| walk.record(row)));
            }
            same_key = walk.next_if(|record| key(record) == key(&group[0]));
        }
        let start = records.len();
        records.extend(same_key);
        group.iter().for_each(|record| records.push(*record));
        let sequence_number = |record: &Record| inputs[record.input as usize].sequence_numbers[record.row as usize];
        // The oldest record comes first, so most keys are in order already.
        if has_user_sequence
            || !records[start..].is_sorted_by(|left, right| sequence_number(left) < sequence_number(right))
        {
            records[start..].sort_by_key(|record| {
                let input = &inputs[record.input as usize];
                let row = record.row as usize;
                let user_sequence = input.user_sequence.as_ref().map(|rows| rows.row(row));
                (user_sequence, input.sequence_numbers[row], !is_retraction(input.kinds[row]), record.input)
            });
        }
        ends.push(records.len() as u32);
    }
    if keeps_unique_keys && let Some(walk) = walk {
        ends.extend((1..=walk.rows.len()).map(|count| (records.len() + count) as u32));
        records.extend(walk.rows.clone().map(|row| walk.record(row)));
    }
    (records, ends)
}

/// The rows that are left of an input whose keys strictly ascend.
struct Walk<'a> {
    keys: &'a Keys,
    input: u32,
    rows: Range<usize>,
}

impl Walk<'_> {
    fn record(&self, row: usize) -> Record {
        Record::new(self.keys.prefixes[row], self.input, row)
    }

    fn next_if(&mut self, test: impl Fn(&Record) -> bool) -> Option<Record> {
        let record = self.rows.clone().next().map(|row| self.record(row)).filter(test)?;
        self.rows.start += 1;
        Some(record)
    }

    /// Passes over the rows whose keys are below the record's, and returns them.
    fn rows_below<K: Ord>(&mut self, bound: &Record, key: impl Fn(&Record) -> K) -> Range<usize> {
        const STEP: usize = 8;
        let start = self.rows.start;
        // Counting several prefixes at a time spares a branch for each, which the processor cannot predict.
        while let Some(prefixes) = self.keys.prefixes[self.rows.clone()].first_chunk::<STEP>() {
            let below = prefixes.iter().filter(|prefix| **prefix < bound.prefix()).count();
            self.rows.start += below;
            if below < STEP {
                break;
            }
        }
        while self.next_if(|record| key(record) < key(bound)).is_some() {}
        start..self.rows.start
    }
}
