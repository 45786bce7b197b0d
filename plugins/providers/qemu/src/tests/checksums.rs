//! Checksum files, laid out as each distribution lays out its own. The sums are made up.

use shoal_sdk::provider::{Error, Images};

use super::host;

/// The checksum with which an image would be fetched, if `list` is in the file `file` beside it.
/// `MINE` and `OTHER` in the list stand for sums of this many digits.
fn look_up(image: &str, file: &str, digits: usize, list: &str) -> Result<String, Error> {
    let list = list.replace("MINE", &"a".repeat(digits)).replace("OTHER", &"b".repeat(digits));
    look_up_in(image, file, list.into())
}

fn look_up_in(image: &str, file: &str, list: Vec<u8>) -> Result<String, Error> {
    let ((agent, qemu), url) = (host(), format!("https://images.example/x86_64/{image}"));
    agent.allow_download(&url);
    agent.http("GET", &format!("https://images.example/x86_64/{file}"), 200, list);
    let _ = qemu.pull("1", &format!("{url}#checksums={file}"))?;
    Ok(agent.transfers_started().remove(0).checksum)
}

fn mine(digits: usize) -> Result<String, Error> {
    Ok(format!("sha{}:{}", digits * 4, "a".repeat(digits)))
}

const FEDORA: &str = "-----BEGIN PGP SIGNED MESSAGE-----
Hash: SHA256

# Fedora-Cloud-Base-AmazonEC2-43-1.6.x86_64.raw.xz: 500000000 bytes
SHA256 (Fedora-Cloud-Base-AmazonEC2-43-1.6.x86_64.raw.xz) = OTHER
# Fedora-Cloud-Base-Generic-43-1.6.x86_64.qcow2: 500000000 bytes
SHA256 (Fedora-Cloud-Base-Generic-43-1.6.x86_64.qcow2) = MINE
-----BEGIN PGP SIGNATURE-----

bm90IGEgcmVhbCBzaWduYXR1cmUsIGJ1dCBqdXN0IGFzIGxvbmcgYXMgYSBsaW5l
=AAAA
-----END PGP SIGNATURE-----
";

#[test]
fn each_distribution_s_list_is_read() {
    for (image, file, digits, list) in [
        (
            "debian-13-genericcloud-amd64.qcow2",
            "SHA512SUMS",
            128,
            "OTHER  debian-13-generic-amd64.qcow2\nOTHER  debian-13-genericcloud-amd64.json\n\
          MINE  debian-13-genericcloud-amd64.qcow2\nOTHER  debian-13-genericcloud-amd64.tar.xz\n",
        ),
        (
            "noble-server-cloudimg-amd64.img",
            "SHA256SUMS",
            64,
            "OTHER *noble-server-cloudimg-amd64-root.tar.xz\nMINE *noble-server-cloudimg-amd64.img\n",
        ),
        (
            "Fedora-Cloud-Base-Generic-43-1.6.x86_64.qcow2",
            "Fedora-Cloud-43-1.6-x86_64-CHECKSUM",
            64,
            FEDORA,
        ),
        (
            "CentOS-Stream-GenericCloud-10-latest.x86_64.qcow2",
            "CHECKSUM",
            64,
            "SHA256 (CentOS-Stream-GenericCloud-10-20260105.0.x86_64.qcow2) = OTHER\n\
          # CentOS-Stream-GenericCloud-10-latest.x86_64.qcow2: 900000000 bytes\n\
          SHA256 (CentOS-Stream-GenericCloud-10-latest.x86_64.qcow2) = MINE\n",
        ),
        (
            "Rocky-9-GenericCloud.latest.x86_64.qcow2",
            "Rocky-9-GenericCloud.latest.x86_64.qcow2.CHECKSUM",
            64,
            "# Rocky-9-GenericCloud-Base.latest.x86_64.qcow2: 600000000 bytes\n\
          SHA256 (Rocky-9-GenericCloud-Base.latest.x86_64.qcow2) = MINE\n",
        ),
        (
            "AlmaLinux-9-GenericCloud-latest.x86_64.qcow2",
            "CHECKSUM",
            64,
            "OTHER  AlmaLinux-9-GenericCloud-ext4-latest.x86_64.qcow2\n\
          MINE  AlmaLinux-9-GenericCloud-latest.x86_64.qcow2\n",
        ),
        (
            "nocloud_alpine-3.22.4-x86_64-uefi-cloudinit-r0.qcow2",
            "nocloud_alpine-3.22.4-x86_64-uefi-cloudinit-r0.qcow2.sha512",
            128,
            "MINE\n",
        ),
        (
            "openSUSE-Leap-15.6-Minimal-VM.x86_64-Cloud.qcow2",
            "openSUSE-Leap-15.6-Minimal-VM.x86_64-Cloud.qcow2.sha256",
            64,
            "MINE  openSUSE-Leap-15.6-Minimal-VM.x86_64-15.6.0-Cloud-Build1.1.qcow2\n",
        ),
        (
            "Leap-16.0-Minimal-VM.x86_64-Cloud.qcow2",
            "SHA256SUMS",
            64,
            "MINE Leap-16.0-Minimal-VM.x86_64-Cloud.qcow2",
        ),
        (
            "Arch-Linux-x86_64-cloudimg.qcow2",
            "Arch-Linux-x86_64-cloudimg.qcow2.SHA256",
            64,
            "MINE  Arch-Linux-x86_64-cloudimg.qcow2\n",
        ),
    ] {
        assert_eq!(look_up(image, file, digits, list), mine(digits), "{image}");
    }
}

#[test]
fn a_name_is_found_however_the_url_and_the_list_write_it() {
    for (image, list) in [
        ("os%2B1.img", "OTHER  os 1.img\nMINE  os+1.img"),
        ("os+1.img", "OTHER  os 1.img\nMINE  os+1.img"),
        ("my%20os%20(1).img", "SHA256 (my os (1).img) = MINE\nSHA256 (os (1).img) = OTHER"),
        ("os.img?signature=x/y", "MINE  os.img"),
        ("os.img", "OTHER  big-os.img\nOTHER  os.img.xz\nMINE *./os.img"),
        ("os.img", "OTHER  aarch64/os.img\nMINE  x86_64/os.img"),
        ("os.img", "MINE  /home/builder/os.img"),
        ("os.img", "# OTHER  os.img\nSHA2-256(os.img)= MINE"),
        (
            "os.img",
            "SHA3-256 (os.img) = OTHER\nSHA512 (os.img) = OTHEROTHER\nSHA256 (os.img) = MINE",
        ),
        ("os.img", "os.img: MINE"),
        ("os.img", "MINE  -"),
        ("os-latest.img", "OTHER  os-ext4-9.8.img\nMINE  os-9.8.img"),
        ("os-Current.img", "MINE  os-Snapshot20260105.img\nOTHER  other.img"),
        ("os-Current.img", "MINE  os.img\nOTHER  other.img"),
    ] {
        assert_eq!(look_up(image, "SUMS", 64, list), mine(64), "{image} in {list}");
    }
}

#[test]
fn a_list_that_windows_saved_is_read() {
    let list = format!("\u{feff}{}  os.img\r\n{}  other.img\r\n", "A".repeat(128), "B".repeat(128));
    let wide = list.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [list.into_bytes(), wide] {
        assert_eq!(look_up_in("os.img", "SUMS", bytes), mine(128));
    }
}

#[test]
fn no_sum_is_guessed() {
    for (image, digits, list, cause) in [
        (
            "os.img",
            128,
            "OTHER  zzz.img\nMINE  os.raw",
            r#"has no SHA-512 for os.img, but has "os.raw", "zzz.img";"#,
        ),
        ("os-latest.img", 64, "MINE  os-minimal-9.img", "has no SHA-256 for os-latest.img"),
        (
            "os-latest.img",
            64,
            "MINE  os-9.img\nOTHER  os-8.img",
            "has several sums that could be for",
        ),
        ("os.img", 64, "MINE  os.img\nOTHER  os.img", "has several sums"),
        ("os.img", 64, "MINE\nOTHER", "has several sums"),
        ("os.img", 32, "MINE  os.img", "has no SHA-256 or SHA-512 sums"),
        ("os.img", 128, "BLAKE2b (os.img) = MINE", "has no SHA-256 or SHA-512 sums"),
        ("os.img", 64, "", "has no SHA-256 or SHA-512 sums"),
        ("os.img", 64, "<!DOCTYPE html>", "is a web page"),
    ] {
        let start = format!("image: https://images.example/x86_64/SUMS {cause}");
        super::assert_refused(look_up(image, "SUMS", digits, list), &start);
    }
}
