//! What SQL files cannot show, with a module for each topic. One binary, because each links DataFusion again.

mod avro;
mod folders;
mod published;
mod recorder;
mod support;

mod cache;
mod cancellation;
mod cleanup;
mod concurrency;
mod damage;
mod docs;
mod failures;
mod faults;
mod flips;
mod freshness;
mod hints;
mod iceberg_files;
mod iceberg_folder;
mod ingest;
mod model;
mod names;
mod parallelism;
mod providers;
mod pruning;
mod publish_command;
mod releases;
mod serve;
mod shell;
mod spatial;
mod stores;
mod sync;
mod unsupported;
mod verify;
mod writes;
