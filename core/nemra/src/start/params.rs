//! The parameters of this crate, and the joining of all crates' tables.

use std::time::Duration;

use nemra_base::params::{Param, Size};
use nemra_base::{Result, Settings};
use tracing::level_filters::LevelFilter;

use super::netmods::{NETMODS, Selection};

nemra_base::params! {
    /// What concerns the rank as a whole.
    pub(crate) struct Params {
        netmods: Selection = "auto",
            "The netmods to use (`shm,tcp`), or those to leave out (`^tcp`). Local peers use `shm` if it is there; \
             between nodes, earlier ones are preferred.";
        spin: Duration = "50us",
            "How long a wait spins before it yields the CPU. If nobody takes that, it spins on. It does not spin when \
             ranks outnumber CPUs.";
        sleep_after: Option<Duration> = "",
            "How long a wait in which nothing moves lasts before the rank sleeps. Unset, 100 ms while it has a CPU of \
             its own, and else 2 ms.";
        background_progress: Option<bool> = "",
            "Whether a helper thread moves transfers on while the program computes. Unset, it does so for MPI and \
             `shared::Job`, and for a plain `Job` only while a send is under way.";
        value_bytes: Size = "256 MiB",
            "The longest encoding of a `serde` value that a rank sends or accepts.";
        hang_report: Option<Duration> = "",
            "After this long in one wait, a rank prints what it waits for and the unmatched messages that it holds.";
        log: LevelFilter = "off",
            "Print events down to this level on standard error: `error`, `warn`, `info`, `debug` or `trace`.";
    }
}

fn tables() -> Vec<&'static [Param]> {
    let core =
        [Params::TABLE, nemra_channel::Params::TABLE, nemra_bootstrap::Params::TABLE, nemra_collective::Params::TABLE];
    core.into_iter().chain([nemra_shm::FACTORY.params]).chain(NETMODS.iter().map(|netmod| netmod.params)).collect()
}

/// The values of all parameters, with those that the program has set.
pub(crate) fn load(from_program: &[(String, String)]) -> Result<Settings> {
    Settings::load(&tables(), from_program.iter().map(|(name, value)| (&**name, &**value)))
}

#[cfg(test)]
mod tests {
    use nemra_base::params::{Common, Names, Value, variable};

    use super::*;

    fn all() -> Names {
        Names(Settings::new(&tables()).params().iter().map(|param| param.name).collect())
    }

    fn refusal(name: &str, text: &str) -> String {
        Settings::new(&tables()).set(name, text).unwrap_err().to_string()
    }

    #[test]
    fn no_two_tables_declare_one_name() {
        let names = all().0;
        assert_eq!(std::collections::BTreeSet::from_iter(&names).len(), names.len());
    }

    #[test]
    fn sizes_and_durations_are_read_as_people_type_them() {
        let mut settings = Settings::new(&tables());
        for text in ["65536", "64k", "64K", "64 KiB", " 64kb ", "0.0625M"] {
            settings.set("shm-eager", text).unwrap();
            assert_eq!(nemra_shm::Params::read(&settings).shm_eager, Size(65536), "{text}");
        }
        for text in ["2s", "2 s", "2000ms", "2 seconds"] {
            settings.set("PEER_TIMEOUT", text).unwrap();
            assert_eq!(Common::read(&settings).peer_timeout, Duration::from_secs(2), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_reported_with_the_nearest_valid_word() {
        assert!(refusal("netmod", "tcp").contains("did you mean `netmods`?"));
        assert!(refusal("netmods", "shm,tpc").contains("did you mean `tcp`?"));
        assert!(refusal("tcp_uring", "ture").contains("did you mean `true`?"));
        assert!(refusal("peer_timeout", "10").contains("such as"));
    }

    #[test]
    fn variables_of_module_files_are_passed_over() {
        let names = "HOME ROOT VERSION VER DIR PREFIX LIB LIBS INC INCLUDE BIN PATH LIBDIR INCDIR BINDIR MAN MANPATH BASE \
                     SRC DOC CC CFLAGS LDFLAGS MODULE INSTALL_DIR ROOT_DIR LIBRARY_PATH PKG_CONFIG_PATH CONFIG_DIR KEY";
        for name in names.split(' ') {
            assert!(all().for_variable(&format!("NEMRA_{name}")).unwrap().is_none(), "{name}");
            assert!(refusal(name, "1").contains("unknown parameter"), "{name}");
        }
        assert!(all().for_variable("TCP_EAGER").unwrap().is_none());
        assert!(all().0.into_iter().all(|name| all().for_variable(&variable(name)).unwrap() == Some(name)));
    }

    #[test]
    fn a_variable_that_resembles_a_parameter_is_refused() {
        for (name, meant) in [
            ("NETMOD", "netmods"),
            ("TCP_EAGRE", "tcp_eager"),
            ("TPC_EAGER", "tcp_eager"),
            ("EAGER_TCP", "tcp_eager"),
            ("RNAK", "rank"),
            ("KYE", "key"),
            ("KEYFILE", "key_file"),
            ("LOG_LEVEL", "log"),
            ("INTERFACES", "tcp_interfaces"),
            ("TCP_NO_SUCH_THING", "tcp_"),
            ("VERBS_HCA", "verbs_"),
        ] {
            let error = all().for_variable(&format!("NEMRA_{name}")).unwrap_err().to_string();
            assert!(error.contains(&format!("did you mean `{meant}")), "{error}");
        }
    }

    #[test]
    fn netmods_are_selected_in_order_or_excluded() {
        let chosen = |text| Selection::parse(text).unwrap().chosen().map(|netmod| netmod.name).collect::<Vec<_>>();
        let all_but = |left_out: &[&str]| {
            Vec::from_iter(NETMODS.iter().map(|netmod| netmod.name).filter(|name| !left_out.contains(name)))
        };
        assert_eq!(chosen("auto"), all_but(&[]));
        assert_eq!(chosen("tcp, shm,verbs,tcp"), ["tcp", "verbs"]);
        assert_eq!(chosen("^tcp,verbs"), all_but(&["tcp", "verbs"]));
        assert_eq!(chosen("^tcp,^verbs"), all_but(&["tcp", "verbs"]));
        assert!(refusal("netmods", "shm,^tcp").contains("either"));
    }
}
