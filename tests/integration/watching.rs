//! The metrics and the page.

use std::process::Command;

use crate::lab::*;

const HOSTILE: &str = "<img src=x onerror=document.title='run'><script>document.title='run'</script>";

#[test]
fn metrics_follow_a_run_and_its_series_go_with_it() {
    let scene = Scene::new("metrics");
    let daemon = Daemon::start(&scene, &[("FAULT_PANICS", "apply:map-1:1")]);
    let proxy = Proxy::to(&DST, |seen| match seen.repeat {
        0 if seen.url.contains("/services?limit") && seen.method == "GET" => Fault::Refuse(503),
        _ => Fault::None,
    });
    scene.maps(2);
    scene.src.create("Service", "web", service("web"));
    scene.claim_with("data", &[("file", &noise(1 << 20))]);
    let pair = proxy.pair(&scene);
    let run = scene.start(merged(pair.clone(), json!({"cutover": true})));
    run.place.patch(
        "Migration",
        &run.name,
        annotated(json!({}), "stork.libopenstorage.org/migration-schedule-name", "a\"\n"),
    );
    let ended = run.end().succeeded();

    let labels = format!(r#"{{namespace="{ADMIN}",name="{}",schedule="a\"\n"}}"#, run.name);
    let of_run = |name: &str| daemon.metric(&format!("{name}{labels}"));
    until("its end", || of_run("stork_migration_stage") == Some(5.0));
    assert_eq!(of_run("stork_migration_status"), Some(5.0));
    assert_eq!(of_run("drover_cutover_downtime_seconds"), ended.0["cutover"]["downtimeSeconds"].as_f64());
    assert!(of_run("stork_migration_duration") > Some(0.0));
    assert_eq!(
        daemon.metric("drover_volume_sent_bytes_total"),
        Some(ended.count("totalBytesMigrated") as f64)
    );
    let of_pair = format!(
        r#"stork_clusterpair_storage_status{{namespace="{ADMIN}",name="{}"}}"#,
        text(&pair["clusterPair"])
    );
    until("a ready pair", || daemon.metric(&of_pair) == Some(2.0));
    for series in [
        r#"drover_actor_restarts_total{actor="apply",cause="panic"}"#,
        r#"drover_api_retries_total{cluster="destination"}"#,
        r#"drover_api_failures_total{cluster="destination",cause="server_error"}"#,
        r#"drover_api_request_duration_seconds_count{cluster="destination",verb="write"}"#,
        r#"drover_objects_total{outcome="written"}"#,
    ] {
        assert!(daemon.metric(series) >= Some(1.0), "{series}");
    }

    let source = std::fs::read_to_string(project("src/daemon/metrics.rs")).unwrap()
        + &fetch(&daemon.url("/metrics"), &[]).unwrap();
    for file in [
        "deploy/chart/monitoring/alerts.yaml",
        "deploy/chart/monitoring/dashboard.json",
        "docs/monitoring.md",
    ] {
        let text = std::fs::read_to_string(project(file)).unwrap();
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        assert_mentions(
            &source,
            &words
                .filter(|word| word.starts_with("drover_") || word.starts_with("stork_"))
                .collect::<Vec<_>>(),
        );
    }

    run.cancel();
    until("its series to go", || {
        !fetch(&daemon.url("/metrics"), &[]).unwrap().contains(&format!("name=\"{}\",schedule", run.name))
    });
}

#[test]
fn the_page_follows_runs_in_a_real_browser_and_shows_text_as_text() {
    let scene = Scene::new("page");
    let (failing, daemon) = (scene.sibling("failing"), Daemon::start(&scene, &[]));
    let mine = |body: Value| labelled(body, "test-daemon", &scene.name);
    let browser = Browser::open(&daemon.url("/"));
    browser.shows(&["Migrations", "Standbys", "AppWrapper queue", "Actors"]);

    failing.daemon_label.replace(scene.daemon_label.borrow().clone());
    failing.src.create("Secret", "password", data("aHVudGVyMg=="));
    failing.open(&failing.dst);
    let message = format!("{} + string(object.data.key)", json!(HOSTILE));
    failing.forbid(&failing.dst, "secrets", "false", &message);
    until("the policy", || {
        failing.dst.try_create("Secret", &fastrand::u32(..).to_string(), data("AA==")).is_err()
    });
    let failed = failing.start(json!({}));
    failed.end().failed_only(&["Secret/password"]);

    scene.claim_with("data", &[("big", &noise(16 << 20))]);
    let copying = scene.start(json!({"bandwidthLimit": "128Ki"}));
    let template = json!({"clusterPair": "dst", "namespaces": [scene.name]});
    scene.src.create(
        "MigrationSchedule",
        "nightly",
        mine(json!({"spec": {"suspend": true, "template": {"spec": template}}})),
    );
    let mut pod =
        merged(idle_pod("huge"), json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "huge"}}));
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "9000"}});
    scene.src.create(
        "AppWrapper",
        "training",
        mine(json!({"spec": {"resources": {"GenericItems": [{"generictemplate": pod}]}}})),
    );

    let volume = format!("volume {}/data", scene.name);
    let page = browser.shows(&[
        HOSTILE,
        "KiB/s",
        " left",
        &volume,
        "nightly",
        "no copy yet",
        "training",
        "9000 CPU",
    ]);
    assert!(page.find(&failed.name) < page.find(&copying.name));
    let done = || browser.evaluate("document.querySelector('progress').value").as_f64().unwrap();
    let before = done();
    until("progress", || done() > before);
    assert_eq!(browser.evaluate("[document.title, document.images.length]"), json!(["Drover", 0]));
    assert_eq!(
        browser
            .evaluate("performance.getEntriesByType('resource').filter(one => !one.name.startsWith(origin))"),
        json!([])
    );
    browser.assert_quiet_console();

    let unscripted = fetch(&daemon.url("/"), &[]).unwrap();
    assert_mentions(&unscripted, &[&copying.name, "&lt;script&gt;"]);
    assert!(["aHVudGVyMg", "hunter2", "client-key"].iter().all(|secret| !unscripted.contains(secret)));
    assert_mentions(&fetch(&daemon.url("/"), &["--header", "Host: rebound.test"]).unwrap_err(), &["403"]);
    assert_mentions(&fetch(&daemon.url("/"), &["--request", "POST"]).unwrap_err(), &["405"]);

    copying.cancel();
    drop(daemon);
    browser.shows(&["not answering"]);
}

#[test]
fn get_prints_each_change_while_it_watches() {
    let scene = Scene::new("watch");
    let pair = scene.pair_in(&scene.name, &DST.kubeconfig(), json!({}));
    let [table, documents] = ["wide", "json"]
        .map(|format| Daemon::command(&format!("get migrations -n {} -w -o {format}", scene.name)));
    table.says("DOWNTIME");
    let run = scene.start_in(&scene.name, pair);
    table.says("Successful");
    documents.says("\"stage\": \"Final\"");
    run.cancel();
    table.says("Deleted");
    let log = table.log();
    assert!(log.matches("NAME ").count() == 1 && !log.contains('\x1b'), "{log}");
    assert!(
        serde_json::Deserializer::from_str(&documents.log())
            .into_iter::<Value>()
            .flatten()
            .all(|one| one["kind"] == "Migration")
    );
}

#[test]
fn it_is_a_kubectl_plugin_and_completes_its_commands() {
    let (_scene, directory) = (Scene::new("plugin"), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(DROVER, directory.path().join("kubectl-drover")).unwrap();
    let path = format!("{}:{}", directory.path().display(), std::env::var("PATH").unwrap());
    let bash = |script: &str| {
        output(Command::new("bash").args(["-c", script]).env("PATH", &path).current_dir(&directory))
    };
    assert_mentions(&bash("kubectl drover get pairs dst -n kube-system").unwrap(), &["Ready"]);
    assert_mentions(&bash("kubectl drover migrate --help").unwrap(), &["Usage: kubectl drover migrate"]);
    assert_mentions(&bash("kubectl drover nonsense; echo \"exit $?\"").unwrap(), &["exit 2"]);
    let complete = "source <(kubectl drover completions bash); COMP_WORDS=(drover des) COMP_CWORD=1; _drover drover des drover";
    assert_eq!(bash(&format!("{complete}; echo $COMPREPLY")).unwrap(), "describe\n");
}
