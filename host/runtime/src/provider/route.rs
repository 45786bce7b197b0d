//! A way into a guest that a provider named and its grants allow.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shoal_model::provider::{Order, ProviderError};
use shoal_os::macos;
use shoal_os::sockets::ShortPath;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::process::Child;
use tokio::time::timeout;
use wasmtime::Store;

use super::bindings::guest::exports::shoal::plugin::guest;
use super::imports::Instance;
use super::supervisor::Launch;
use super::upgrade::Upgrade;
use super::{CallResult, ProviderPlugin};

const ROUTE_DEADLINE: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LOOPBACK_TIMEOUT: Duration = Duration::from_secs(20);
const LOOPBACK_RETRY_GAP: Duration = Duration::from_millis(50);
const VSOCK_ANSWER_BYTES: u64 = 32;

/// The address of the last guest that this process dialled, if there was no route to it.
static UNROUTABLE: Mutex<Option<String>> = Mutex::new(None);

/// What a route should reach in the guest.
pub enum Target {
    Port(u16),
    /// A command, without SSH.
    Exec(Vec<String>),
}

/// A route that has already passed the grants, so another process can use it without checking.
#[derive(Debug, Serialize, Deserialize)]
pub struct Route(Transport);

/// How a route reaches the guest.
#[derive(Debug, Serialize, Deserialize)]
enum Transport {
    Tcp(String),
    Unix(PathBuf),
    /// A hypervisor's socket, and the guest's port.
    Vsock(PathBuf, u32),
    Program(Launch),
    Upgrade(Box<Upgrade>),
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

impl ProviderPlugin {
    /// Asks the provider for a route to `target`. Returns `None` if this VM has no such route.
    pub async fn route(&self, order: &Order, target: Target) -> CallResult<Option<Route>> {
        let Some(exports) = &self.exports.guest else { return Ok(None) };
        let target = match target {
            Target::Port(port) => guest::Target::Port(port),
            Target::Exec(args) => {
                guest::Target::Exec(guest::Invocation { args, env: Vec::new(), terminal: false })
            }
        };
        let vm = self.to_plugin_vm(order);
        let find = async |store: &mut Store<Instance>| {
            let instance = exports.instantiate_async(&mut *store).await?;
            instance.shoal_plugin_guest().call_find_route(store, &vm, &target).await
        };
        let Some(route) = self.call(ROUTE_DEADLINE, find).await? else { return Ok(None) };
        self.permit(route).map(Some).inspect_err(|error| self.note_denial(error))
    }

    /// Checks a route against the grants.
    fn permit(&self, route: guest::Route) -> CallResult<Route> {
        let (services, access) = (&self.services, &self.services.config.access);
        let transport = match route {
            guest::Route::Tcp(address) => {
                access.check_guest_socket(&address).map(|()| Transport::Tcp(address))
            }
            guest::Route::Unix(address) => {
                let vsock = address.rsplit_once("?vsock=");
                match vsock.and_then(|(path, port)| Some((path, port.parse().ok()?))) {
                    Some((path, port)) => {
                        services.socket_path(path).map(|it| Transport::Vsock(it, port))
                    }
                    None => services.socket_path(&address).map(Transport::Unix),
                }
            }
            guest::Route::Program(command) => services.launch(&command).map(Transport::Program),
            guest::Route::Upgrade(request) => {
                Ok(Transport::Upgrade(Upgrade::new(request, access)?.into()))
            }
        };
        transport.map(Route).map_err(|fault| ProviderError::TryAgain(fault.into_text()))
    }
}

impl Route {
    /// The guest that was dialled last, if there was no route to it.
    pub fn last_unroutable() -> Option<String> {
        UNROUTABLE.lock().clone()
    }

    /// Whether the route leads to a port of this machine, such as one that an emulator forwards.
    pub fn is_loopback(&self) -> bool {
        matches!(&self.0, Transport::Tcp(address) if is_loopback(address))
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Duplex>> {
        match &self.0 {
            Transport::Tcp(address) => {
                let stream = connect_tcp(address).await;
                let is_unroutable = stream.as_ref().is_err_and(is_no_route);
                *UNROUTABLE.lock() = is_unroutable.then(|| address.clone());
                let stream = stream.map_err(|error| explain(&error, address))?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
            Transport::Unix(path) => Ok(Box::new(connect_unix(path).await?)),
            Transport::Vsock(path, port) => {
                Ok(Box::new(timeout(CONNECT_TIMEOUT, connect_vsock(path, *port)).await??))
            }
            Transport::Upgrade(upgrade) => Ok(Box::new(upgrade.connect().await?)),
            Transport::Program(_) => {
                let mut child = self.spawn(Stdio::null())?;
                let (stdin, stdout) =
                    child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
                // The reader owns the child, which is killed when the stream is dropped.
                let reader = tokio_util::io::InspectReader::new(stdout, move |_| _ = &child);
                Ok(Box::new(tokio::io::join(reader, stdin)))
            }
        }
    }

    /// Runs a route that is a program. It is killed when dropped.
    pub fn spawn(&self, stderr: Stdio) -> io::Result<Child> {
        let Transport::Program(launch) = &self.0 else {
            return Err(io::Error::other("the provider's route for a command must be a program"));
        };
        launch
            .command()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .kill_on_drop(true)
            .spawn()
    }
}

fn is_loopback(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|it| it.ip().is_loopback())
}

pub(super) async fn connect_tcp(address: &str) -> io::Result<TcpStream> {
    let attempt = || TcpStream::connect(address);
    // Loopback answers at once unless the listener's queue is full, and an emulator's forwarded
    // port queues a single connection. TCP itself would try again only after whole seconds.
    let insist = async {
        loop {
            if let Ok(outcome) = timeout(LOOPBACK_RETRY_GAP, attempt()).await {
                return outcome;
            }
        }
    };
    let outcome = match is_loopback(address) {
        true => timeout(LOOPBACK_TIMEOUT, insist).await,
        false => timeout(CONNECT_TIMEOUT, attempt()).await,
    };
    outcome.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

/// Connects to a Unix socket, even if its path is too long for a socket address.
pub(super) async fn connect_unix(path: &Path) -> io::Result<UnixStream> {
    let short = ShortPath::to(path)?;
    UnixStream::connect(&short).await
}

async fn connect_vsock(path: &Path, port: u32) -> io::Result<BufReader<UnixStream>> {
    let mut stream = BufReader::new(connect_unix(path).await?);
    stream.write_all(format!("CONNECT {port}\n").as_bytes()).await?;
    let mut answer = String::new();
    // The hypervisor hangs up if the guest does not listen.
    (&mut stream).take(VSOCK_ANSWER_BYTES).read_line(&mut answer).await?;
    let refusal = format!("nothing in the guest listens at vsock port {port}");
    match answer.starts_with("OK ") {
        true => Ok(stream),
        false => Err(io::Error::new(io::ErrorKind::ConnectionRefused, refusal)),
    }
}

fn is_no_route(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::HostUnreachable
}

/// Adds the address to a connection error, and a hint on macOS 15, which denies the local network
/// with the same error as a missing route.
fn explain(error: &io::Error, address: &str) -> io::Error {
    let hint = match is_no_route(error) && macos::is_sequoia_or_later() {
        true => "; if the guest is up, Local Network privacy is in the way: see `shoal doctor`",
        false => "",
    };
    io::Error::new(error.kind(), format!("cannot connect to {address}: {error}{hint}"))
}
