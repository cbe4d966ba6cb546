//! What any node can show.

use nemra_base::{ErrorKind, JobKey, Rank, Settings};
use nemra_netmod::Setup;

#[test]
fn what_is_missing_is_named_with_the_way_to_get_it() {
    let mut settings = Settings::new(&[nemra_netmod_verbs::FACTORY.params]);
    settings.set("verbs_device", "none0").unwrap();
    let setup = Setup { settings, ..Setup::new(Rank(0), 1, JobKey::generate()) };
    let error = (nemra_netmod_verbs::FACTORY.open)(&setup).err().unwrap();
    let remedies = ["install", "rdma link add", "set `verbs_device`"];
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(remedies.iter().any(|remedy| error.to_string().contains(remedy)), "{error}");
}
