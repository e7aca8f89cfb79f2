//! Any bytes are read without a panic, and come out as nothing but printable text.

#![no_main]

use rdmalab_logs::{Reader, Standing, candidates};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut reader = Reader::new(1 << 20);
    // Two files, so that their order and a bundle's say are tried too.
    let (first, second) = bytes.split_at(bytes.iter().position(|&byte| byte == 0x1c).unwrap_or(0));
    let read = reader
        .stream("a", first)
        .and_then(|()| reader.stream("b", second));
    let Ok(diagnosis) = read.and_then(|()| reader.finish()) else {
        return;
    };
    let mut shown = diagnosis.notes.concat() + diagnosis.kernel.as_deref().unwrap_or_default();
    for failure in &diagnosis.failures {
        let all = candidates(failure, diagnosis.bundle.as_ref());
        assert!(all[0].standing != Standing::RuledOut && failure.count > 0);
        shown.extend(all.into_iter().filter_map(|candidate| candidate.why));
        shown += &format!(
            "{}{}{}{}",
            failure.symptom, failure.details, failure.first.file, failure.first.text
        );
    }
    assert!(!shown.contains(char::is_control), "{shown:?}");
});
