//! Calls to the agent, in the SDK's types. `testing::imports` has the same functions.

use std::time::Duration;

use super::bindings::provider::shoal::plugin as raw;
use super::millis;
pub(crate) use super::policy::HostFacts;
use crate::agent::context::Machine;
use crate::agent::http::{Request, Response};
use crate::agent::{Command, Exit, Fault, Output};
use crate::log::Level;
use crate::provider::Delay;
pub(crate) use raw::cache::get as cached;
pub(crate) use raw::context::{cluster_id, host_name, now_ms, random};

pub(crate) fn retry_after(delay: Delay) {
    let (scope, length) = match delay {
        Delay::Vm(length) => (raw::context::Scope::Vm, length),
        Delay::Backend(length) => (raw::context::Scope::Backend, length),
    };
    raw::context::retry_after(scope, length.as_millis().try_into().unwrap_or(u32::MAX));
}

fn lift<T>(outcome: Result<T, raw::faults::Fault>) -> Result<T, Fault> {
    outcome.map_err(|fault| match fault {
        raw::faults::Fault::Denied(text) => Fault::Denied(text),
        raw::faults::Fault::NotFound(text) => Fault::NotFound(text),
        raw::faults::Fault::Unreachable(text) => Fault::Unreachable(text),
        raw::faults::Fault::Io(text) => Fault::Io(text),
    })
}

fn lift_exit(exit: raw::programs::Exit) -> Exit {
    match exit {
        raw::programs::Exit::Code(code) => Exit::Code(code),
        raw::programs::Exit::Signal(signal) => Exit::Signal(signal),
        raw::programs::Exit::Unknown => Exit::Unknown,
    }
}

pub(super) fn lower_command(command: &Command) -> raw::programs::Command {
    let Command { program, args, env, stdin, timeout: _ } = command.clone();
    raw::programs::Command { program, args, env, stdin }
}

pub(super) fn lower_request(request: &Request) -> raw::http::Request {
    let Request { method, url, headers, body, http2, timeout: _ } = request.clone();
    raw::http::Request { method, url, headers, body, http2 }
}

pub(crate) fn log(level: Level, message: &str) {
    let level = match level {
        Level::Debug => raw::log::Level::Debug,
        Level::Info => raw::log::Level::Info,
        Level::Warn => raw::log::Level::Warn,
        Level::Error => raw::log::Level::Error,
    };
    raw::log::write(level, message);
}

pub(crate) fn machine() -> Machine {
    let raw::context::Machine { os, arch, virtualization } = raw::context::machine_facts();
    Machine { os, arch, virtualization }
}

pub(crate) fn secret(name: &str) -> Result<Vec<u8>, Fault> {
    lift(raw::context::secret(name))
}

pub(crate) fn note(uid: &str, key: &str) -> Result<Option<String>, Fault> {
    lift(raw::notes::get(uid, key))
}

pub(crate) fn set_note(uid: &str, key: &str, value: &str) -> Result<(), Fault> {
    lift(raw::notes::set(uid, key, value))
}

pub(crate) fn set_cached(key: &str, value: &[u8], lifetime: Duration) {
    raw::cache::set(key, value, millis(lifetime));
}

pub(crate) fn run(command: &Command) -> Result<Output, Fault> {
    let raw::programs::Output { exit, stdout, stderr } =
        lift(raw::programs::run(&lower_command(command), millis(command.timeout)))?;
    Ok(Output { exit: lift_exit(exit), stdout, stderr })
}

pub(crate) fn send(request: &Request) -> Result<Response, Fault> {
    let raw::http::Response { status, headers, body, trailers } =
        lift(raw::http::send(&lower_request(request), millis(request.timeout)))?;
    Ok(Response {
        status,
        headers,
        body,
        trailers,
        subject: String::new(),
        credentials: Vec::new(),
    })
}

#[derive(Debug)]
pub(crate) struct Stream(raw::sockets::Connection);

impl Stream {
    pub(crate) fn connect(address: &str) -> Result<Self, Fault> {
        lift(raw::sockets::connect(address)).map(Self)
    }

    pub(crate) fn write(&mut self, data: &[u8]) -> Result<(), Fault> {
        lift(self.0.write(data))
    }

    pub(crate) fn read(&mut self, max_bytes: u32, timeout: Duration) -> Result<Vec<u8>, Fault> {
        lift(self.0.read(max_bytes, millis(timeout)))
    }
}

pub(crate) mod jobs {
    use super::raw::jobs;
    use super::{lift, lift_exit, lower_command, millis};
    use crate::agent::{Command, Download, Fault, JobOutput, Signal, Status, Transfer};

    pub(crate) fn start(key: &str, command: &Command) -> Result<(), Fault> {
        lift(jobs::start(key, &jobs::Work::Program(lower_command(command))))
    }

    pub(crate) fn download(key: &str, download: &Download) -> Result<(), Fault> {
        let Download { url, headers, sha256, path } = download.clone();
        lift(jobs::start(key, &jobs::Work::Fetch(jobs::Download { url, headers, sha256, path })))
    }

    pub(crate) fn transfer(key: &str, transfer: &Transfer) -> Result<(), Fault> {
        let Transfer { url, checksum, path, partial, headers, unpack, timeout } = transfer.clone();
        let timeout_ms = millis(timeout);
        let transfer = jobs::Transfer { url, headers, checksum, path, partial, unpack, timeout_ms };
        lift(jobs::start_transfer(key, &transfer))
    }

    pub(crate) fn poll(key: &str) -> Result<Status, Fault> {
        Ok(match lift(jobs::poll(key))? {
            jobs::Status::Absent => Status::Absent,
            jobs::Status::Running => Status::Running,
            jobs::Status::Ended(exit) => Status::Ended(lift_exit(exit)),
        })
    }

    pub(crate) fn read(key: &str, offset: u64, max_bytes: u32) -> Result<JobOutput, Fault> {
        let jobs::Chunk { data, next, total } = lift(jobs::read(key, offset, max_bytes))?;
        Ok(JobOutput { data, next, total })
    }

    pub(crate) fn signal(key: &str, signal: Signal) -> Result<(), Fault> {
        let signal = match signal {
            Signal::Interrupt => jobs::Signal::Interrupt,
            Signal::Terminate => jobs::Signal::Terminate,
            Signal::Kill => jobs::Signal::Kill,
        };
        lift(jobs::send(key, signal))
    }

    pub(crate) fn remove(key: &str) -> Result<(), Fault> {
        lift(jobs::remove(key))
    }

    pub(crate) fn keys() -> Result<Vec<String>, Fault> {
        lift(jobs::keys())
    }
}

pub(crate) mod guest_jobs {
    use super::raw::guest_jobs as raw;
    use super::{lift, lower_command, millis};
    use crate::agent::{Fault, GuestJob, HostAccess, HostShutdown, ShutdownRequest};
    pub(crate) use raw::check_firewall;

    pub(crate) fn start(key: &str, guest: &GuestJob) -> Result<(), Fault> {
        let GuestJob { command, name, shutdown, grace, firewall } = guest.clone();
        let shutdown = match shutdown {
            ShutdownRequest::Send { socket, data } => {
                raw::ShutdownRequest::Send(raw::Message { socket, data })
            }
            ShutdownRequest::Run(command) => raw::ShutdownRequest::Run(lower_command(&command)),
            ShutdownRequest::Sigusr2 => raw::ShutdownRequest::Sigusr2,
        };
        let firewall = firewall.map(|access| match access {
            HostAccess::Closed => raw::HostAccess::Closed,
            HostAccess::Open => raw::HostAccess::Open,
            HostAccess::InternetOnly => raw::HostAccess::InternetOnly,
        });
        let (command, grace_ms) = (lower_command(&command), millis(grace));
        lift(raw::start(key, &raw::GuestJob { command, name, shutdown, grace_ms, firewall }))
    }

    pub(crate) fn is_supervised(key: &str) -> Result<bool, Fault> {
        lift(raw::is_supervised(key))
    }

    pub(crate) fn shut_down(key: &str) -> Result<bool, Fault> {
        lift(raw::shut_down(key))
    }

    pub(crate) fn start_terminal(key: &str) -> Result<String, Fault> {
        lift(raw::start_terminal(key))
    }

    pub(crate) fn ended_by_host(key: &str) -> Result<Option<HostShutdown>, Fault> {
        Ok(lift(raw::ended_by_host(key))?.map(|how| match how {
            raw::HostShutdown::Clean => HostShutdown::Clean,
            raw::HostShutdown::Forced => HostShutdown::Forced,
        }))
    }
}

pub(crate) mod files {
    use super::lift;
    use super::raw::files;
    use crate::agent::Fault;
    use crate::agent::files::Metadata;
    pub(crate) use files::{Lock, root};

    pub(crate) fn read(path: &str) -> Result<Vec<u8>, Fault> {
        lift(files::read(path))
    }

    pub(crate) fn write(path: &str, data: &[u8]) -> Result<(), Fault> {
        lift(files::write(path, data))
    }

    pub(crate) fn rename(source: &str, target: &str) -> Result<(), Fault> {
        lift(files::rename(source, target))
    }

    pub(crate) fn remove(path: &str) -> Result<(), Fault> {
        lift(files::remove(path))
    }

    pub(crate) fn exists(path: &str) -> Result<bool, Fault> {
        lift(files::exists(path))
    }

    pub(crate) fn entries(path: &str) -> Result<Vec<String>, Fault> {
        lift(files::entries(path))
    }

    pub(crate) fn find_image(path: &str) -> Result<String, Fault> {
        lift(files::find_image(path))
    }

    pub(crate) fn stat(path: &str) -> Result<Metadata, Fault> {
        let files::Metadata { length, allocated, modified_ms } = lift(files::stat(path))?;
        Ok(Metadata { length, allocated, modified_ms })
    }

    pub(crate) fn read_at(path: &str, offset: u64, max_bytes: u32) -> Result<Vec<u8>, Fault> {
        lift(files::read_at(path, offset, max_bytes))
    }

    pub(crate) fn disk_size() -> Result<u64, Fault> {
        lift(files::disk_size())
    }

    pub(crate) fn grow(path: &str, length: u64) -> Result<(), Fault> {
        lift(files::grow(path, length))
    }

    pub(crate) fn acquire(path: &str) -> Result<Lock, Fault> {
        lift(files::acquire(path))
    }
}
