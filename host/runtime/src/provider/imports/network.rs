//! HTTP to granted origins, and streams to granted sockets.

use std::path::PathBuf;
use std::time::Duration;

use http::HeaderMap;
use http_body_util::{BodyExt, Limited};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use wasmtime::component::Resource;

use super::{Fault, Instance, Services, fault};
use crate::Duplex;
use crate::provider::bindings::shoal::plugin::{http as web, sockets};
use crate::provider::route::{connect_tcp, connect_unix};
use crate::provider::web::Version;

const BODY_BYTES: usize = 16 << 20;
const READ_BYTES: u32 = 1 << 20;

#[expect(unreachable_pub, reason = "the generated bindings re-export it")]
pub struct Connection(Box<dyn Duplex>);

fn header_pairs(headers: &HeaderMap) -> Vec<(String, String)> {
    headers
        .iter()
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
        .collect()
}

fn timeout_fault(timeout_ms: u32) -> Fault {
    Fault::Io(format!("no answer came within {timeout_ms} ms"))
}

impl web::Host for Instance {
    async fn send(
        &mut self,
        request: web::Request,
        timeout_ms: u32,
    ) -> Result<web::Response, Fault> {
        let mut head = http::Request::builder().method(request.method.as_str());
        for (name, value) in request.headers {
            head = head.header(name, value);
        }
        let version = if request.http2 { Version::Http2 } else { Version::Any };
        let services = self.imports.clone();
        let exchange = async move {
            let (head, body) =
                services.web.send(head, &request.url, request.body, version).await?.into_parts();
            let cut_short = |error| Fault::Io(format!("the reply could not be read: {error}"));
            let body = Limited::new(body, BODY_BYTES).collect().await.map_err(cut_short)?;
            let trailers = body.trailers().map(header_pairs).unwrap_or_default();
            Ok(web::Response {
                status: head.status.as_u16(),
                headers: header_pairs(&head.headers),
                body: body.to_bytes().into(),
                trailers,
            })
        };
        timeout(Duration::from_millis(timeout_ms.into()), exchange)
            .await
            .map_err(|_| timeout_fault(timeout_ms))?
    }
}

impl sockets::Host for Instance {
    async fn connect(&mut self, address: String) -> Result<Resource<Connection>, Fault> {
        let unreachable = |error| Fault::Unreachable(format!("{address}: {error}"));
        let stream: Box<dyn Duplex> = if address.contains('/') {
            Box::new(connect_unix(&self.imports.socket_path(&address)?).await.map_err(unreachable)?)
        } else {
            self.imports.config.access.check_socket(&address)?;
            Box::new(connect_tcp(&address).await.map_err(unreachable)?)
        };
        self.table
            .push(Connection(stream))
            .map_err(|_| Fault::Io("too many connections are open".into()))
    }
}

impl Services {
    /// Resolves the path of a Unix socket. An absolute path needs a grant, and any other is in the
    /// provider's folder.
    pub(in crate::provider) fn socket_path(&self, path: &str) -> Result<PathBuf, Fault> {
        match path.starts_with('/') {
            true => self.config.access.check_socket(path).map(|()| path.into()),
            false => self.own_path(path),
        }
    }
}

impl Instance {
    fn stream(&mut self, connection: &Resource<Connection>) -> Result<&mut Box<dyn Duplex>, Fault> {
        Ok(&mut self.table.get_mut(connection).map_err(|error| Fault::Io(error.to_string()))?.0)
    }
}

impl sockets::HostConnection for Instance {
    async fn write(
        &mut self,
        connection: Resource<Connection>,
        data: Vec<u8>,
    ) -> Result<(), Fault> {
        self.stream(&connection)?
            .write_all(&data)
            .await
            .map_err(|error| fault("the connection", &error))
    }

    async fn read(
        &mut self,
        connection: Resource<Connection>,
        max_bytes: u32,
        timeout_ms: u32,
    ) -> Result<Vec<u8>, Fault> {
        let mut data = vec![0; max_bytes.min(READ_BYTES) as usize];
        let read = timeout(
            Duration::from_millis(timeout_ms.into()),
            self.stream(&connection)?.read(&mut data),
        );
        let length = read
            .await
            .map_err(|_| timeout_fault(timeout_ms))?
            .map_err(|error| fault("the connection", &error))?;
        data.truncate(length);
        Ok(data)
    }

    async fn drop(&mut self, connection: Resource<Connection>) -> wasmtime::Result<()> {
        self.table.delete(connection)?;
        Ok(())
    }
}
