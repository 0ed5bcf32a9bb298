//! `NEARCACHE LOCK` and `UNLOCK`, in the upstream and on a majority of independent servers.

use crate::fleet::{Fleet, Upstream, config};
use crate::support::{NO_TIMERS, Proxy, Redis, Relay, assert_error, eventually, sleep_ms};

fn redlock() -> (Fleet, Vec<Redis>) {
    let nodes: Vec<_> = (0..3).map(|_| Redis::start()).collect();
    let urls: Vec<_> = nodes.iter().map(|node| node.port.url()).collect();
    (Fleet::over(Upstream::Single(Redis::start()), &config(&format!("[locks]\nnodes = {urls:?}"))), nodes)
}

fn in_every_form(test: impl Fn(&Fleet)) {
    Fleet::both("").for_each(|fleet| test(&fleet));
    test(&redlock().0);
}

#[test]
fn a_lock_has_one_holder_and_only_its_token_unlocks_it() {
    in_every_form(|fleet| {
        let [mut first, mut second] = fleet.clients();
        let token = first.call("NEARCACHE LOCK job 60000").int();
        assert_eq!(second.call("NEARCACHE LOCK job 60000"), "(nil)");
        assert_eq!(first.call("NEARCACHE LOCK job 60000 WAIT 50"), "(nil)");
        assert_eq!(second.call(format!("NEARCACHE UNLOCK job {}", token + 1)), "0");
        assert_eq!(second.call(format!("NEARCACHE UNLOCK other {token}")), "0");
        second.send("NEARCACHE LOCK job 60000 WAIT 60000");
        second.assert_silent();
        assert_eq!(fleet.clients()[0].call(format!("NEARCACHE UNLOCK job {token}")), "1");
        assert!(second.read().int() > token);
        assert_eq!(first.call(format!("NEARCACHE UNLOCK job {token}")), "0");
        assert_eq!(first.call("NEARCACHE LOCK job 60000"), "(nil)");
        assert_eq!(first.call("KEYS *"), "[]");
    });
}

#[test]
fn locks_that_a_pool_unlocks_on_another_connection_do_not_pile_up_or_count_as_lost() {
    let fleet = Fleet::single("");
    let [mut taker, mut releaser] = [(); 2].map(|()| fleet.sidecars[0].client());
    for ttl in [600_000; 1100].into_iter().chain([1500]) {
        let token = taker.call(format!("NEARCACHE LOCK job {ttl}")).int();
        assert_eq!(releaser.call(format!("NEARCACHE UNLOCK job {token}")), "1");
    }
    taker.call("NEARCACHE LOCK job 600000").int();
    sleep_ms(700);
    assert_eq!(fleet.metric("locks_total{event=\"lost\"}"), 0);
}

#[test]
fn a_lock_is_renewed_while_its_client_stays_and_released_when_it_leaves_or_resets() {
    in_every_form(|fleet| {
        let [mut first, mut second] = fleet.clients();
        first.call("NEARCACHE LOCK short 1500").int();
        first.call("NEARCACHE LOCK long 600000").int();
        assert_eq!(second.call("NEARCACHE LOCK short 1500 WAIT 2500"), "(nil)");
        drop(first);
        second.call("NEARCACHE LOCK long 600000 WAIT 60000").int();
        second.run("RESET");
        let [mut third, _] = fleet.clients();
        third.call("NEARCACHE LOCK long 600000 WAIT 60000").int();
        eventually("all three are counted", || fleet.metric("locks_total{event=\"abandoned\"}") == 3);
    });
}

#[test]
fn the_lock_of_a_paused_sidecar_expires_and_is_not_renewed_afterwards() {
    let fleet = Fleet::single("");
    let [mut first, mut second] = fleet.clients();
    let token = first.call("NEARCACHE LOCK job 600").int();
    fleet.sidecars[0].process.pause();
    let next = second.call("NEARCACHE LOCK job 60000 WAIT 60000").int();
    fleet.sidecars[0].process.resume();
    eventually("the loss is counted", || fleet.metric("locks_total{event=\"lost\"}") == 1);
    assert_eq!(first.call(format!("NEARCACHE UNLOCK job {token}")), "0");
    assert_eq!(second.call(format!("NEARCACHE UNLOCK job {next}")), "1");
    assert!(next > token);
}

#[test]
fn tokens_keep_rising_after_a_flush() {
    for fleet in Fleet::both("") {
        let ([mut client, _], mut last) = (fleet.clients(), 0);
        for _ in 0..20 {
            let token = client.call("NEARCACHE LOCK job 60000").int();
            assert!(token > std::mem::replace(&mut last, token));
            client.run("FLUSHALL");
        }
    }
}

#[test]
fn a_client_that_leaves_while_it_waits_takes_nothing() {
    let fleet = Fleet::single("");
    let [mut holder, mut waiter] = fleet.clients();
    holder.call("NEARCACHE LOCK job 60000").int();
    waiter.send("NEARCACHE LOCK job 60000 WAIT 600000");
    waiter.assert_silent();
    drop(waiter);
    eventually("its connection has ended", || fleet.sidecars[1].metric("connections") == 0);
    assert_eq!(fleet.metric("locks_total{event=\"taken\"}"), 1);
}

#[test]
fn a_majority_of_nodes_is_enough_and_carries_the_token_from_one_with_a_fast_clock() {
    let (fleet, mut nodes) = redlock();
    let [mut first, mut second] = fleet.clients();
    let token = first.call("NEARCACHE LOCK job 60000").int();
    let record = nodes[0].call("RANDOMKEY").text();
    first.run(&format!("NEARCACHE UNLOCK job {token}"));
    nodes[0].run(&format!("HSET {record} last 4000000000000000"));
    first.run("NEARCACHE LOCK job 60000; RESET");
    drop(nodes.remove(0));
    assert!(second.call("NEARCACHE LOCK job 60000 WAIT 60000").int() > 4_000_000_000_000_001);
    assert_eq!(first.call("NEARCACHE LOCK job 60000"), "(nil)");
    nodes[0].process.pause();
    assert_error(first.call("NEARCACHE LOCK other 60000"), "ERR nearcache: only 1 of the 3 locks.nodes answered");
    assert_eq!(fleet.owner("").call("DBSIZE"), "0");
}

#[test]
fn a_new_holder_reads_what_the_last_one_wrote() {
    let (redis, (_, nodes)) = (Redis::start(), redlock());
    let (relay, urls) = (Relay::start(&redis.port), Vec::from_iter(nodes.iter().map(|node| node.port.url())));
    let proxy = Proxy::start(&relay.port, &format!("{NO_TIMERS}[locks]\nnodes = {urls:?}"));
    let mut client = proxy.client();
    client.run("SET balance 1");
    proxy.warm(&mut client, "GET balance");
    relay.hold_invalidations();
    redis.run("SET balance 2");
    relay.await_held();
    client.call("NEARCACHE LOCK job 60000").int();
    client.send("GET balance");
    sleep_ms(80);
    relay.release();
    assert_eq!(client.read(), "2");
}

#[test]
fn bad_arguments_and_missing_rights_get_errors_that_name_them() {
    let fleet = Fleet::single("");
    let [mut client, _] = fleet.clients();
    assert_error(client.call("NEARCACHE LOCK job"), "ERR wrong number of arguments for 'nearcache|lock'");
    assert_error(client.call("NEARCACHE LOCK job 0"), "ERR ttl should be from 10 to");
    assert_error(client.call("NEARCACHE LOCK job 100 WAIT -1"), "ERR WAIT should be from 0 to");
    assert_error(client.call("NEARCACHE LOCK job 100 FOR 1"), "ERR syntax error");
    assert_error(client.call("NEARCACHE UNLOCK job x"), "ERR value is not an integer");
    fleet.owner("").run("ACL SETUSER narrow on >pw ~p:* +@all");
    client.run("AUTH narrow pw");
    assert_error(client.call("NEARCACHE LOCK job 100"), "NOPERM");
}
