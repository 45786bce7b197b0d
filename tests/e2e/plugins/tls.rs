//! Which servers a provider's `tls.ca` lets it reach.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use super::probe::Probe;
use crate::harness::assert_has;

/// Serves with a certificate as `openssl req -x509` makes it: self-signed, and marked as a CA.
/// Returns the origin and the certificate.
fn serve(name: &str, last_year: i32) -> (String, String) {
    let (mut params, key) = (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = date_time_ymd(last_year, 1, 1);
    let key = key.unwrap();
    let certificate = params.self_signed(&key).unwrap();
    let config = (ServerConfig::builder_with_provider(shoal_runtime::tls_crypto()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        );
    let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
    let origin = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream =
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            let mut lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
            if lines.any(|line| line.is_empty()) {
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi").ok();
            }
        }
    });
    (origin, certificate.pem())
}

#[test]
fn a_server_may_present_the_very_certificate_that_was_given_as_the_ca() {
    let given = [
        (serve("127.0.0.1", 4000), "200 hi"),
        (serve("127.0.0.1", 2001), "Expired"),
        (serve("cloud.example", 4000), "not valid for name"),
    ];
    let (stranger, _) = serve("127.0.0.1", 4000);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, given.each_ref().map(|((_, pem), _)| &**pem).concat()).unwrap();
    let keys = format!("allow.origins = ['https://127.0.0.1:*']\ntls.ca = {:?}", file.path());
    let probe = Probe::start(&keys);
    for ((origin, _), outcome) in given {
        assert_has(probe.attempt(json!({ "get": origin })), outcome);
    }
    assert_has(probe.attempt(json!({ "get": stranger })), "invalid peer certificate");
}
