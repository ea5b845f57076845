//! Follows a page of the manual: runs the commands of its `console` blocks, and holds them to what it says they print.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::*;

/// Of `drover plan`, for warnings.
const WARNED: i32 = 3;

/// The page's namespace `shop` is the scene's, its contexts `old` and `new` are the lab's, and so are its classes `gp2`
/// and `fast`. `changes` are made after those. A YAML block whose first line is `# NAME` is a file in `directory`.
#[track_caller]
pub fn follow(page: &str, scene: &Scene, directory: &Path, changes: &[(&str, &str)]) {
    let usual = [("shop", &*scene.name), ("gp2", "standard"), ("fast", "late")];
    let written = fs::read_to_string(project(&format!("docs/{page}"))).unwrap();
    let written = usual.iter().chain(changes).fold(written, |text, (from, to)| text.replace(from, to));
    let blocks = |language: &str| {
        let starts: Vec<_> = written.split(&format!("```{language}\n")).skip(1).collect();
        starts.into_iter().map(|rest| rest.split("```").next().unwrap())
    };
    for (name, contents) in blocks("yaml").filter_map(|block| block.strip_prefix("# ")?.split_once('\n')) {
        fs::write(directory.join(name), contents).unwrap();
    }
    write_kubeconfig(&directory.join("kubeconfig"));

    let (mut transcript, mut missed) = (String::new(), Vec::new());
    let steps = format!("\n{}", blocks("console").collect::<String>());
    for step in steps.split("\n$ ").skip(1) {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let (code, printed) = run(command, directory);
        transcript += &format!("$ {command}\n{printed}");
        assert!(code == 0 || code == WARNED, "{page}: exit code {code}, in\n{transcript}");
        let mut lines = printed.lines();
        for line in expected.lines().filter(|line| !["", "…"].contains(line)) {
            match lines.clone().position(|printed| stands_for(line, printed)) {
                Some(at) => drop(lines.nth(at)),
                None => missed.push(line),
            }
        }
    }
    println!("{transcript}");
    assert!(
        missed.is_empty() && !transcript.is_empty(),
        "{page} has lines that were not printed: {missed:#?}"
    );
}

fn run(command: &str, directory: &Path) -> (i32, String) {
    let _calm = CALM.read_recursive();
    let path =
        format!("{}:{}", Path::new(DROVER).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec 2>&1; {command}")]).current_dir(directory);
    let output = shell.env("PATH", path).env("KUBECONFIG", directory.join("kubeconfig")).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8_lossy(&output.stdout).into_owned())
}

fn write_kubeconfig(path: &Path) {
    let [mut old, new] = [&SRC, &DST].map(|side| side.kubeconfig());
    for list in ["clusters", "users", "contexts"] {
        old[list] = json!([old[list][0], new[list][0]]);
    }
    (old["contexts"][0]["name"], old["contexts"][1]["name"]) = ("old".into(), "new".into());
    old["current-context"] = "old".into();
    fs::write(path, old.to_string()).unwrap();
}

/// A word with a figure or a unit in it stands for any, and `…` for the rest of the line.
fn stands_for(written: &str, printed: &str) -> bool {
    let mut printed = printed.split_whitespace();
    for word in written.split_whitespace() {
        let varies = word.contains(|letter: char| letter.is_ascii_digit()) || word.contains("iB");
        match printed.next() {
            _ if word == "…" => return true,
            Some(found) if varies || found == word => {}
            _ => return false,
        }
    }
    printed.next().is_none()
}
