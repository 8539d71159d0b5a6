//! Records grouped by key, each group in the order in which its records apply.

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
use crate::paimon::options::MergeEngine;
use crate::paimon::schema::row_kind::{DELETE, INSERT, is_retraction};

/// A batch in the layout of [`MergeRules::input_schema`], ready to be ordered.
pub(super) struct Piece {
    pub batch: RecordBatch,
    pub keys: Keys,
    user_sequence: Option<Rows>,
    pub sequence_numbers: ScalarBuffer<i64>,
    pub kinds: ScalarBuffer<i8>,
    /// No row is a retraction, and no key comes twice.
    pub is_plain: bool,
    /// The index of the file that it came from, and each row's position there.
    pub file: usize,
    pub positions: Vec<u32>,
    pub memory: Option<MemoryReservation>,
}

pub(super) struct PieceMaker {
    keys: KeyEncoder,
    sequence: Option<(Vec<String>, RowConverter)>,
}

impl PieceMaker {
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

    pub(super) fn make(&self, batch: RecordBatch) -> Result<Piece> {
        let [.., sequence_numbers, kinds] = batch.columns() else {
            bail!(Engine, "a merge did not read the system columns")
        };
        let (sequence_numbers, kinds) = (
            sequence_numbers.as_primitive::<Int64Type>().values().clone(),
            kinds.as_primitive::<Int8Type>().values().clone(),
        );
        if kinds.iter().fold(false, |unknown, kind| unknown | !(INSERT..=DELETE).contains(kind)) {
            bail!(Engine, "a record has an unknown kind");
        }
        let user_sequence = match &self.sequence {
            Some((names, converter)) => Some(converter.convert_columns(&columns_named(&batch, names)?)?),
            None => None,
        };
        let keys = self.keys.encode(&batch)?;
        Ok(Piece {
            is_plain: keys.rise() && !kinds.iter().fold(false, |found, kind| found | is_retraction(*kind)),
            keys,
            batch,
            user_sequence,
            sequence_numbers,
            kinds,
            file: 0,
            positions: Vec::new(),
            memory: None,
        })
    }
}

/// A row of one of a chunk's pieces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Record {
    prefix: [u64; 2],
    pub piece: u32,
    pub row: u32,
}

/// Which records a chunk has to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    All,
    /// It may leave out a record that is alone with its key and is no retraction.
    Contested,
}

pub(super) struct Chunk {
    pub pieces: Vec<Arc<Piece>>,
    pub records: Vec<Record>,
    /// Where each key's records end.
    ends: Vec<u32>,
}

impl Chunk {
    /// Orders these rows, which hold every record of their keys.
    pub(super) fn new(parts: Vec<(Arc<Piece>, Range<usize>)>, wanted: Wanted) -> Self {
        let (pieces, rows): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let (records, ends) = if pieces.iter().all(|piece| piece.keys.whole.is_none()) {
            order(&pieces, &rows, wanted, |record| u128::from(record.prefix[0]) << 64 | u128::from(record.prefix[1]))
        } else {
            order(&pieces, &rows, wanted, |record| pieces[record.piece as usize].keys.get(record.row as usize))
        };
        Self { pieces, records, ends }
    }

    pub(super) fn key_count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &[Record]> {
        self.groups_in(0..self.ends.len())
    }

    pub(super) fn groups_in(&self, keys: Range<usize>) -> impl Iterator<Item = &[Record]> {
        let first = keys.start.checked_sub(1).map_or(0, |previous| self.ends[previous] as usize);
        self.ends[keys]
            .iter()
            .scan(first, |start, end| Some(&self.records[std::mem::replace(start, *end as usize)..*end as usize]))
    }

    pub(super) fn kind(&self, record: &Record) -> i8 {
        self.pieces[record.piece as usize].kinds[record.row as usize]
    }

    pub(super) fn sequence_number(&self, record: &Record) -> i64 {
        self.pieces[record.piece as usize].sequence_numbers[record.row as usize]
    }

    /// The record's file, and its position there.
    pub(super) fn origin(&self, record: &Record) -> (usize, u32) {
        let piece = &self.pieces[record.piece as usize];
        (piece.file, piece.positions[record.row as usize])
    }

    /// The record that a deduplicate or first-row table keeps. It can be a retraction.
    pub(super) fn winner<'a>(&self, group: &'a [Record], rules: &MergeRules) -> Result<Option<&'a Record>> {
        let counts = |record: &&Record| !(rules.ignore_delete && is_retraction(self.kind(record)));
        match group {
            [only] => Ok(Some(only)),
            _ if rules.engine != MergeEngine::FirstRow => Ok(group.iter().rfind(counts)),
            _ if group.iter().filter(counts).any(|record| is_retraction(self.kind(record))) => {
                bail!(Invalid, "a first-row table holds a delete record; set option 'ignore-delete' = 'true'")
            }
            _ => Ok(group.iter().find(counts)),
        }
    }
}

/// Returns the records, and where each key's end.
fn order<K: Ord>(
    pieces: &[Arc<Piece>],
    rows: &[Range<usize>],
    wanted: Wanted,
    key: impl Fn(&Record) -> K,
) -> (Vec<Record>, Vec<u32>) {
    let records_of = |piece: usize| {
        let record = move |(prefix, row): (&u128, usize)| Record {
            prefix: [(prefix >> 64) as u64, *prefix as u64],
            piece: piece as u32,
            row: row as u32,
        };
        pieces[piece].keys.prefixes[rows[piece].clone()].iter().zip(rows[piece].clone()).map(record)
    };
    // The oldest run usually has most of the rows. It is walked through once instead of being sorted.
    let largest = (0..pieces.len()).filter(|piece| pieces[*piece].is_plain).max_by_key(|piece| rows[*piece].len());
    let mut others = Vec::new();
    (0..pieces.len()).filter(|piece| Some(*piece) != largest).for_each(|piece| others.extend(records_of(piece)));
    // The standard stable sort finds sorted runs and merges them, so this is a k-way merge.
    others.sort_by_key(&key);

    let mut walked = largest.map(records_of);
    let mut next = || walked.as_mut()?.next();
    let most = if wanted == Wanted::All { rows.iter().map(Range::len).sum() } else { 2 * others.len() };
    let (mut records, mut ends, mut waiting) = (Vec::with_capacity(most), Vec::with_capacity(most), next());
    for group in others.chunk_by(|left, right| key(left) == key(right)) {
        let group_key = key(&group[0]);
        while let Some(alone) = waiting.filter(|record| key(record) < group_key) {
            if wanted == Wanted::All {
                records.push(alone);
                ends.push(records.len() as u32);
            }
            waiting = next();
        }
        let start = records.len();
        if let Some(rival) = waiting.filter(|record| key(record) == group_key) {
            records.push(rival);
            waiting = next();
        }
        group.iter().for_each(|record| records.push(*record));
        records[start..].sort_by_key(|record| {
            let (piece, row) = (&pieces[record.piece as usize], record.row as usize);
            let user_sequence = piece.user_sequence.as_ref().map(|rows| rows.row(row));
            (user_sequence, piece.sequence_numbers[row], !is_retraction(piece.kinds[row]), record.piece)
        });
        ends.push(records.len() as u32);
    }
    while let Some(alone) = waiting.filter(|_| wanted == Wanted::All) {
        records.push(alone);
        ends.push(records.len() as u32);
        waiting = next();
    }
    (records, ends)
}
