#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| xpulse_ring::fuzzing::receive(bytes));
