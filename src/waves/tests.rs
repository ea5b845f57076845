//! A plan's decisions, against runs that are played by chance.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::programme::Programme;
use super::review::{Review, Step};
use super::run::{Gate, Progress, Run};
use super::{Orders, Task, Timeline, Timetable, overdrafts, status};
use crate::api::{Check, Draw, GroupState, Kind, Object, PlanSpec, PlanState, PlanStatus, keys};

const NOON: Timestamp = Timestamp::constant(12 * 3600, 0);
const MARGIN: Duration = Duration::from_secs(60);

/// Each group has the namespace of its name.
fn plan(waves: &[&[&str]], changes: Value) -> Object {
    let group = |name: &&str| json!({"name": name, "namespaces": [name]});
    let wave = |(at, groups): (usize, &&[&str])| json!({"name": format!("w{at}"), "groups": Vec::from_iter(groups.iter().map(group))});
    let template = json!({"spec": {"clusterPair": "new", "cutover": true}});
    let mut spec = json!({"template": template, "waves": Vec::from_iter(waves.iter().enumerate().map(wave))});
    json_patch::merge(&mut spec, &changes);
    json!({"spec": spec}).into()
}

struct Play {
    plan: Object,
    runs: Vec<Run>,
    now: Timestamp,
}

impl Play {
    fn new(plan: Object) -> Self {
        let mut play = Self { plan, runs: Vec::new(), now: NOON };
        play.settle();
        play
    }

    /// Takes one step, if there is any.
    fn step(&mut self) -> bool {
        let (programme, runs) = (Programme::of(&self.plan).unwrap(), self.runs.clone());
        let review = Review::new((&programme, "uid"), &runs, MARGIN, self.now).unwrap();
        let place = |run: &Run| runs.iter().position(|one| one.name == run.name).unwrap();
        match review.steps().into_iter().next() {
            Some(Step::SetGate(run, gate)) => self.runs[place(run)].gate = Some(gate),
            Some(Step::CallOff(run, _)) => {
                self.runs[place(run)] = Run { is_dropped: true, gate: Some(Gate::Shut), ..run.clone() }
            }
            Some(Step::Start(member, ticket)) => self.runs.push(Run {
                name: format!("{}-{}", ticket.group, ticket.retries),
                scope_digest: member.scope_digest.clone(),
                gate: member.spec.stops_the_source().then_some(Gate::Shut),
                ticket,
                ..Run::default()
            }),
            None => return false,
        }
        true
    }

    fn settle(&mut self) {
        assert!((0..100).any(|_| !self.step()), "it never settles");
    }

    fn set(&mut self, groups: &[&str], progress: Progress) {
        for group in groups {
            self.runs.iter_mut().rfind(|run| run.ticket.group == *group).unwrap().progress = progress;
        }
        self.settle();
    }

    fn edit(&mut self, field: &str, value: Value) {
        self.plan.set(field, value);
        self.settle();
    }

    fn order(&mut self, key: &str, names: &str) {
        self.edit(&Object::annotation_pointer(key), names.into());
    }

    fn status(&self) -> PlanStatus {
        let programme = Programme::of(&self.plan).unwrap();
        let review = Review::new((&programme, "uid"), &self.runs, MARGIN, self.now).unwrap();
        status::of(&review, &Kind::PLAN.at("admin", "leave"), &PlanStatus::default())
    }

    fn refusal(&self) -> String {
        let programme = Programme::of(&self.plan).unwrap();
        Review::new((&programme, "uid"), &self.runs, MARGIN, self.now).err().unwrap().to_string()
    }

    fn states(&self) -> String {
        Vec::from_iter(self.status().groups().map(|group| format!("{:?}", group.state))).join(" ")
    }
}

#[test]
fn by_any_chance_no_more_are_down_than_allowed_and_waves_keep_their_order() {
    const WAVES: [&[&str]; 3] = [&["a", "b", "c"], &["d"], &["e", "f", "g"]];
    for seed in 0..25 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let most = dice.usize(1..=3);
        let mut play = Play::new(plan(&WAVES, json!({"maxDown": most, "maxWarm": dice.usize(1..=5)})));
        for turn in 0.. {
            let status = play.status();
            if status.is_complete() {
                break;
            }
            assert!(turn < 2000, "seed {seed} is stuck: {}", play.states());
            let chosen = dice.usize(..play.runs.len());
            let run = &mut play.runs[chosen];
            match (dice.u8(..12), run.progress) {
                (0, _) => play.plan.set("/spec/paused", dice.u8(..4) == 0),
                (1, _) => {
                    let mut orders = Orders::of(&play.plan);
                    orders.retry_failures(&status);
                    orders.store_in(&mut play.plan);
                }
                (2, _) if turn < 50 => play.plan.set("/spec/template/spec/verify", dice.bool()),
                (3, _) if turn < 100 && run.is_open() => run.progress = Progress::Failed,
                (4..=7, Progress::Copying | Progress::Warm) if run.is_dropped => {
                    run.progress = Progress::Failed
                }
                (4..=7, Progress::Copying) => run.progress = Progress::Warm,
                (4..=7, Progress::Warm) if run.is_down() => {
                    run.progress = Progress::Committed;
                    let own = WAVES.iter().position(|wave| wave.contains(&&*run.ticket.group)).unwrap();
                    let mut earlier = status.waves[..own].iter().flat_map(|wave| &wave.groups);
                    assert!(earlier.all(|group| group.state == GroupState::Done), "seed {seed}");
                }
                (4..=7, Progress::Committed) => run.progress = Progress::Done,
                _ => {
                    let down = |runs: &[Run]| runs.iter().filter(|run| run.is_down()).count();
                    let before = down(&play.runs);
                    play.step();
                    assert!(status.status != PlanState::Paused || down(&play.runs) <= before, "seed {seed}");
                }
            }
            assert!(play.runs.iter().filter(|run| run.is_down()).count() <= most, "seed {seed}");
        }
        let done = play.runs.iter().filter(|run| run.progress == Progress::Done);
        assert_eq!(done.count(), 7, "seed {seed}");
    }
}

#[test]
fn warming_runs_only_so_far_ahead_and_a_wave_waits_for_its_approval() {
    let mut asked = plan(&[&["a"], &["b", "c", "d"]], json!({"maxWarm": 2}));
    asked.set("/spec/waves/1/waitForApproval", true);
    let mut play = Play::new(asked);
    assert_eq!(play.states(), "Copying Copying Pending Pending");
    play.set(&["a", "b"], Progress::Warm);
    assert_eq!(play.states(), "Down Warm Copying Pending");
    play.set(&["a"], Progress::Done);
    assert_eq!(play.states(), "Done Warm Copying Pending");
    assert!(play.status().reason.contains("steer leave -n admin --approve w1"));
    assert!(
        Timeline::new(&play.status()).time_left() >= Some(Duration::from_secs(15)),
        "however long it has waited"
    );
    play.order(keys::APPROVED, "w1");
    assert_eq!(play.states(), "Done Down Copying Copying");
}

#[test]
fn no_group_is_begun_beside_a_stop_unless_that_is_slow() {
    let mut play = Play::new(plan(&[&["a", "b"]], json!({"maxWarm": 1})));
    (play.runs[0].began, play.runs[0].progress) = (Some(NOON), Progress::Warm);
    play.plan.set("/spec/maxWarm", 2);
    let programme = Programme::of(&play.plan).unwrap();
    assert_eq!(Review::new((&programme, "uid"), &play.runs, MARGIN, NOON).unwrap().steps().len(), 1);
    play.settle();
    assert_eq!(play.states(), "Down Pending");
    play.now += Duration::from_mins(1);
    play.settle();
    assert_eq!(play.states(), "Down Copying");
}

#[test]
fn a_failure_takes_back_every_go_that_has_not_been_used() {
    let mut play = Play::new(plan(&[&["a", "b", "c"]], json!({"maxDown": 3})));
    play.set(&["a", "b", "c"], Progress::Warm);
    play.set(&["a"], Progress::Committed);
    play.set(&["b"], Progress::Stranded);
    assert_eq!((play.states(), play.status().summary.down), ("Down Stranded Warm".into(), 2));
    assert!(play.runs.iter().filter(|run| run.is_open()).all(|run| run.gate == Some(Gate::Shut)));
    play.order(keys::SKIPPED, "b");
    play.set(&["a", "c"], Progress::Done);
    assert_eq!(
        (play.status().status, play.states()),
        (PlanState::PartialSuccess, "Done Skipped Done".into())
    );
}

#[test]
fn a_go_lasts_only_while_its_stop_would_fit_the_window() {
    let windows = json!([{"start": "11:00", "end": "12:10", "timeZone": "UTC"}]);
    let mut play = Play::new(plan(&[&["a", "b"]], json!({"windows": windows})));
    play.runs[0].expected_downtime = Duration::from_mins(10);
    play.runs[1].expected_downtime = Duration::from_mins(4);
    play.set(&["a", "b"], Progress::Warm);
    let until = Some(NOON + Duration::from_mins(5));
    assert_eq!([play.runs[0].gate, play.runs[1].gate], [Gate::Shut, Gate::Open { until }].map(Some));
    play.now += Duration::from_mins(5);
    play.settle();
    assert_eq!(play.states(), "Warm Warm");
    assert_eq!(play.status().reason, "waiting for the window that opens at 1970-01-02T11:00:00Z");
}

#[test]
fn what_an_earlier_wave_may_mend_is_tried_again_in_its_own() {
    let mut play = Play::new(plan(&[&["operator"], &["db"]], json!({})));
    play.set(&["db"], Progress::Blocked);
    assert_eq!((play.status().status, play.runs.len()), (PlanState::InProgress, 2));
    play.set(&["operator"], Progress::Done);
    assert_eq!((&*play.runs[2].name, play.runs[2].ticket.is_early), ("db-1", false));
}

#[test]
fn copies_wait_for_their_wave_and_groups_with_one_destination_for_each_other() {
    let mapping = json!({"spec": {"namespaceMapping": {"a": "one", "b": "one"}}});
    let mut asked = plan(&[&["a", "b"], &["c"]], json!({"template": mapping}));
    asked.set("/spec/waves/1/groups/0/spec/cutover", false);
    let mut play = Play::new(asked);
    assert_eq!(play.states(), "Copying Pending Pending");
    play.set(&["a"], Progress::Done);
    play.set(&["b"], Progress::Done);
    assert_eq!((play.states(), play.runs[2].gate), ("Done Done Copying".into(), None));
}

#[test]
fn a_finished_group_is_never_run_again_and_cannot_gain_a_namespace() {
    let mut play = Play::new(plan(&[&["a", "b"]], json!({})));
    play.set(&["a"], Progress::Done);
    play.edit("/spec/template/spec/verify", true.into());
    play.edit("/spec/waves/0/groups/0/name", "renamed".into());
    assert_eq!(Vec::from_iter(play.runs.iter().map(|run| run.is_dropped)), [false, true]);
    play.set(&["b"], Progress::Failed);
    assert_eq!((play.states(), play.runs.len()), ("Done Copying".into(), 3));

    for changes in
        [json!({"namespaces": ["a", "more"]}), json!({"namespaces": ["a"], "spec": {"cutover": false}})]
    {
        play.plan.set("/spec/waves/0/groups/0", changes);
        play.plan.set("/spec/waves/0/groups/0/name", "a");
        assert!(play.refusal().starts_with("group a has finished with other namespaces, or as another kind"));
    }
}

#[test]
fn a_finished_copy_does_not_pass_for_the_cutover_that_it_is_edited_into() {
    let mut play = Play::new(plan(&[&["a"]], json!({"template": {"spec": {"cutover": false}}})));
    play.set(&["a"], Progress::Done);
    let status = play.status();
    play.plan.set("/spec/template/spec/cutover", true);
    assert!(play.refusal().starts_with("group a has finished"));
    assert!(Programme::of(&play.plan).unwrap().members[0].is_finished_in(&status).is_err());
}

#[test]
fn a_group_that_is_down_cannot_be_retried_or_edited_out_of_sight() {
    for progress in [Progress::Committed, Progress::Stranded] {
        let mut play = Play::new(plan(&[&["a", "b"]], json!({})));
        play.set(&["a"], progress);
        play.order(keys::RETRIED, "a-0");
        assert_eq!((play.status().summary.down, play.runs.len()), (1, 2));
        play.plan = plan(&[&["b"]], json!({}));
        assert!(play.refusal().starts_with("group a is down, and has been taken out"));
    }
}

#[test]
fn an_approval_holds_up_later_waves_though_its_own_has_nothing_to_move() {
    let mut asked = plan(&[&[], &["skipped"], &["a"]], json!({}));
    (0..2).for_each(|wave| asked.set(&format!("/spec/waves/{wave}/waitForApproval"), true));
    asked.annotate(keys::SKIPPED, "skipped");
    let mut play = Play::new(asked);
    play.set(&["a"], Progress::Warm);
    for (approved, wave, states) in
        [("", "w0", "Skipped Warm"), ("w0", "w1", "Skipped Warm"), ("w0,w1", "w2", "Skipped Down")]
    {
        play.order(keys::APPROVED, approved);
        assert_eq!([play.status().wave, play.states()], [wave, states]);
    }
}

#[test]
fn a_bad_spec_is_refused_by_name() {
    let group = "/spec/waves/0/groups/1";
    let cases = [
        (
            "/spec/maxdown".to_owned(),
            json!(2),
            r#"spec.maxdown is not a field that Drover knows (did you mean "maxDown"?)"#,
        ),
        ("/spec/maxDown".into(), json!(0), "spec.maxDown is 0"),
        ("/spec/maxDown".into(), json!("two"), "spec.maxDown is not valid"),
        ("/spec/template/cutover".into(), json!(true), "spec.template.cutover is not a field"),
        (
            "/spec/template/spec/brige".into(),
            json!(true),
            r#"spec.template.spec.brige is not a field that Drover knows (did you mean "bridge"?)"#,
        ),
        ("/spec/template/spec/dryRun".into(), json!(true), "spec.dryRun has no place"),
        ("/spec/template/spec/reclass".into(), json!({"size": "1Gi"}), "spec.reclass has no place"),
        (
            "/spec/template/spec/namespaceMapping/typo".into(),
            json!("x"),
            r#"maps "typo", which is in no group"#,
        ),
        ("/spec/waves/0/approval".into(), json!(true), "spec.waves[0].approval is not a field"),
        ("/spec/waves".into(), json!([]), "it has no groups"),
        ("/spec/windows".into(), json!([{"start": "25:00"}]), "spec.windows[0].start"),
        (
            format!("{group}/name"),
            json!(2024),
            "groups[1].name is not valid: expected a string; put it in quotes",
        ),
        (format!("{group}/name"), json!("a"), "two groups are named a"),
        (format!("{group}/name"), json!("B,c"), r#"a group is named "B,c""#),
        (
            format!("{group}/namespace"),
            json!("c"),
            r#"groups[1].namespace is not a field that Drover knows (did you mean "namespaces"?)"#,
        ),
        (
            format!("{group}/namespaces"),
            json!(["b", "a"]),
            r#"namespace "a" is listed twice, in group a and in group b"#,
        ),
        (format!("{group}/namespaces"), json!([]), "group b has no namespaces"),
        (format!("{group}/spec"), json!("x"), "group b"),
        (format!("{group}/spec/verfy"), json!(true), "group b: spec.verfy is not a field"),
        (format!("{group}/spec/namespaceMapping/a"), json!("x"), "group b: spec.namespaceMapping maps a"),
    ];
    for (field, value, words) in cases {
        let mut asked = plan(&[&["a", "b"]], json!({}));
        asked.set(&field, value);
        let refusal = Programme::of(&asked).err().map(|failure| failure.to_string()).unwrap_or_default();
        assert!(refusal.contains(words), "{field}: {refusal}");
    }
}

#[test]
fn the_status_of_the_largest_plan_stays_small() {
    let names = Vec::from_iter((0..PlanSpec::MOST_GROUPS).map(|number| format!("{number:063}")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let mut asked = plan(&Vec::from_iter(names.chunks(names.len() / PlanSpec::MOST_WAVES)), json!({}));
    (0..PlanSpec::MOST_WAVES).for_each(|at| asked.set(&format!("/spec/waves/{at}/name"), names[at]));
    let programme = Programme::of(&asked).unwrap();
    let run = |(at, member): (usize, &super::Member)| {
        let mut run = Run {
            name: "n".repeat(48),
            downtime: Some(123.456),
            began: Some(NOON),
            ended: Some(NOON),
            ..Run::default()
        };
        (run.ticket.plan_uid, run.ticket.group, run.ticket.retries) = ("uid".into(), member.name.clone(), 1);
        (run.progress, run.reason) =
            if at < 20 { (Progress::Failed, "x".repeat(5000)) } else { (Progress::Done, String::new()) };
        Run { scope_digest: member.scope_digest.clone(), ..run }
    };
    let runs = programme.members.iter().enumerate().map(run).collect();
    let size = json!(Play { plan: asked, runs, now: NOON }.status()).to_string().len();
    assert!(size < 256 << 10, "{size}");
}

#[test]
fn the_timetable_counts_lanes_waves_and_windows() {
    let windows = json!([{"start": "12:00", "end": "12:25", "timeZone": "UTC"}]);
    let programme =
        Programme::of(&plan(&[&["a", "b", "c"], &["d"]], json!({"maxDown": 2, "windows": windows}))).unwrap();
    let timetable = |minutes| {
        let turn = Duration::from_mins(minutes);
        let tasks = programme.members.iter().map(|member| Task {
            member,
            copy: Duration::ZERO,
            turn,
            stop: Some(turn),
        });
        Timetable::new(&programme, &Vec::from_iter(tasks), NOON)
    };
    let at = |minutes| NOON + Duration::from_mins(minutes);
    assert_eq!(timetable(10).waves, [Some(at(0)..at(20)), Some(at(1440)..at(1450))]);
    assert_eq!(timetable(30).misfit.as_deref(), Some("a"));
}

#[test]
fn groups_that_fit_alone_may_not_fit_together() {
    let programme = Programme::of(&plan(&[&["a", "b", "c"]], json!({}))).unwrap();
    let cpu = |amount: &str| [("cpu".to_owned(), amount.to_owned())].into();
    let found = |left| {
        let draws = [Draw {
            check: Check::Capacity,
            on: "nodes".into(),
            need: cpu("700m"),
            left: cpu(left),
            is_binding: true,
        }];
        let found = overdrafts(programme.members.iter().map(|member| (member, &draws[..])));
        Vec::from_iter(found.iter().map(|(member, finding)| format!("{}: {}", member.name, finding.cause)))
    };
    assert_eq!(found("1"), ["b: the 3 groups that need it would exceed it by cpu=1100m, from this one on"]);
    assert_eq!(found("2100m"), [""; 0]);
}
