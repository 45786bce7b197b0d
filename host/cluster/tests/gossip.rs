//! Real chitchat, given the digests that many restarts leave.
#![expect(clippy::unwrap_used)]

use shoal_cluster::Gossip;
use shoal_model::MemberId;
use tokio::sync::mpsc;

/// How many ids an agent knows once it has heard of these members' starts, and whether it is spent.
async fn ids_after(digests: &[Vec<(u16, u64)>]) -> (u16, bool) {
    let (sent, mut outbox) = mpsc::unbounded_channel();
    let send = move |_, message: Vec<u8>| _ = sent.send(message);
    let (gossip, mut known) = (Gossip::start(MemberId([1; 6]), 1, send).await.unwrap(), 0);
    for digest in digests {
        let mut opening = vec![0x53, 0xb0, 0, 0];
        opening.extend(u16::try_from(digest.len()).unwrap().to_le_bytes());
        for (member, start) in digest {
            let address = [&[4, 2, 2, 2, 2][..], &member.to_le_bytes()].concat();
            opening.extend([&[0, 0][..], &start.to_le_bytes(), &address, &[0; 24]].concat());
        }
        opening.extend([0, 0]);
        assert!(gossip.handle_message(MemberId([2; 6]), &opening));
        known = loop {
            if let [_, _, _, 1, low, high, ..] = outbox.recv().await.unwrap()[..] {
                break u16::from_le_bytes([low, high]);
            }
        };
    }
    (known, gossip.is_spent().await)
}

#[tokio::test]
async fn only_the_latest_starts_are_learnt_from_a_crowded_digest() {
    let starts = |count| Vec::from_iter((1..=count).flat_map(|start| [(7, start), (8, start)]));
    assert_eq!(ids_after(&[starts(3)]).await, (7, false));
    assert_eq!(ids_after(&[starts(2000), vec![(7, 2000)]]).await, (3, false));
}

#[tokio::test]
async fn gossip_that_has_seen_a_full_cluster_start_three_times_asks_to_begin_again() {
    let all = |start| Vec::from_iter((1..500).map(|member| (member, start)));
    assert_eq!(ids_after(&[all(1), all(2)]).await, (999, false));
    assert_eq!(ids_after(&[all(1), all(2), all(3)]).await, (1498, true));
}
