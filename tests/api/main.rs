//! What SQL files cannot show, with a module for each topic. One binary, because each links DataFusion again.

mod folders;
mod recorder;
mod support;

mod cache;
mod damage;
mod freshness;
mod hints;
mod parallelism;
mod providers;
mod pruning;
mod shell;
mod spatial;
mod stores;
mod unsupported;
