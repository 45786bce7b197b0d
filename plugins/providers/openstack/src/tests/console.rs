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
    let cursor = after(&lines(0..200), None, u32::MAX).cursor;
    assert_eq!(after(&lines(90..230), Some(&cursor), u32::MAX).data, lines(200..230));
    assert_eq!(after(&[], Some(&cursor), u32::MAX).cursor, cursor);
}

#[test]
fn the_log_of_a_new_boot_is_read_from_its_start() {
    let cursor = after(&lines(0..200), None, u32::MAX).cursor;
    for cursor in [&*cursor, "nonsense"] {
        assert_eq!(after(&lines(500..900), Some(cursor), u32::MAX).data, lines(500..900));
    }
}
