//! PostgreSQL and SQLite under load in one pod, and what each says of a copy of its files.

use std::path::Path;

use super::*;

/// PostgreSQL keeps its log on the last claim. Each claim also gets writes that no sync holds up.
const SCRIPT: &str = r#"
trap 'killall pgbench sqlite3; killall -INT postgres; wait $server; exit' TERM
export PGDATA=/data/postgres PGHOST=/tmp
[ -e /data/open ] || initdb --auth trust --no-locale --no-sync --wal-segsize 1 --waldir $LAST/wal
postgres -c unix_socket_directories=/tmp -c shared_buffers=1MB -c max_wal_size=4MB -c min_wal_size=2MB & server=$!
until pg_isready; do sleep 0.2; done
[ -e /data/open ] || {
  pgbench --initialize --quiet
  sqlite3 /data/bank.db "
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, tag TEXT, cents INT); CREATE INDEX by_tag ON accounts (tag);
    CREATE TABLE deposits (cents INT);
    INSERT INTO accounts SELECT value, hex(randomblob(40)), 0 FROM generate_series(1, 20000);"
  touch /data/open; sync -f /data $LAST
}
pgbench --no-vacuum --rate 20 --time 9999 &
while usleep 50000; do
  echo "BEGIN; UPDATE accounts SET cents = cents + 7, tag = hex(randomblob(40)) WHERE id = $((RANDOM % 20000 + 1));
    INSERT INTO deposits VALUES (7); COMMIT;"
done | sqlite3 /data/bank.db &
while usleep 20000; do
  for file in /data/tick $LAST/tick; do printf '.once %s\nSELECT random();\n' $file; done
done | sqlite3 &
touch /tmp/ready; wait
"#;

const POSTGRES_CHECK: &str = "CREATE EXTENSION amcheck
SELECT count(bt_index_check(indexrelid, true)) FROM pg_index WHERE indrelid::regclass::text LIKE 'pgbench%'
SELECT 'damage: ' || count(*) FROM verify_heapam('pgbench_accounts')
SELECT 'balanced: ' || (sum(delta) = ALL (SELECT sum(abalance) FROM pgbench_accounts UNION \
  SELECT sum(tbalance) FROM pgbench_tellers UNION SELECT sum(bbalance) FROM pgbench_branches)) FROM pgbench_history";

const SQLITE_CHECK: &str = "PRAGMA integrity_check; \
    SELECT 'balanced: ' || (sum(cents) = (SELECT sum(cents) FROM deposits)) FROM accounts";

pub struct Bank<'a> {
    scene: &'a Scene,
    claims: &'a [&'a str],
}

impl<'a> Bank<'a> {
    /// The first claim is `data`. The Rules `pause` and `resume` hold it, and so does `hold` alone.
    pub fn open(scene: &'a Scene, class: &str, claims: &'a [&'a str]) -> Self {
        load_postgres();
        claims.iter().for_each(|claim| drop(scene.src.create(CLAIM, claim, claim_of(class, "200Mi"))));
        let mut pod = pod_on_all("bank", claims);
        let container = json!({
            "image": "lab.local/postgres:1",
            "command": ["sh", "-c", SCRIPT],
            "env": [{"name": "LAST", "value": format!("/{}", claims.last().unwrap())}],
            "readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 2, "timeoutSeconds": 10},
        });
        pod["spec"]["containers"][0] = merged(pod["spec"]["containers"][0].take(), container);
        let user = json!({"terminationGracePeriodSeconds": 60, "securityContext": {"runAsUser": 999, "runAsGroup": 999}});
        scene.src.create("Deployment", "bank", workload(1, merged(pod, json!({"spec": user}))));
        for (rule, signal) in [("pause", "STOP"), ("resume", "CONT")] {
            // Twice, for a process that was being forked.
            let value = format!("for _ in 1 2; do killall -{signal} postgres sqlite3; done");
            let item =
                json!({"podSelector": {"app": "bank"}, "actions": [{"type": "command", "value": value}]});
            scene.src.create("Rule", rule, json!({"rules": [item]}));
        }
        let value = "for _ in 1 2; do killall -STOP postgres sqlite3; done; ${WAIT_CMD}; killall -CONT postgres sqlite3";
        let action = json!({"type": "command", "value": value, "background": true});
        scene.src.create(
            "Rule",
            "hold",
            json!({"rules": [{"podSelector": {"app": "bank"}, "actions": [action]}]}),
        );
        let bank = Self { scene, claims };
        bank.await_business(&scene.src);
        bank
    }

    pub fn await_business(&self, place: &Place) {
        place.wait("Deployment", "bank", |bank| bank["status"]["readyReplicas"] == 1);
    }

    pub fn held(&self) -> Value {
        json!({"preExecRule": "pause", "postExecRule": "resume"})
    }

    /// In the node of that place.
    pub fn directory(&self, place: &Place, claim: &str) -> String {
        format!("/var/lib/volumes/{}", place.volume(claim).file_name().unwrap().display())
    }

    #[track_caller]
    pub fn assert_copy_is_sound(&self) {
        self.assert_sound(&self.scene.dst);
    }

    /// Nothing may be writing there.
    #[track_caller]
    pub fn assert_sound(&self, place: &Place) {
        let [data, last] =
            [self.claims[0], self.claims.last().unwrap()].map(|claim| self.directory(place, claim));
        assert_sound(place, data.as_ref(), last.as_ref());
    }
}

/// Recovery writes, so it is given a copy.
#[track_caller]
pub fn assert_sound(place: &Place, data: &Path, last: &Path) {
    let (data, last) = (data.display(), last.display());
    let report = place.side.on_node(&format!(
        r#"scratch=$(mktemp -d) && cd $scratch && trap 'rm -rf $scratch' EXIT &&
        cp -a {data}/postgres {data}/bank.db* . && rm -f postgres/pg_wal postgres/postmaster.pid &&
        cp -a {last}/wal postgres/pg_wal && chown -R nobody . &&
        echo "{POSTGRES_CHECK}" | setpriv --reuid nobody $(ls /usr/lib/postgresql/*/bin/postgres | tail -1) \
          --single -D postgres -c fsync=off -c exit_on_error=on postgres &&
        sqlite3 bank.db "{SQLITE_CHECK}""#
    ));
    assert_mentions(&report, &["damage: 0", "balanced: true", "ok\nbalanced: 1"]);
}
