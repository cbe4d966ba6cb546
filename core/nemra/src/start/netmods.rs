//! The list of netmods, and opening those that the user has selected.

use nemra_base::params::{Value, one_of};
use nemra_base::{Error, ErrorKind, Result, notice};
use nemra_netmod::{Factory, Rails, Setup};

/// The netmods between nodes, the best first.
pub(crate) static NETMODS: &[&Factory] = &[&VERBS, &nemra_netmod_tipc::FACTORY, &nemra_netmod_tcp::FACTORY];

/// A build without verbs still has their parameters, so that a site's file suits every build.
static VERBS: Factory = match cfg!(feature = "verbs") {
    true => Factory { ..nemra_netmod_verbs::FACTORY },
    false => Factory {
        open: |_| Err(Error::new(ErrorKind::Unavailable, "this build lacks the `verbs` feature; rebuild with it")),
        ..nemra_netmod_verbs::FACTORY
    },
};

/// Which netmods a rank may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    /// These, the preferred first. It is an error if one of them is unusable.
    Only(Vec<&'static str>),
    /// Whichever others are usable.
    Except(Vec<&'static str>),
}

impl Selection {
    /// The netmods between nodes to try, the preferred first.
    pub(crate) fn chosen(&self) -> impl Iterator<Item = &'static Factory> {
        let mut chosen = Vec::from_iter(NETMODS.iter().copied().filter(|netmod| self.allows(netmod.name)));
        if let Self::Only(names) = self {
            chosen.sort_by_key(|netmod| names.iter().position(|name| *name == netmod.name));
        }
        chosen.into_iter()
    }

    pub(crate) fn allows(&self, name: &str) -> bool {
        match self {
            Self::Only(names) => names.contains(&name),
            Self::Except(names) => !names.contains(&name),
        }
    }
}

impl Value for Selection {
    const KIND: &'static str = "list";

    fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Except(Vec::new()));
        }
        let excluding = text.starts_with('^');
        if !excluding && text.contains('^') {
            return Err("either list the netmods to use, or start with `^` and list those to leave out".to_owned());
        }
        let known = [nemra_shm::FACTORY.name].into_iter().chain(NETMODS.iter().map(|netmod| netmod.name));
        let (known, mut names) = (Vec::from_iter(known), Vec::new());
        for word in text.split(',') {
            let name = one_of(word.trim().trim_start_matches('^'), &known).map_err(|why| format!("netmod {why}"))?;
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(if excluding { Self::Except(names) } else { Self::Only(names) })
    }
}

/// The rails of the usable netmods, the preferred first. A job that shared memory covers has none, and listens on no port.
pub(super) fn open(setup: &Setup, selection: &Selection, needed: bool) -> Result<Rails> {
    let by_name = matches!(selection, Selection::Only(_));
    let mut all = Rails::new();
    for Factory { name, open, has_hardware, .. } in selection.chosen().filter(|_| needed || by_name) {
        match open(setup) {
            Ok(rails) => {
                rails.iter().for_each(|rail| tracing::info!("opened {}: {}", rail.label(), rail.describe().join(", ")));
                all.extend(rails.into_iter().filter(|_| needed));
            }
            Err(cause) if by_name || cause.kind() == ErrorKind::Config => {
                return Err(Error::new(cause.kind(), format!("{} cannot use the netmod {name}: {cause}", setup.rank)));
            }
            // Falling back from an adapter that is there costs the user too much to pass in silence.
            Err(cause) if cause.kind() != ErrorKind::Unavailable || has_hardware() => {
                notice(setup.rank, format_args!("not using {name}: {cause}; NEMRA_NETMODS=^{name} ends this notice"));
            }
            Err(cause) => tracing::debug!("not using {name}: {cause}"),
        }
    }
    if needed && all.is_empty() {
        let remedy = "add one such as `tcp` to NEMRA_NETMODS; `nemra info` lists them";
        let text = format!("{} has no netmod for the ranks that shared memory does not reach; {remedy}", setup.rank);
        return Err(Error::new(ErrorKind::Config, text));
    }
    Ok(all)
}
