//! A VM that is being resized counts at the larger of its two sizes.

use serde_json::json;
use shoal_cluster::kinds::{NextSize, ResizeState};
use shoal_model::Power;
use shoal_model::provider::State;

use crate::host::{Host, UID, cpus};

fn ask(host: &mut Host, cpu: u64, outlook: ResizeState) {
    let sizing = serde_json::from_value(json!({ "cpu": cpu })).unwrap();
    host.vm.set_next_size(Some(NextSize { sizing, outlook }));
}

fn booked(cpu: u64) -> Host {
    let mut host = Host::running(json!({}));
    ask(&mut host, cpu, ResizeState::Booked(cpus(cpu)));
    host
}

fn begin_next_boot(host: &mut Host) {
    host.desired.boot += 1;
    host.plan();
    host.vm.take_next_size();
}

/// The CPUs that the host has booked, that the guest may take, and that the provider is given.
fn sizes(host: &Host) -> [u64; 3] {
    [host.vm.status.size.cpu, host.vm.size_in_use().cpu, host.vm.order(UID).size.cpu]
}

#[test]
fn a_larger_size_is_booked_at_once_and_given_at_the_next_boot() {
    let mut host = booked(4);
    host.step(State::Running);
    assert_eq!(sizes(&host), [4, 2, 2]);
    assert_eq!(host.events(begin_next_boot).last().unwrap(), "resized: boots with cpu = 4");
    assert_eq!((sizes(&host), host.vm.status.resize), ([4, 4, 4], None));
}

#[test]
fn a_smaller_size_frees_room_only_once_the_new_boot_has_run() {
    let mut host = booked(1);
    assert_eq!(sizes(&host), [2, 2, 2]);
    begin_next_boot(&mut host);
    host.step(State::Starting);
    assert_eq!(sizes(&host), [2, 2, 1]);
    host.step(State::Running);
    assert_eq!((sizes(&host), host.vm.status.resize), ([1, 1, 1], None));
}

#[test]
fn a_guest_that_runs_while_it_is_being_stopped_frees_no_room() {
    let mut host = booked(1);
    begin_next_boot(&mut host);
    host.desired.power = Some(Power::Stopped);
    host.step(State::Running);
    assert_eq!(sizes(&host), [2, 2, 1]);
}

#[test]
fn a_resize_that_is_taken_back_leaves_no_trace() {
    let mut host = booked(4);
    host.vm.set_next_size(None);
    assert_eq!(host.vm, Host::running(json!({})).vm);
}

#[test]
fn with_no_room_a_vm_says_so_once_and_boots_at_its_old_size() {
    let mut host = Host::running(json!({}));
    let block = |host: &mut Host| ask(host, 4, ResizeState::NoRoom(cpus(4)));
    assert_eq!(host.events(block), ["!resize-blocked: cpu = 4 waits: ash has no room for it yet"]);
    assert_eq!(host.events(block), [""; 0]);
    begin_next_boot(&mut host);
    assert_eq!(sizes(&host), [2, 2, 2]);
}
