//! The request parser, inline requests included, gives one verdict however its input is cut.
//! Whatever it lets through is canonical, since anything else could end a shared link, and has its keys inside it.
#![no_main]

use nearcache::command::Command;
use nearcache::resp::{self, BadRequest, Limits, OwnedRequest, Parsed, Parser};

/// Each request and the offset of its end, then the error that ended the connection, if any.
fn parse_all(input: &[u8], step: usize, limits: Limits) -> (Vec<(OwnedRequest, usize)>, Option<BadRequest>) {
    let (mut parser, mut requests, mut at, mut end) = (Parser::default(), Vec::new(), 0, 0);
    loop {
        match parser.parse(&input[at..end], limits) {
            Err(bad) => return (requests, Some(bad)),
            Ok(Parsed::Incomplete) if end == input.len() => return (requests, None),
            Ok(Parsed::Incomplete) => end = input.len().min(end + step),
            Ok(Parsed::Blank(length)) => at += length,
            Ok(Parsed::Request(length)) => {
                requests.push((parser.take(input[at..at + length].to_vec().into()), at + length));
                at += length;
            }
            Ok(Parsed::Rewritten(length, request)) => {
                at += length;
                requests.push((*request, at));
            }
        }
    }
}

/// An inline request that spells every byte as an escape.
fn quoted(request: &OwnedRequest) -> String {
    let escaped = |arg: &[u8]| arg.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    request.view().args().map(|arg| format!("\"{}\" ", escaped(arg))).chain(["\r\n".into()]).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let limits = if input.len().is_multiple_of(4) { Limits::Unauthenticated } else { Limits::Authenticated };
    let whole = parse_all(input, input.len(), limits);
    for step in [1, 7] {
        assert_eq!(parse_all(input, step, limits), whole);
    }
    if let Some(bad) = whole.1 {
        assert_eq!(bad.reply().iter().filter(|byte| b"\r\n".contains(byte)).count(), 2, "an error is one line");
    }
    for (request, _) in whole.0 {
        let (view, line) = (request.view(), quoted(&request));
        assert_eq!(view.raw(), resp::command(&view.args().collect::<Vec<_>>()));
        assert!(Command::new(view).key_positions().all(|position| (1..view.count()).contains(&position)));
        assert_eq!(parse_all(line.as_bytes(), line.len(), limits), (vec![(request, line.len())], None));
    }
});
