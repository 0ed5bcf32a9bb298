use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;

/// A server that gives one reply to its first request, if there is a reply, and then stays silent.
async fn seed(reply: &'static str) -> Endpoint {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        _ = socket.read(&mut [0; 64]).await;
        _ = socket.write_all(reply.as_bytes()).await;
        std::future::pending::<()>().await;
    });
    Endpoint { host: "127.0.0.1".into(), port }
}

async fn dial(seeds: &[Endpoint], connect_timeout: Duration) -> Result<Endpoint, DialError> {
    let dialer = Dialer::new(&config::Upstream { connect_timeout, ..Default::default() }, Arc::default()).unwrap();
    Ok(dialer.link(&Target::new(seeds.to_vec(), None)).await?.1.endpoint)
}

#[tokio::test]
async fn a_silent_full_or_broken_seed_does_not_hold_up_the_next() {
    let full = "-ERR max number of clients reached\r\n";
    let seeds = [seed("").await, seed(full).await, seed("HTTP/1.1 400\r\n").await, seed("%0\r\n").await];
    let dialed = tokio::time::timeout(Duration::from_secs(60), dial(&seeds, Duration::from_secs(3600))).await;
    assert_eq!(dialed.unwrap().as_ref(), Ok(&seeds[3]));
}

#[tokio::test]
async fn a_refusal_is_reported_before_other_failures() {
    let seeds = [seed("?\r\n").await, seed("-NOAUTH no\r\n").await, seed("?\r\n").await];
    assert_eq!(dial(&seeds, Duration::from_secs(60)).await, Err(DialError::Refused("-NOAUTH no\r\n".into())));
}
