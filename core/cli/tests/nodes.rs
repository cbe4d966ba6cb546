//! One command line on two nodes, which are network namespaces, under each launcher that can get the job.
//!
//! They need root and the launchers: `ci/test launchers` runs them.

mod common;

use std::{env, thread};

use common::site::Site;

const RIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/two-nodes");
/// Text that a shell, or a launcher that looks for its own options, would not leave alone.
const AWKWARD: &str = r#"'a  b' '$(touch made);`x`' '' -n ',%2C"\' '*'"#;

/// As a rank, this test prints its place and the route to the last rank.
fn be_rank() {
    if env::var_os("TEST_RANK").is_some() {
        let job = nemra::init().unwrap();
        let mut sum = job.rank() as u64;
        job.world().allreduce(&mut sum, nemra::Sum).unwrap();
        let (host, program) = (nix::unistd::gethostname().unwrap(), nemra::raw::program_number(&job).unwrap());
        println!("\nrank {} of {program} on {} by {}: {sum}", job.rank(), host.display(), job.route(3).unwrap());
        job.shutdown().unwrap();
        std::process::exit(0);
    }
}

/// `rig` begins each command, and `launcher` is the one that must be chosen there.
fn check(rig: &str, launcher: &str) -> Site {
    be_rank();
    let site = Site::new();
    let name = thread::current().name().unwrap().to_owned();
    let rank = format!("{} --exact {name} --ignored --nocapture", env::current_exe().unwrap().display());
    site.write("hosts", "far slots=2\nnear:2\n");
    site.write("show", "#!/bin/sh\necho $(hostname) $MPI_LOCALRANKID $NEMRA_SPIN $X $Y ${PWD##*/} $(printf '[%s]' \"$@\" | tr ' *' '_@')\n");
    let script = format!(
        "mpiexec --dry-run -f hosts true | cut -d ' ' -f 1
         mpiexec -f hosts -genv TEST_RANK 1 -n 1 {rank} : -n 3 {rank} | grep ^rank | sort
         mkdir d; Y=y mpirun --hostfile hosts -N 1 --set spin=1ms -x X=x -wdir d ./show {AWKWARD} | sort
         mpiexec -f hosts --map-by node -n 3 -outfile-pattern out.%r.%h true; echo out.*
         echo in | mpiexec -hosts near,far cat
         mpiexec -f hosts sh -c 'test $PMI_RANK = 0 && kill -KILL $$; sleep 100' >&2 || echo failed
         MPIEXEC_TIMEOUT=2 mpiexec -f hosts sleep 100 >&2 || echo $?"
    );
    site.write("job", script);
    let shown = r#"0 1ms x y d [a__b][$(touch_made);`x`][][-n][,%2C"\][@]"#;
    let expected = format!(
        "{launcher}
rank 0 of 0 on far by tcp: 6
rank 1 of 1 on far by tcp: 6
rank 2 of 1 on near by shm: 6
rank 3 of 1 on near by self: 6
far {shown}
near {shown}
out.0.far out.1.near out.2.far
in
failed
124
"
    );
    let ended = site.run(&format!("{rig} bash -e job"));
    assert_eq!(ended.out, expected, "{}", ended.err);
    site
}

#[test]
#[ignore = "needs root and MPICH"]
fn under_hydra() {
    check(RIG, "mpiexec.hydra");
}

#[test]
#[ignore = "needs root and Slurm"]
fn under_slurm() {
    let site = check(&format!("{RIG} --slurm"), "srun");
    let place = |options| format!("mpiexec {options} sh -c 'echo $PMI_RANK$(hostname)' | sort | xargs\n");
    site.write("job", ["", "-n 2", "-n 1", "-ppn 1", "-n 6", "--map-by node", "-host near -n 2"].map(place).concat());
    let expected = [
        "0far 1far 2near 3near",
        "0far 1near",
        "0far",
        "0far 1near",
        "0far 1far 2far 3near 4near 5near",
        "0far 1near 2far 3near",
        "0near 1near",
    ];
    let ended = site.run(&format!("{RIG} --slurm bash -e job"));
    assert_eq!(Vec::from_iter(ended.out.lines()), expected, "{}", ended.err);
    assert_eq!(site.lines(&format!("{RIG} --slurm mpiexec -n 1 mpiexec -n 2 hostname")), ["far", "near"]);
    site.run(&format!("{RIG} --slurm mpiexec -n 3 true : -host far true")).assert_refused("to the first program too");
}

#[test]
#[ignore = "needs root, and an install of PRRTE in $PRRTE"]
fn under_prrte() {
    let prrte = env::var("PRRTE").unwrap();
    // Hydra would be preferred.
    let hide = "sh -c '! hydra=$(command -v mpiexec.hydra) || mount --bind /dev/null $hydra; exec \"$@\"' sh";
    let rig = format!("PATH=$PATH:{prrte}/bin {RIG} {hide}");
    let site = check(&rig, "prterun");
    assert_eq!(site.lines(&format!("seq 200000 >in; {rig} mpiexec -H far,near wc -l <in")), ["0", "200000"]);
    site.run(&format!("{rig} mpiexec -H far,near --keep-going true")).assert_refused("would hide a failure");
}
