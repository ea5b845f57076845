//! `drover survey`, on namespaces that run no pod.

use tempfile::NamedTempFile;

use crate::lab::*;

const PASSWORD: &str = "hunter2";
const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// A shop that calls a store, which calls it back, and a wiki that calls the store.
struct Town {
    shop: Scene,
    store: Scene,
    wiki: Scene,
}

impl Town {
    fn new() -> Self {
        let shop = Scene::new("shop");
        let (store, wiki) = (shop.sibling("store"), shop.sibling("wiki"));
        for scene in [&shop, &store, &wiki] {
            SRC.cluster().patch("Namespace", &scene.name, labelled(json!({}), "town", &shop.name));
            scene.src.create("Service", "main", service("main"));
        }
        let mut pod = pod("main");
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": "STORE", "value": format!("main.{}:80", store.name)}]);
        shop.src.create(
            "Deployment",
            "web",
            annotated(workload(0, pod), "meta.helm.sh/release-name", MARKUP),
        );
        store.src.create(
            "ConfigMap",
            "hooks",
            data(&format!("http://main.{}.svc.cluster.local/", shop.name)),
        );
        let url = format!("postgres://me:{PASSWORD}@main.{}/wiki", store.name);
        wiki.src.create("Secret", "login", json!({"stringData": {"url": url}}));
        Self { shop, store, wiki }
    }

    fn survey(&self, flags: &str) -> String {
        drover(&format!("survey -l town={} {flags}", self.shop.name)).unwrap()
    }
}

#[test]
fn a_survey_gives_evidence_and_causes_and_a_page_in_which_text_stays_text() {
    let town @ Town { shop, store, wiki } = &Town::new();
    store.src.create(CLAIM, "data", claim_of(&shop.name, "2Gi"));
    wiki.src.create(CLAIM, "files", claim_of(&shop.name, "1Gi"));

    let survey: Value = town.survey("--to dst -o json").parse().unwrap();
    let figures =
        |it: &Value| json!([it["workloads"], it["objects"], it["claims"], it["bytes"], it["readiness"]]);
    assert_eq!(
        Value::from_iter(items(&survey["namespaces"]).iter().map(figures)),
        json!([[1, 2, 0, 0, "Ready"], [0, 3, 1, 2_u64 << 30, "Blocked"], [0, 3, 1, 1 << 30, "Blocked"]])
    );
    let lacks: Vec<_> = items(&survey["findings"]).iter().filter(|it| it["check"] == "Class").collect();
    assert_eq!(
        Value::from_iter(lacks.iter().map(|it| it["places"].clone())),
        json!([[store.name, wiki.name]])
    );
    assert!(!town.survey(&format!("--to dst --storage-class {}=standard", shop.name)).contains("Blocker"));

    let [table, plan, page] =
        ["wide", "yaml", "html"].map(|format| town.survey(&format!("--to dst -o {format}")));
    let evidence = ["web, variable STORE", "hooks, key key", "login, key url names Service main", MARKUP];
    assert_mentions(&table, &evidence);
    assert_mentions(&table, &[&format!("{}+{}", shop.name, store.name)]);
    assert!([&table, &plan, &page, &survey.to_string()].iter().all(|text| !text.contains(PASSWORD)));

    let file = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    std::fs::write(&file, page).unwrap();
    let browser = Browser::open(&format!("file://{}", file.path().display()));
    browser.shows(&evidence);
    let count = |selector| browser.evaluate(&format!("document.querySelectorAll('{selector}').length"));
    assert_eq!(["svg rect", "svg a path", "img, script, link"].map(count), [3, 3, 0]);
    browser.assert_quiet_console();
}

#[test]
fn a_draft_runs_as_it_stands() {
    let town @ Town { shop, store, wiki } = &Town::new();
    // What would block a plain cutover with bridges: a Service of UDP, and a resource that nothing can pause.
    shop.src.patch("Service", "main", json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}]}}));
    let kind = wiki.kind("Ledger");
    wiki.define(&wiki.src, &kind, json!({}));
    let ledger = wiki.src.create(&kind, "books", json!({}));
    wiki.src.create("StatefulSet", "books", controlled_by(workload(0, pod("books")), &ledger));
    let rule = json!({"apiGroups": [format!("{}.test", wiki.name)], "resources": ["*"], "verbs": ["*"]});
    wiki.src.create("Role", "operator", json!({"rules": [&rule]}));
    wiki.src.create(
        "RoleBinding",
        "operator",
        binding("Role", "operator", json!([account(&store.name, "default")])),
    );
    store.src.create("Deployment", "operator", workload(0, pod("operator")));

    assert_mentions(
        &town.survey("--to dst"),
        &["Blocker", "lacks CRD ledgers.", "does not move with its operator"],
    );
    let rule = merged(rule, json!({"resources": ["ledgers", "ledgers/status"]}));
    shop.create_outside(&SRC.cluster(), "ClusterRole", &shop.name, json!({"rules": [rule]}));
    let bound = binding("ClusterRole", &shop.name, json!([account(&store.name, "default")]));
    shop.create_outside(&SRC.cluster(), "ClusterRoleBinding", &shop.name, bound);
    ["ClusterRole", "ClusterRoleBinding"]
        .into_iter()
        .for_each(|kind| shop.discard_later(&DST.cluster(), kind, &shop.name));
    assert!(!town.survey("--to dst").contains("Blocker"));

    let (draft, file) = (town.survey("--pair dst -o yaml"), NamedTempFile::new().unwrap());
    let plan: Value = serde_saphyr::from_str(&draft).unwrap();
    let groups = items(&plan["spec"]["waves"]).iter().flat_map(|wave| items(&wave["groups"]));
    assert_eq!(
        Value::from_iter(groups.map(|group| group["namespaces"].clone())),
        json!([[shop.name, store.name], [wiki.name]])
    );
    std::fs::write(&file, draft).unwrap();
    let checked = drover(&format!("plan -f {}", file.path().display())).unwrap_or_else(|warnings| warnings);
    assert_mentions(&checked, &["Blockers: 0."]);
    std::fs::write(&file, town.survey(&format!("--to dst -n {} -o yaml", shop.name))).unwrap();
    drover(&format!("migrate -f {} --local --to dst", file.path().display())).unwrap();
    assert!(wiki.dst.has(&kind, "books"));
    assert_eq!(town.survey("-o table").matches("it has been cut over already").count(), 3);
}

#[test]
fn a_reader_of_one_namespace_is_told_what_could_not_be_read() {
    let scene = Scene::new("reader");
    scene.src.create("ConfigMap", "seen", data("1"));
    scene.src.create("Secret", "unseen", json!({}));
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]});
    scene.src.create("Role", "read", json!({"rules": [rule]}));
    scene.src.create(
        "RoleBinding",
        "read",
        binding("Role", "read", json!([{"kind": "User", "name": scene.name}])),
    );
    let (mut kubeconfig, file) = (SRC.kubeconfig(), NamedTempFile::new().unwrap());
    kubeconfig["users"][0]["user"]["as"] = json!(scene.name);
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let survey =
        |what: &str| drover(&format!("survey {what} -o json --kubeconfig {}", file.path().display()));

    let found = eventually("the binding to hold", || {
        Some(survey(&scene.name).unwrap().parse::<Value>().unwrap())
            .filter(|it| it["namespaces"][0]["objects"] == 1)
    });
    let gap = |kind: &str| {
        items(&found["unread"]).iter().find(|gap| gap["what"] == kind).map(|gap| &gap["namespaces"])
    };
    assert_eq!([gap("secrets"), gap("configmaps")], [Some(&json!([scene.name])), None]);
    assert_mentions(&survey("-A").unwrap_err(), &["cannot list namespaces", "name the namespaces"]);
}

#[test]
fn bad_input_is_named_and_the_clusters_own_namespaces_are_set_apart() {
    for (arguments, words) in [
        ("kube-sistem", "does not exist (did you mean \"kube-system\"?)"),
        ("a/b", "not a namespace's name"),
        ("-l a=b=c", "not a label selector"),
        ("-l nobody=has-this", "no namespace has the labels nobody=has-this"),
        ("-A --to nowhere", "no context \"nowhere\""),
        ("-A --to src", "the source itself"),
        ("kube-public -o yaml", "kube-public (it is Kubernetes' own)"),
    ] {
        assert_mentions(&drover(&format!("survey {arguments}")).unwrap_err(), &[words]);
    }
    assert_mentions(
        &drover("survey -A").unwrap(),
        &["SET APART", "kube-node-lease", "it is Kubernetes' own", "it runs Drover"],
    );
}
