//! A master named by sentinels is followed through failovers.

use crate::support::{Launch, NO_TIMERS, Port, Proxy, Redis, assert_error, await_reply, eventually};

struct Group {
    master: Redis,
    replica: Redis,
    sentinel: Redis,
}

impl Group {
    fn start() -> Self {
        let master = Redis::start();
        let replica = Redis::replica_of(&master);
        master.run("SET k old; WAIT 1 0");
        Self { sentinel: Redis::sentinel(&master.port, ""), master, replica }
    }

    fn url(&self) -> String {
        format!("redis+sentinel://{}/main", self.sentinel.port)
    }

    /// Returns once the sentinel names the replica. The old master calls itself master for ten seconds more.
    fn fail_over(&self) {
        await_reply(&mut self.sentinel.client(), "SENTINEL FAILOVER main", "OK");
        let address = format!("[127.0.0.1 {}]", self.replica.port.number());
        await_reply(&mut self.sentinel.client(), "SENTINEL GET-MASTER-ADDR-BY-NAME main", &address);
    }

    /// Makes the sentinel name the replica without publishing a switch. The old master is never told.
    fn switch_silently(&self) {
        self.replica.run("REPLICAOF NO ONE");
        let monitor = format!("SENTINEL MONITOR main 127.0.0.1 {} 1", self.replica.port.number());
        self.sentinel.run(&format!("SENTINEL REMOVE main; {monitor}"));
    }

    #[track_caller]
    fn assert_follows(&self, proxy: &Proxy) {
        // A sentinel closes the connections of the replica that it promotes.
        let mut direct = self.replica.client();
        direct.run("SET k new");
        proxy.await_reply("GET k", "new");
        assert_eq!(proxy.client().pipeline(["RPUSH q a b", "BLPOP q 0"]), ["2", "[q a]"]);
        assert_eq!(direct.call("LLEN q"), "1");
        proxy.warm(&mut proxy.client(), "GET k");
        direct.run("SET k newer");
        proxy.await_reply("GET k", "newer");
    }
}

#[test]
fn a_failover_is_followed_while_the_deposed_master_still_calls_itself_master() {
    let group = Group::start();
    let proxy = Launch::new(NO_TIMERS).start(&group.url());
    let mut client = proxy.client();
    assert_eq!(proxy.warm(&mut client, "GET k"), "old");
    client.run("BLPOP q 0.002");
    // The sentinel can't demote the old master, nor close its clients.
    group.master.run("ACL SETUSER default -slaveof -replicaof -client|kill");
    group.fail_over();
    group.assert_follows(&proxy);
    assert_eq!(group.master.info("role"), "master");
    assert_eq!(client.call("GET k"), "newer");
}

#[test]
fn a_switch_that_was_never_published_is_found_by_polling() {
    let group = Group::start();
    let proxy = Launch::new(NO_TIMERS).start(&group.url());
    proxy.warm(&mut proxy.client(), "GET k");
    group.switch_silently();
    group.assert_follows(&proxy);
}

#[test]
fn the_sidecar_subscribes_to_the_sentinel_again_after_losing_it() {
    let group = Group::start();
    let _proxy = Launch::new("").start(&group.url());
    for _ in 0..2 {
        eventually("the sidecar has subscribed", || group.sentinel.call("CLIENT KILL TYPE pubsub") != "0");
    }
}

#[test]
fn clients_pinned_to_a_deposed_master_are_closed() {
    let group = Group::start();
    let proxy = Launch::new("").start(&group.url());
    let mut clients = [(); 3].map(|()| proxy.client());
    clients[0].run("SUBSCRIBE c");
    clients[1].run("WATCH k");
    clients[2].send("BLPOP q 0");
    group.master.await_blocked(1);
    group.switch_silently();
    for mut client in clients {
        assert_eq!(client.read_to_close(), "");
    }
}

#[test]
fn dead_and_ignorant_sentinels_are_passed_over() {
    let (group, dead) = (Group::start(), Port::reserve());
    let [ignorant, dying] = [(); 2].map(|()| Redis::sentinel(&group.master.port, ""));
    ignorant.run("SENTINEL REMOVE main");
    let url = format!("redis+sentinel://{dead},{},{},{}/main", ignorant.port, dying.port, group.sentinel.port);
    let proxy = Launch::new(NO_TIMERS).start(&url);
    assert_eq!(proxy.warm(&mut proxy.client(), "GET k"), "old");
    let _port = dying.stop();
    group.fail_over();
    group.assert_follows(&proxy);
}

#[test]
fn the_master_is_still_used_when_every_sentinel_is_gone() {
    let group = Group::start();
    let proxy = Launch::new("").start(&group.url());
    let mut client = proxy.client();
    client.run("GET k");
    let _port = group.sentinel.stop();
    group.master.run("CLIENT KILL TYPE normal; SET k new");
    await_reply(&mut client, "GET k", "new");
}

#[test]
fn sentinels_and_data_nodes_each_get_their_own_credentials() {
    let group = Group::start();
    group.sentinel.run("ACL SETUSER watcher on >sentinel-secret &* +@all; ACL SETUSER default resetpass >other");
    group.master.run("ACL SETUSER app on >data-secret ~* +@all; SELECT 2; SET k two");
    let url = format!("redis+sentinel://app:data-secret@{}/main/2", group.sentinel.port);
    let config = "[upstream]\nsentinel_username = 'watcher'\nsentinel_password_file = 'password'";

    let proxy = Launch::new(config).file("password", "sentinel-secret").start(&url);
    assert_eq!(proxy.client().pipeline(["ACL WHOAMI", "GET k"]), ["app", "two"]);

    let proxy = Launch::new(config).file("password", "wrong-secret").spawn(&url);
    assert_error(proxy.client().call("GET k"), "ERR nearcache");
    proxy.process.await_log("WRONGPASS");
    assert!(!proxy.process.log().contains("-secret"));
}

#[test]
fn a_name_that_no_sentinel_knows_gets_an_error_that_says_so() {
    let group = Group::start();
    let proxy = Launch::new("").spawn(&format!("redis+sentinel://{}/nosuch", group.sentinel.port));
    let reply = proxy.client().call("GET k");
    assert!(reply.is_error("ERR nearcache") && reply.text().contains("nosuch"), "{reply:?}");
}
