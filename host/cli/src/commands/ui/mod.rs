//! `ui`: the web page on loopback, since a browser does not trust the cluster's CA.

mod gate;
mod proxy;

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::task::{LocalSet, spawn_local};

use super::catch_interrupt;
use crate::api_client::ApiClient;
use crate::args::Global;
use crate::output::{note, print};
use gate::Gate;
use proxy::Proxy;

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

pub(super) async fn run(global: &Global, port: u16, no_open: bool) -> Result<()> {
    let api = ApiClient::connect(global)?;
    // Call the agent now, so that a wrong address or token fails here and not in the browser.
    api.get("info").await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}; give another --port, or none"))?;
    let (address, gate, interrupted) = (listener.local_addr()?, Gate::new()?, catch_interrupt()?);
    let link = |key: &str| format!("http://{address}/#key={key}");
    print(link(gate.key()))?;
    note("Whoever has this link acts as your account, from this machine, until Ctrl-C.");
    let tasks = LocalSet::new();
    if !no_open {
        let once = link(&gate.issue_ticket()?);
        tasks.spawn_local(async move {
            if let Err(error) = open(&once).await {
                note(format!("note: no browser opened ({error:#}); open the link yourself"));
            }
        });
    }
    tokio::select! {
        never = tasks.run_until(serve(listener, Rc::new(Proxy { api, gate }))) => match never {},
        () = interrupted => Ok(()),
    }
}

async fn open(link: &str) -> Result<()> {
    let program = std::env::var("BROWSER").ok().filter(|program| !program.is_empty());
    let program = program.as_deref().unwrap_or(OPENER);
    let mut command = Command::new(program);
    command.arg(link).env_remove("SHOAL_TOKEN");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // The browser gets its own process group, so that Ctrl-C does not close it.
    let status = command.process_group(0).status().await;
    let status = status.with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

async fn serve(listener: TcpListener, proxy: Rc<Proxy>) -> Infallible {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // The likely cause is a lack of file descriptors, so pause before retrying.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        socket.set_nodelay(true).ok();
        let proxy = proxy.clone();
        let service = service_fn(move |request| {
            let proxy = proxy.clone();
            async move { Ok::<_, Infallible>(proxy.answer(request).await) }
        });
        let mut http = http1::Builder::new();
        spawn_local(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
    }
}
