//! Under every shape, one frame becomes exactly one RESP2 frame. Anything else would shift a client's later replies.
#![no_main]

use nearcache::resp::{Frame, Protocol, Scanner, Shape};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(Some(found)) = Scanner::default().scan(input) else { return };
    let frame = &input[..found.length];
    for shape in [Shape::Plain, Shape::Pairs, Shape::NullArrays, Shape::Streams, Shape::Pending] {
        let converted = Protocol::Resp2.render(frame, shape);
        let expected = Frame { length: converted.len(), resp3: false };
        assert_eq!(Scanner::default().scan(&converted), Ok(Some(expected)), "{shape:?}");
        if !found.resp3 && shape != Shape::Pairs {
            assert_eq!(converted, frame, "{shape:?}");
        }
    }
});
