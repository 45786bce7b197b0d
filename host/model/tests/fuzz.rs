//! Properties of the parsers, on damaged input.
#![expect(clippy::unwrap_used)]

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use shoal_kit::frozen::releases;
use shoal_kit::fuzz::{Rng, each_seed, mangle, mangle_json, pick};
use shoal_model::manifest::Manifest;
use shoal_model::ticket::{JoinTicket, OfferTicket};
use shoal_model::{Count, Digest, Memory, Price, Size, format_duration, parse_duration};

const YAML: &str = "
vm:
  - &base {name: a, cpu: '2', memory: 8192, labels: {team: no}}
  - <<: *base
    name: b
    options:
      qemu: {isolated: true}
    startup:
      script: |
        echo hi
---
pool:
- name: c
  replicas: 2
  template: {image: !!str 12, ttl: 1h}
";
const MARKS: &str = "[|]|[[|]]|{|}|\"|'|\"\"\"|:|: |,|- |=|.|#|\n|\r|\t|  |---\n|&base |*base|<<: |!|? |>|\\u|\\|\u{feff}";
const SCALARS: &str = "0|9|-|+|.|,|e|E9|1e999|nan|inf|null|~|true|0x|_|18446744073709551616|1099511627776|\
                       k|M|Gi|TB|PiB|%|s|ms|ns|h|d|w|y|PT| ago| |é|１";

fn mangle_text(rng: &mut Rng, text: &str, words: &[&str]) -> String {
    let mut bytes = text.as_bytes().to_vec();
    mangle(rng, &mut bytes, words);
    String::from_utf8_lossy(&bytes).into()
}

#[test]
fn fuzzed_quantities_are_refused_by_name_or_read_back_the_same() {
    let words = Vec::from_iter(SCALARS.split('|'));
    let sound = ["8GiB", "1.5Gi", "512", "0.02", "1024PiB", "1h 30m", "7d", "PT5M", "00:05:00"];
    each_seed(5000, |rng| {
        let text = *pick(rng, &sound);
        let text = mangle_text(rng, text, &words);
        match text.parse::<Size>() {
            Ok(size) => assert_eq!(size.to_string().parse(), Ok(size), "{text}"),
            Err(cause) => assert!(cause.contains("size") || cause.contains("unit"), "{cause}"),
        }
        if let Ok(Memory(size)) = text.parse() {
            assert!(size.mib.checked_mul(1 << 20).is_some(), "{text}");
            assert_eq!(size.to_string().parse(), Ok(Memory(size)), "{text}");
        }
        if let Ok(Count(count)) = text.parse() {
            assert_eq!(text.trim().parse(), Ok(count));
        }
        if let Ok(Price(price)) = text.parse() {
            assert!(price.is_finite() && price.is_sign_positive(), "{text}");
        }
        match parse_duration(&text) {
            Ok(time) => assert_eq!(parse_duration(&format_duration(time)), Ok(time), "{text}"),
            Err(cause) => assert!(cause.contains("is not a duration"), "{cause}"),
        }
    });
}

fn entries(manifest: &Manifest) -> Vec<Value> {
    let with_kind = |entry: &shoal_model::manifest::Entry| {
        let mut value = entry.value.clone();
        value["kind"] = entry.kind.into();
        value
    };
    manifest.entries().iter().map(with_kind).collect()
}

#[test]
fn fuzzed_manifests_are_refused_by_file_or_read_back_the_same() {
    let words = Vec::from_iter(MARKS.split('|').chain(SCALARS.split('|')));
    let toml = fs::read_to_string(releases()[0].join("fleet.toml")).unwrap();
    let items = entries(&Manifest::parse("a.toml", toml.as_bytes()).unwrap());
    let tables = Vec::from_iter(toml.split("\n\n"));
    each_seed(3000, |rng| {
        let mut item = pick(rng, &items).clone();
        let (file, text) = match rng.u8(..6) {
            0 | 1 => ("a.toml", pick(rng, &tables).to_string()),
            2 => ("a.yaml", YAML.into()),
            _ => ("a.json", item.to_string()),
        };
        let text = if file == "a.json" && rng.u8(..4) > 0 {
            mangle_json(rng, &mut item);
            item.to_string()
        } else {
            mangle_text(rng, &text, &words)
        };
        let file = *pick(rng, &[file, file, file, "standard input"]);
        match Manifest::parse(file, text.as_bytes()) {
            Ok(manifest) => {
                let printed = json!({ "items": entries(&manifest) }).to_string();
                let again = Manifest::parse("b.json", printed.as_bytes());
                let again = again.unwrap_or_else(|faults| panic!("{}:\n{text}", faults[0]));
                assert_eq!(entries(&again), entries(&manifest), "{text}");
            }
            Err(faults) => assert!(faults[0].to_string().starts_with(file), "{}", faults[0]),
        }
    });
}

/// The same word with its contents damaged, and a checksum that agrees with them.
fn forge(rng: &mut Rng, word: &str, prefix: &str) -> String {
    let mut text = BASE64_URL_SAFE_NO_PAD.decode(&word[prefix.len()..]).unwrap().split_off(4);
    mangle(rng, &mut text, &[" ", "\"", "\\n", "*", "/", "@", ":", "]", "\",\""]);
    let bytes = [&Digest::of(&text).0[..4], &text].concat();
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

#[test]
fn fuzzed_invitations_and_tickets_never_become_others() {
    each_seed(3000, |rng| {
        let secret = Digest::of(rng.u64(..).to_be_bytes()).hex();
        let addresses = ["host-1:7440", "[::1]:1", "127.0.0.1:65535"].map(String::from);
        let addresses = addresses[..rng.usize(1..=3)].to_vec();
        let (name, cluster_id) = ("spare".parse().unwrap(), secret[..16].into());
        let (ca, token) = ("-----\nCA\n-----\n".into(), secret.clone());
        let offer = OfferTicket { name, cluster_id, addresses: addresses.clone(), ca, token };
        let join = JoinTicket { ca: Digest::of(&secret), secret, addresses };
        let [join_word, offer_word] = [join.to_string(), offer.to_string()];
        assert_eq!(format!(" {join_word}\r\n").parse().as_ref(), Ok(&join));
        assert_eq!(format!(" {offer_word}\r\n").parse().as_ref(), Ok(&offer));
        assert!(offer_word.parse::<JoinTicket>().unwrap_err().contains("shoal offer import"));
        assert!(join_word.parse::<OfferTicket>().unwrap_err().contains("shoal join"));

        let slips = ["A", "-", "_", "=", " ", "\n", "shoal-join-"];
        let slipped = mangle_text(rng, &join_word, &slips).parse::<JoinTicket>();
        assert!(slipped.ok().is_none_or(|read| read == join));
        let slipped = mangle_text(rng, &offer_word, &slips).parse::<OfferTicket>();
        assert!(slipped.ok().is_none_or(|read| read == offer));

        if let Ok(read) = forge(rng, &join_word, "shoal-join-").parse::<JoinTicket>() {
            assert_eq!(read.to_string().parse(), Ok(read));
        }
        if let Ok(read) = forge(rng, &offer_word, "shoal-offer-").parse::<OfferTicket>() {
            let granted = read.addresses.concat() + &read.cluster_id;
            assert!(!granted.contains(['"', '\'', '\\', '\n', ' ', '*', '/', '@']), "{granted}");
        }
    });
}
