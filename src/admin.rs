//! The admin port: metrics, health and the status page over HTTP. Nothing here changes the sidecar.

mod caller;
pub mod doctor;
mod history;
mod page;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Extension, Router};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::history::History;
use self::page::Status;
use crate::engine::Shared;

/// The page has no script and loads nothing, so a key name could do nothing even as markup.
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; \
                           form-action 'none'; frame-ancestors 'none'";

struct Admin {
    shared: Arc<Shared>,
    ready: watch::Receiver<bool>,
    history: Mutex<History>,
}

/// `ready` says whether the proxy is serving, whatever the state of its upstream.
pub async fn serve(listener: TcpListener, shared: Arc<Shared>, ready: watch::Receiver<bool>) {
    let admin = Arc::new(Admin { history: Mutex::new(History::new(&shared)), shared, ready });
    let routes = Router::new()
        .route("/", get(status))
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(admin.clone());
    let recording = async {
        loop {
            tokio::time::sleep(history::STEP).await;
            admin.history.lock().record(&admin.shared);
        }
    };
    tokio::join!(server::serve(listener, routes), recording);
}

async fn status(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<SocketAddr>,
    uri: Uri,
    headers: HeaderMap,
) -> impl IntoResponse {
    let history = admin.history.lock();
    let status = Status::gather(&admin.shared, &history, *admin.ready.borrow(), caller::is_local(peer.ip(), &headers));
    let page = status.render(uri.query() == Some("paused"));
    ([(CONTENT_SECURITY_POLICY, PAGE_POLICY), (CACHE_CONTROL, "no-store")], Html(page.into_string()))
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    admin.shared.lock().publish();
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], admin.shared.metrics.render())
}

async fn readiness(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    match *admin.ready.borrow() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}
