//! Properties of gRPC's framing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use prost::Message;
use shoal_kit::fuzz::{Rng, each_seed, mangle};

use crate::grpc::{frame, unframe};
use crate::wire::{ListReply, MicroVm, Spec, Status};

/// In protobuf's form: a length of 4 GiB, and empty records.
const WORDS: [&[u8]; 2] = [&[0xff, 0xff, 0xff, 0xff, 0x0f], &[0x0a, 0, 0x0a, 0]];

thread_local! {
    static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get().saturating_add(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Memory must follow the bytes that came, and never a length that they claim.
fn read(body: &[u8]) -> Option<ListReply> {
    ALLOCATED_BYTES.set(0);
    let reply = unframe(body);
    // Two bytes can stand for a whole record, in a list that doubles as it grows.
    let (used, most) = (ALLOCATED_BYTES.get(), 2 * size_of::<MicroVm>() * body.len());
    assert!(used <= most, "{used} bytes were allocated for {}", body.len());
    reply
}

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..20)).map(|_| rng.char(..)).collect()
}

fn microvm(rng: &mut Rng) -> MicroVm {
    let spec = Spec {
        id: text(rng),
        vcpu: rng.i32(..),
        metadata: (0..rng.usize(..4)).map(|_| (text(rng), text(rng))).collect(),
        uid: rng.bool().then(|| text(rng)),
        ..Spec::default()
    };
    let status = Status { stage: rng.i32(0..6), failures: rng.i32(..), ..Status::default() };
    MicroVm { spec: rng.bool().then_some(spec), status: rng.bool().then_some(status) }
}

fn with_header(length: usize, message: &[u8]) -> Vec<u8> {
    [&[0][..], &u32::try_from(length).unwrap().to_be_bytes(), message].concat()
}

fn check(rng: &mut Rng) {
    let reply = ListReply { microvms: (0..rng.usize(..6)).map(|_| microvm(rng)).collect() };
    let (message, body) = (reply.encode_to_vec(), frame(&reply));
    assert_eq!(body, with_header(message.len(), &message));
    assert_eq!(read(&body).map(|reply| reply.encode_to_vec()).as_ref(), Some(&message));

    // The agent joins HTTP/2's frames, so a split shows here only as a reply that was cut short.
    for split in 0..body.len() {
        assert!(read(&body[..split]).is_none(), "cut at {split}");
    }
    assert!(read(&body.repeat(2)).is_none(), "two messages");
    assert!(read(&[&[rng.u8(1..)], &body[1..]].concat()).is_none(), "compressed");
    assert!(read(&with_header(u32::MAX as usize, &message)).is_none(), "a false length");

    let noise = Vec::from_iter((0..rng.usize(..64)).map(|_| rng.u8(..)));
    for mut bytes in [body, message, noise] {
        for _ in 0..8 {
            read(&bytes);
            // With a true header, the damage reaches the decoder.
            read(&with_header(bytes.len(), &bytes));
            mangle(rng, &mut bytes, &WORDS);
        }
    }
}

#[test]
fn fuzzed_frames_are_read_only_when_whole_and_do_no_harm() {
    each_seed(200, check);
}
