#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| datafusion_paimon::fuzzing::wkb(data));
