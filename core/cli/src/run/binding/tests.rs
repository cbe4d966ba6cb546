//! Binding on machines whose descriptions are written here, in the form that Linux has for them.

use std::fs;

use tempfile::TempDir;

use super::*;

/// As on x86 servers, all cores' first threads are numbered before their second ones.
struct Machine {
    folder: TempDir,
    cpus: usize,
}

impl Machine {
    /// `part` gives a core's package, NUMA node and L3 cache.
    fn new(cores: usize, threads: usize, part: impl Fn(usize) -> [usize; 3]) -> Self {
        let (folder, cpus) = (tempfile::tempdir().unwrap(), cores * threads);
        for cpu in 0..cpus {
            let write = |file: &str, text: String| {
                let path = folder.path().join(format!("cpu{cpu}/{file}"));
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text + "\n").unwrap();
            };
            let sharing = |key: &dyn Fn(usize) -> usize| {
                Binding((0..cpus).filter(|other| key(other % cores) == key(cpu % cores)).collect()).ranges()
            };
            write("topology/core_siblings_list", sharing(&|core| part(core)[0]));
            write("topology/thread_siblings_list", sharing(&|core| core));
            write(&format!("node{}/cpulist", part(cpu % cores)[1]), sharing(&|core| part(core)[1]));
            for (index, level) in [1, 1, 2, 3].into_iter().enumerate() {
                write(&format!("cache/index{index}/level"), level.to_string());
                let list = sharing(&|core| if level == 3 { part(core)[2] } else { core });
                write(&format!("cache/index{index}/shared_cpu_list"), list);
            }
        }
        Self { folder, cpus }
    }

    /// Two sockets of 8 cores with 2 threads each.
    fn two_sockets() -> Self {
        Self::new(16, 2, |core| [core / 8; 3])
    }

    /// One socket with 2 NUMA nodes, each of 3 chiplets of 4 cores.
    fn chiplets() -> Self {
        Self::new(24, 1, |core| [0, core / 12, core / 4])
    }

    fn try_bind(
        &self,
        allowed: Vec<usize>,
        ranks: usize,
        threads: usize,
        options: [&str; 2],
    ) -> Result<String, String> {
        let bind_to = Some(options[0]).filter(|text| !text.is_empty()).map(|text| text.parse().unwrap());
        let policy = Policy { bind_to, map_by: options[1].parse().unwrap(), within: None };
        let binder = Binder::new(&policy, &Topology::at(self.folder.path()), allowed);
        let bindings = binder.and_then(|binder| binder.bind(ranks, threads)).map_err(|refusal| refusal.message)?;
        Ok(Vec::from_iter(bindings.iter().map(Binding::ranges)).join(" "))
    }

    fn bind(&self, ranks: usize, bind_to: &str, map_by: &str) -> String {
        self.try_bind((0..self.cpus).collect(), ranks, 1, [bind_to, map_by]).unwrap()
    }
}

#[test]
fn by_default_ranks_divide_the_cores_along_sockets_and_caches() {
    let (sockets, chiplets) = (Machine::two_sockets(), Machine::chiplets());
    assert_eq!(sockets.bind(1, "", ""), "0-31");
    assert_eq!(sockets.bind(2, "", ""), "0-7,16-23 8-15,24-31");
    assert_eq!(sockets.bind(3, "", ""), "0-3,16-19 4-7,20-23 8-15,24-31");
    assert_eq!(sockets.bind(33, "", "").trim(), "");
    assert_eq!(chiplets.bind(4, "", ""), "0-7 8-11 12-19 20-23");
    assert_eq!(chiplets.bind(6, "", ""), "0-3 4-7 8-11 12-15 16-19 20-23");
    assert_eq!(chiplets.bind(8, "", ""), "0-1 2-3 4-7 8-11 12-13 14-15 16-19 20-23");
}

#[test]
fn sockets_whose_cpus_alternate_are_kept_apart() {
    assert_eq!(Machine::new(8, 1, |core| [core % 2; 3]).bind(4, "", ""), "0,2 4,6 1,3 5,7");
}

#[test]
fn borders_give_way_where_threads_would_not_fit() {
    let shares = |threads| Machine::chiplets().try_bind((0..24).collect(), 4, threads, ["", ""]).unwrap();
    assert_eq!([shares(4), shares(6)], ["0-7 8-11 12-19 20-23", "0-5 6-11 12-17 18-23"]);
}

#[test]
fn every_allowed_cpu_goes_to_exactly_one_rank() {
    let mut random = fastrand::Rng::with_seed(1);
    for machine in [Machine::two_sockets(), Machine::chiplets()] {
        for _ in 0..200 {
            let allowed = Vec::from_iter((0..machine.cpus).filter(|cpu| *cpu == 3 || random.u8(..3) > 0));
            let ranks = random.usize(1..=allowed.len());
            let shares = machine.try_bind(allowed.clone(), ranks, random.usize(1..4), ["", ""]).unwrap();
            let shares = Vec::from_iter(shares.split(' ').map(|list| nemra_base::topology::cpu_list(list).unwrap()));
            let mut given = shares.concat();
            given.sort_unstable();
            assert_eq!((shares.len(), given), (ranks, allowed));
        }
    }
}

#[test]
fn options_choose_parts_as_in_mpich_and_open_mpi() {
    let (sockets, chiplets) = (Machine::two_sockets(), Machine::chiplets());
    for (machine, ranks, bind_to, map_by, expected) in [
        (&sockets, 3, "core", "", "0,16 1,17 2,18"),
        (&sockets, 3, "hwthread", "", "0 1 2"),
        (&sockets, 3, "hwthread", "hwthread", "0 16 1"),
        (&sockets, 3, "socket", "", "0-7,16-23 8-15,24-31 0-7,16-23"),
        (&sockets, 2, "socket", "core", "0-7,16-23 0-7,16-23"),
        (&sockets, 3, "core", "socket", "0,16 8,24 1,17"),
        (&sockets, 3, "", "socket:PE=2", "0-1,16-17 8-9,24-25 2-3,18-19"),
        (&sockets, 2, "core", "slot:pe=3", "0-2,16-18 3-5,19-21"),
        (&sockets, 4, "", "ppr:2:socket:PE=1", "0,16 1,17 8,24 9,25"),
        (&sockets, 2, "", "ppr:1:package", "0-7,16-23 8-15,24-31"),
        (&sockets, 2, "core:2", "", "0-1,16-17 2-3,18-19"),
        (&sockets, 3, "user:0+9,4-6", "", "0,9 4-6 0,9"),
        (&sockets, 2, "none", "socket", " "),
        (&chiplets, 3, "numa", "", "0-11 12-23 0-11"),
        (&chiplets, 3, "L3cache", "", "0-3 4-7 8-11"),
        (&chiplets, 3, "l3cache", "numa:PE=4", "0-3 12-15 4-7"),
        (&chiplets, 2, "l2cache", "", "0 1"),
    ] {
        assert_eq!(machine.bind(ranks, bind_to, map_by), expected, "{bind_to} by {map_by}");
    }
}

#[test]
fn ranks_that_outnumber_cores_take_every_cores_first_thread_first() {
    let bind = |ranks| Machine::two_sockets().try_bind(vec![1, 2, 3, 17, 19], ranks, 1, ["core", ""]).unwrap();
    assert_eq!([bind(3), bind(6)], ["1,17 2 3,19", "1 2 3 17 19 1"]);
}

#[test]
fn cores_that_are_not_there_are_refused() {
    let bind = |options| Machine::chiplets().try_bind((0..8).collect(), 3, 1, options);
    assert!(bind(["", "slot:PE=4"]).unwrap_err().contains("3 ranks with PE=4 do not fit on CPUs 0-7"));
    assert_eq!(bind(["", "slot:PE=4:OVERSUBSCRIBE"]).unwrap(), "0-3 4-7 0-3");
    assert!(bind(["user:1,8", ""]).unwrap_err().contains("may use: 0-7"));
}

#[test]
fn a_machine_without_a_description_has_a_core_for_each_cpu() {
    let machine = Machine { folder: tempfile::tempdir().unwrap(), cpus: 4 };
    let bound = ["", "core", "numa"].map(|bind_to| machine.bind(2, bind_to, ""));
    assert_eq!(bound, ["0-1 2-3", "0 1", "0-3 0-3"]);
}
