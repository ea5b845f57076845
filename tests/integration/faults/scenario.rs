//! One seed: a scenario played through a storm, and then, if that stopped it, again in the calm.

use std::process::Command;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tempfile::NamedTempFile;

use super::hands::Hand;
use super::ledger::Ledger;
use super::storm::{Blow, Storm, Strike};
use crate::lab::*;

/// Only a hang should ever reach this.
const PATIENCE: Duration = Duration::from_secs(420);

/// From this seed on, a lone cutover has a bridge and a caller.
const BRIDGED_FROM: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Plot {
    Migration,
    Cutover,
    Failover,
    ForcedFailover,
    Failback,
    /// Two daemons each run a cutover.
    Rivals,
    /// A cutover, and a person.
    Meddling,
}

const PLOTS: [Plot; 7] = [
    Plot::Migration,
    Plot::Cutover,
    Plot::Failover,
    Plot::ForcedFailover,
    Plot::Failback,
    Plot::Rivals,
    Plot::Meddling,
];

struct Scenario<'a> {
    scene: &'a Scene,
    plot: Plot,
    storm: Storm,
    kubeconfigs: [NamedTempFile; 2],
    /// The source's, and for a standby the destination's.
    daemons: Vec<Daemon>,
    struck: Vec<Strike>,
    /// Blows that were due when there was no mover to take them.
    pending: Vec<Strike>,
    tries: usize,
    is_bridged: bool,
    /// Yet to act, once the source has been stopped for so many polls.
    hand: Option<(Hand, usize)>,
}

/// Panics if a promise is broken. Otherwise says what happened.
pub fn play(seed: u64) -> String {
    // A blow that is meant for a mover may come after the last has gone.
    (0..4).find_map(|_| play_once(seed)).expect("no blow fell")
}

/// `None` if the promises held, but against no blow.
fn play_once(seed: u64) -> Option<String> {
    let (scene, mut random) = (Scene::within_turn(&format!("seed-{seed}")), Rng::with_seed(seed));
    let plot = PLOTS[seed as usize % PLOTS.len()];
    let is_bridged = seed >= BRIDGED_FROM && matches!(plot, Plot::Cutover | Plot::Meddling);
    let mut ledger = Ledger::open(&scene, is_bridged);
    let mut scenario = Scenario { is_bridged, ..Scenario::set(&scene, plot, &mut random) };
    let (hand, _rival) = (scenario.hand, (plot == Plot::Rivals).then(|| scenario.start_rival()));
    ledger.begin(usize::from(plot == Plot::Failback), plot != Plot::ForcedFailover);
    scenario.storm.begin(match plot {
        _ if is_bridged => 900,
        Plot::Migration => 350,
        Plot::Cutover | Plot::Rivals | Plot::Meddling => 600,
        Plot::Failover | Plot::Failback => 950,
        Plot::ForcedFailover => 150,
    });
    let first = scenario.attempt();
    let (spoilt, requests) = scenario.storm.end();
    scenario.pending.clear();
    let has_moved = scenario.check(&mut ledger, &first);
    // Past the switch, the remedy is a person's.
    if first["status"] != "Successful" && !has_moved {
        scenario.hand = None;
        let second = scenario.attempt();
        let has_moved = scenario.check(&mut ledger, &second);
        assert!(
            second["status"] == "Successful" || has_moved && plot == Plot::Rivals,
            "{first:#} and then {second:#}"
        );
    }
    let (status, reason) = (text(&first["status"]), text(&first["reason"]));
    let struck = &scenario.struck;
    (!struck.is_empty() || plot == Plot::ForcedFailover).then(|| {
        format!("{plot:?} {hand:?}, {spoilt} of {requests} requests spoilt, {struck:?}: {status} {reason}")
    })
}

impl<'a> Scenario<'a> {
    fn set(scene: &'a Scene, plot: Plot, random: &mut Rng) -> Self {
        let storm = Storm::gather(random.fork());
        let kubeconfigs = storm.proxies.each_ref().map(Proxy::kubeconfig_file);
        let mut scenario = Self {
            scene,
            plot,
            storm,
            kubeconfigs,
            daemons: Vec::new(),
            struck: Vec::new(),
            pending: Vec::new(),
            tries: 0,
            is_bridged: false,
            hand: (plot == Plot::Meddling).then(|| (Hand::choose(random), random.usize(..20))),
        };
        let transport = if random.bool() { "Auto" } else { "Tunnel" };
        scenario.pair(&scene.src, 1, transport);
        scenario.daemons.push(Daemon::start(scene, &scenario.environment(0)));
        if matches!(plot, Plot::Failover | Plot::ForcedFailover | Plot::Failback) {
            scene.open(&scene.dst);
            scenario.daemons.push(Daemon::start(scene, &scenario.environment(1)));
            scenario.pair(&scene.dst, 0, transport);
            let spec = json!({"template": {"spec": scenario.spec()}, "autoSuspend": true});
            scene.src.create("MigrationSchedule", "db", scenario.mine(spec));
            let has_a_copy = |place: &Place| {
                place
                    .find("MigrationSchedule", "db")
                    .is_some_and(|copy| copy["status"]["lastWholeState"].is_string())
            };
            // Another seed's blow may fall on its first run.
            until("a standby", || {
                let has_failed =
                    |run: &&Value| ["Failed", "PartialSuccess"].contains(&text(&run["status"]["status"]));
                let failures = scene.src.list("Migration").iter().filter(has_failed).count();
                if failures > 0 {
                    scene.src.patch(
                        "MigrationSchedule",
                        "db",
                        annotated(json!({}), "drover.io/run-now", &failures.to_string()),
                    );
                }
                has_a_copy(&scene.dst)
            });
        }
        if plot == Plot::Failback {
            scenario.plot = Plot::Failover;
            until("a failover", || scenario.attempt()["status"] == "Successful");
            scenario.plot = plot;
        }
        scenario
    }

    /// It is struck by the same faults, but is never killed.
    fn start_rival(&self) -> Daemon {
        let selector = format!("test-daemon={}-rival", self.scene.name);
        Daemon::start(
            self.scene,
            &[&self.environment(0)[..], &[("DROVER_WATCH_SELECTOR", &selector)]].concat(),
        )
    }

    fn pair(&self, place: &Place, toward: usize, transport: &str) {
        let kubeconfig = self.storm.proxies[toward].kubeconfig.to_string();
        place.create("Secret", "other", json!({"stringData": {"kubeconfig": kubeconfig}}));
        place.create(
            "ClusterPair",
            "other",
            json!({"spec": {"kubeconfigSecretRef": {"name": "other"}, "transport": transport}}),
        );
    }

    fn environment(&self, side: usize) -> [(&str, &str); 3] {
        [
            ("KUBECONFIG", self.kubeconfigs[side].path().to_str().unwrap()),
            ("DROVER_RETRY__GIVE_UP_AFTER", "2m"),
            ("DROVER_APPWRAPPERS__ENABLED", "false"),
        ]
    }

    fn spec(&self) -> Value {
        json!({"clusterPair": "other", "namespaces": [self.scene.name], "preExecRule": "pre", "postExecRule": "post"})
    }

    fn mine(&self, spec: Value) -> Value {
        labelled(json!({"spec": spec}), "test-daemon", &self.scene.name)
    }

    /// Gives the final status.
    fn attempt(&mut self) -> Value {
        let (scene, name) = (self.scene, format!("try-{}", self.tries));
        self.tries += 1;
        let action = |verb: &str, mut parameter: Value| {
            parameter["migrationScheduleReference"] = "db".into();
            (
                &scene.dst,
                "Action",
                json!({"actionType": verb, "actionParameter": {format!("{verb}Parameter"): parameter}}),
            )
        };
        let (place, kind, spec) = match self.plot {
            Plot::Migration => (&scene.src, "Migration", self.spec()),
            Plot::Cutover | Plot::Rivals | Plot::Meddling => (
                &scene.src,
                "Migration",
                merged(self.spec(), json!({"cutover": true, "bridge": self.is_bridged})),
            ),
            Plot::Failover => action("failover", json!({})),
            Plot::ForcedFailover => action("failover", json!({"skipSourceOperations": true})),
            Plot::Failback => action("failback", json!({})),
        };
        place.create(kind, &name, self.mine(spec.clone()));
        if self.plot == Plot::Rivals {
            let rival = labelled(json!({"spec": spec}), "test-daemon", &format!("{}-rival", scene.name));
            place.create(kind, &format!("rival-{name}"), rival);
        }
        let start = Instant::now();
        loop {
            for _ in 0..if self.hand.is_some() { 10 } else { 50 } {
                self.storm.due().into_iter().for_each(|strike| self.strike(strike));
                std::thread::sleep(Duration::from_millis(10));
            }
            std::mem::take(&mut self.pending).into_iter().for_each(|strike| self.strike(strike));
            let status = place.get(kind, &name)["status"].take();
            if status["stage"] == "Final" {
                return status;
            }
            if let Some((hand, polls)) = self.hand.take_if(|_| status["cutover"]["stops"].as_u64() > Some(0))
            {
                match polls {
                    0 => hand.play(scene, &name),
                    _ => self.hand = Some((hand, polls - 1)),
                }
            }
            assert!(start.elapsed() < PATIENCE, "it hangs after {:?}: {status:#}", self.struck);
        }
    }

    fn strike(&mut self, (blow, side): Strike) {
        let place = [&self.scene.src, &self.scene.dst][side];
        match blow {
            Blow::KillDaemon => {
                let side = side.min(self.daemons.len() - 1);
                let victim = self.daemons.remove(side);
                let successor = victim.kill_and_replace(self.scene, &self.environment(side));
                self.daemons.insert(side, successor);
            }
            Blow::KillMover => {
                let pods: Vec<_> = place
                    .movers()
                    .into_iter()
                    .filter(|mover| mover["spec"]["containers"].is_array())
                    .collect();
                if pods.is_empty() {
                    return self.pending.push((blow, side));
                }
                pods.iter().for_each(|pod| place.discard("Pod", text(&pod["metadata"]["name"])));
            }
            Blow::Darken => self.storm.darken(side),
            Blow::CutLink => {
                let _calm = CALM.write();
                let _cut = SRC.change_node(
                    "iptables --wait -t raw -I PREROUTING -i wan -j DROP",
                    "iptables --wait -t raw -D PREROUTING -i wan -j DROP",
                );
                std::thread::sleep(Duration::from_secs(4));
            }
            Blow::RestartApiServer => {
                let _calm = CALM.write();
                output(Command::new(std::env::var("LAB").unwrap()).args(["restart", place.side.context]))
                    .unwrap();
            }
        }
        self.struck.push((blow, side));
    }

    /// Says whether the application has moved.
    fn check(&self, ledger: &mut Ledger, status: &Value) -> bool {
        let (scene, succeeded) = (self.scene, status["status"] == "Successful");
        assert!(succeeded || !text(&status["reason"]).is_empty(), "{status:#}");
        let is_settled =
            |run: &Value| run["status"]["stage"] == "Final" && run["metadata"]["finalizers"].is_null();
        until("every run to be cleaned up", || scene.src.list("Migration").iter().all(is_settled));
        until("those on the destination too", || {
            self.plot != Plot::Failback || scene.dst.list("Migration").iter().all(is_settled)
        });
        let is = |place: &Place, active: &str| {
            place.find("ConfigMap", MARK).is_some_and(|mark| mark["data"]["active"] == active)
        };
        let has_moved = match self.plot {
            Plot::Failback => is(&scene.dst, "elsewhere"),
            Plot::ForcedFailover => is(&scene.dst, "here"),
            _ => is(&scene.src, "elsewhere"),
        };
        assert!(!succeeded || has_moved == (self.plot != Plot::Migration), "{status:#}");
        let successes =
            scene.src.list("Migration").into_iter().filter(|run| run["status"]["status"] == "Successful");
        assert!(self.plot != Plot::Rivals || successes.count() <= 1);
        if has_moved && self.plot == Plot::ForcedFailover {
            until("the source to be parked", || scene.src.list("Pod").is_empty());
        }
        ledger.check_runs(has_moved);
        if succeeded || has_moved {
            ledger.check_copy();
        }
        until("no mover to be left", || scene.src.movers().is_empty() && scene.dst.movers().is_empty());
        has_moved
    }
}
