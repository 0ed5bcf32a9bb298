//! The reply scanner gives one verdict however its input is cut, and a frame can be taken apart without loss.
#![no_main]

use nearcache::resp::{self, Scanner};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = Scanner::default().scan(input);
    for step in [1, 7] {
        let mut scanner = Scanner::default();
        let cuts = (0..input.len()).step_by(step).chain([input.len()]);
        let verdict = cuts.map(|cut| scanner.scan(&input[..cut])).find(|verdict| *verdict != Ok(None));
        assert_eq!(verdict.unwrap_or(Ok(None)), whole);
    }
    let Ok(Some(found)) = whole else { return };
    let frame = &input[..found.length];
    assert!(resp::head(frame).iter().chain(resp::elements(frame).flatten()).eq(frame));
    assert!(resp::text(frame).len() < frame.len());
    assert!(resp::field(frame, "1").is_none_or(|value| resp::elements(frame).any(|element| element == value)));
});
