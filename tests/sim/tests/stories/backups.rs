//! A cluster that has lost every directory, and is founded again from a backup.

use shoal_model::Uid;
use shoal_sim::{minutes, seconds, story};

use crate::pools::{declare, pool, status, uids};
use crate::{TRIO, create, create_on, plain, replaceable, shown};

#[test]
fn hosts_adopt_what_they_still_run_and_the_pool_refills_the_rest() {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        declare(&sim, pool(6, "os", plain())).await;
        let members = uids(&sim).await;
        let (db, web) = (
            create(&sim, "ash", "db", plain()).await,
            create(&sim, "birch", "web", replaceable()).await,
        );
        let (gone, moved) = (
            create(&sim, "ash", "gone", plain()).await,
            create(&sim, "ash", "moved", replaceable()).await,
        );
        let backup = sim.snapshot("birch").await;
        let later = create(&sim, "ash", "later", plain()).await;
        let is_on_cedar = |uid: &&Uid| sim.hosts_running(**uid) == ["cedar"];
        let lost: Vec<_> = members.iter().filter(is_on_cedar).copied().collect();
        lost.iter().chain([&gone, &moved]).for_each(|uid| sim.lose_vm(*uid));

        sim.refound("ash", backup).await;
        for host in ["birch", "cedar"] {
            sim.advance(seconds(20)).await;
            sim.rejoin(host).await;
        }
        sim.advance(seconds(10)).await;
        assert_eq!((status(&sim).await.ready, lost.len()), (6, 2));
        assert_eq!(uids(&sim).await.intersection(&members).count(), 4);

        sim.advance(minutes(4)).await;
        for name in ["db", "web", "moved"] {
            assert_eq!(shown(&sim, "cedar", name).await, "running: running");
        }
        assert_eq!([db, web, later].map(|uid| sim.times_booted(uid)), [1; 3]);
        assert_eq!(shown(&sim, "cedar", "gone").await, "unknown: host-rejoined");
        let host = sim.hosts_running(later).remove(0).parse().unwrap();
        let listed = sim.agent("ash").node().queries.hosts.get(&host).unwrap().status.unknown_vms;
        assert_eq!(listed, [later.to_string()]);
    });
}

#[test]
fn a_host_that_never_joins_the_restored_cluster_is_lost_in_time() {
    story(async |sim| {
        sim.hosts(&TRIO, 8).await;
        declare(&sim, pool(6, "os", plain())).await;
        create_on(&sim, "birch", "cedar", "db", plain()).await;
        let backup = sim.snapshot("cedar").await;
        sim.destroy("birch");
        sim.destroy("cedar");
        sim.refound("ash", backup).await;
        sim.advance(minutes(1)).await;
        assert_eq!(sim.count_on("ash"), 2);
        sim.advance(minutes(3)).await;
        assert_eq!((sim.count_on("ash"), status(&sim).await.ready), (6, 6));
        let message = crate::status(&sim, "ash", "db").await.message;
        assert_eq!(message, "cedar has not joined since the cluster was restored");
    });
}
