//! The command line, and the daemon as a process.

use std::process::{Command, Stdio};

use rustix::process::{Pid, kill_process};

use crate::lab::*;

#[test]
fn a_tenant_pairs_migrates_and_lists() {
    let scene = Scene::new("cli");
    let namespace = &scene.name;
    scene.claim_with("data", &[("file", b"kept")]);
    scene.src.create("ConfigMap", "settings", data("1"));

    assert_mentions(&drover(&format!("pair far --to dst -n {namespace}")).unwrap(), &["is ready"]);
    let output = drover(&format!("migrate --pair far --name first -n {namespace}")).unwrap();
    assert_mentions(&output, &["Successful: 1 of 1 volumes, 2 of 2 objects", "reclaim policy"]);
    assert_eq!(std::fs::read(scene.dst.volume("data").join("file")).unwrap(), b"kept");
    assert!(!scene.dst.has("Secret", "drover-pair-far"));
    assert_mentions(
        &drover(&format!("get migrations -n {namespace}")).unwrap(),
        &["STAGE", "first", "Final", "1/1", "2/2"],
    );
    assert_mentions(&drover("get pairs -A").unwrap(), &[namespace, "far", "Ready"]);
    let listed: Value =
        serde_json::from_str(&drover(&format!("get migration first -o json -n {namespace}")).unwrap())
            .unwrap();
    assert_eq!(
        listed["spec"],
        json!({"clusterPair": "far", "namespaces": [namespace], "skipDeletedNamespaces": false})
    );

    let account =
        scene.dst.names("ServiceAccount").into_iter().find(|name| name.starts_with("drover-")).unwrap();
    let may = |verb: &str, resource: &str, within: &str| {
        let user = format!("system:serviceaccount:{namespace}:{account}");
        let spec = json!({"user": user, "resourceAttributes": {"verb": verb, "resource": resource, "namespace": within}});
        DST.cluster().create("SubjectAccessReview", "", json!({"spec": spec}))["status"]["allowed"] == true
    };
    assert!(may("create", "pods", namespace));
    assert!(
        !may("get", "secrets", ADMIN)
            && !may("update", "namespaces", namespace)
            && !may("update", "resourcequotas", namespace)
    );
}

#[test]
fn migrate_exits_non_zero_unless_successful() {
    let scene = Scene::new("exit");
    scene.open(&scene.dst);
    scene.src.create("ConfigMap", "settings", data("ours"));
    scene.dst.create("ConfigMap", "settings", data("theirs"));
    let migrate = |flags: &str| drover(&format!("migrate {} -n kube-system {flags}", scene.name));
    assert_mentions(&migrate("--pair dst").unwrap_err(), &["PartialSuccess", "settings", "onConflict"]);
    assert_mentions(&migrate("--pair dst --on-conflict skip").unwrap(), &["1 skipped"]);
    assert_mentions(&migrate("--pair absent").unwrap_err(), &["kube-system/absent does not exist"]);
}

#[test]
fn pair_says_why_the_daemon_cannot_reach_the_destination() {
    let scene = Scene::new("server");
    let pair = |flags: &str| drover(&format!("pair far -n {} {flags}", scene.name));
    assert_mentions(
        &pair("--to dst --server https://10.77.0.2:1").unwrap_err(),
        &["unreachable", "--server"],
    );
    assert_mentions(&pair("--to dst --server https://10.77.0.1:6443").unwrap_err(), &["certificate"]);
    assert_mentions(&pair("--to nowhere").unwrap_err(), &["no context \"nowhere\"", "dst"]);
    pair("--to dst").unwrap();
}

#[test]
fn a_pair_is_probed_again_when_its_token_is_revoked() {
    let scene = Scene::new("revoked");
    drover(&format!("pair far --to dst -n {}", scene.name)).unwrap();
    let account =
        scene.dst.names("ServiceAccount").into_iter().find(|name| name.starts_with("drover-")).unwrap();
    scene.dst.delete("RoleBinding", &account);
    let pair = scene.src.wait("ClusterPair", "far", |pair| pair["status"]["storageStatus"] == "Error");
    assert_mentions(text(&pair["status"]["reason"]), &["may not create"]);
}

#[test]
fn the_printed_crds_are_the_installed_ones() {
    let _scene = Scene::new("crds");
    let script = format!("{DROVER} crds | kubectl diff --server-side --force-conflicts --filename -");
    assert_eq!(output(Command::new("bash").args(["-o", "pipefail", "-c", &script])), Ok(String::new()));
}

#[test]
fn the_daemon_refuses_a_bad_setting_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let refusal = |contents: &str, variable: (&str, &str)| {
        std::fs::write(&file, contents).unwrap();
        let mut daemon = Command::new(DROVER);
        daemon.env("DROVER_HTTP__LISTEN", "127.0.0.1:0").env(variable.0, variable.1);
        output(daemon.args(["daemon", "--config"]).arg(file.path())).unwrap_err()
    };
    assert_mentions(
        &refusal("[limits]\naplies = 3", ("DROVER_LOG__LEVEL", "info")),
        &["limits.aplies", "applies"],
    );
    assert_mentions(&refusal("[limits]\nvolumes = 3", ("DROVER_LIMITS__VOLUMES", "0")), &["VOLUMES"]);
    assert_mentions(&refusal("watch_selector = '=('", ("DROVER_LOG__LEVEL", "info")), &["watch_selector"]);
}

#[test]
fn json_logs_have_a_span_for_each_migration_volume_and_object_and_no_secret() {
    let scene = Scene::new("logs");
    let daemon = Daemon::start(&scene, &[("DROVER_LOG__FORMAT", "json"), ("DROVER_LOG__LEVEL", "trace")]);
    scene.claim_with("data", &[]);
    scene.src.create("Secret", "password", data("aHVudGVyMg=="));
    scene.migrate(json!({})).succeeded();

    let log = daemon.log();
    let path = |line: &str| {
        let line: Value = serde_json::from_str(line).unwrap();
        items(&line["spans"])
            .iter()
            .map(|span| span.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join("+"))
            .collect::<Vec<_>>()
    };
    assert!(
        log.lines().map(path).any(|spans| spans == ["migration+name", "claim+name", "name+object"]),
        "{log}"
    );
    assert!(!log.contains("aHVudGVyMg") && !log.contains("PRIVATE KEY"));
}

#[test]
fn help_and_logs_have_colour_on_a_terminal_unless_no_color_is_set() {
    for (arguments, words) in
        [("--help", "Usage"), ("resizer --csi-address /absent/socket", "/absent/socket")]
    {
        for no_color in ["", "1"] {
            let terminal = tempfile::NamedTempFile::new().unwrap();
            let mut script = Command::new("script")
                .args(["--quiet", "--flush", "--command", &format!("exec {DROVER} {arguments}"), "/dev/null"])
                .envs([("NO_COLOR", no_color), ("TERM", "xterm")])
                .stdin(Stdio::piped())
                .stdout(terminal.reopen().unwrap())
                .spawn()
                .unwrap();
            let read = || std::fs::read_to_string(&terminal).unwrap();
            until(words, || read().contains(words));
            let shown = read();
            // It passes this on, if its command is still running.
            kill_process(Pid::from_child(&script), Signal::TERM).unwrap();
            script.wait().unwrap();
            assert_eq!(shown.contains('\x1b'), no_color.is_empty(), "{shown}");
        }
    }
}
