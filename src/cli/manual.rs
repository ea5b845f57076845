//! Holds the manual to the code. With `UPDATE_DOCS=1` these tests write the two references afresh.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::{Arg, Command, CommandFactory, Parser};
use serde_json::Value;

use super::Cli;
use crate::api::crds;
use crate::config::Layers;

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

fn assert_current(page: &str, text: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path(page), text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path(page)).unwrap() == text,
        "{page} is out of date: run UPDATE_DOCS=1 cargo test --lib manual"
    );
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(path("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|page| page.extension().is_some_and(|extension| extension == "md"))
        .chain([path("README.md")]);
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

fn describe_command(page: &mut String, command: &Command, name: &str) {
    let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (notes, examples) = after.split_once("Example").unwrap_or_else(|| panic!("{name} has no example"));
    writeln!(page, "\n## {name}\n\n{}.", command.get_about().unwrap()).unwrap();
    match notes.trim() {
        "" => {}
        table if table.contains('\n') => writeln!(page, "\n```text\n{table}\n```").unwrap(),
        note => writeln!(page, "\n{note}").unwrap(),
    }
    let examples: Vec<_> = examples.lines().skip(1).map(str::trim).collect();
    writeln!(page, "\n```sh\n{}\n```", examples.join("\n")).unwrap();

    let migrate = Cli::command().find_subcommand("migrate").cloned().unwrap();
    let is_migrates = |argument: &Arg| {
        name == "drover plan" && migrate.get_arguments().any(|other| other.get_id() == argument.get_id())
    };
    let rows: String = command
        .get_arguments()
        .filter(|argument| !argument.is_hide_set() && !is_migrates(argument))
        .map(describe_argument)
        .collect();
    if name == "drover plan" {
        page.push_str("\nIt takes the flags of `drover migrate`, less `--name` and `--no-wait`.\n");
    }
    if !rows.is_empty() {
        write!(page, "\n| Argument | Meaning |\n|---|---|\n{rows}").unwrap();
    }
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        describe_command(page, inner, &format!("{name} {}", inner.get_name()));
    }
}

fn describe_argument(argument: &Arg) -> String {
    let takes_values = argument.get_action().takes_values();
    let choices: Vec<_> =
        argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    let value = match argument.get_value_names() {
        _ if !choices.is_empty() && !argument.is_hide_possible_values_set() => choices.join("|"),
        names => names.into_iter().flatten().map(ToString::to_string).collect(),
    };
    let words = [
        argument.get_short().map(|short| format!("-{short},")),
        argument.get_long().map(|long| format!("--{long}")),
        takes_values.then_some(value),
    ];
    let default = argument
        .get_default_values()
        .first()
        .filter(|_| takes_values && !argument.is_hide_default_value_set());
    let default = default.map(|value| format!(" (default `{}`)", value.display())).unwrap_or_default();
    let help = argument.get_help().unwrap_or_else(|| panic!("{} has no help", argument.get_id()));
    format!(
        "| `{}` | {}{default} |\n",
        cell(&words.into_iter().flatten().collect::<Vec<_>>().join(" ")),
        cell(&help.to_string())
    )
}

fn describe_fields(page: &mut String, schema: &Value, prefix: &str) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (inner, mark) = match (&field["items"], &field["additionalProperties"]) {
            (items @ Value::Object(_), _) => (items, "[]"),
            (_, values @ Value::Object(_)) => (values, ".*"),
            _ => (field, ""),
        };
        let choices = inner["enum"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .filter(|choice| !choice.is_empty());
        let choices = choices.map(|choice| format!("`{choice}`")).collect::<Vec<_>>().join(", ");
        let kind = if choices.is_empty() { inner["type"].as_str().unwrap_or("any") } else { &choices };
        let meaning = cell(field["description"].as_str().unwrap_or_default());
        // A structure with nothing to say is clear from its fields.
        if inner["properties"].is_null() || (!meaning.is_empty() && !prefix.is_empty()) {
            writeln!(page, "| `{prefix}{name}{mark}` | {kind} | {meaning} |").unwrap();
        }
        describe_fields(page, inner, &format!("{prefix}{name}{mark}."));
    }
}

#[test]
fn the_reference_of_commands_is_current() {
    let mut page = "# Commands\n\nThis page is generated from the commands' own `--help`. Output is plain lines off a terminal, and has no colour under `NO_COLOR`. Linked as `kubectl-drover`, each also runs as `kubectl drover`.\n".to_owned();
    describe_command(&mut page, &Cli::command(), "drover");
    assert_current("docs/commands.md", &page);
}

#[test]
fn the_reference_of_the_api_is_current() {
    let mut page = "# The API\n\nThis page is generated from the CRDs that `drover crds` prints. `[]` marks a list, and `.*` a map.\n".to_owned();
    for crd in crds() {
        let (schema, kind) =
            (crd.at("/spec/versions/0/schema/openAPIV3Schema"), crd.text("/spec/names/kind"));
        let [group, version, scope] =
            ["/spec/group", "/spec/versions/0/name", "/spec/scope"].map(|field| crd.text(field));
        let meaning = cell(schema["description"].as_str().unwrap());
        writeln!(page, "\n## {kind}\n\n{meaning} `{group}/{version}`; scope: {scope}.\n\n| Field | Type | Meaning |\n|---|---|---|").unwrap();
        describe_fields(&mut page, schema, "");
    }
    assert_current("docs/api.md", &page);
}

#[test]
fn every_example_of_a_command_parses() {
    let mut count = 0;
    for (page, text) in pages() {
        for line in blocks(&text, "sh").flat_map(str::lines).filter(|line| line.starts_with("drover ")) {
            let command = line.split(['|', '>', '#']).next().unwrap();
            let quoted_or_not = |(index, part): (usize, &'_ str)| {
                if index % 2 == 1 {
                    vec![part.to_owned()]
                } else {
                    part.split_whitespace().map(str::to_owned).collect()
                }
            };
            let parsed = Cli::try_parse_from(command.split('\'').enumerate().flat_map(quoted_or_not));
            assert!(parsed.is_ok(), "{}: {line}: {}", page.display(), parsed.err().unwrap());
            count += 1;
        }
    }
    assert!(count > 20);
}

#[test]
fn every_example_of_a_config_loads_and_every_setting_that_is_named_exists() {
    let (file, defaults) = (
        tempfile::NamedTempFile::new().unwrap(),
        include_str!("../../config/drover.toml").parse::<toml::Table>().unwrap(),
    );
    let values = std::fs::read_to_string(path("deploy/chart/values.yaml")).unwrap();
    for (page, text) in pages() {
        for example in blocks(&text, "toml") {
            std::fs::write(&file, example).unwrap();
            Layers::load(Some(file.path())).and_then(|layers| layers.config()).unwrap();
        }
        for (section, key) in text.split('`').skip(1).step_by(2).filter_map(|code| code.split_once('.')) {
            let is_a_key = key.chars().all(|letter| letter.is_ascii_lowercase() || letter == '_')
                && !values.contains(&format!("\n{section}:"));
            let exists = defaults.get(section).is_none_or(|section| section.get(key).is_some());
            assert!(exists || !is_a_key, "{} names {section}.{key}", page.display());
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    for (page, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}

#[test]
fn the_charts_schema_has_every_setting() {
    let schema: Value =
        std::fs::read_to_string(path("deploy/chart/values.schema.json")).unwrap().parse().unwrap();
    let mut defaults: toml::Table = include_str!("../../config/drover.toml").parse().unwrap();
    // It needs a driver's socket, which the chart's pods do not have.
    defaults.remove("resizer");
    let in_schema = |schema: &Value| {
        schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.clone())
            .collect::<std::collections::BTreeSet<_>>()
    };
    let in_table = |table: &toml::Table| table.keys().cloned().collect();
    let config = &schema["properties"]["config"];
    assert_eq!(in_schema(config), in_table(&defaults));
    for (name, section) in defaults.iter().filter_map(|(name, section)| Some((name, section.as_table()?))) {
        let mut keys = in_schema(&config["properties"][name]);
        // The chart sets these from its own values.
        keys.extend(
            section
                .keys()
                .filter(|key| ["http.listen", "mover.image"].contains(&&*format!("{name}.{key}")))
                .cloned(),
        );
        assert_eq!(keys, in_table(section));
    }
}
