//! Holds the functions that the targets in `fuzz/` run. Each takes any bytes, and panics only if a parser has a bug.
#![allow(clippy::unwrap_used, missing_docs)]

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::prelude::{SessionConfig, SessionContext};
use object_store::memory::InMemory;

use crate::avro::{Codec, Container, ContainerWriter};
use crate::ingest::{Format, Ingest, IngestOptions, Input};
use crate::paimon::datum::Datum;
use crate::paimon::java_text::{JavaFormat, java_text};
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::types::{Field, Kind, Type};
use crate::paimon::{self, deletion_vector::Width};
use crate::{ErrorKind, OpenOptions, PaimonCatalog, PaimonSession, geo};

const TYPES: [&str; 12] = [
    "BOOLEAN",
    "SMALLINT",
    "DATE",
    "TIME(3)",
    "BIGINT",
    "DOUBLE",
    "DECIMAL(9, 2)",
    "DECIMAL(38, 9)",
    "TIMESTAMP(3)",
    "TIMESTAMP(9)",
    "STRING",
    "BYTES",
];

fn parse_type(text: &str) -> Type {
    serde_json::from_value(text.into()).unwrap()
}

/// The first three bytes choose the types. What decodes can be shown, and encoded again.
pub fn binary_row(data: &[u8]) {
    let Some((kinds, row)) = data.split_first_chunk::<3>() else { return };
    let fields = kinds.map(|kind| Field::new(0, "f", parse_type(TYPES[usize::from(kind) % TYPES.len()])));
    let Some(values) = paimon::binary_row::decode(&Bytes::copy_from_slice(row), &fields) else { return };
    for (value, field) in values.iter().zip(&fields) {
        for java_format in [JavaFormat::Legacy, JavaFormat::Cast] {
            java_text(value, field.kind(), java_format);
        }
        crate::iceberg::values::to_bound(value, field.kind());
        Datum::to_array(field.kind(), std::iter::once(value)).unwrap();
    }
    let again = paimon::binary_row::decode(&paimon::binary_row::serialize(&values, &fields), &fields).unwrap();
    assert!(paimon::datum::compare_rows(&values, &again).is_eq(), "{values:?} became {again:?}");
}

pub fn type_grammar(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let parsed: Type = serde_json::from_str(&text).unwrap_or_else(|_| parse_type(&text));
    let field = Field::new(0, "f", parsed.clone());
    field.to_arrow();
    if field.find(&|kind| matches!(kind, Kind::Unknown(_))).is_none() {
        assert_eq!(serde_json::from_value::<Type>(serde_json::to_value(&parsed).unwrap()).unwrap(), parsed);
    }
}

/// The bytes are tried as they are, and inside a frame with the right checksum.
pub fn deletion_vector(data: &[u8]) {
    let framed = [&(data.len() as u32).to_be_bytes(), data, &crc32fast::hash(data).to_be_bytes()].concat();
    for bitmap in [data, &framed].into_iter().filter_map(|record| paimon::deletion_vector::decode(record).ok()) {
        let mut again = Vec::new();
        paimon::deletion_vector::encode(&bitmap, Width::Bits64, &mut again);
        assert_eq!(paimon::deletion_vector::decode(&again).unwrap().len(), bitmap.len());
    }
}

pub fn wkb(data: &[u8]) {
    assert_eq!(geo::decode(data).is_ok(), geo::check_wkb(data).is_ok());
    drop(geo::to_wkt(data));
}

/// The bytes are tried as a file, and as one entry of a manifest. Skimming and decoding must end alike.
pub fn manifest(data: &[u8]) {
    let mut writer = ContainerWriter::new(ManifestEntry::schema(), Codec::Null, &[]).unwrap();
    writer.append_unchecked(data);
    let containers = [data.to_vec(), writer.finish().unwrap()].map(|bytes| Container::open(bytes.into()));
    for records in
        containers.into_iter().flatten().flat_map(|container| container.blocks).flat_map(|block| block.expand())
    {
        if let (Ok(entries), Ok(runs)) = (records.decode(ManifestEntry::decode), records.split_by("_PARTITION")) {
            assert_eq!(
                runs.iter().flat_map(|(_, run)| run.decode(ManifestEntry::decode).unwrap()).collect::<Vec<_>>(),
                entries
            );
        }
    }
}

/// The bytes are ingested into a warehouse in memory.
pub fn change_events(data: &[u8]) {
    static SESSION: LazyLock<PaimonSession> = LazyLock::new(|| {
        PaimonSession::new(SessionContext::new_with_config(
            SessionConfig::new().with_default_catalog_and_schema("lake", "default"),
        ))
    });
    let ingest = async {
        let store = OpenOptions::new().with_object_store(Arc::new(InMemory::new()));
        SESSION.context().register_catalog("lake", Arc::new(PaimonCatalog::open_with("memory://lake/", store).await?));
        let options =
            IngestOptions { table: Some("t".into()), primary_keys: vec!["id".into()], ..IngestOptions::default() };
        let input = Input::reader("events", std::io::Cursor::new(data.to_vec())).with_format(Format::DebeziumJson);
        Ingest::new(&SESSION, options).run(vec![input]).await
    };
    let outcome = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(ingest);
    assert!(!outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Engine), "{outcome:?}");
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Runs the target on seeded changes of valid inputs.
    fn mutate(target: fn(&[u8]), seeds: &[Vec<u8>], rounds: usize) {
        let mut random = StdRng::seed_from_u64(7);
        seeds.iter().for_each(|seed| target(seed));
        for _ in 0..rounds {
            let mut data = seeds.choose(&mut random).unwrap().clone();
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..data.len());
                let other = data[random.random_range(0..data.len())];
                match random.random_range(0..5) {
                    0 => data[at] ^= 1 << random.random_range(0..8),
                    1 => data[at] = *[0, 0x7f, 0x80, 0xff, b'9', b'-'].choose(&mut random).unwrap(),
                    2 => data[at] = other,
                    3 => data.insert(at, other),
                    _ => drop(data.remove(at)),
                }
            }
            assert!(std::panic::catch_unwind(|| target(&data)).is_ok(), "on {}", data.escape_ascii());
        }
    }

    fn saved_seeds(target: &str) -> Vec<Vec<u8>> {
        let files = std::fs::read_dir(format!("{}/fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut seeds: Vec<_> = files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
        seeds.sort();
        seeds
    }

    #[test]
    fn binary_rows() {
        let seed = |kinds: [u8; 3]| {
            let fields = kinds.map(|kind| Field::new(0, "f", parse_type(TYPES[usize::from(kind)])));
            let values = [Datum::Integer(1), Datum::Integer(123_000_000), Datum::Bytes("more than seven".into())];
            [&kinds[..], &paimon::binary_row::serialize(&values, &fields)].concat()
        };
        mutate(binary_row, &[[0, 7, 10], [2, 9, 11], [3, 8, 10]].map(seed), 20_000);
    }

    #[test]
    fn types() {
        mutate(type_grammar, &saved_seeds("type_grammar"), 20_000);
    }

    #[test]
    fn deletion_vectors() {
        let seed = |width| {
            let mut record = Vec::new();
            paimon::deletion_vector::encode(&(5..900).chain([70_000, 70_005]).collect(), width, &mut record);
            record[4..record.len() - 4].to_vec()
        };
        mutate(deletion_vector, &[Width::Bits32, Width::Bits64].map(seed), 20_000);
    }

    #[test]
    fn shapes() {
        let texts = [
            "POINT Z (1 2 3)",
            "GEOMETRYCOLLECTION (MULTIPOINT (1 2), POLYGON ((0 0, 1 0, 1 1, 0 0)), LINESTRING EMPTY)",
        ];
        mutate(wkb, &texts.map(|text| geo::from_wkt(text).unwrap()), 20_000);
    }

    #[test]
    fn manifests() {
        let mut writer = ContainerWriter::new(ManifestEntry::schema(), Codec::Null, &[]).unwrap();
        writer
            .append(&ManifestEntry { extra_files: vec!["a".into()], ..ManifestEntry::default() }.to_record())
            .unwrap();
        let file = writer.finish().unwrap();
        let last_bytes = file[file.len() - 16 - 36..file.len() - 16].to_vec();
        mutate(manifest, &[file, last_bytes], 3000);
    }

    #[test]
    fn events() {
        mutate(change_events, &saved_seeds("change_events"), 600);
    }
}
