use serde_json::json;
use shoal_sdk::provider::Result;
use shoal_sdk::testing::Agent;

use super::{microvm, provider};
use crate::plan;

fn address(given: &str, replica: Option<u32>) -> Result<String> {
    let gateway = if given.contains(':') { "2001:db8::1" } else { "192.0.2.100" };
    let options = json!({ "interfaces": [{ "address": given, "gateway": gateway }] });
    let vm = microvm("web", options).field("replica", replica).build();
    let mut spec = plan::build_spec(&provider(&Agent::new()), &vm)?;
    Ok(spec.interfaces.remove(0).address.expect("it is static").cidr)
}

#[test]
fn a_member_takes_the_address_of_its_number() {
    for (given, replica, expected) in [
        ("192.0.2.10-192.0.2.19/24", 0, "192.0.2.10/24"),
        ("192.0.2.10 - 192.0.2.19/24", 9, "192.0.2.19/24"),
        ("192.0.2.250-192.0.3.9/23", 7, "192.0.3.1/23"),
        ("2001:db8::10-2001:db8::ff/64", 17, "2001:db8::21/64"),
        ("192.0.2.10/24", 0, "192.0.2.10/24"),
    ] {
        assert_eq!(address(given, Some(replica)).as_deref(), Ok(expected));
    }
}

#[test]
fn a_range_that_would_give_a_wrong_address_is_refused() {
    for (given, replica, cause) in [
        ("192.0.2.10/24", Some(1), "cannot share one address"),
        ("192.0.2.19-192.0.2.10/24", None, "must go upwards"),
        ("192.0.2.10-192.0.2.19/24", Some(10), "beyond the range's 10 addresses"),
        ("192.0.2.200-192.0.3.9/24", Some(0), "within one /24"),
        ("192.0.2.200-192.0.2.255/24", Some(0), "first or last address"),
        ("192.0.2.90-192.0.2.110/24", Some(0), "has the gateway, 192.0.2.100"),
        ("192.0.2.10-19/24", Some(0), "192.0.2.10-192.0.2.50/24"),
    ] {
        let refusal = address(given, replica).expect_err(given).to_string();
        assert!(refusal.starts_with("options.interfaces[0].address: "), "{refusal}");
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_gateway_is_one_address_with_or_without_a_valid_prefix() {
    for (gateway, is_valid) in [
        ("192.0.2.1", true),
        ("192.0.2.1/24", true),
        ("192.0.2.1/33", false),
        ("192.0.2.1/junk", false),
        ("192.0.2.1-192.0.2.2/24", false),
    ] {
        let options = json!({ "interfaces": [{ "address": "192.0.2.10/24", "gateway": gateway }] });
        let spec = plan::build_spec(&provider(&Agent::new()), &microvm("web", options).build());
        let sent = spec.ok().and_then(|mut spec| spec.interfaces.remove(0).address?.gateway_cidr);
        assert_eq!(sent.as_deref(), is_valid.then_some("192.0.2.1/24"), "{gateway}");
    }
}

#[test]
fn a_pool_s_members_cannot_share_a_mac_address() {
    let spec = |replica| {
        let options = json!({ "interfaces": [{ "mac": "02:00:00:00:00:01" }] });
        let vm = microvm("web", options).field("replica", replica).build();
        plan::build_spec(&provider(&Agent::new()), &vm)
            .map(|mut spec| spec.interfaces.remove(0).mac)
    };
    assert_eq!(spec(0).as_deref(), Ok("02:00:00:00:00:01"));
    let refusal = spec(1).unwrap_err().to_string();
    assert!(refusal.starts_with("options.interfaces[0].mac: a pool's members"), "{refusal}");
}
