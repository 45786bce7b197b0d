//! The API through curl, and a small web server for providers to be granted or denied.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::Cluster;

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) head: String,
    pub(crate) body: Value,
}

impl Cluster {
    pub(crate) fn curl_command(&self, url: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--show-error",
            "--noproxy",
            "*",
            "--max-time",
            "120",
            "--cacert",
            &self.ca(),
            url,
        ]);
        curl
    }

    /// `request` is a method and a path under `/api/v1/`.
    pub(crate) fn http(&self, agent: &str, request: &str, body: impl ToString) -> Reply {
        self.http_with(agent, request, &[&format!("authorization: Bearer {}", self.token())], body)
    }

    pub(crate) fn http_with(
        &self,
        agent: &str,
        request: &str,
        headers: &[&str],
        body: impl ToString,
    ) -> Reply {
        let ((method, path), body) = (request.split_once(' ').unwrap(), body.to_string());
        let mut curl = self.curl_command(&format!("{}/api/v1/{path}", self[agent].url()));
        curl.args(["--include", "--request", method, "--header", "expect:"]);
        curl.args(headers.iter().flat_map(|header| ["--header", header]));
        if !body.is_empty() {
            curl.args(["--data-binary", "@-"]);
        }
        let mut child = curl.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(body.as_bytes()).unwrap();
        let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        let (head, body) =
            output.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{request}: no reply"));
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Reply {
            status,
            head: head.to_lowercase(),
            body: serde_json::from_str(body).unwrap_or_else(|_| body.into()),
        }
    }
}

/// Answers `hello`, or redirects `/to/URL` there. Returns its `host:port`.
pub(crate) fn serve_http() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&socket)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let status =
                match head.first().and_then(|line| line.split(' ').nth(1)?.strip_prefix("/to/")) {
                    Some(url) => format!("302 Found\r\nlocation: {url}"),
                    None => "200 OK".into(),
                };
            let reply =
                format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 5\r\n\r\nhello");
            socket.write_all(reply.as_bytes()).ok();
        }
    });
    address
}
