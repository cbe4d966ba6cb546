//! `nemra bench`. These check what is measured and how it is reported, and never how long it took.

mod common;

use std::fs;
use std::process::{Command, Stdio};

use common::{Ended, NEMRA, meet, nemra, run};
use serde_json::Value;

const QUICK: &str = "--batch 50us";

/// Each row's test, netmod, bytes and unit. Every value must be a number, and the median of its percentiles.
fn rows(csv: &str) -> Vec<String> {
    assert!(
        csv.starts_with("test,netmod,bytes,value,unit,p50,p99,p999,ranks,from,to,slow,version,hosts,devices\n"),
        "{csv}"
    );
    let width = csv.lines().next().unwrap().split(',').count();
    let row = |line: &str| {
        let fields = Vec::from_iter(line.split(','));
        let value: f64 = fields[3].parse().unwrap();
        assert!(fields.len() == width && value.is_finite() && (value > 0.0 || fields[2] == "0"), "{line}");
        let mut percentiles = Vec::from_iter(fields[5..8].iter().map_while(|field| field.parse::<f64>().ok()));
        assert_eq!(percentiles[0], value, "{line}");
        if fields[4] != "us" {
            percentiles.reverse();
        }
        assert!(percentiles.is_sorted(), "{line}");
        [fields[0], fields[1], fields[2], fields[4]].join(" ")
    };
    csv.lines().skip(1).map(row).collect()
}

fn sweep(words: &str) -> Vec<String> {
    rows(&run(&format!("{words} {QUICK} --format csv")).output())
}

#[test]
fn by_default_latency_and_bandwidth_are_compared_over_every_usable_netmod() {
    let info: Value = serde_json::from_str(&run("info --format json").output()).unwrap();
    let usable = info["netmods"].as_array().unwrap().iter().filter(|netmod| netmod["usable"] == true);
    let names = Vec::from_iter(usable.map(|netmod| netmod["name"].as_str().unwrap()));
    let due = |test, unit| names.iter().map(move |name| format!("{test} {name} 8 {unit}"));
    assert!(names.contains(&"shm") && names.contains(&"tcp"), "{names:?}");
    assert_eq!(sweep("bench --sizes 8"), Vec::from_iter(due("latency", "us").chain(due("bandwidth", "MB/s"))));
}

#[test]
fn the_table_has_a_column_for_each_netmod_and_progress_stays_out_of_it() {
    let ended = run(&format!("bench rate --sizes 8,4K {QUICK}"));
    assert!(ended.err.contains("rate over shm") && ended.err.contains("rate over tcp"), "{ended:?}");
    let table = ended.output();
    let lines = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(lines[..2], [vec!["rate", "(Mmsg/s)"], vec!["size", "shm", "p99", "tcp", "p99"]]);
    assert_eq!((&lines[3][..2], lines[4].len()), (&["4", "KiB"][..], 0));
}

#[test]
fn every_test_of_two_ranks_runs_on_empty_odd_and_long_messages() {
    for memory in ["", "--registered"] {
        let rows = sweep(&format!("bench latency bandwidth rate bidirectional active --sizes 0,1,13,70001 {memory}"));
        assert_eq!(rows.len(), 5 * 2 * 4, "{rows:?}");
    }
}

#[test]
fn overlap_is_a_share_for_sends_and_for_receives() {
    let csv = run(&format!("bench overlap -n 3 --netmods tcp --sizes 1,300K {QUICK} --format csv")).output();
    let rows = Vec::from_iter(csv.lines().skip(1).map(|line| Vec::from_iter(line.split(','))));
    assert!(rows.iter().all(|row| (0.0..=100.0).contains(&row[3].parse::<f64>().unwrap()) && row[4] == "%"), "{csv}");
    assert!(rows.iter().map(|row| row[0]).eq(["overlap-send", "overlap-send", "overlap-receive", "overlap-receive"]));
}

#[test]
fn remote_memory_is_measured_beside_an_idle_rank() {
    let rows = sweep("bench put get atomic -n 3 --sizes 0,13,70001");
    assert_eq!(rows.len(), 2 * (3 + 3 + 1), "{rows:?}");
    assert_eq!(rows[12..], ["atomic shm 8 us", "atomic tcp 8 us"]);
    let rows = sweep("bench accumulate --netmods tcp --sizes 0,13,70001");
    assert_eq!(rows, ["accumulate tcp 0 us", "accumulate tcp 16 us", "accumulate tcp 70008 us"]);
}

#[test]
fn strided_sizes_are_rounded_to_whole_blocks() {
    let rows = sweep("bench strided --netmods shm --sizes 0,13,300000");
    let expected = [(8, 8), (8, 16), (8, 300000), (512, 512), (512, 300032)];
    assert_eq!(rows, expected.map(|(block, bytes)| format!("strided-{block} shm {bytes} us")));
}

#[test]
fn every_collective_runs_blocking_and_persistent() {
    let tests = "barrier broadcast reduce allreduce gather scatter allgather all-to-all reduce-scatter scan";
    let rows = sweep(&format!("bench {tests} -n 3 --netmods shm --sizes 0,5,8,70000"));
    assert_eq!(rows.len(), 2 + 9 * 2 * 3, "{rows:?}");
    for row in ["barrier-persistent shm 0 us", "scan shm 8 us", "allreduce-persistent shm 70000 us"] {
        assert!(rows.iter().any(|found| found == row), "{row}");
    }
}

#[test]
fn a_range_of_sizes_doubles_and_keeps_its_end() {
    let rows = sweep("bench latency --netmods shm --sizes 1k,3..20,6");
    assert_eq!(rows, [3, 6, 12, 20, 1024].map(|bytes| format!("latency shm {bytes} us")));
}

#[test]
fn the_netmods_parameter_chooses_what_is_compared() {
    let mut command = nemra(&format!("bench latency --sizes 8 --format csv {QUICK}"));
    assert_eq!(rows(&Ended::of(command.env("NEMRA_NETMODS", "tcp")).output()), ["latency tcp 8 us"]);
    assert_eq!(sweep("bench latency --sizes 8 --netmods ^tcp,tipc,verbs"), ["latency shm 8 us"]);
}

#[test]
fn under_a_launcher_it_is_one_job_and_names_the_route_that_it_took() {
    let ended = run(&format!("run -n 3 NEMRA bench latency --sizes 8 --netmods shm,tcp --format csv {QUICK}"));
    assert_eq!(ended.err.matches("this is one job").count(), 1, "{ended:?}");
    assert_eq!(rows(&ended.output()), ["latency shm 8 us"]);
    run("run -n 1 NEMRA bench").assert_refused("two ranks");
    run("run -n 2 NEMRA bench -n 4").assert_refused("already has 2 ranks");
}

#[test]
fn ranks_that_meet_on_two_nodes_report_mixed_routes() {
    let words =
        |node| format!("bench latency barrier --sizes 8 --format csv {QUICK} --netmods shm,tcp --set node={node}");
    let [first, second, third] = meet([&words("a"), &words("a"), &words("b")]).map(Ended::output);
    assert_eq!(rows(&first), ["latency tcp 8 us", "barrier shm+tcp 0 us", "barrier-persistent shm+tcp 0 us"]);
    assert_eq!(second + &third, "");
}

#[test]
fn ranks_that_ask_for_different_sweeps_say_so() {
    let [first, second] = meet(["bench latency", "bench rate"]);
    second.assert_refused("give all the same");
    assert_ne!(first.status, 0);
}

#[test]
fn the_survey_covers_every_pair() {
    let words = format!("bench pairs -n 3 --netmods tcp --sizes 8,1K {QUICK}");
    let report: Value = serde_json::from_str(&run(&format!("{words} --format json")).output()).unwrap();
    let links = report["pairs"][0]["links"].as_array().unwrap().iter();
    let links = Vec::from_iter(links.map(|link| format!("{}-{} {}", link["from"], link["to"], link["bytes"])));
    assert_eq!(links, ["0-1 8", "0-2 8", "1-2 8", "0-1 1024", "0-2 1024", "1-2 1024"]);
    assert_eq!(report["pairs"][0]["links"][0]["test"], "pairs-latency");
    assert_eq!(sweep(&words)[2..4], ["pairs-latency tcp 8 us", "pairs-bandwidth tcp 1024 MB/s"]);
    assert!(run(&words).output().contains("bandwidth of each pair at 1 KiB over tcp (MB/s)\nrank"));
}

#[test]
fn the_plot_has_a_panel_for_each_test_and_a_line_for_each_netmod() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a <b> & c.svg");
    for sizes in ["0", "8", "0..64"] {
        Ended::of(nemra(&format!("bench rate barrier --sizes {sizes} {QUICK} --plot")).arg(&path)).output();
        let svg = fs::read_to_string(&path).unwrap();
        let count = |text: &str| svg.lines().filter(|line| *line == text).count();
        assert_eq!(["rate", "barrier-persistent", "tcp: lo"].map(count), [1, 1, 1]);
        assert!(sizes == "0" || svg.matches("<polygon").count() == 6, "each line has a band: {svg}");
    }
}

#[test]
fn every_form_says_what_was_measured_and_a_hosts_name_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let on_odd_host = |options: &str| {
        let script = r#"ip link set lo up; printf '=a,"<b>' >/proc/sys/kernel/hostname; exec "$0" "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--uts", "--net", "--map-root-user", "sh", "-c", script, NEMRA]).current_dir(&folder);
        command.args(format!("bench latency -n 3 --sizes 8 --netmods shm,tcp {QUICK} {options}").split_whitespace());
        Ended::of(command.stdout(Stdio::piped()).stderr(Stdio::piped())).output()
    };
    let version = env!("CARGO_PKG_VERSION");
    let table = on_odd_host("--plot p.svg");
    assert!(table.contains(&format!("nemra {version}, 3 ranks on =a,\"<b>\nshm: ")), "{table}");
    assert!(table.ends_with("\ntcp: lo\n"), "{table}");
    let svg = fs::read_to_string(folder.path().join("p.svg")).unwrap();
    assert!(svg.contains(&format!("nemra {version}, 3 ranks on =a,&quot;&lt;b&gt;")), "{svg}");
    let csv = on_odd_host("--format csv");
    assert!(rows(&csv).len() == 2 && csv.ends_with(&format!(",{version},'=a '<b>,lo\n")), "{csv}");

    let report: Value = serde_json::from_str(&on_odd_host("--format json")).unwrap();
    let (setup, row) = (&report["setup"], &report["results"][0]);
    assert!(setup["hosts"][0] == "=a,\"<b>" && setup["ranks"] == 3 && setup["routes"]["tcp"][0] == "lo", "{setup}");
    assert!([&row["spread"][0], &row["value"], &row["spread"][1]].map(|it| it.as_f64().unwrap()).is_sorted());
}

#[test]
fn bad_input_is_refused_before_anything_is_measured() {
    let folder = tempfile::tempdir().unwrap();
    for (words, cause) in [
        ("latancy", "similar value exists: 'latency'"),
        ("--netmods shm,tpc", "did you mean `tcp`?"),
        ("--netmods ^shm,tcp,tipc,verbs", "no usable netmod"),
        ("--sizes 8,big", "`big` is no size"),
        ("--sizes -1", "`-1` is no size"),
        ("--sizes 4M..8", "runs backwards"),
        ("--sizes 1..9T", "limit of 8 GiB"),
        ("alltoall -n 4096 --sizes 1G", "use smaller --sizes"),
        ("-n 1", "1 is not in 2"),
        ("--set spinn=1ms --plot new.svg", "did you mean `spin`?"),
        ("--rank 1", "need a meeting address"),
        ("--plot absent/sweep.svg", "cannot write the plot absent/sweep.svg"),
        ("--plot sweep.png", "name the file sweep.svg"),
        ("pairs --plot sweep.svg", "no plot"),
    ] {
        let ended = Ended::of(nemra(&format!("bench {words}")).current_dir(&folder));
        ended.assert_refused(cause);
        assert!(!ended.err.contains("measuring"), "{ended:?}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn an_unusable_netmod_is_one_line() {
    let ended = run("bench -n 4 --netmods shm,verbs --set verbs_device=absent");
    ended.assert_refused("cannot use the netmod verbs");
    assert_eq!(ended.err.lines().count(), 1, "{ended:?}");
}
