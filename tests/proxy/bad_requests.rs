//! Odd and malformed requests get what Redis would answer, and harm no other client.

use crate::rig::Twins;
use crate::support::Request;

/// Sends each request on a new connection, which both servers must close after the same words.
fn compare_until_close(twins: &Twins, requests: &[&[u8]]) {
    for request in requests {
        let mut pair = twins.pair(2);
        pair.context = request[..request.len().min(40)].escape_ascii().to_string();
        pair.write(request);
        pair.expect_close();
    }
}

#[test]
fn a_malformed_request_gets_the_error_of_redis_and_ends_only_its_connection() {
    let twins = Twins::start();
    twins.run("SET k v");
    let mut bystander = twins.proxy.client();
    twins.proxy.warm(&mut bystander, "GET k");
    let endless = |start: &str| [start.as_bytes(), &[b'1'; 65 * 1024]].concat();
    compare_until_close(
        &twins,
        &[
            b"*x\r\n",
            b"*01\r\n$4\r\nPING\r\n",
            b"*+1\r\n$4\r\nPING\r\n",
            b"*99999999999\r\n",
            b"*1\r\n$-1\r\n",
            b"*1\r\n$04\r\nPING\r\n",
            b"*1\r\n$536870913\r\n",
            b"*1\r\n:1\r\n",
            &b"*1\r\n".repeat(1000),
            b"ECHO \"a\r\n",
            b"ECHO 'a\r\n",
            b"POST / HTTP/1.1\r\nSET k posted\r\n",
            b"host: localhost\r\nSET k posted\r\n",
            &endless(""),
            &endless("*"),
        ],
    );
    // Redis 8 goes on waiting for the end of this line.
    let mut client = twins.proxy.client();
    let _ = client.write(&endless("*1\r\n$"));
    assert_eq!(client.read_to_close(), "-ERR Protocol error: too big bulk count string\r\n");
    assert_eq!(twins.proxy.hit(&mut bystander, "GET k").expect("the link and its entries survive"), "v");
}

#[test]
fn commands_before_a_malformed_request_are_answered_and_those_after_it_never_run() {
    let twins = Twins::start();
    compare_until_close(&twins, &[b"INCR n\r\nGET n\r\n*x\r\nINCR n\r\n", b"MULTI\r\nINCR n\r\n*x\r\nEXEC\r\n"]);
    assert_eq!(twins.upstream.call("GET n"), "1");
}

#[test]
fn requests_before_auth_are_held_to_the_small_limits_of_redis() {
    let twins = Twins::prepared("CONFIG SET requirepass pw");
    // The proxy has to have learned that Redis wants a password.
    twins.pair(2).step("GET k");
    compare_until_close(&twins, &[b"*11\r\n", b"*1\r\n$16385\r\n"]);
    twins.pair(2).step("AUTH pw; MGET 1 2 3 4 5 6 7 8 9 10 11");
}

#[test]
fn inline_commands_are_split_as_redis_splits_them() {
    let twins = Twins::start();
    let mut pair = twins.pair(2);
    pair.write(b"PING\n  ECHO \t \"a b\\x41\\n\" \r\nSET 'it\\'s' \"\"\r\nGET \"it's\"\nget 'it\\'s'\nGET it\"'s\"\n");
    pair.expect(6);
}

#[test]
fn empty_requests_get_no_reply() {
    let twins = Twins::start();
    let mut pair = twins.pair(2);
    pair.write(b"\r\n*0\r\nINCR n\r\n*-1\r\n \n\nINCR n\r\n");
    pair.expect(2);
    pair.step("INCR n");
}

#[test]
fn a_request_may_arrive_one_byte_at_a_time() {
    let twins = Twins::start();
    let mut pair = twins.pair(2);
    for byte in ["SET k value", "MULTI", "GET k", "EXEC", "GET k"].map(|command| command.encode()).concat() {
        pair.write(&[byte]);
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    pair.expect(5);
}

#[test]
fn a_request_cut_short_never_runs_and_holds_nobody_up() {
    let twins = Twins::start();
    let mut client = twins.proxy.client();
    client.write(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000\r\nhalf").unwrap();
    twins.pair(2).step("SET other v; GET other");
    client.close_output();
    assert_eq!(client.read_to_close(), "");
    twins.pair(2).step("GET k");
}
