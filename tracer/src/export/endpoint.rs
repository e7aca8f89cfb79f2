//! The HTTP endpoint that serves the metrics.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use rdmatrace_model::record::Missing;
use tokio::{net::TcpStream, sync::watch, task::JoinHandle};

use super::metrics::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MOST_REQUEST_BYTES: usize = 8192;
const MOST_CLIENTS: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Parses `[ADDRESS:]PORT`, where a bare port means loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let port = text
        .strip_prefix("localhost:")
        .or(text.strip_prefix(':'))
        .unwrap_or(text);
    let loopback = port
        .parse()
        .map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    loopback
        .or_else(|_| text.parse())
        .map_err(|_| "expected PORT or ADDRESS:PORT".to_owned())
}

/// Starts a thread that answers `GET /metrics` on `listener`, with a gauge for each thing that is
/// `missing` at the time of a request.
pub(crate) fn serve(
    listener: TcpListener,
    shared: Arc<Metrics>,
    missing: watch::Receiver<Vec<Missing>>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let listener = {
        let _inside = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    let accept = async move {
        let mut clients = VecDeque::<JoinHandle<()>>::new();
        loop {
            let Ok((client, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let (shared, missing) = (shared.clone(), missing.borrow().clone());
            clients.push_back(tokio::spawn(async move {
                let _ =
                    tokio::time::timeout(REQUEST_TIMEOUT, answer(client, &shared, &missing)).await;
            }));
            // Clients that stall lose their places, the oldest first, so a new one never waits.
            clients.retain(|client| !client.is_finished());
            clients
                .drain(..clients.len().saturating_sub(MOST_CLIENTS))
                .for_each(|oldest| oldest.abort());
            tokio::task::yield_now().await;
        }
    };
    std::thread::Builder::new()
        .name("metrics".into())
        .spawn(move || runtime.block_on(accept))
        .map(drop)
}

async fn answer(client: TcpStream, shared: &Metrics, missing: &[Missing]) -> hyper::Result<()> {
    let respond = |request: Request<Incoming>| async move {
        let (status, kind, body) = match (request.method(), request.uri().path()) {
            (&Method::GET, "/metrics") => (StatusCode::OK, OPEN_METRICS, shared.render(missing)),
            _ => (
                StatusCode::NOT_FOUND,
                "text/plain",
                "GET /metrics\n".to_owned(),
            ),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        Ok::<_, Infallible>(response)
    };
    http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MOST_REQUEST_BYTES)
        .serve_connection(TokioIo::new(client), service_fn(respond))
        .await
}
