//! Making groups, and keeping their traffic apart.

mod common;

use common::{Layout, ranks, scaled};
use nemra::{ANY_SOURCE, ANY_TAG, ErrorKind, Group, Job};

/// The members' ranks in the job, as they tell them and as they translate.
fn members(job: &Job, group: &Group<'_>) -> Vec<usize> {
    let mut all = vec![0; group.size()];
    group.allgather((&[job.rank()], &mut all)).unwrap();
    assert!((0..group.size()).all(|rank| group.translate(rank, &job.world()).unwrap() == Some(all[rank])));
    all
}

#[test]
fn a_split_orders_by_key_then_rank_and_leaves_out_those_with_no_colour() {
    ranks(6).run(|job| {
        let (colour, key) =
            [(Some(9), 5), (None, 0), (Some(9), -1), (Some(0), 0), (Some(9), 5), (Some(0), 0)][job.rank()];
        let group = job.world().split(colour, key).unwrap();
        let expected = colour.map(|colour| if colour == 9 { vec![2, 0, 4] } else { vec![3, 5] });
        assert_eq!(group.as_ref().map(|group| members(job, group)), expected);
        assert!(group.is_none_or(|group| job.world().translate(1, &group).unwrap().is_none()));
    });
}

#[test]
fn a_split_by_node_groups_those_that_share_memory() {
    ranks(4).only(Layout::Mixed).run(|job| {
        assert_eq!(members(job, &job.world().split_by_node().unwrap()), [job.rank() & 2, job.rank() | 1]);
    });
}

#[test]
fn overlapping_subgroups_need_only_their_members_and_never_mix() {
    ranks(4).run(|job| {
        let world = job.world();
        let lists = [&[1, 0][..], &[2, 1], &[0, 1, 2], &[1], &[1, 0]].into_iter().enumerate();
        let own = lists.filter(|(_, list)| list.contains(&job.rank()));
        let groups: Vec<_> = own.map(|(number, list)| (number, list, world.subgroup(list).unwrap())).collect();
        for (number, list, group) in &groups {
            group.send((group.rank() + 1) % group.size(), 0, &[*number]).unwrap();
            assert_eq!(members(job, group), *list);
        }
        for (number, _, group) in groups.iter().rev() {
            let mut heard = [9];
            let status = group.recv(ANY_SOURCE, ANY_TAG, &mut heard).unwrap();
            assert_eq!((heard[0], (status.source() + 1) % group.size()), (*number, group.rank()));
        }
    });
}

#[test]
fn a_message_left_in_a_freed_group_reaches_no_later_one() {
    ranks(2).run(|job| {
        for round in 0..scaled(300, 10) {
            let (group, mut heard) = (job.world().duplicate().unwrap(), [0]);
            (0..2).for_each(|_| group.send(1 - job.rank(), 0, &[round]).unwrap());
            group.recv(ANY_SOURCE, ANY_TAG, &mut heard).unwrap();
            assert_eq!(heard, [round]);
        }
        job.world().barrier().unwrap();
    });
}

#[test]
fn a_wrong_list_of_ranks_is_an_error() {
    ranks(1).run(|job| {
        let kinds = [&[0, 1][..], &[0, 0], &[]].map(|list| job.world().subgroup(list).unwrap_err().kind());
        assert_eq!(kinds, [ErrorKind::InvalidRank, ErrorKind::InvalidArgument, ErrorKind::InvalidArgument]);
    });
}
