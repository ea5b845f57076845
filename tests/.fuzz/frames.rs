#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drover_fuzz::mover::fuzz::decode_stream(bytes);
});
