//! Commands that act on a connection act on the client that sent them, though clients share a link.

use crate::rig::{Rig, Twins};
use crate::support::{Launch, NO_TIMERS, Redis, Reply, eventually};

#[test]
fn a_client_librarys_handshake_in_one_write_gets_the_answers_of_redis() {
    let twins = Twins::prepared("CONFIG SET requirepass pw");
    let mut pair = twins.pair(2);
    pair.pipeline("HELLO 3 AUTH default pw SETNAME a; CLIENT SETINFO LIB-NAME x; CLIENT GETNAME; GET none");
    pair.step("HELLO 4; GET none");
    twins.pair(2).pipeline("AUTH pw; SELECT 2; CLIENT SETNAME b; CLIENT SETINFO LIB-VER 1.0; PING; GET none");
}

#[test]
fn probing_for_what_redis_lacks_does_not_cost_each_client_a_connection() {
    let twins = Twins::start();
    let probe = |_| {
        let mut pair = twins.pair(3);
        pair.step("CLIENT SETNAME app; CLIENT MAINT_NOTIFICATIONS ON; CLIENT NOVELTY ON; NOVEL.TY; GET k");
        pair
    };
    let _clients: Vec<_> = (0..10).map(probe).collect();
    assert_eq!(twins.upstream.info("connected_clients"), "3", "the link, one in the pool, and the test's own");
}

#[test]
fn hello_switches_the_protocol_between_two_commands_of_a_pipeline() {
    let twins = Twins::prepared("HSET h f 1");
    let mut pair = twins.pair(2);
    twins.proxy.warm(&mut pair.proxied, "HGETALL h");
    pair.pipeline("HELLO; HGETALL h; GET none; HELLO 3; HGETALL h; GET none; HELLO; HELLO 2; HGETALL h; GET none");
}

#[test]
fn a_refused_hello_changes_nothing() {
    let twins = Twins::start();
    let mut pair = twins.pair(2);
    for hello in ["HELLO 4", "HELLO 1", "HELLO x", "HELLO 3 NOSUCH", "HELLO 3 AUTH a", "HELLO 3 AUTH nobody pw"] {
        pair.step(&format!("{hello}; GET none; CLIENT GETNAME"));
    }
}

#[test]
fn select_moves_only_its_own_client() {
    let twins = Twins::prepared("SET k zero; SELECT 1; SET k one; SELECT 0");
    let (mut mover, mut stayer) = (twins.pair(2), twins.pair(2));
    twins.proxy.warm(&mut mover.proxied, "GET k");
    mover.pipeline("GET k; SELECT 1; GET k; SET j 1; SELECT 2; GET k; SELECT 1; SELECT 99; SELECT -1; GET k");
    stayer.step("GET k; GET j");
    mover.step("WATCH k; GET k; UNWATCH; BLPOP k 0.002");
}

#[test]
fn a_select_inside_a_transaction_outlasts_it_for_that_client_alone() {
    let twins = Twins::prepared("SET k zero; SELECT 3; SET k three; SELECT 0");
    let (mut mover, mut stayer) = (twins.pair(2), twins.pair(2));
    twins.proxy.warm(&mut mover.proxied, "GET k");
    mover.step("MULTI; SELECT 3; DISCARD; GET k; MULTI; SELECT 99; EXEC; GET k");
    mover.pipeline("MULTI; SELECT 3; GET k; EXEC; GET k");
    stayer.step("GET k; WATCH k; GET k; MULTI; GET k; EXEC");
    mover.step("GET k; GET k; GET k");
}

#[test]
fn clients_start_in_the_database_of_the_url() {
    let redis = Redis::start();
    redis.run("SET k zero; SELECT 2; SET k two");
    let proxy = Launch::new("").start(&format!("{}/2", redis.port.url()));
    let mut client = proxy.client();
    assert_eq!(proxy.warm(&mut client, "GET k"), "two");
    assert_eq!(client.pipeline(["SELECT 0", "GET k"]), ["OK", "zero"]);
}

#[test]
fn reset_undoes_every_kind_of_state() {
    let twins = Twins::prepared("SET k zero; ACL SETUSER ann on >pw ~* &* +@all");
    for state in ["HELLO 3", "SELECT 1", "CLIENT SETNAME a", "AUTH ann pw", "MULTI; SET k x", "WATCH j", "SUBSCRIBE c"]
    {
        let mut pair = twins.pair(2);
        pair.context = state.into();
        pair.step(&format!("{state}; RESET"));
        twins.run("INCR j");
        pair.step("GET k; GET none; CLIENT GETNAME; ACL WHOAMI; MULTI; PING; EXEC");
    }
}

#[test]
fn reset_logs_a_client_out() {
    Twins::prepared("CONFIG SET requirepass pw").pair(2).step("AUTH pw; GET k; RESET; GET k; AUTH pw; GET k");
}

#[test]
fn another_clients_reset_or_hello_does_not_end_tracking() {
    let rig = Rig::start(NO_TIMERS);
    let mut reader = rig.reader_of("k");
    rig.client().run("HELLO 3; HELLO 2; RESET; CLIENT TRACKING OFF; MULTI; HELLO 2; EXEC");
    rig.proxy.warm(&mut reader, "GET k");
    rig.redis.run("SET k new");
    rig.proxy.await_reply("GET k", "new");
}

#[test]
fn each_client_has_its_own_name() {
    let twins = Twins::start();
    let (mut first, mut second) = (twins.pair(2), twins.pair(3));
    first.step("CLIENT GETNAME; CLIENT SETNAME one");
    second.step("CLIENT GETNAME; client setname two; CLIENT SETNAME; CLIENT GETNAME x");
    first.write(b"CLIENT SETNAME 'a b'\r\nCLIENT GETNAME\r\nCLIENT SETNAME ''\r\nCLIENT GETNAME\r\n");
    first.expect(4);
    second.step("WATCH k; CLIENT GETNAME; MULTI; CLIENT GETNAME; CLIENT SETNAME three; EXEC; CLIENT GETNAME");
}

#[test]
fn a_name_shows_inside_a_transaction_and_outlasts_it() {
    let twins = Twins::start();
    for queued in ["CLIENT GETNAME", "CLIENT SETNAME b", "HELLO 2; CLIENT GETNAME; NOSUCH"] {
        for ending in ["EXEC", "DISCARD"] {
            let commands = format!("CLIENT SETNAME a; MULTI; {queued}; {ending}; CLIENT GETNAME");
            twins.pair(2).step(&commands);
            twins.pair(2).pipeline(&commands);
        }
    }
}

fn info_field(info: &Reply, name: &str) -> String {
    let text = info.text();
    let value = text.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).to_owned()
}

#[test]
fn client_info_and_id_describe_the_client_and_not_the_link() {
    let rig = Rig::start("");
    let (mut client, mut other) = (rig.user("ann", "~* +@all"), rig.client());
    client.run("CLIENT SETNAME mine; SELECT 4");
    let (id, info) = (client.call("CLIENT ID"), client.call("CLIENT INFO"));
    assert_eq!(["id", "name", "db", "user"].map(|name| info_field(&info, name)), [&id.text(), "mine", "4", "ann"]);
    assert_ne!(other.call("CLIENT ID"), id);
    assert_eq!(info_field(&other.call("CLIENT INFO"), "name"), "");
}

#[test]
fn the_servers_idle_timeout_spares_a_busy_client_whose_pinned_connection_rests() {
    let rig = Rig::start("[upstream]\ntimeout = '1s'");
    rig.redis.run("SET k v; CONFIG SET timeout 3");
    let (mut busy, mut idle) = (rig.client(), rig.client());
    let id = busy.call("CLIENT ID");
    idle.run("CLIENT ID");
    eventually("the idle client is closed", || {
        assert_eq!(busy.call("GET k"), "v");
        rig.redis.run("PING");
        rig.proxy.metric("connections") < 2
    });
    assert_eq!(idle.read_to_close(), "");
    assert_eq!(busy.call("CLIENT ID").int(), id.int());
}

#[test]
fn quit_answers_what_came_before_it_and_runs_nothing_after() {
    let twins = Twins::start();
    for commands in ["INCR n; GET n; QUIT; INCR n", "MULTI; INCR n; QUIT; EXEC", "SUBSCRIBE c; QUIT"] {
        let mut pair = twins.pair(2);
        pair.send(commands);
        pair.expect_close();
    }
    twins.pair(2).step("GET n");
}

#[test]
fn a_client_that_closes_its_output_still_gets_its_replies() {
    let rig = Rig::start("");
    rig.relay.delay_ms(20);
    let mut client = rig.client();
    client.send_all(["SET k v", "GET k"]);
    client.close_output();
    assert_eq!(client.read_to_close(), "+OK\r\n$1\r\nv\r\n");
}

#[test]
fn info_describes_the_upstream() {
    let rig = Rig::start("");
    rig.redis.run("CONFIG SET maxmemory-policy allkeys-lfu");
    for protocol in [2, 3] {
        let info = rig.client().speaking(protocol).call("INFO");
        for field in ["redis_version", "role", "maxmemory_policy"] {
            assert_eq!(info.field(field), Some(rig.redis.info(field)));
        }
    }
}
