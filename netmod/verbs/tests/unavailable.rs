//! What any node and any build can show.

use nemra_netmod::{ErrorKind, JobKey, Params, Rank, Setup};

#[test]
fn what_is_missing_is_named_with_the_way_to_get_it() {
    let mut params = Params::default();
    params.set("verbs_device", "none0").unwrap();
    let setup = Setup { rank: Rank(0), size: 1, key: JobKey::generate(), params, roaming: false };
    let error = nemra_netmod_verbs::open(&setup).err().unwrap();
    let remedies: &[&str] = if cfg!(feature = "verbs") {
        &["install", "rdma link add", "set `verbs_device`"]
    } else {
        &["--features verbs"]
    };
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(remedies.iter().any(|remedy| error.to_string().contains(remedy)), "{error}");
}
