use shoal_sdk::provider::Provider;
use shoal_sdk::testing::{Agent, response};

use super::provider;

/// Asks a daemon whose token is `007 ä`.
fn list_with(file: impl Into<Vec<u8>>) -> Result<usize, String> {
    let agent = Agent::new();
    agent.secret("token", file);
    agent.http_with("POST", "*", |request| {
        let is_right = request.headers.contains(&("authorization".into(), "Basic MDA3IMOk".into()));
        let mut reply = response(200, [0; 5]);
        reply.trailers.push(("grpc-status".into(), if is_right { "0" } else { "16" }.into()));
        Ok(reply)
    });
    provider(&agent).list().map(|owned| owned.len()).map_err(|error| error.to_string())
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn a_token_reads_the_same_however_it_was_saved() {
    for text in ["007 ä", "007 ä\n", "007 ä \r\n", "\n\t007 ä\u{a0}\n\n"] {
        let marked = format!("\u{feff}{text}");
        let (little, big) = (utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes));
        for file in [text.into(), marked.into(), little, big] {
            assert_eq!(list_with(file), Ok(0), "{text:?}");
        }
    }
}

#[test]
fn a_slip_in_the_file_is_named_and_the_token_is_not() {
    for (file, cause) in [
        ("\r\n".into(), "refused the token, which is empty"),
        ("# metal-1\n007 ä\n".into(), "refused the token, which has several lines"),
        ("\"007 ä\" \r\n".into(), "refused the token, which is in quotes"),
        ("007 Ä".into(), "refused the token; make"),
        (utf16("007", u16::to_le_bytes), "save it as UTF-8"),
        (b"007 \xe4".to_vec(), "save it as UTF-8"),
    ] {
        let error = list_with(file).unwrap_err();
        assert!(error.contains(cause) && !error.contains("007"), "{error}");
    }
}
