use super::*;
use crate::resp::command;

fn at(port: u16) -> Endpoint {
    Endpoint { host: "10.0.0.1".into(), port }
}

fn says(epoch: u64, master: u16) -> Answer {
    Answer { shard: Shard { master: at(master), replicas: Vec::new(), slots: Vec::new() }, epoch, in_touch: true }
}

/// The port of the master that is reported, if any.
fn hear(tally: &mut Tally, second: u64, sentinel: usize, answer: Answer) -> Option<u16> {
    tally.update(sentinel, Ok(answer), Time(second * 1_000_000_000)).map(|news| news.unwrap().master.port)
}

fn lose(tally: &mut Tally, sentinel: usize, cause: &str) -> Option<Result<Shard, String>> {
    tally.update(sentinel, Err(cause.into()), Time::ZERO)
}

fn record(fields: &str) -> Vec<u8> {
    command(&fields.split([' ', '=']).map(str::as_bytes).collect::<Vec<_>>())
}

fn list(records: &[String]) -> Vec<u8> {
    [format!("*{}\r\n", records.len()).into_bytes(), records.iter().flat_map(|fields| record(fields)).collect()]
        .concat()
}

#[test]
fn the_first_sentinel_to_name_a_new_master_is_followed_and_the_rest_change_nothing() {
    let tally = &mut Tally::new(3);
    assert_eq!(hear(tally, 0, 2, says(0, 1)), Some(1));
    assert_eq!(hear(tally, 0, 0, says(0, 1)), None);
    assert_eq!(hear(tally, 1, 1, says(1, 2)), Some(2));
    for second in 1..60 {
        assert_eq!([0, 2].map(|lagging| hear(tally, second, lagging, says(0, 1))), [None, None]);
    }
}

#[test]
fn a_lagging_sentinel_is_not_believed_even_when_the_others_are_gone() {
    for (sentinels, in_touch) in [(3, true), (2, true), (1, false)] {
        let tally = &mut Tally::new(sentinels);
        assert_eq!(hear(tally, 0, sentinels - 1, says(1, 2)), Some(2));
        (1..sentinels).for_each(|sentinel| _ = lose(tally, sentinel, "gone"));
        for second in 0..60 {
            assert_eq!(hear(tally, second, 0, Answer { in_touch, ..says(0, 1) }), None);
        }
    }
}

#[test]
fn sentinels_that_were_set_up_anew_are_followed_once_they_had_time_to_catch_up() {
    let tally = &mut Tally::new(3);
    hear(tally, 0, 0, says(7, 2));
    assert_eq!([0, 1].map(|sentinel| hear(tally, 10, sentinel, says(0, 1))), [None, None]);
    assert_eq!(hear(tally, 14, 0, says(0, 1)), None);
    assert_eq!(hear(tally, 15, 0, says(0, 1)), Some(1));
    assert_eq!(hear(tally, 16, 1, says(1, 3)), Some(3));
}

#[test]
fn sentinels_that_are_pointed_at_another_master_by_hand_are_followed_once_none_names_the_old_one() {
    let tally = &mut Tally::new(3);
    (0..3).for_each(|sentinel| _ = hear(tally, 0, sentinel, says(0, 1)));
    assert_eq!([0, 1, 2].map(|sentinel| hear(tally, 1, sentinel, says(0, 2))), [None, None, Some(2)]);
}

#[test]
fn the_only_sentinel_in_reach_can_be_repointed_and_one_that_missed_it_cannot_undo_that() {
    let tally = &mut Tally::new(4);
    assert_eq!([0, 1].map(|sentinel| hear(tally, 0, sentinel, says(0, 1))), [Some(1), None]);
    lose(tally, 1, "gone");
    lose(tally, 0, "no such master");
    assert_eq!(hear(tally, 1, 0, says(0, 2)), Some(2));
    lose(tally, 0, "gone");
    assert_eq!([2, 60].map(|second| hear(tally, second, 1, says(0, 1))), [None, None]);
}

#[test]
fn an_error_is_reported_once_and_only_when_every_sentinel_has_failed() {
    let tally = &mut Tally::new(3);
    assert_eq!([0, 1].map(|sentinel| lose(tally, sentinel, "silent")), [None, None]);
    assert_eq!(hear(tally, 0, 2, says(0, 1)), Some(1));
    assert_eq!(lose(tally, 2, "refused"), Some(Err("no sentinel names a master: refused; silent".into())));
    assert_eq!(lose(tally, 2, "refused"), None);
    assert_eq!(hear(tally, 0, 2, says(0, 1)), Some(1));
}

#[test]
fn sentinels_that_differ_on_a_replica_do_not_take_turns() {
    let (tally, mut with_replica) = (&mut Tally::new(2), says(0, 1));
    with_replica.shard.replicas.push(at(2));
    assert_eq!(hear(tally, 0, 0, with_replica.clone()), Some(1));
    assert_eq!([hear(tally, 0, 1, says(0, 1)), hear(tally, 1, 0, with_replica)], [None, None]);
}

#[test]
fn in_mid_failover_the_answer_is_the_promoted_master_and_the_replicas_that_follow_it() {
    let master = record("ip=10.0.0.1 port=1 config-epoch=4 num-other-sentinels=2 quorum=2");
    let healthy =
        "ip=10.0.0.1 port=3 flags=slave role-reported=slave master-link-status=ok master-host=10.0.0.1 master-port=2";
    let faults =
        [("port=2", "port=1"), ("host=10.0.0.1", "host=10.0.0.2"), ("=ok", "=err"), ("s=slave", "s=s_down,slave")];
    let mut replicas = Vec::from(faults.map(|(from, to)| healthy.replace(from, to).replace("port=3", "port=4")));
    replicas.push(healthy.into());
    let read = |silences: [u32; 2]| {
        let others = list(&silences.map(|milliseconds| format!("last-ok-ping-reply={milliseconds}")));
        Answer::read(&master, &record("10.0.0.1 2"), &list(&replicas), &others).unwrap()
    };
    let mut expected = says(4, 2);
    expected.shard.replicas.push(at(3));
    assert_eq!(read([9000, 700]), expected);
    assert!(!read([9000, 9000]).in_touch);
}

#[tokio::test]
async fn a_silent_sentinel_is_an_error_that_names_it() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let url = format!("redis+sentinel://{address}/main").parse().unwrap();
    let config = config::Upstream { url, connect_timeout: Duration::from_millis(50), ..Default::default() };
    let dialer = Dialer::new(&config, Default::default()).unwrap();
    let (sender, mut reports) = mpsc::unbounded_channel();
    tokio::spawn(async move { watch(&dialer, &config, |news| _ = sender.send(news)).await });
    let error = reports.recv().await.unwrap().unwrap_err().to_string();
    assert!(error.contains(&address.to_string()) && error.contains("no answer within"), "{error}");
}
