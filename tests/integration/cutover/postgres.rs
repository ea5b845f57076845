//! Real PostgreSQL, under clients that write to whichever side answers.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::Duration;

use parking_lot::Mutex;

use super::*;

const NODES: [&str; 2] = ["10.77.0.1", "10.77.0.2"];

struct Shop {
    scene: Scene,
    traffic: Arc<Traffic>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Traffic {
    is_over: AtomicBool,
    next: AtomicU64,
    /// The side that acknowledged each order, and the order, as they came.
    acknowledged: Mutex<Vec<(usize, u64)>>,
    ran_together: AtomicBool,
}

fn psql(place: &Place, node: &str) -> Option<Command> {
    let port = place.find("Service", "postgres")?["spec"]["ports"][0]["nodePort"].to_string();
    let mut psql = Command::new("psql");
    psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-U", "postgres", "-h", node, "-p", &port]);
    psql.env("PGCONNECT_TIMEOUT", "2");
    Some(psql)
}

fn has_database(place: &Place) -> bool {
    place
        .find("Pod", "postgres-0")
        .is_some_and(|pod| !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"])))
}

impl Traffic {
    /// Until its connection breaks.
    fn order(&self, place: &Place, side: usize) {
        let Some(mut psql) = psql(place, NODES[side]) else { return };
        let mut client =
            psql.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (mut input, mut answers) =
            (client.stdin.take().unwrap(), BufReader::new(client.stdout.take().unwrap()).lines());
        while !self.is_over.load(Ordering::Relaxed) {
            let id = self.next.fetch_add(1, Ordering::Relaxed);
            let _ = writeln!(input, "INSERT INTO orders VALUES ({id}) RETURNING id;");
            // psql prints the row only once the transaction has committed.
            let Some(Ok(answer)) = answers.next() else { break };
            self.acknowledged.lock().push((side, answer.parse().unwrap()));
            sleep(Duration::from_millis(10));
        }
        drop(input);
        client.wait().unwrap();
    }
}

impl Shop {
    fn open(stem: &str) -> Self {
        static IMAGE: Once = Once::new();
        IMAGE
            .call_once(|| drop(output(Command::new(std::env::var("LAB").unwrap()).arg("postgres")).unwrap()));
        let (scene, traffic) = (Scene::new(stem), Arc::new(Traffic::default()));
        let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/lab/postgres.yaml");
        output(Command::new("kubectl").args(["create", "-n", &scene.name, "--filename", manifest])).unwrap();
        scene.src.wait("StatefulSet", "postgres", |set| set["status"]["readyReplicas"] == 1);
        let create = "CREATE TABLE orders (id bigint PRIMARY KEY)";
        until("the table", || output(psql(&scene.src, NODES[0]).unwrap().args(["-c", create])).is_ok());

        let repeat = |work: fn(&Traffic, [&Place; 2])| {
            let (traffic, places) = (traffic.clone(), [scene.src.clone(), scene.dst.clone()]);
            spawn(move || {
                while !traffic.is_over.load(Ordering::Relaxed) {
                    work(&traffic, places.each_ref());
                    sleep(Duration::from_millis(300));
                }
            })
        };
        let threads = vec![
            repeat(|traffic, [src, _]| traffic.order(src, 0)),
            repeat(|traffic, [_, dst]| {
                if has_database(dst) {
                    traffic.order(dst, 1);
                }
            }),
            // In this order, so that a source which is seen was there while the destination was.
            repeat(|traffic, [src, dst]| {
                traffic.ran_together.fetch_or(has_database(dst) && has_database(src), Ordering::Relaxed);
            }),
        ];
        let shop = Self { scene, traffic, threads };
        shop.await_orders_on(0);
        shop
    }

    #[track_caller]
    fn await_orders_on(&self, side: usize) {
        let count = || self.traffic.acknowledged.lock().iter().filter(|(taker, _)| *taker == side).count();
        let before = count();
        until("orders", || count() > before + 10);
    }

    #[track_caller]
    fn assert_nothing_lost(mut self) {
        self.await_orders_on(1);
        self.traffic.is_over.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        let stored =
            output(psql(&self.scene.dst, NODES[1]).unwrap().args(["-c", "SELECT id FROM orders"])).unwrap();
        let stored: BTreeSet<u64> = stored.lines().map(|id| id.parse().unwrap()).collect();
        let acknowledged = self.traffic.acknowledged.lock();
        let lost: Vec<_> = acknowledged.iter().filter(|(_, id)| !stored.contains(id)).collect();
        assert!(lost.is_empty(), "lost {lost:?}");
        assert!(
            acknowledged.is_sorted_by_key(|(side, _)| side)
                && !self.traffic.ran_together.load(Ordering::Relaxed)
        );
        assert!(self.scene.src.get(CLAIM, "data-postgres-0")["metadata"]["deletionTimestamp"].is_null());
        self.scene.assert_no_movers();
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        self.traffic.is_over.store(true, Ordering::Relaxed);
    }
}

#[test]
fn every_acknowledged_transaction_arrives() {
    let shop = Shop::open("postgres");
    drover(&format!("migrate {} -p dst -n {ADMIN} --cutover --storage-class standard=late", shop.scene.name))
        .unwrap();
    let policy =
        shop.scene.dst.get("StatefulSet", "postgres")["spec"]["persistentVolumeClaimRetentionPolicy"].clone();
    assert_eq!(policy["whenScaled"], "Delete");
    shop.assert_nothing_lost();
}

#[test]
fn also_with_the_daemon_killed_at_each_step() {
    let shop = Shop::open("killed");
    let scene = &shop.scene;
    let daemon = Daemon::start(scene, &[("FAULT_KILLS", "applied")]);
    let survive = |daemon, steps: &[&str]| {
        steps.iter().fold(daemon, |mut daemon: Daemon, step| {
            daemon.await_kill();
            daemon.kill_and_replace(scene, &[("FAULT_KILLS", step)])
        })
    };
    // Each is where the next daemon dies. A run stops the source at most twice.
    let first = scene.start(cutover(json!({})));
    let daemon = survive(daemon, &["warm", "quiesced", "parked", "copied", "stopped"]);
    first.end().failed(&["has been started again", "interrupted each time"]);
    shop.await_orders_on(0);

    let second = scene.start(cutover(json!({})));
    let _daemon = survive(daemon, &["switched", "marked", "started", "never"]);
    let ended = second.end().succeeded();
    assert!(ended.0["cutover"]["downtimeSeconds"].is_number() && ended.count("numOfMigratedResources") == 3);
    shop.assert_nothing_lost();
}
