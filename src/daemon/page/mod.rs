//! The read-only page. It is rendered here, where all text is escaped; its script only fetches it again.

mod actors;
mod migrations;
mod plans;
mod widgets;

use indicatif::HumanBytes;
use maud::{DOCTYPE, Markup, html};

use self::widgets::{badge, name, table};
use super::overview::Snapshot;
use crate::api::{Object, age, schedule_state};
use crate::appwrapper::in_queue_order;
use crate::bridge::{Health, State};
use crate::config::Pools;
use crate::supervision::ActorView;

pub const STYLE: &str = include_str!("page.css");
pub const SCRIPT: &str = include_str!("page.js");

pub fn render(snapshot: &Snapshot, pools: &Pools, actors: &[ActorView]) -> String {
    let runs: Vec<_> = snapshot.migrations.iter().map(|packed| migrations::Heading::of(packed)).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Drover" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script src="page.js" defer {}
                noscript { meta http-equiv="refresh" content="5"; }
            }
            body {
                header {
                    h1 { "Drover" }
                    span.quiet { (env!("CARGO_PKG_VERSION")) " on " (rustix::system::uname().nodename().to_string_lossy()) }
                    strong #stale .bad role="alert" hidden { "The daemon is not answering, so this is out of date." }
                }
                main {
                    @if !snapshot.is_complete { p.bad { "Not everything could be listed yet. The daemon's log says why." } }
                    (tiles(&runs, pools))
                    (broken_pairs(&snapshot.pairs))
                    (plans::sections(&snapshot.plans))
                    (migrations::section(&runs))
                    (bridges(&snapshot.bridges))
                    (standbys(&snapshot.schedules))
                    (wrappers(&snapshot.wrappers))
                    (actors::section(actors))
                }
            }
        }
    };
    page.into_string()
}

fn tiles(runs: &[migrations::Heading], pools: &Pools) -> Markup {
    let count = |states: &[&str]| runs.iter().filter(|run| states.contains(&&*run.state)).count();
    let failed = count(&["Failed", "PartialSuccess"]);
    html! {
        ul.tiles {
            li.bad[failed > 0] { b { (failed) } "failed" }
            li { b { (count(&["InProgress"])) } "running" }
            li { b { (count(&["", "Pending"])) } "waiting" }
            li { b { (count(&["Successful"])) } "successful" }
            @for (name, pool) in pools.by_name() {
                @let usage = pool.usage();
                li {
                    b { (usage.in_use) " / " (usage.limit) }
                    "limits." (name)
                    @if usage.waiting > 0 { ", " (usage.waiting) " queued" }
                }
            }
        }
    }
}

fn broken_pairs(pairs: &[Object]) -> Markup {
    let broken: Vec<_> = pairs.iter().filter(|pair| pair.text("/status/storageStatus") == "Error").collect();
    let row = |pair: &&Object| html! { tr { (name(pair)) td { (badge("Error")) } td.prose { (pair.text("/status/reason")) } } };
    html! { @if !broken.is_empty() { (table("Pairs that do not work", &["Pair", "State", "Why"], &broken, row)) } }
}

fn bridges(all: &[Health]) -> Markup {
    let mut all: Vec<_> = all.iter().collect();
    all.sort_by_key(|one| one.state == State::Ready);
    let row = |one: &&Health| {
        let idle = one.last_used.and_then(|time| age::between(&time.to_string(), ""));
        html! {
            tr {
                th scope="row" { span.quiet { (one.namespace) "/" } (one.service) }
                td { (badge(&format!("{:?}", one.state))) }
                td { (format!("{:?}, {:?}", one.direction, one.end)) }
                td { (one.open) }
                td { (idle.map_or("never".to_owned(), |idle| age::roughly(idle) + " ago")) }
                td.prose { (one.reason) }
            }
        }
    };
    html! { @if !all.is_empty() { (table("Bridges", &["Service", "Health", "End", "Connections", "Last used", "Note"], &all, row)) } }
}

fn standbys(schedules: &[Object]) -> Markup {
    let mut schedules: Vec<_> = schedules.iter().collect();
    schedules.sort_by_key(|schedule| {
        (schedule.text("/status/reason").is_empty(), schedule.text("/status/lastWholeState"))
    });
    let row = |schedule: &&Object| {
        let lag = age::between(schedule.text("/status/lastWholeState"), "");
        html! {
            tr {
                (name(schedule))
                td { (badge(schedule_state(schedule))) }
                td { (schedule.text("/spec/template/spec/clusterPair")) }
                td { (lag.map_or("no copy yet".to_owned(), age::roughly)) }
                td { (schedule.text("/status/consistency")) }
                td.prose { (schedule.text("/status/reason")) }
            }
        }
    };
    table("Standbys", &["Schedule", "State", "Pair", "Lag", "Consistency", "Note"], &schedules, row)
}

fn wrappers(all: &[Object]) -> Markup {
    let order = in_queue_order(all);
    let queued: std::collections::HashSet<_> =
        order.iter().map(|wrapper| (wrapper.namespace(), wrapper.name())).collect();
    let (failed, others): (Vec<_>, Vec<_>) = all
        .iter()
        .filter(|wrapper| {
            wrapper.text("/status/state") != "Completed"
                && !queued.contains(&(wrapper.namespace(), wrapper.name()))
        })
        .map(|wrapper| (wrapper, None))
        .partition(|(wrapper, _)| wrapper.text("/status/state") == "Failed");
    let rows = [failed, order.into_iter().zip((1..).map(Some)).collect(), others].concat();
    let row = |(wrapper, place): &(&Object, Option<usize>)| {
        let number = |field| wrapper.at(field).as_f64().unwrap_or_default();
        html! {
            tr {
                (name(wrapper))
                td { (badge(wrapper.text("/status/state"))) }
                td { @if let Some(place) = place { (place) } }
                td { (number("/status/systempriority").round()) }
                td { (number("/status/totalcpu") / 1000.0) " CPU, " (HumanBytes(number("/status/totalmemory") as u64)) }
                td { (number("/status/running")) }
                td.prose { (wrapper.text("/status/message")) }
            }
        }
    };
    let headings = ["Wrapper", "State", "Place", "Priority", "Demand", "Pods", "Note"];
    table("AppWrapper queue", &headings, &rows, row)
}
