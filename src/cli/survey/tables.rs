//! The survey, for a terminal.

use indicatif::HumanBytes;

use crate::cli::findings::{show_causes, table};
use crate::cli::output::{Format, plain, say, some_of};
use crate::survey::{Link, Namespace, Readiness, Survey};

const MOST: usize = 3;

pub fn show(survey: &Survey, format: Format) {
    let most = if format == Format::Wide { usize::MAX } else { MOST };
    let (apart, moving): (Vec<_>, Vec<_>) = survey.namespaces.iter().partition(|it| it.set_apart.is_some());

    let mut header = vec!["NAMESPACE", "WORKLOADS", "OBJECTS", "CLAIMS", "SIZE", "MANAGED BY"];
    header.extend(moving.iter().any(|it| it.readiness.is_some()).then_some("READINESS"));
    let row = |namespace: &&Namespace| {
        let managers = some_of(namespace.managed_by.iter().map(ToString::to_string), most);
        let readiness = namespace.readiness.map(|it| format!("{it:?}"));
        figures(namespace).into_iter().chain([managers]).chain(readiness).collect()
    };
    table(&header, moving.iter().map(row).collect());
    let row = |it: &&Namespace| figures(it).into_iter().chain(it.set_apart.as_deref().map(plain)).collect();
    table(
        &["SET APART", "WORKLOADS", "OBJECTS", "CLAIMS", "SIZE", "REASON"],
        apart.iter().map(row).collect(),
    );

    let row = |links: &[Link]| {
        let mut lines: Vec<_> = links.iter().take(most).map(|link| plain(&link.to_string())).collect();
        lines.extend((links.len() > most).then(|| format!("and {} more", links.len() - most)));
        vec![plain(&links[0].from), plain(&links[0].to), lines.join("\n")]
    };
    table(&["NAMESPACE", "DEPENDS ON", "EVIDENCE"], survey.pairs().map(row).collect());

    let waves = survey.waves.iter().map(|wave| {
        let groups = wave.groups.iter().map(|group| group.namespaces.join("+"));
        vec![wave.name.clone(), some_of(groups, most.saturating_mul(MOST))]
    });
    table(&["WAVE", "GROUPS"], waves.collect());
    show_causes(&survey.findings, "NAMESPACES", format);
    let gaps = survey
        .unread
        .iter()
        .map(|gap| vec![plain(&gap.what), some_of(gap.places(), most), plain(&gap.reason)]);
    table(&["NOT READ", "IN", "REASON"], gaps.collect());
    say(summary(survey));
}

pub fn figures(Namespace { name, workloads, objects, claims, bytes, .. }: &Namespace) -> [String; 5] {
    [
        name.clone(),
        workloads.to_string(),
        objects.to_string(),
        claims.to_string(),
        HumanBytes(*bytes).to_string(),
    ]
}

fn summary(survey: &Survey) -> String {
    let blocked = survey.moving().filter(|it| it.readiness == Some(Readiness::Blocked)).count();
    let is_judged = survey.moving().any(|it| it.readiness.is_some());
    format!(
        "Namespaces to move: {}. Objects: {}. Claims: {}, of {}. Set apart: {}.{}",
        survey.moving().count(),
        survey.total(|it| it.objects),
        survey.total(|it| it.claims),
        HumanBytes(survey.total(|it| it.bytes)),
        survey.namespaces.len() - survey.moving().count(),
        if is_judged { format!(" Blocked: {blocked}.") } else { String::new() },
    )
}
