//! The catalogue, and pulls.

use crate::harness::{Cluster, SIM, assert_has};

#[test]
fn each_host_gets_its_own_reference_and_one_with_none_is_passed_over() {
    let remotes = "[remotes.near]\nplugin = 'sim'\nsettings.images = ['near-only']\n[remotes.far]\nplugin = 'sim'\n";
    let cluster = Cluster::of(&["ash"], &format!("{SIM}{remotes}"));
    let shoal = cluster.at("ash");
    shoal.apply(
        "[[image]]\nname = 'base'\nversion = '1'\nrefs = { sim = 'any', near = { id = 'near-only', image = 'no' } }\n\
         [[image]]\nname = 'base'\nversion = '2'\nrefs.far = 'far-only'",
    );
    assert_eq!(
        shoal.ok("image pull base:1"),
        "ash (sim) has any\nfar (sim) has any\nnear (sim) has near-only\n"
    );
    assert_eq!(shoal.json("image pull base:2")["hosts"][0]["image_fqn"], "far-only");
    shoal.fails("image pull base:2 --host ash", "ash has no provider that can pull base:2");
    shoal.fails("image pull base:3", "the catalogue has no version \"3\" of base; it has 2, 1");

    shoal.ok("policy set warm");
    assert_eq!(["a --image base:1", "b --image base:2"].map(|vm| shoal.place(vm)), ["near", "far"]);
    let refused = shoal.create("c --image base:2 --host ash");
    assert_eq!(refused["reason"], "no-image");
    assert_has(shoal.ok("get image base"), "near, sim");

    shoal.ok("delete image base:1");
    let kept = shoal.ok("get vm a -o json");
    assert_eq!(shoal.apply(&kept), "vm a unchanged\n");
    assert!(!kept.contains("_derived"));
}

#[test]
fn a_pull_names_a_host_that_is_away_and_goes_on_with_the_rest() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.kill("birch");
    let run = cluster.at("ash").run("image pull plain");
    assert_eq!((run.code, &*run.stdout), (Some(1), "ash (sim) has plain\n"));
    assert_has(run.stderr, "birch (sim): it is unreachable");
}
