//! A plan's spec, checked, and with each group's Migration worked out.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::orders::Orders;
use super::windows::Window;
use crate::api::{
    self, GroupState, MigrationSpec, Object, ObjectRef, PlanSpec, PlanStatus, PlanTemplate, STOP_BY,
    WAIT_FOR_GO, keys, names,
};
use crate::plan::scope;
use crate::supervision::{Failure, Result};

const MOST_WINDOWS: usize = 100;
const USUAL_MAX_WARM: u32 = 8;
/// Of a Migration's spec, each with what to use instead.
const NOT_FOR_A_PLAN: [(&str, &str); 7] = [
    ("/namespaces", "list them in the group's own namespaces"),
    ("/namespaceSelectors", "list them in the group's own namespaces, which `drover survey -l` can draft"),
    ("/dryRun", "use `drover plan -f`"),
    ("/probe", "use `drover plan -f --probe`"),
    ("/reclass", "use `drover reclass`"),
    ("/cutoverOptions/waitForGo", "set the wave's waitForApproval"),
    ("/cutoverOptions/stopBy", "set spec.windows"),
];

#[derive(Clone)]
pub struct Programme {
    pub waves: Vec<Wave>,
    /// Of all the waves, in their order.
    pub members: Vec<Member>,
    pub max_down: usize,
    pub max_warm: usize,
    pub windows: Vec<Window>,
    pub is_paused: bool,
    pub orders: Orders,
}

#[derive(Clone)]
pub struct Wave {
    pub name: String,
    pub awaits_approval: bool,
}

/// A group, and its place in the plan.
#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub wave: usize,
    /// Its Migration's spec as it was written, so that no default is.
    fields: Object,
    pub spec: MigrationSpec,
    pub spec_digest: String,
    pub scope_digest: String,
}

impl Programme {
    /// The checks that need no cluster.
    pub fn of(plan: &Object) -> Result<Self> {
        let spec: PlanSpec = plan.parse("spec")?;
        check_size(&spec)?;
        check_fields(&spec)?;
        check_names(&spec)?;
        let mut members = Vec::new();
        for (wave, given) in spec.waves.iter().enumerate() {
            for group in &given.groups {
                let member = Member::new(&spec.template.spec, group, wave);
                members.push(member.map_err(|failure| failure.about(format!("group {}", group.name)))?);
            }
        }
        check_mapping(&spec.template, &members)?;
        let window = |(at, given)| {
            Window::parse(given)
                .map_err(|problem| Failure::permanent(format!("spec.windows[{at}].{problem}")))
        };
        let orders = Orders::of(plan);
        let wave = |given: &api::Wave| Wave {
            name: given.name.clone(),
            awaits_approval: given.wait_for_approval && !orders.approved.contains(&given.name),
        };
        Ok(Self {
            waves: spec.waves.iter().map(wave).collect(),
            members,
            max_down: at_least_one("maxDown", spec.max_down.unwrap_or(1))?,
            max_warm: at_least_one("maxWarm", spec.max_warm.unwrap_or(USUAL_MAX_WARM))?,
            windows: spec.windows.iter().enumerate().map(window).collect::<Result<_>>()?,
            is_paused: spec.paused,
            orders,
        })
    }

    /// For a plan in `own`. Each of its Migrations is held to the same.
    pub fn within_reach(self, own: &str, admin: &str) -> Result<Self> {
        let foreign = self.namespaces().into_iter().find(|name| name != own && own != admin);
        foreign.map_or(Ok(self), |other| {
            Err(Failure::permanent(format!(
                "a MigrationPlan in {own} may move only {own}, not {other}; to span namespaces, create it in the admin \
                 namespace, {admin}"
            )))
        })
    }

    /// Whether some group has this Migration's spec.
    pub fn asks_for(&self, migration: &Object) -> bool {
        let digest = migration.parse("spec").map(|spec| spec_digest(&spec)).unwrap_or_default();
        self.members.iter().any(|member| member.spec_digest == digest)
    }

    pub fn namespaces(&self) -> BTreeSet<String> {
        self.members.iter().flat_map(|member| member.spec.namespaces.clone()).collect()
    }
}

impl Member {
    fn new(template: &Value, group: &api::Group, wave: usize) -> Result<Self> {
        let mut fields = json!({"skipDeletedNamespaces": false});
        for layer in [template, &group.spec].into_iter().filter(|layer| !layer.is_null()) {
            json_patch::merge(&mut fields, layer);
        }
        if !fields.is_object() {
            return Err(Failure::permanent(
                "its spec, and the template's, must be maps of a Migration's fields",
            ));
        }
        let mut fields = Object::from(fields);
        let is_set = |field| ![json!(null), json!(false), json!([]), json!({})].contains(fields.at(field));
        if let Some((field, instead)) = NOT_FOR_A_PLAN.into_iter().find(|(field, _)| is_set(field)) {
            let field = field.replace('/', ".");
            return Err(Failure::permanent(format!("spec{field} has no place in a plan; {instead}")));
        }
        // A later wave may need it to run.
        if fields.at("/startApplications") == true && fields.at("/awaitReady").is_null() {
            fields.set("/awaitReady", true);
        }
        fields.set("/namespaces", json!(group.namespaces));
        // The template maps the namespaces of every group.
        fields.retain_keys("/namespaceMapping", |source| {
            group.namespaces.iter().any(|own| own == source)
                || !group.spec["namespaceMapping"][source].is_null()
        });
        let spec: MigrationSpec = Object::from(json!({"spec": fields})).parse("spec")?;
        if let Some(field) = spec.only_looks() {
            return Err(Failure::permanent(format!(
                "spec.{field} has no place in a plan, since it moves nothing"
            )));
        }
        scope::check(&spec)?;
        // Whether they exist is for its run to find.
        let all =
            Vec::from_iter(spec.namespaces.iter().map(|name| json!({"metadata": {"name": name}}).into()));
        scope::resolve(&spec, &all, "", "")?;
        let (spec_digest, scope_digest) = (spec_digest(&spec), scope_digest(&spec));
        Ok(Self { name: group.name.clone(), wave, fields, spec, spec_digest, scope_digest })
    }

    pub fn migration(&self, plan: &Object, reference: &ObjectRef) -> Object {
        let mut migration = plan.offspring(reference, &self.fields);
        for key in [keys::DESTINATION_SERVER, keys::DESTINATION_CONTEXT] {
            migration.set(&Object::annotation_pointer(key), plan.annotation(key));
        }
        migration
    }

    pub fn is_finished_in(&self, status: &PlanStatus) -> Result<bool> {
        let own = status.groups().find(|group| group.name == self.name).map(|group| group.state);
        let is_done = status.groups().any(|it| it.state == GroupState::Done && it.scope == self.scope_digest);
        match own {
            Some(GroupState::Done) if !is_done => Err(self.finished_otherwise()),
            _ => Ok(is_done || own == Some(GroupState::Skipped)),
        }
    }

    pub fn finished_otherwise(&self) -> Failure {
        Failure::permanent(format!(
            "group {} has finished with other namespaces, or as another kind of move, than it now asks for; undo that \
             edit, and give what is new a group of another name, or a plan of its own",
            self.name
        ))
    }

    pub fn destinations(&self) -> impl Iterator<Item = &str> {
        self.spec.namespaces.iter().map(|source| self.spec.destination_namespace(source))
    }
}

/// The same whether its gate is open or shut.
fn spec_digest(spec: &MigrationSpec) -> String {
    let mut fields = Object::from(json!(spec));
    for field in [WAIT_FOR_GO, STOP_BY] {
        fields.remove(field.trim_start_matches("/spec"));
    }
    names::digest(&[&fields.at("").to_string()])
}

/// Of what a run has done, once it is done. A cutover leaves nothing to move again, wherever it went.
pub fn scope_digest(spec: &MigrationSpec) -> String {
    let sources = BTreeSet::from_iter(&spec.namespaces);
    let copy = json!([spec.cluster_pair, spec.namespace_mapping, spec.start_applications]);
    names::digest(&[&json!([sources, (!spec.cutover).then_some(copy)]).to_string()])
}

fn at_least_one(field: &str, count: u32) -> Result<usize> {
    (count > 0).then_some(count as usize).ok_or_else(|| {
        Failure::permanent(format!("spec.{field} is 0, so nothing would move; raise it, or set spec.paused"))
    })
}

fn check_size(spec: &PlanSpec) -> Result<()> {
    let sizes = [
        ("waves", spec.waves.len(), PlanSpec::MOST_WAVES),
        ("groups", spec.waves.iter().map(|wave| wave.groups.len()).sum(), PlanSpec::MOST_GROUPS),
        ("windows", spec.windows.len(), MOST_WINDOWS),
    ];
    sizes.into_iter().find(|(_, count, most)| count > most).map_or(Ok(()), |(what, count, most)| {
        Err(Failure::permanent(format!(
            "it has {count} {what}, and a plan may have {most}; join some, or split it"
        )))
    })
}

fn check_fields(spec: &PlanSpec) -> Result<()> {
    fn at<Part: Default + Serialize>(path: &str, unknown: &BTreeMap<String, Value>) -> Result<()> {
        Ok(scope::check_options::<Part>(path, unknown)?)
    }
    scope::check_fields::<PlanSpec>(&spec.unknown)?;
    at::<PlanTemplate>("template", &spec.template.unknown)?;
    let template: MigrationSpec = Object::from(json!({"spec": spec.template.spec}))
        .parse("spec")
        .map_err(|error| Failure::permanent(format!("spec.template.{error}")))?;
    at::<MigrationSpec>("template.spec", &template.unknown)?;
    for (index, window) in spec.windows.iter().enumerate() {
        at::<api::Window>(&format!("windows[{index}]"), &window.unknown)?;
    }
    for (outer, wave) in spec.waves.iter().enumerate() {
        at::<api::Wave>(&format!("waves[{outer}]"), &wave.unknown)?;
        for (inner, group) in wave.groups.iter().enumerate() {
            at::<api::Group>(&format!("waves[{outer}].groups[{inner}]"), &group.unknown)?;
        }
    }
    Ok(())
}

fn check_names(spec: &PlanSpec) -> Result<()> {
    let refuse = |problem: String| Err(Failure::permanent(problem));
    let (mut taken, mut homes) = (HashSet::new(), HashMap::new());
    let groups = || spec.waves.iter().flat_map(|wave| &wave.groups);
    let waves = spec.waves.iter().map(|wave| ("wave", &wave.name));
    for (what, name) in waves.chain(groups().map(|group| ("group", &group.name))) {
        if !names::is_label(name) {
            return refuse(format!(
                "a {what} is named {name:?}; give it a name of up to 63 lower-case letters, digits and hyphens"
            ));
        } else if !taken.insert((what, name)) {
            return refuse(format!("two {what}s are named {name}; rename one"));
        }
    }
    for group in groups() {
        if group.namespaces.is_empty() {
            return refuse(format!("group {} has no namespaces; list some, or remove it", group.name));
        }
        for namespace in &group.namespaces {
            if let Some(first) = homes.insert(namespace, &group.name) {
                return refuse(format!(
                    "namespace {namespace:?} is listed twice, in group {first} and in group {}; keep one",
                    group.name
                ));
            }
        }
    }
    if homes.is_empty() {
        return refuse(
            "it has no groups; list some under spec.waves, or draft them with `drover survey`".into(),
        );
    }
    Ok(())
}

fn check_mapping(template: &PlanTemplate, members: &[Member]) -> Result<()> {
    let moved: HashSet<_> = members.iter().flat_map(|member| &member.spec.namespaces).collect();
    let mut mapped =
        template.spec["namespaceMapping"].as_object().into_iter().flat_map(|mapping| mapping.keys());
    mapped.find(|source| !moved.contains(source)).map_or(Ok(()), |source| {
        Err(Failure::permanent(format!(
            "spec.template.spec.namespaceMapping maps {source:?}, which is in no group; correct or remove it"
        )))
    })
}
