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

pub struct Shop {
    pub scene: Scene,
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

pub fn load_postgres() {
    static IMAGE: Once = Once::new();
    IMAGE.call_once(|| drop(output(Command::new(std::env::var("LAB").unwrap()).arg("postgres")).unwrap()));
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
    pub fn open(scene: Scene, class: &str) -> Self {
        load_postgres();
        let traffic = Arc::new(Traffic::default());
        let claim = merged(
            claim(),
            json!({"spec": {"storageClassName": class, "resources": {"requests": {"storage": "300Mi"}}}}),
        );
        scene.src.create(CLAIM, "data-postgres-0", claim);
        let manifest = &project("deploy/lab/postgres.yaml");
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
    pub fn await_orders_on(&self, side: usize) {
        let count = || self.traffic.acknowledged.lock().iter().filter(|(taker, _)| *taker == side).count();
        let before = count();
        until("orders", || count() > before + 10);
    }

    /// The orders that a side has acknowledged so far.
    pub fn acknowledged_by(&self, side: usize) -> BTreeSet<u64> {
        self.traffic
            .acknowledged
            .lock()
            .iter()
            .filter(|(taker, _)| *taker == side)
            .map(|(_, id)| *id)
            .collect()
    }

    /// Stops the clients, and gives the orders that a side then holds.
    #[track_caller]
    pub fn close_on(&mut self, side: usize) -> BTreeSet<u64> {
        self.await_orders_on(side);
        self.traffic.is_over.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        let mut psql = psql([&self.scene.src, &self.scene.dst][side], NODES[side]).unwrap();
        output(psql.args(["-c", "SELECT id FROM orders"]))
            .unwrap()
            .lines()
            .map(|id| id.parse().unwrap())
            .collect()
    }

    #[track_caller]
    pub fn assert_nothing_lost(mut self) {
        let stored = self.close_on(1);
        assert_eq!(&(&self.acknowledged_by(0) | &self.acknowledged_by(1)) - &stored, BTreeSet::new());
        assert!(
            self.traffic.acknowledged.lock().is_sorted_by_key(|(side, _)| side)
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
