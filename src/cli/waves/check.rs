//! `drover plan -f` for a plan: a dry run of each group, and then what only their sum shows.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use futures::{StreamExt, stream};
use indicatif::ProgressBar;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::outlook::{Checked, Expected, Report};
use crate::api::{Check, Counts, Finding, FindingSeverity, Forecast, Kind, Object, PlanStatus, names};
use crate::cli::connection::Flags;
use crate::cli::findings::{exit_code, forecast_of};
use crate::cli::output::{Format, say};
use crate::cli::request::{PlanRequest, Request, stamped};
use crate::cli::run::{Interruptions, Run};
use crate::cluster::Query;
use crate::config::Config;
use crate::migration::Store;
use crate::plan::causes;
use crate::waves::{Member, Task, Timetable, overdrafts};

const AT_ONCE: usize = 6;
/// For a group whose volumes were not measured.
const RESTART: Duration = Duration::from_secs(2);

pub async fn check(
    request: &Request,
    connection: &Flags,
    plan: Object,
    (probes, format): (bool, Format),
) -> anyhow::Result<ExitCode> {
    let request = request.prepare_plan(connection, plan).await?;
    let (programme, earlier) = (&request.programme, request.store.read().await?.unwrap_or_default());
    let status: PlanStatus = earlier.parse("status")?;
    let (mut finished, mut left) = (Vec::new(), Vec::new());
    for member in &programme.members {
        if member.is_finished_in(&status)? { &mut finished } else { &mut left }.push(member);
    }
    let (mut groups, mut operated) = (dry_runs(&request, left, probes).await?, BTreeSet::new());
    for wave in groups.chunk_by_mut(|one, next| one.member.wave == next.member.wave) {
        wave.iter_mut().for_each(|group| group.forecast.count_on(&operated));
        operated.extend(wave.iter().flat_map(|group| group.forecast.operated.clone()));
    }

    let now = Timestamp::now();
    let timetable = Timetable::new(programme, &groups.iter().map(task).collect::<Vec<_>>(), now);
    let shared = overdrafts(groups.iter().map(|group| (group.member, &group.forecast.draws[..])));
    let misfit = timetable.misfit.iter().map(|group| {
        (
            group.clone(),
            Finding::blocker(Check::Field, "spec.windows", "no window is long enough for a stop; widen one"),
        )
    });
    let overall: Vec<_> =
        shared.into_iter().map(|(member, finding)| (member.name.clone(), finding)).chain(misfit).collect();
    let each = groups
        .iter()
        .flat_map(|group| group.forecast.findings.iter().map(|it| (group.name.to_owned(), it.clone())));
    let expected = programme.waves.iter().zip(&timetable.waves).map(|(wave, span)| {
        let [start, end] = [span.as_ref().map(|it| it.start), span.as_ref().map(|it| it.end)]
            .map(|time| Some(format!("{:.0}", time?)));
        Expected { name: &wave.name, start, end }
    });
    let report = Report {
        counts: count(&groups, &overall),
        causes: causes::group(each.chain(overall)),
        finished_groups: finished.iter().map(|member| member.name.as_str()).collect(),
        waves: expected.collect(),
        unlisted: unlisted(&request).await?,
        groups,
    };
    match format.render(&report)? {
        Some(document) => say(document),
        None => report.show(&timetable, now, format),
    }
    Ok(exit_code(&report.counts))
}

/// Each deletes its Migration, even after a Ctrl-C.
async fn dry_runs<'a>(
    request: &PlanRequest,
    members: Vec<&'a Member>,
    probes: bool,
) -> anyhow::Result<Vec<Checked<'a>>> {
    let (mut interruptions, stop) = (Interruptions::listen()?, CancellationToken::new());
    let (PlanRequest { cluster, store, plan, foreground, .. }, bar) =
        (request, ProgressBar::new(members.len() as u64));
    let check = async |member: &'a Member| {
        ensure!(!stop.is_cancelled(), "interrupted");
        let name = stamped(&names::prefixed("plan", &member.name, 63));
        let reference = Kind::MIGRATION.at(store.reference.namespace(), &name);
        let mut migration = member.migration(plan, &reference);
        migration.set("/spec/dryRun", true);
        migration.set("/spec/probe", probes);
        let store = Store::new(cluster, reference, store.is_local());
        let run = Run::new(cluster.clone(), store.clone(), store.create(&migration).await?);
        let run = foreground.iter().cloned().fold(run, Run::carried_out_by);
        let status = run.await_quietly(&stop).await;
        store.delete(&run.migration).await?;
        bar.inc(1);
        ensure!(!stop.is_cancelled(), "interrupted");
        // Those of 200 namespaces would not be read.
        Ok(Checked {
            name: &member.name,
            member,
            forecast: Forecast { changes: Vec::new(), ..forecast_of(status?) },
        })
    };
    let listen = async {
        interruptions.next().await;
        stop.cancel();
        interruptions.next().await;
    };
    let checked: Vec<_> = tokio::select! {
        checked = stream::iter(members).map(check).buffered(AT_ONCE).collect() => checked,
        () = listen => anyhow::bail!("interrupted"),
    };
    bar.finish_and_clear();
    checked.into_iter().collect()
}

fn task<'a>(group: &Checked<'a>) -> Task<'a> {
    let estimate = group.forecast.estimate.as_ref();
    let copy = Duration::from_secs(estimate.and_then(|it| it.copy_seconds).unwrap_or_default());
    let downtime = estimate.map_or(RESTART, |it| Duration::from_secs(it.downtime_seconds));
    Task::new(group.member, copy, downtime, Config::default().cutover.window_margin)
}

fn count(groups: &[Checked], overall: &[(String, Finding)]) -> Counts {
    let sum =
        |field: fn(&Counts) -> u64| groups.iter().map(|group| field(&group.forecast.counts)).sum::<u64>();
    let more = |severity| overall.iter().filter(|(_, finding)| finding.severity == severity).count() as u64;
    Counts {
        blockers: sum(|it| it.blockers) + more(FindingSeverity::Blocker),
        warnings: sum(|it| it.warnings) + more(FindingSeverity::Warning),
        unchecked: sum(|it| it.unchecked),
        purge: sum(|it| it.purge),
        update: sum(|it| it.update),
        leave: sum(|it| it.leave),
        create: sum(|it| it.create),
        skip: sum(|it| it.skip),
        keep: sum(|it| it.keep),
    }
}

/// A tenant is shown none.
async fn unlisted(request: &PlanRequest) -> anyhow::Result<Vec<String>> {
    let all = request.cluster.list_if_allowed(&Query::all(&Kind::NAMESPACE)).await?;
    let all: BTreeSet<_> = all.iter().map(|namespace| namespace.name().to_owned()).collect();
    Ok(Vec::from_iter(&all - &request.programme.namespaces()))
}
