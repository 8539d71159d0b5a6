//! Reads an Avro file as JSON, sharing no code with the writer under test.

use std::collections::HashMap;
use std::io::Read;

use serde_json::{Value as Json, json};

pub struct AvroFile {
    pub header: HashMap<String, String>,
    pub schema: Json,
    pub records: Vec<Json>,
}

impl AvroFile {
    /// Reads the file that a path or a `file:` URL in Iceberg metadata names.
    pub fn named_by(path: &Json) -> Self {
        let bytes = std::fs::read(local_path(path)).unwrap();
        let mut input = Input(bytes.strip_prefix(b"Obj\x01").unwrap());
        let header: HashMap<_, _> = input.blocks(|input| (input.text(), input.text())).into_iter().collect();
        let schema = serde_json::from_str(&header["avro.schema"]).unwrap();
        let sync = input.take(16);
        let mut records = Vec::new();
        while !input.0.is_empty() {
            let count = input.long();
            let block = decompress(&header["avro.codec"], input.bytes());
            let mut block = Input(&block);
            records.extend((0..count).map(|_| block.value(&schema)));
            assert_eq!((block.0.len(), input.take(16)), (0, sync));
        }
        Self { header, schema, records }
    }
}

pub fn local_path(path: &Json) -> &str {
    path.as_str().unwrap().trim_start_matches("file:")
}

fn decompress(codec: &str, block: &[u8]) -> Vec<u8> {
    match codec {
        "null" => block.to_vec(),
        "snappy" => snap::raw::Decoder::new().decompress_vec(&block[..block.len() - 4]).unwrap(),
        "zstandard" => zstd::decode_all(block).unwrap(),
        "deflate" => {
            let mut plain = Vec::new();
            flate2::read::DeflateDecoder::new(block).read_to_end(&mut plain).unwrap();
            plain
        }
        _ => panic!("Avro has no codec {codec}"),
    }
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).unwrap()
    }

    fn long(&mut self) -> i64 {
        let bytes = self.take(self.0.iter().position(|byte| *byte < 0x80).unwrap() + 1);
        let zigzag = bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f));
        (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
    }

    fn bytes(&mut self) -> &'a [u8] {
        let length = self.long();
        self.take(length as usize)
    }

    fn text(&mut self) -> String {
        String::from_utf8(self.bytes().to_vec()).unwrap()
    }

    fn blocks<T>(&mut self, item: impl Fn(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        while let count @ 1.. = self.long() {
            items.extend((0..count).map(|_| item(self)));
        }
        items
    }

    fn value(&mut self, schema: &Json) -> Json {
        if let Json::Array(branches) = schema {
            let branch = self.long();
            return self.value(&branches[branch as usize]);
        }
        match schema.as_str().or(schema["type"].as_str()).unwrap() {
            "null" => Json::Null,
            "boolean" => json!(self.take(1) == [1]),
            "int" | "long" => json!(self.long()),
            "string" => json!(self.text()),
            "bytes" => json!(self.bytes()),
            "array" => json!(self.blocks(|input| input.value(&schema["items"]))),
            "record" => {
                let fields = schema["fields"].as_array().unwrap().iter();
                fields.map(|field| (field["name"].as_str().unwrap(), self.value(&field["type"]))).collect()
            }
            other => panic!("these tests do not read the Avro type {other}"),
        }
    }
}
