//! Credentials that are revoked and replaced in the middle of a run.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use crate::lab::*;

#[test]
fn a_pairs_secret_and_the_daemons_kubeconfig_are_read_again() {
    let scene = Scene::new("rotated");
    let valid = Arc::new(Mutex::new("old"));
    let [near, far] = [&SRC, &DST].map(|side| {
        let valid = valid.clone();
        Proxy::to(side, move |seen| {
            if seen.name == "map-5" {
                *valid.lock() = "new";
            }
            if seen.token == *valid.lock() { Fault::None } else { Fault::Refuse(401) }
        })
    });
    let with = |proxy: &Proxy, token: &str| {
        let mut kubeconfig = proxy.kubeconfig.clone();
        kubeconfig["users"][0]["user"] = json!({"token": token});
        kubeconfig
    };
    let file = near.kubeconfig_file();
    std::fs::write(&file, with(&near, "old").to_string()).unwrap();
    let daemon = Daemon::start(&scene, &[("KUBECONFIG", file.path().to_str().unwrap())]);
    scene.maps(10);
    let pair = scene.pair_in(ADMIN, &with(&far, "old"), json!({}));
    let run = scene.start(pair.clone());

    daemon.says("unauthorised: ");
    near.cut();
    std::fs::write(&file, with(&near, "new").to_string()).unwrap();
    let secret = json!({"data": {"kubeconfig": BASE64_STANDARD.encode(with(&far, "new").to_string())}});
    SRC.within(ADMIN).patch("Secret", text(&pair["clusterPair"]), secret);
    assert_eq!(run.end().succeeded().count("totalNumberOfResources"), 10);

    // Its watch has the new token too, and the second run finds nothing new to discover.
    let discoveries = || {
        far.seen(|seen| {
            seen.url.starts_with("/apis/")
                && seen.url.matches('/').count() == 3
                && !seen.url.contains(".test")
        })
        .len()
    };
    scene.migrate(pair).succeeded();
    assert_eq!(discoveries(), 0);
}
