//! Serves HTTP within limits, since the admin port is open to the pod's network.

use std::collections::VecDeque;

use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// One more closes the oldest rather than waits, so that idle callers cannot starve a probe.
const CONNECTIONS: usize = 64;
/// Bytes of a request's line and headers.
const HEAD: usize = 64 * 1024;

/// Each request carries its peer's `SocketAddr` as an `Extension`.
pub async fn serve(mut listener: TcpListener, routes: Router) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (stream, peer) = Listener::accept(&mut listener).await;
        open.retain(|task| !task.is_finished());
        if open.len() == CONNECTIONS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        let service = TowerToHyperService::new(routes.clone().layer(Extension(peer)));
        let connection = http1::Builder::new().max_buf_size(HEAD).serve_connection(TokioIo::new(stream), service);
        open.push_back(tokio::spawn(connection));
    }
}
