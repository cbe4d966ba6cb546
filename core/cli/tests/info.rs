//! `nemra info`, and through it the parameter file and the log.

mod common;

use std::fs;

use common::{Ended, meet, nemra, run};
use serde_json::{Value, json};

fn json(ended: Ended) -> Value {
    serde_json::from_str(&ended.output()).unwrap()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap()
}

/// Runs in a folder that has `site.toml`, which NEMRA_CONFIG names.
fn with_file(content: impl AsRef<[u8]>, words: &str) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("site.toml"), content).unwrap();
    Ended::of(nemra(words).current_dir(&folder).env("NEMRA_CONFIG", "site.toml").env("NEMRA_SLEEP_AFTER", "5ms"))
}

#[test]
fn each_netmod_has_its_limits_or_its_problem() {
    let words = "info --set netmods=verbs,tcp --set verbs_device=absent --set tcp_eager=2k";
    let info = json(run(&format!("{words} --format json")));
    let [shm, verbs, tcp] = ["shm", "verbs", "tcp"].map(|name| named(&info["netmods"], name));
    assert_eq!((&shm["usable"], &shm["selected"]), (&json!(true), &json!(false)));
    assert_eq!((&tcp["eager_bytes"], &verbs["usable"], &info["job"]), (&json!(2048), &json!(false), &Value::Null));
    let text = run(words).output();
    let problem = verbs["problem"].as_str().unwrap().split("; ");
    for part in problem.chain(["verbs  unusable", "shm    left out", "up to 2 KiB", "tcp_eager = 2k  [command line]"]) {
        assert!(text.contains(part), "no `{part}` in {text}");
    }
}

#[test]
fn a_job_shows_the_route_between_each_pair() {
    let words = |node| format!("info --format json --set netmods=shm,tcp --set node={node}");
    let [first, second, _] = meet([&words("a"), &words("b"), &words("a")]);
    let ranks = json(first)["job"]["ranks"].take();
    let routes = Value::from_iter(ranks.as_array().unwrap().iter().map(|rank| rank["routes"].clone()));
    assert_eq!(routes, json!([["self", "tcp", "shm"], ["tcp", "self", "tcp"], ["shm", "tcp", "self"]]));
    assert_eq!(second.output(), "");
    assert!(run("run -n 2 NEMRA info").output().ends_with("shm   self\n"));
    assert!(run("run -n 17 NEMRA info").output().contains("shm 0-2, self 3, shm 4-16\n"));
}

#[test]
fn the_file_is_below_variables_and_those_below_flags() {
    let file = "\u{feff}spin = '1ms'\r\nsleep_after = '1ms'\nnetmods = ['shm', 'tcp']\n\
                [tcp]\neager = '8\u{a0}KiB'\nuring = false\n[verbs]\npkey = 0x8001\n";
    let text = with_file(file, "info --params --set spin=3ms").output();
    for line in [
        "spin = 3ms  [command line]",
        "sleep_after = 5ms  [environment]",
        "netmods = shm,tcp  [site.toml:3]",
        "tcp_uring = false  [site.toml:6]",
        "verbs_pkey = 32769  [site.toml:8]",
        "peer_timeout = 60s  [default]",
    ] {
        assert!(text.lines().any(|found| found == line), "no `{line}` in {text}");
    }
    assert!(with_file(file, "info").output().contains("messages up to 8 KiB"));
}

#[test]
fn a_mistake_in_the_file_is_reported_with_its_line() {
    for (file, message) in [
        ("\nnetmod = 'tcp'", "site.toml:2: unknown parameter `netmod`; did you mean `netmods`?"),
        ("[tcp]\neagre = 1", "site.toml:2: unknown parameter `tcp_eagre`; did you mean `tcp_eager`?"),
        ("[tcp]\nspin = '1s'", "put `spin` above the first [table]"),
        ("# a\n\nspin = 5", "site.toml:3: cannot set `spin` to `5`"),
        ("\nshm_eager = 64k", "site.toml:2: `shm_eager = 64k`"),
        ("spin =\u{a0}'1s'", "site.toml:1: `spin =\\u{a0}'1s'`"),
        ("shm_eager = 1.5", "put it in quotes"),
        ("tcp_eager = 1\n[tcp]\neager = 2", "site.toml:3: `tcp_eager` is also set on line 1"),
        ("config = 'other.toml'", "cannot name another"),
    ] {
        with_file(file, "info").assert_refused(message);
    }
    with_file(b"\xff\xfes\0", "info").assert_refused("not UTF-8");
    run("info --set config=/dev/zero").assert_refused("longer than 1 MiB");
}

#[test]
fn the_launcher_checks_the_file_that_its_ranks_will_read() {
    run("run -n 2 --set config=absent.toml true").assert_refused("cannot read the parameter file absent.toml");
    with_file("spinn = 1", "run -n 2 true").assert_refused("site.toml:1");
    with_file("spinn = 1", "run -n 2 --set config=/dev/null true").output();
}

#[test]
fn the_log_names_the_rank_and_keeps_to_its_level() {
    let log = |level| run(&format!("run -n 2 --set netmods=tcp --set log={level} NEMRA info")).err;
    let has = |log: &str, end| log.lines().any(|line| line.starts_with("nemra: rank 1: ") && line.ends_with(end));
    let is_route =
        |line: &str| line.starts_with("nemra: rank 1: ") && line.contains("DEBUG the route to rank 0 is tcp ");
    assert!(log("debug").lines().any(is_route));
    let info = log("info");
    assert!(has(&info, "INFO joined a job of 2 (pmi)") && !info.contains("DEBUG"), "{info}");
    assert!(!log("off").contains("joined"));
    run("info --set log=debg").assert_refused("did you mean `debug`?");
}

#[test]
fn the_tuning_for_the_processor_is_shown_and_can_be_set() {
    for make in ["intel", "amd"] {
        let shown = run(&format!("info --set cpu_tuning={make}")).output();
        assert!(shown.contains(&format!("tuned for {make} processors")), "{shown}");
    }
    run("info --set cpu_tuning=intle").assert_refused("did you mean `intel`?");
}

#[test]
fn the_manual_lists_every_parameter_as_the_table_has_it() {
    const HEAD: &str = "| Name | Kind | Default | Meaning |\n|---|---|---|---|\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/parameters.md");
    let manual = fs::read_to_string(path).unwrap();
    let mut due = manual.split_once(HEAD).expect("the manual ends with the table").0.to_owned() + HEAD;
    for param in nemra::Builder::new().parameters().unwrap() {
        let default = param.default_value();
        let default = if default.is_empty() { "unset".to_owned() } else { format!("`{default}`") };
        due += &format!("| `{}` | {} | {default} | {} |\n", param.name(), param.kind(), param.help());
    }
    if manual != due && std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, due).unwrap();
    }
    assert!(manual == due, "docs/parameters.md is stale; run `UPDATE_DOCS=1 cargo test -p nemra-cli --test info`");
}
