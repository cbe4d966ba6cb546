//! Command lines and files as they stand in job scripts for MPICH and Open MPI.

mod common;

use common::site::Site;

/// A site with `./tell`, which prints its rank, its program's number, `$X` and its arguments.
fn site() -> Site {
    let site = Site::new();
    let ask = "for it in 'init pmi_version=1' get_appnum finalize; do echo cmd=$it >&$PMI_FD; read -r a <&$PMI_FD; b+=$a; done";
    site.write(
        "tell",
        format!("#!/bin/bash\n{ask}; b=${{b##*appnum=}}; echo $PMI_RANK/$PMI_SIZE ${{b:0:1}} $X \"$@\"\n"),
    );
    site
}

/// The host of each rank, in the command that PRRTE would get.
#[track_caller]
fn hosts(site: &Site, options: &str) -> String {
    let command = site.run(&format!("mpiexec --dry-run --via prrte {options} true")).output();
    command.split_once("--host ").unwrap().1.split(' ').next().unwrap().to_owned()
}

#[test]
fn programs_get_their_own_ranks_numbers_and_variables() {
    for launcher in ["mpiexec", "mpirun", "nemra run"] {
        let lines =
            site().lines(&format!("{launcher} -genv X all -n 1 ./tell a : -env X own -np 2 tell b : -n 1 ./tell"));
        assert_eq!(lines, ["0/4 0 all a", "1/4 1 own b", "2/4 1 own b", "3/4 2 all"]);
    }
    assert_eq!(site().lines("mpirun -x X=1 ./tell : -x X=2 ./tell : ./tell"), ["0/3 0 1", "1/3 1 2", "2/3 2 1"]);
}

#[test]
fn a_colon_is_an_argument_only_for_nemra_run() {
    let site = site();
    assert_eq!(site.lines("nemra run -n 1 echo cut -d : -f 1"), ["cut -d : -f 1"]);
    assert_eq!(site.lines("nemra run -n 1 echo sort -t : -n file"), ["sort -t : -n file"]);
    assert_eq!(site.lines("nemra run -n 1 -- echo a : -n 1 b"), ["a : -n 1 b"]);
    assert_eq!(site.lines("mpiexec -n 1 -genv SEPARATOR : echo a:b ::"), ["a:b ::"]);
    site.run("mpiexec -n 1 echo a :").assert_refused("no program after the `:`");
    site.run("mpiexec -n 1 : echo").assert_refused("no program before the `:`");
}

#[test]
fn a_program_has_its_own_directory_path_and_inheritance() {
    let site = site();
    assert_eq!(site.lines("mpiexec -n 1 -wdir /usr pwd : -n 1 -wdir / printenv PWD"), ["/", "/usr"]);
    assert_eq!(site.lines("mkdir d; mpiexec -n 1 -wdir d ./tell; mv tell d; mpiexec -n 1 -path d tell"), ["0/1 0"; 2]);
    let show = "sh -c 'echo $A-$B'";
    assert_eq!(
        site.lines(&format!("A=a B=b mpiexec -genvlist B {show} : -envnone {show} : -envall {show}")),
        ["-", "-b", "a-b"]
    );
}

#[test]
fn the_number_of_ranks_follows_from_cores_slots_or_ppn() {
    let site = site();
    site.write("hosts", "localhost slots=2\n127.0.0.1:3\n");
    let first = nemra_base::topology::allowed_cpus().unwrap()[0];
    for (command, ranks) in [
        (&*format!("taskset -c {first} mpiexec"), 1),
        ("mpiexec -ppn 3", 3),
        ("mpirun -N 3", 3),
        ("mpirun --map-by ppr:3:node", 3),
        ("mpirun -H $(hostname):2,localhost", 3),
        ("mpiexec -f hosts", 5),
        ("PBS_NODEFILE=hosts mpiexec", 5),
        ("PBS_NODEFILE= X=1 mpiexec -n 2 -genvnone -x X sh -c '[ $X ] && \"$@\"' sh", 2),
        ("mpiexec -n 7 -soft 1,2:16:2", 6),
    ] {
        assert_eq!(site.lines(&format!("{command} printenv PMI_SIZE")), vec![ranks.to_string(); ranks], "{command}");
    }
}

#[test]
fn a_config_file_has_a_program_on_each_line() {
    let site = site();
    site.write(
        "job",
        "\u{feff}# the job\r\n-genv X x\r\n-n 1 ./tell 'a  b' # first \\\r\n\r\n-n 2 \\\r\n  ./tell $HOME;",
    );
    for option in ["-configfile", "--app"] {
        assert_eq!(site.lines(&format!("mpiexec {option} job")), ["0/3 0 x a  b", "1/3 1 x $HOME;", "2/3 1 x $HOME;"]);
    }
    for (text, cause) in [
        ("-n 1 echo\n-n two echo", "job, line 2: `-n two`"),
        ("\n-n 1 echo 'a", "job, line 2: a quote is not closed"),
        ("–n 1 echo", "job, line 1: unknown option `–n`; its dash"),
        ("# empty", "`job` holds no options"),
        ("-configfile job", "cannot name another"),
    ] {
        site.write("job", text);
        site.run("mpiexec -configfile job").assert_refused(cause);
    }
}

#[test]
fn hostfiles_place_ranks_as_the_other_launchers_do() {
    let site = site();
    for text in ["a:2\nb:1\n", "# nodes\r\n a slots=2 # fast\r\n\r\nb\tslots = 1", "a\na\nb\n", "a 2\nb:1\nc:0"] {
        site.write("hosts", text);
        assert_eq!(hosts(&site, "-f hosts"), "a,a,b");
        assert_eq!(hosts(&site, "-machinefile hosts -ppn 2"), "a,a,b,b");
        assert_eq!(hosts(&site, "--hostfile hosts --map-by node"), "a,b,a");
    }
    assert_eq!(hosts(&site, "-f hosts -n 5"), "a,a,b,a,a");
    assert_eq!(hosts(&site, "-hosts a,a,a,b,b,b -n 2 --map-by node --cpus-per-proc 2"), "a,b");
    site.run("mpiexec -N 1 true : -N 2 true").assert_refused("`-N 2` contradicts `-N 1`");
    assert_eq!(hosts(&site, "-hosts a,b -n 5"), "a,a,a,b,b");
    assert_eq!(hosts(&site, "-host b -n 2 true : -host a -n 1"), "b,b,a");
    for (text, cause) in [
        ("a\nb:many", "hosts, line 2: `many` is no number of slots"),
        ("a cores=2", "hosts, line 1: `cores` is unknown"),
        ("a\n-oProxyCommand=x", "hosts, line 2: `-oProxyCommand=x` is no host name"),
        ("$(touch${IFS}made)", "is no host name"),
        ("# none", "names no host"),
        ("a max_slots=1", "`max_slots` allow"),
    ] {
        site.write("hosts", text);
        site.run("mpiexec --dry-run --via hydra -n 2 -f hosts true").assert_refused(cause);
    }
    site.run("mpiexec -f /dev/zero true").assert_refused("limit of 16 MiB");
}

#[test]
fn without_a_launcher_other_nodes_get_advice() {
    let ended = site().run("PATH=$PWD/bin mpiexec -hosts a,b ./tell");
    ["Slurm", "mpiexec.hydra", "prterun"].into_iter().for_each(|name| ended.assert_refused(name));
}

#[test]
fn another_librarys_tuning_is_passed_over_in_one_line() {
    let ended = site()
        .run("mpirun -np 2 --mca btl ^openib -mca pml ucx --mca netmods tcp --display-map printenv NEMRA_NETMODS");
    let named = "`--mca btl ^openib`, `-mca pml ucx`, `--display-map`";
    assert_eq!(ended.err, format!("nemra: passing over what is meant for another MPI: {named}\n"));
    assert_eq!(ended.output(), "tcp\ntcp\n");
}

#[test]
fn output_goes_to_files() {
    let (site, both) = (site(), "sh -c 'echo out$PMI_RANK; echo err$PMI_RANK >&2'");
    site.write("o.1", "an earlier job's\n");
    let ended = site.run(&format!("mpiexec -n 2 -outfile-pattern o.%r -errfile-pattern e {both}; cat o.0 o.1; sort e"));
    assert_eq!((&*ended.err, &*ended.out), ("", "out0\nout1\nerr0\nerr1\n"));
    assert_eq!(site.lines(&format!("mpirun -n 2 --output-filename d {both}")), ["out0", "out1"]);
    assert_eq!(site.lines("cat d/1/rank.0/stdout d/1/rank.1/stderr"), ["err1", "out0"]);
    assert_eq!(site.lines(&format!("mpirun -n 1 --output file=f:nocopy,merge {both}; cat f.0.out")), ["err0", "out0"]);
    assert_eq!(site.lines("echo a >log; mpiexec -n 1 -outfile /dev/stdout echo b >>log; cat log"), ["a", "b"]);
    assert_eq!(site.lines("mpiexec -n 2 --stdin log cat; mpiexec -n 1 --stdin none cat <log"), ["a", "b"]);
    assert!(site.run("mpiexec -n 1 -outfile /dev/null/o true").err.contains("/dev/null/o"));
}

#[test]
fn the_time_out_comes_from_its_variable() {
    assert_eq!(site().run("MPIEXEC_TIMEOUT=1 mpiexec -n 2 sleep 300").status, 124);
    site().run("MPIEXEC_TIMEOUT=soon mpiexec -n 2 true").assert_refused("MPIEXEC_TIMEOUT=soon");
}
