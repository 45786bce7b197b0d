use shoal_sdk::provider::Guest;

use super::*;
use crate::console::after;

fn lines(numbers: std::ops::Range<u32>) -> Vec<u8> {
    numbers.flat_map(|number| format!("line {number}\n").into_bytes()).collect()
}

#[test]
fn a_log_is_read_in_pieces_with_nothing_lost_or_repeated() {
    let (log, mut read, mut cursor) = (lines(0..200), Vec::new(), None);
    for _ in 0..30 {
        let chunk = after(&log, cursor.as_deref(), 100);
        read.extend(chunk.data);
        cursor = Some(chunk.cursor);
    }
    assert_eq!(read, log);
}

#[test]
fn a_cursor_keeps_its_place_as_the_start_of_the_log_is_dropped() {
    let cursor = after(&window(&lines(0..20_000)), None, u32::MAX).cursor;
    for end in [20_030, 28_000] {
        assert_eq!(
            after(&window(&lines(0..end)), Some(&cursor), u32::MAX).data,
            lines(20_000..end)
        );
    }
    assert_eq!(after(&[], Some(&cursor), u32::MAX).cursor, cursor);
}

/// Such a log cannot be told from a new boot that ends in the same lines, whose output must not be
/// skipped.
#[test]
fn a_small_log_that_loses_its_start_is_read_again_whole() {
    let cursor = after(&lines(0..200), None, u32::MAX).cursor;
    assert_eq!(after(&lines(50..230), Some(&cursor), u32::MAX).data, lines(50..230));
}

#[test]
fn the_log_of_a_new_boot_is_read_from_its_start() {
    let cursor = after(&lines(0..200), None, u32::MAX).cursor;
    for cursor in [&*cursor, "nonsense"] {
        let chunk = after(&lines(500..900), Some(cursor), u32::MAX);
        assert_eq!((chunk.data, chunk.gap), (lines(500..900), None));
    }
}

/// What Nova gives of a serial console, whose lines end in a carriage return too.
fn window(log: &[u8]) -> Vec<u8> {
    let serial = std::str::from_utf8(log).unwrap().replace('\n', "\r\n");
    serial[serial.len().saturating_sub(100 * 1024)..].replace('\r', "").into_bytes()
}

#[test]
fn lines_that_repeat_are_all_read_once_the_log_slides() {
    let (mut log, line) = (lines(0..20_000), b"waiting for the lock on the package cache\n");
    let mut cursor = after(&window(&log), None, u32::MAX).cursor;
    for _ in 0..100 {
        log.extend(line);
        let chunk = after(&window(&log), Some(&cursor), u32::MAX);
        assert_eq!((&*chunk.data, chunk.gap), (&line[..], None));
        cursor = chunk.cursor;
    }
}

#[test]
fn a_burst_that_outruns_the_window_is_marked_once() {
    let cursor = after(&lines(0..200), None, u32::MAX).cursor;
    let log = lines(0..20_000);
    for cursor in [Some(&*cursor), None] {
        let first = after(&window(&log), cursor, 1000);
        let rest = after(&window(&log), Some(&first.cursor), u32::MAX);
        assert!(first.gap.unwrap().contains("last 100 KiB") && rest.gap.is_none());
        assert_eq!([first.data, rest.data].concat(), window(&log));
    }
}

#[test]
fn a_server_that_went_off_unread_says_once_that_its_console_is_lost() {
    let cloud = Cloud::new();
    let mut vm = cloud.running("a");
    cloud.set("s1", json!({ "status": "SHUTOFF" }));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Stopped);
    let cause = "Guest does not have a console available.";
    let refusal = json!({ "itemNotFound": { "code": 404, "message": cause } });
    cloud.nova("POST", "/servers/s1/action", 404, refusal);

    let first = cloud.provider.console(&vm, None, 1000).unwrap();
    assert!(first.gap.unwrap().contains("the server is off"));
    assert_eq!(cloud.provider.console(&vm, Some(&first.cursor), 1000).unwrap().gap, None);
    cloud.nova("POST", "/servers/s1/action", 200, json!({ "output": "booting\n" }));
    assert_eq!(cloud.provider.console(&vm, Some(&first.cursor), 1000).unwrap().data, b"booting\n");
}
