use fastrand::Rng;
use redis_protocol::resp3::decode::complete::decode;

use super::*;

fn blob(rng: &mut Rng) -> Vec<u8> {
    let length = [0, 1, 9, 10, 120, 1100][rng.usize(..6)];
    (0..length).map(|_| b"ab\r\n$*0"[rng.usize(..7)]).collect()
}

fn reply(rng: &mut Rng, depth: u32, out: &mut Vec<u8>) {
    match rng.u32(..if depth == 0 { 8 } else { 11 }) {
        0 => out.extend(b"+OK\r\n"),
        1 => out.extend(b"-ERR some words\r\n"),
        2 => _ = out.header(b':', rng.i64(..) >> rng.u32(..64)),
        3 => out.extend(b"_\r\n"),
        4 => out.extend(b",1.5\r\n"),
        5 => out.extend(b"#t\r\n"),
        6 => out.extend(b"=7\r\ntxt:a\r\n\r\n"),
        7 => _ = out.bulk(&blob(rng)),
        kind => {
            let (marker, count) = (b"*~%"[kind as usize - 8], rng.u32(..4));
            out.header(marker, count);
            for index in 0..count {
                // Set members and map keys are distinct scalars, as the second decoder needs.
                if marker != b'*' {
                    out.header(b':', index);
                }
                if marker != b'~' {
                    reply(rng, depth - 1, out);
                }
            }
        }
    }
}

#[test]
fn a_reply_split_at_any_byte_ends_where_a_second_decoder_says() {
    for seed in 0..400 {
        let (mut rng, mut input) = (Rng::with_seed(seed), Vec::new());
        reply(&mut rng, 4, &mut input);
        reply(&mut rng, 1, &mut input);
        let length = decode(&input).unwrap().unwrap().1;
        let mut bytewise = Scanner::default();
        for cut in 0..length {
            let mut scanner = Scanner::default();
            assert_eq!(scanner.scan(&input[..cut]), Ok(None), "seed {seed}, cut {cut}");
            assert_eq!(scanner.scan(&input).unwrap().unwrap().length, length, "seed {seed}, cut {cut}");
            assert_eq!(bytewise.scan(&input[..cut]), Ok(None), "seed {seed}, cut {cut}");
        }
        assert_eq!(bytewise.scan(&input[..length]).unwrap().unwrap().length, length, "seed {seed}");
    }
}

#[test]
fn a_request_split_at_any_byte_has_the_same_arguments() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let args: Vec<_> = (0..rng.usize(1..13)).map(|_| blob(&mut rng)).collect();
        let input = command(&args.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let mut bytewise = Parser::default();
        for cut in 0..input.len() {
            let mut parser = Parser::default();
            for parser in [&mut parser, &mut bytewise] {
                assert_eq!(parser.parse(&input[..cut], Limits::Authenticated), Ok(Parsed::Incomplete));
            }
            assert_eq!(parser.parse(&input, Limits::Authenticated), Ok(Parsed::Request(input.len())));
            assert!(parser.request(&input).args().eq(&args), "seed {seed}, cut {cut}");
        }
        assert_eq!(bytewise.parse(&input, Limits::Authenticated), Ok(Parsed::Request(input.len())));
    }
}

#[test]
fn a_million_levels_of_nesting_need_no_stack() {
    let input = [b"~1\r\n".repeat(1_000_000), b"_\r\n".to_vec()].concat();
    assert_eq!(Scanner::default().scan(&input), Ok(Some(Frame { length: input.len(), resp3: true })));
    assert!(Protocol::Resp2.render(&input, Shape::Plain).ends_with(b"*1\r\n$-1\r\n"));
}

#[test]
fn inline_and_oddly_ended_requests_become_canonical() {
    let cases: [(&[u8], &[&[u8]]); 4] = [
        (b"  SET a\t\"b \\x41\\n\\xZ\" \r\n", &[b"SET", b"a", b"b A\nxZ"]),
        (b"ECHO 'it\\'s' x\"\"\n", &[b"ECHO", b"it's", b"x"]),
        (b"*1\r\n$1\r\naXX", &[b"a"]),
        (b"*1\rX$1\r\na\r\n", &[b"a"]),
    ];
    for (input, args) in cases {
        let expected = Parsed::Rewritten(input.len(), Box::new(OwnedRequest::of(args)));
        assert_eq!(Parser::default().parse(input, Limits::Authenticated), Ok(expected));
    }
}

#[test]
fn attributes_are_dropped_for_resp2() {
    assert_eq!(Protocol::Resp2.render(b"*1\r\n|1\r\n+a\r\n*1\r\n:1\r\n#f\r\n", Shape::Plain), b"*1\r\n:0\r\n");
}

#[test]
fn an_array_that_only_starts_with_a_pair_is_not_flattened() {
    let reply = b"*2\r\n*2\r\n:1\r\n:2\r\n:3\r\n";
    assert_eq!(Protocol::Resp2.render(reply, Shape::Pairs), reply);
}
