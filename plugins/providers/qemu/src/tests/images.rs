//! Images from URLs.

use std::time::Duration;

use shoal_sdk::agent::{Download, Exit, Job, files};
use shoal_sdk::provider::{Error, Goal, ImageCache, Images, Progress, Provider, State};
use shoal_sdk::testing::{Agent, json, response, vm};

use super::assert_refused;
use crate::Qemu;

pub(super) const URL: &str = "https://images.example/os.img";
const SUMS: &str = "https://images.example/SUMS";
pub(super) const DISK: &[u8] = &[1; 1024];
const XZ: &[u8] = b"\xfd7zXZ\0";

pub(super) fn host() -> (Agent, Qemu) {
    let (agent, qemu) = super::host();
    agent.allow_download(URL);
    (agent, qemu)
}

pub(super) fn exact(digit: &str) -> String {
    format!("{URL}#sha256={}", digit.repeat(64))
}

pub(super) fn downloads() -> Vec<String> {
    let keys = Job::all().unwrap().into_iter().map(|job| job.key().to_owned());
    keys.filter(|key| key.starts_with("pull-")).collect()
}

/// Leaves an image in the cache with just the files that release 0.1.0 wrote.
pub(super) fn cache_as_release_0_1_0(digit: &str, content: &[u8]) {
    let (digest, fqn) = (digit.repeat(64), exact(digit));
    let record = json!({ "reference": fqn, "fqn": fqn, "digest": digest });
    files::write_json(&format!("references/{}", crate::hash::short(&fqn)), &record).unwrap();
    files::write("images/.keep", "").unwrap();
    files::write(&format!("images/{digest}"), content).unwrap();
}

#[track_caller]
fn failure(outcome: Result<impl std::fmt::Debug, Error>) -> String {
    match outcome {
        Err(Error::Failed(cause)) => cause,
        outcome => panic!("{outcome:?}"),
    }
}

#[test]
fn a_long_pull_outlives_the_agent_and_the_machine() {
    let ((agent, qemu), mut db) = (host(), vm("db").image(&exact("a")).build());
    let message = |db: &_| qemu.step(db, Goal::Running).unwrap().message;
    assert_eq!(message(&db), "pulling os.img");
    agent.print(&downloads()[0], "41%\n42%\n");
    agent.advance(Duration::from_secs(30 * 60));
    agent.restart();
    assert_eq!(message(&db), "pulling os.img: 42%");
    agent.reboot();
    assert_eq!(message(&db), "pulling os.img");
    agent.finish_download(&downloads()[0], DISK);
    let report = agent.settle(&qemu, &mut db, Goal::Running).unwrap();
    assert_eq!((report.state, report.image_fqn), (State::Running, Some(exact("a"))));
    assert_eq!((qemu.cached().unwrap(), downloads()), (vec![exact("a")], vec![]));
}

#[test]
fn the_last_vm_to_leave_ends_the_download() {
    let (agent, qemu) = host();
    let mut vms = ["db", "web"].map(|name| vm(name).image(&exact("a")).build());
    for vm in &vms {
        assert_eq!(qemu.step(vm, Goal::Running).unwrap().state, State::Starting);
    }
    for (vm, left) in vms.iter_mut().zip([1, 0]) {
        assert_eq!(agent.settle(&qemu, vm, Goal::Deleted).unwrap().state, State::Absent);
        assert_eq!((downloads().len(), files::entries("pulls").unwrap().len()), (left, left));
    }
}

#[test]
fn every_waiter_hears_of_a_failure_with_its_next_step_and_a_newcomer_tries_again() {
    for (code, words, advice) in [
        (2, "the server answered 404 Not Found", "; check the URL"),
        (3, "the provider may not reach https://mirror.example", "redirects to a mirror"),
        (4, "the content has sha256:b, not sha256:a", "; check the checksum"),
        (5, "its xz data is cut short", "was published that way"),
        (6, "the disk is too full", "free some space"),
        (7, "the download stalled", "try again to resume"),
    ] {
        let (agent, qemu) = host();
        let [db, web, late] = ["db", "web", "late"].map(|name| vm(name).image(&exact("a")).build());
        for vm in [&db, &web] {
            assert_eq!(qemu.step(vm, Goal::Running).unwrap().state, State::Starting);
        }
        agent.print(&downloads()[0], format!("7%\n{words}\n"));
        agent.end_job(&downloads()[0], Exit::Code(code));
        for vm in [&db, &web] {
            let cause = failure(qemu.step(vm, Goal::Running));
            assert!(cause.contains(words) && cause.contains(advice), "{cause}");
            agent.advance(Duration::from_secs(30));
        }
        assert_eq!(qemu.step(&late, Goal::Running).unwrap().message, "pulling os.img");
    }
}

#[test]
fn a_job_that_keeps_dying_fails_the_pull() {
    let (agent, qemu) = host();
    for _ in 0..6 {
        assert_eq!(qemu.pull("1", &exact("a")).unwrap().fqn, None);
        agent.end_job(&downloads()[0], Exit::Signal(9));
    }
    assert!(failure(qemu.pull("1", &exact("a"))).contains("its job ended early 6 times"));
}

#[test]
fn a_checksum_file_that_never_comes_fails_the_vm() {
    let ((agent, qemu), db) = (host(), vm("db").image(&format!("{URL}#checksums=SUMS")).build());
    agent.http("GET", SUMS, 503, "");
    for _ in 0..5 {
        assert!(matches!(qemu.step(&db, Goal::Running), Err(Error::TryAgain(_))));
        agent.advance(Duration::from_secs(60));
    }
    assert!(failure(qemu.step(&db, Goal::Running)).contains("SUMS answered 503; check the server"));
}

#[test]
fn a_download_that_release_0_1_0_began_is_followed_and_its_file_is_used() {
    let ((agent, qemu), digest) = (host(), "a".repeat(64));
    let key = format!("pull-{}-{digest}", crate::hash::short(URL));
    let file = format!("pulls/{key}/image");
    Job::new(&key).download(&Download::new(URL, &digest, &file)).unwrap();
    agent.print(&key, "42%\n");
    assert_eq!(qemu.pull("1", &exact("a")).unwrap().percent, Some(42));
    agent.finish_download(&key, XZ);

    assert_eq!(qemu.pull("1", &exact("a")).unwrap().fqn, None);
    let [transfer] = &agent.transfers_started()[..] else { panic!("one transfer is expected") };
    assert_eq!((files::read(&transfer.partial).unwrap(), transfer.unpack), (XZ.into(), true));
    agent.finish_download(&key, DISK);
    assert_eq!(qemu.pull("1", &exact("a")).unwrap().fqn, Some(exact("a")));
}

#[test]
fn an_archive_that_release_0_1_0_cached_is_not_listed_and_is_unpacked_when_wanted() {
    let ((agent, qemu), mut db) = (host(), vm("db").image(&exact("a")).build());
    cache_as_release_0_1_0("a", XZ);
    assert_eq!(qemu.cached().unwrap(), [""; 0]);
    assert_eq!(qemu.step(&db, Goal::Running).unwrap().state, State::Starting);
    assert_eq!(files::read(&agent.transfers_started()[0].partial).unwrap(), XZ);
    agent.finish_download(&downloads()[0], DISK);
    assert_eq!(agent.settle(&qemu, &mut db, Goal::Running).unwrap().state, State::Running);
    assert_eq!(qemu.cached().unwrap(), [exact("a")]);
}

#[test]
fn a_pull_asks_once_what_a_reference_means_and_then_vms_need_not() {
    let ((agent, qemu), moving) = (host(), format!("{URL}#checksums=latest"));
    agent.http_with("GET", "https://images.example/latest", |_| {
        let mut moved = response(302, "");
        moved.headers.push(("location".into(), "/SUMS".into()));
        Ok(moved)
    });
    agent.http("GET", SUMS, 200, format!("{}  os.img", "a".repeat(64)));
    assert_eq!(qemu.pull("1", &moving).unwrap().fqn, None);
    agent.print(&downloads()[0], "9%\n");
    assert_eq!(qemu.pull("1", &moving).unwrap().percent, Some(9));
    agent.finish_download(&downloads()[0], DISK);
    assert_eq!(qemu.pull("1", &moving).unwrap().fqn, Some(exact("a")));
    assert_eq!(qemu.cached().unwrap(), [moving.clone(), exact("a")]);

    let report = agent.settle(&qemu, &mut vm("db").image(&moving).build(), Goal::Running).unwrap();
    assert_eq!((report.image_fqn, agent.requests().len()), (Some(exact("a")), 2));
    assert_eq!(qemu.pull("2", "base.raw").unwrap().fqn.unwrap(), "/images/base.raw");
}

#[test]
fn a_signed_url_is_never_repeated() {
    let ((agent, qemu), url) = (host(), format!("{URL}?key=sesame"));
    agent.allow_download(&url);
    let image = exact("a").replace(URL, &url);
    assert_eq!(qemu.pull("1", &image).unwrap().message, "pulling os.img");
    agent.finish_download(&downloads()[0], DISK);
    assert_eq!(qemu.pull("1", &image).unwrap().fqn, Some(exact("a")));
    assert_eq!(qemu.cached().unwrap(), [exact("a")]);
}

/// A file of 64 KiB that has these bytes at these offsets, and zeros elsewhere.
fn file_with(marks: &[(usize, &[u8])]) -> Vec<u8> {
    let mut file = vec![0; 64 << 10];
    marks.iter().for_each(|(at, mark)| file[*at..][..mark.len()].copy_from_slice(mark));
    file
}

/// A disk of 128 sectors with an MBR, whose one partition runs from sector 1 for `sectors`.
fn with_mbr(sectors: u8) -> Vec<u8> {
    file_with(&[(450, b"\x83"), (454, &[1]), (458, &[sectors]), (510, b"\x55\xaa")])
}

/// A disk of 128 sectors with a GPT, whose second partition has this last sector.
fn with_gpt(last: u8) -> Vec<u8> {
    let header = [(512, &b"EFI PART"[..]), (584, &[2]), (592, &[128]), (596, &[128])];
    file_with(&[&header[..], &[(1152, &[1]), (1192, &[last])]].concat())
}

fn pull_of(content: Vec<u8>) -> Result<Progress, Error> {
    let (agent, qemu) = host();
    assert_eq!(qemu.pull("1", &exact("a")).unwrap().fqn, None);
    agent.finish_download(&downloads()[0], content);
    let outcome = qemu.pull("1", &exact("a"));
    assert_eq!(agent.commands(), [], "QEMU must not open a file that may name others");
    assert_eq!(qemu.contents().unwrap().len(), usize::from(outcome.is_ok()));
    outcome
}

#[test]
fn a_file_that_is_no_whole_disk_fails_its_pull() {
    let qcow2 = |at, byte| file_with(&[(0, b"QFI\xfb\0\0\0\x03"), (at, &[byte])]);
    for (content, cause) in [
        (XZ.to_vec(), "it is an xz archive"),
        (b"BZh91AY&SY".to_vec(), "it is a bzip2 archive"),
        (file_with(&[(257, b"ustar")]), "it is a tar archive"),
        (b"conectix".to_vec(), "it is a dynamic VHD"),
        (file_with(&[(64, b"\x7f\x10\xda\xbe")]), "it is a VDI"),
        (b"QED\0".to_vec(), "it is a QED image"),
        (b"WithouFreSpacExt".to_vec(), "it is a Parallels image"),
        (qcow2(7, 1), "it is a qcow of version 1"),
        (qcow2(15, 104), "it refers to another file"),
        (qcow2(79, 4), "it refers to another file"),
        (qcow2(35, 2), "it is encrypted"),
        (qcow2(45, 3), "it is cut short: its tables end at byte 196608"),
        (file_with(&[(32769, b"CD001")]), "it is an ISO that cannot boot as a disk"),
        (file_with(&[(510, b"\x55\xaa"), (0x202, b"HdrS")]), "it is a Linux kernel, not a disk"),
        ("\u{feff}<html>déjà vu".into(), "it is a web page"),
        (b"oid sha256:4d7a\nsize 12345\n".to_vec(), "it is text, not a disk"),
        (with_mbr(128), "its partitions end at byte 66048, and it has 65536"),
        (with_gpt(128), "its partitions end at byte 66048, and it has 65536"),
    ] {
        let said = failure(pull_of(content));
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_raw_disk_needs_no_partition_table() {
    let boot_code = file_with(&[(446, &[0xf4; 64]), (510, b"\x55\xaa")]);
    let hybrid_iso = file_with(&[(510, b"\x55\xaa"), (32769, b"CD001")]);
    for content in
        [DISK.to_vec(), vec![b'x'; 512], boot_code, hybrid_iso, with_mbr(127), with_gpt(127)]
    {
        assert_eq!(pull_of(content).unwrap().fqn, Some(exact("a")));
    }
}

#[test]
fn a_local_file_may_have_any_format_but_is_not_unpacked() {
    let (agent, qemu) = host();
    agent.image_with("os.vmdk", *b"KDMV");
    agent.image_with("os.xz", XZ);
    assert_eq!(qemu.validate(&vm("db").image("os.vmdk").build()), Ok(vec![]));
    let cause = "image: /images/os.xz is an xz archive; unpack it";
    assert_refused(qemu.validate(&vm("db").image("os.xz").build()), cause);
    assert_refused(qemu.pull("1", "os.xz"), cause);
}
