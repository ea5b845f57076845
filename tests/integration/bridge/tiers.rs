//! An application of three tiers on PostgreSQL, moved one at a time. `LAB_TIER_ORDERS=012,210` picks the orders.

use super::*;

/// Between them, each tier moves both before and after its neighbours.
const USUAL_ORDERS: &str = "102,201";

/// A server whose one page runs a command, with `NEXT` naming the tier behind it.
fn tier(scene: &Scene, next: &str, command: &str) -> Value {
    let page = format!(
        "#!/bin/sh\nanswer=$({command}) && printf 'Content-Type: text/plain\\r\\n\\r\\n%s\\n' \"$answer $NODE\""
    );
    scene.src.create("ConfigMap", "pages", json!({"data": {"order": page}}));
    let mut pod = server_pod("tier", "sleep 1");
    let container = &mut pod["spec"]["containers"][0];
    container["image"] = "lab.local/postgres:1".into();
    container["volumeMounts"] = json!([{"name": "pages", "mountPath": "/tmp/www/cgi-bin"}]);
    container["env"].as_array_mut().unwrap().push(json!({"name": "NEXT", "value": next}));
    pod["spec"]["volumes"] = json!([{"name": "pages", "configMap": {"name": "pages", "defaultMode": 0o755}}]);
    scene.src.create("Deployment", "tier", workload(1, pod));
    scene.src.create("Service", "tier", node_port_for("tier"))
}

fn play(order: &str) {
    let tiers @ [web, api, db] = &["web", "api", "db"].map(Scene::within_turn);
    db.src.kubectl(&["create", "--filename", &project("deploy/lab/postgres.yaml")]).unwrap();
    db.src.kubectl(&["rollout", "status", "statefulset/postgres"]).unwrap();
    let sql = |place: &Place, query: &str| {
        place.exec("postgres-0", "postgres", &format!("psql -h /tmp -Atc '{query}'"))
    };
    sql(&db.src, "CREATE TABLE orders (id int PRIMARY KEY)");
    let insert = "psql -h $NEXT -U postgres -qAt -v ON_ERROR_STOP=1 -c \"INSERT INTO orders VALUES ($QUERY_STRING); SELECT $QUERY_STRING, count(*) FROM orders\"";
    tier(api, &format!("postgres.{}.svc", db.name), insert);
    let front = tier(
        web,
        &format!("tier.{}.svc.cluster.local", api.name),
        "wget -qO- http://$NEXT/cgi-bin/order?$QUERY_STRING",
    );
    until("the application", || {
        call(&node_port(&front), &format!("/cgi-bin/order?{}", fastrand::i32(..))).is_ok()
    });
    sql(&db.src, "DELETE FROM orders");

    let (caller, mut sides) = (Caller::in_turn(node_port(&front), "/cgi-bin/order"), [0; 3]);
    for (moves, tier) in order.bytes().map(|digit| usize::from(digit - b'0')).enumerate() {
        tiers[tier].migrate(bridged(json!({}))).succeeded();
        sides[tier] = 1;
        caller.hears(&format!("{} {}", NODES[sides[1]], NODES[sides[0]]));
        assert!(caller.failures().len() <= moves + 1, "{order}: {:?}", caller.failures());
    }
    let (answers, stored) = (caller.stop(), sql(&db.dst, "SELECT id FROM orders ORDER BY id"));
    let stored: Vec<_> = stored.lines().collect();
    for (number, answer) in
        answers.iter().enumerate().filter_map(|(number, answer)| Some((number, answer.as_ref().ok()?)))
    {
        let position = stored
            .iter()
            .position(|id| *id == number.to_string())
            .unwrap_or_else(|| panic!("order {number} is lost"));
        assert!(answer.starts_with(&format!("{number}|{} ", position + 1)), "{order}: {answer}");
    }
    for scene in tiers {
        let left = [&scene.src, &scene.dst].map(|place| {
            Vec::from_iter(place.bridges().iter().map(|one| format!("{} {}", one["direction"], one["end"])))
        });
        assert_eq!(left, [[r#""Forward" "Entrance""#], [r#""Forward" "Exit""#]], "{order}");
    }
}

#[test]
fn three_tiers_move_one_at_a_time_under_a_client_that_checks_every_answer() {
    let _turn = Scene::new("tiers");
    load_postgres();
    let orders = std::env::var("LAB_TIER_ORDERS").unwrap_or(USUAL_ORDERS.to_owned());
    std::thread::scope(|threads| orders.split(',').for_each(|order| drop(threads.spawn(|| play(order)))));
}
