//! MigrationPlans.

mod checks;
mod steering;

use tempfile::NamedTempFile;

use crate::lab::*;

const PLAN: &str = "MigrationPlan";

/// A plan that is named after a scene, and has its daemon.
struct Waves<'a> {
    scene: &'a Scene,
    spec: Value,
    annotations: Value,
    file: NamedTempFile,
}

/// Each is named after its stem.
fn group(scene: &Scene) -> Value {
    json!({"name": scene.name.rsplit_once('-').unwrap().0, "namespaces": [scene.name]})
}

/// A namespace that is quick to cut over.
fn light(scene: Scene) -> Scene {
    scene.src.create("ConfigMap", "settings", data("one"));
    scene
}

fn has_moved(scene: &Scene) -> bool {
    scene.src.find("ConfigMap", MARK).is_some_and(|mark| mark["data"]["active"] == "elsewhere")
}

fn states(status: &Value) -> String {
    let groups = items(&status["waves"]).iter().flat_map(|wave| items(&wave["groups"]));
    Vec::from_iter(groups.map(|group| text(&group["state"]))).join(" ")
}

impl<'a> Waves<'a> {
    fn new(scene: &'a Scene, waves: &[&[&Scene]], changes: Value) -> Self {
        let wave = |(at, scenes): (usize, &&[&Scene])| json!({"name": format!("wave-{at}"), "groups": Vec::from_iter(scenes.iter().copied().map(group))});
        let template = json!({"spec": {"clusterPair": "dst", "cutover": true}});
        let spec = json!({"template": template, "waves": Vec::from_iter(waves.iter().enumerate().map(wave))});
        scene.discard_later(&SRC.within(ADMIN), PLAN, &scene.name);
        Self {
            scene,
            spec: merged(spec, changes),
            annotations: json!({}),
            file: NamedTempFile::new().unwrap(),
        }
    }

    fn body(&self) -> Value {
        json!({"metadata": {"labels": *self.scene.daemon_label.borrow(), "annotations": self.annotations}, "spec": self.spec})
    }

    /// The arguments that give it to a command.
    fn arguments(&self, command: &str) -> String {
        std::fs::write(&self.file, manifest(PLAN, &self.scene.name, self.body()).to_string()).unwrap();
        format!("{command} -n {ADMIN} -f {}", self.file.path().display())
    }

    fn steer(&self, order: &str) -> Result<String, String> {
        drover(&format!("steer {} -n {ADMIN} {order}", self.scene.name))
    }

    fn status(&self) -> Value {
        let described = drover(&format!("describe plan {} -n {ADMIN} -o json", self.scene.name));
        described.map_or(Value::Null, |text| text.parse::<Value>().unwrap()["status"].take())
    }

    #[track_caller]
    fn reaches(&self, wanted: &str) -> Value {
        eventually(wanted, || Some(self.status()).filter(|status| states(status) == wanted))
    }

    fn runs(&self) -> Vec<Value> {
        let mut all = SRC.within(ADMIN).list("Migration");
        all.retain(|run| run["metadata"]["labels"]["drover.io/plan"] == self.scene.name);
        all
    }
}

#[test]
fn waves_move_in_order_and_one_group_at_a_time_through_kills_and_a_wait_for_approval() {
    let shop = database("shop", ":");
    let [blog, wiki] = ["blog", "wiki"].map(|stem| light(shop.sibling(stem)));
    let mut daemon = Daemon::start(&shop, &[("FAULT_KILLS", "group-begun")]);
    let mut plan = Waves::new(&shop, &[&[&shop, &blog], &[&wiki]], json!({}));
    plan.spec["waves"][1]["waitForApproval"] = true.into();
    let mut command = Daemon::command(&plan.arguments("migrate"));
    for step in ["gate-set", "stopped", ""] {
        daemon.await_kill();
        let told = plan.runs().into_iter().filter(|run| run["spec"]["cutoverOptions"]["waitForGo"] == false);
        assert!(told.filter(|run| run["status"]["stage"] != "Final").count() <= 1);
        daemon = daemon.kill_and_replace(&shop, &[("FAULT_KILLS", step)]);
    }
    let status = plan.reaches("Done Done Warm");
    assert_mentions(text(&status["reason"]), &["wave-1", "--approve wave-1"]);
    assert!(!has_moved(&wiki) && wiki.dst.has("ConfigMap", "settings"));
    let waiting = text(&status["waves"][1]["groups"][0]["migration"]);
    assert_mentions(&drover(&format!("proceed {waiting} -n {ADMIN}")).unwrap_err(), &["MigrationPlan"]);

    let listed = drover(&format!("get plans {} -n {ADMIN}", shop.name)).unwrap();
    assert_mentions(&listed, &["InProgress", "wave-1", "█", "2/3", "wiki"]);
    let described = drover(&format!("describe plan {} -n {ADMIN}", shop.name)).unwrap();
    assert_mentions(&described, &[waiting, "█", "Approval", "2 of 3 groups done. Next: wiki.", "left"]);
    let series = format!(r#"drover_plan_groups{{namespace="{ADMIN}",name="{}",count="done"}}"#, shop.name);
    assert_eq!(daemon.metric(&series), Some(2.0));
    let browser = Browser::open(&daemon.url("/"));
    browser.shows(&[&shop.name, "2 of 3 groups done. Next: wiki.", "took ", "wiki: Warm", "--approve"]);
    let bars = "[...document.querySelectorAll('rect.ahead')].map(bar => bar.getBoundingClientRect())";
    assert_eq!(
        browser.evaluate(&format!("(([a, b]) => a.width > 0 && b.width > 0 && a.left < b.left)({bars})")),
        true
    );

    assert_mentions(&plan.steer("--approve wave1").unwrap_err(), &[r#"did you mean "wave-1""#]);
    plan.steer("--approve wave-1").unwrap();
    assert!(command.exit().success());
    browser.shows(&["3 of 3 groups done."]);
    browser.assert_quiet_console();
    assert_mentions(&command.log(), &["wiki: Done", "Downtime: ", "Successful"]);
    await_log(&shop.dst, "data", "start stop start");

    let time = |time: &Value| text(time).parse::<jiff::Timestamp>().unwrap();
    let mut stops = Vec::from_iter(plan.runs().iter().map(|run| {
        let cutover = &run["status"]["cutover"];
        let start = time(&cutover["stopTimestamp"]).as_duration().as_secs_f64();
        start..start + cutover["downtimeSeconds"].as_f64().unwrap()
    }));
    stops.sort_by(|one, other| one.start.total_cmp(&other.start));
    assert!(stops.len() == 3 && stops.is_sorted_by(|one, next| one.end <= next.start), "{stops:?}");
}

#[test]
fn services_that_call_each_other_lose_no_call_though_two_groups_stop_at_once() {
    let first = Scene::new("ping");
    let second = first.sibling("pong");
    let serve = |(scene, other): (&Scene, &Scene)| {
        let pod = merged(
            pod("web"),
            json!({"spec": {"terminationGracePeriodSeconds": 60, "containers": [server("sleep 1")]}}),
        );
        scene.src.create("Deployment", "web", workload(1, pod));
        scene.src.create("ConfigMap", "settings", data(&format!("web.{}.svc", other.name)));
        node_port(&scene.src.create("Service", "web", node_port_for("web")))
    };
    let pairs = [(&first, &second), (&second, &first)];
    let callers = pairs.map(serve).map(|address| {
        until("the site", || call(&address, "/").is_ok());
        Caller::start(address)
    });
    let changes = json!({"maxDown": 2, "template": {"spec": {"bridge": true}}});
    let mut plan = Waves::new(&first, &[&[&first, &second]], changes);
    plan.spec["waves"][0]["waitForApproval"] = true.into();
    let mut command = Daemon::command(&plan.arguments("migrate"));
    plan.reaches("Warm Warm");
    plan.steer("--approve wave-0").unwrap();
    assert!(command.exit().success());
    for (caller, (scene, other)) in callers.iter().zip(pairs) {
        caller.hears(NODES[1]);
        assert!(caller.failures().len() <= 1, "{:?}", caller.failures());
        assert_eq!(caller.answerers(), NODES);
        let script = format!("timeout 10 wget -qO- http://web.{}.svc.cluster.local/", other.name);
        assert_eq!(scene.dst.exec(&scene.dst.running("web", 1)[0], "server", &script).trim(), NODES[1]);
        let ends = scene.dst.bridges().into_iter().map(|one| format!("{} {}", one["direction"], one["end"]));
        assert_eq!(Vec::from_iter(ends), [r#""Forward" "Exit""#]);
    }
}
