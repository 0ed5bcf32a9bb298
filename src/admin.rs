//! The admin port: metrics and health over HTTP. Nothing here changes the sidecar.

pub mod doctor;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::engine::Shared;

#[derive(Clone)]
struct Admin {
    shared: Arc<Shared>,
    ready: watch::Receiver<bool>,
}

/// `ready` says whether the proxy is serving, whatever the state of its upstream.
pub async fn serve(listener: TcpListener, shared: Arc<Shared>, ready: watch::Receiver<bool>) -> std::io::Result<()> {
    let routes = Router::new()
        .route(
            "/metrics",
            get(async |State(admin): State<Admin>| {
                admin.shared.lock().publish();
                ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], admin.shared.metrics.render())
            }),
        )
        .route("/healthz", get(async || "ok\n"))
        .route(
            "/readyz",
            get(async |State(admin): State<Admin>| match *admin.ready.borrow() {
                true => (StatusCode::OK, "ready\n"),
                false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            }),
        );
    axum::serve(listener, routes.with_state(Admin { shared, ready })).await
}
