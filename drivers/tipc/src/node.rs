//! How TIPC is set up on this node.

use std::io::{self, Read};
use std::{fs, iter};

use socket2::{Domain, Protocol, Socket, Type};

const NETLINK_HEAD: usize = 16;
const GENERIC_HEAD: usize = 4;
const TIPC_NL_BEARER_GET: u8 = 4;
const TIPC_NLA_BEARER: u16 = 1;
const TIPC_NLA_BEARER_NAME: u16 = 1;

/// Whether the kernel has TIPC now. Unlike opening a socket, asking this loads no module.
pub fn is_loaded() -> io::Result<bool> {
    Ok(fs::read_to_string("/proc/net/protocols")?.lines().any(|line| line.starts_with("TIPC ")))
}

/// The names of the enabled bearers, such as `eth:eth0`.
pub fn bearers() -> io::Result<Vec<String>> {
    let netlink =
        Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, Some(Protocol::from(libc::NETLINK_GENERIC)))?;
    let name = [&11u16.to_ne_bytes()[..], &(libc::CTRL_ATTR_FAMILY_NAME as u16).to_ne_bytes(), b"TIPCv2\0\0"].concat();
    let families = ask(&netlink, libc::GENL_ID_CTRL as u16, libc::NLM_F_ACK, libc::CTRL_CMD_GETFAMILY as u8, &name)?;
    let family = families.iter().find_map(|reply| attribute(reply, libc::CTRL_ATTR_FAMILY_ID as u16)?.first_chunk());
    let family = u16::from_ne_bytes(*family.ok_or(io::ErrorKind::InvalidData)?);
    let bearers = ask(&netlink, family, libc::NLM_F_DUMP, TIPC_NL_BEARER_GET, &[])?;
    let names = bearers.iter().filter_map(|reply| attribute(attribute(reply, TIPC_NLA_BEARER)?, TIPC_NLA_BEARER_NAME));
    Ok(names.map(|name| String::from_utf8_lossy(name).trim_end_matches('\0').to_owned()).collect())
}

/// Sends a generic netlink request, and returns the attributes of each reply.
fn ask(mut netlink: &Socket, family: u16, flags: i32, command: u8, attributes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let len = ((NETLINK_HEAD + GENERIC_HEAD + attributes.len()) as u32).to_ne_bytes();
    let flags = ((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes();
    netlink.send(&[&len[..], &family.to_ne_bytes(), &flags, &[0; 8], &[command, 1, 0, 0], attributes].concat())?;
    let (mut replies, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let len = netlink.read(&mut buffer)?;
        let messages = items(&buffer[..len], |head: &[u8; NETLINK_HEAD]| {
            (u32::from_ne_bytes([head[0], head[1], head[2], head[3]]) as usize, u16::from_ne_bytes([head[4], head[5]]))
        });
        for (kind, body) in messages {
            let (first, rest) = body.split_first_chunk::<GENERIC_HEAD>().ok_or(io::ErrorKind::InvalidData)?;
            match (i32::from(kind), i32::from_ne_bytes(*first)) {
                (libc::NLMSG_ERROR | libc::NLMSG_DONE, 0..) => return Ok(replies),
                (libc::NLMSG_ERROR | libc::NLMSG_DONE, error) => return Err(io::Error::from_raw_os_error(-error)),
                _ => replies.push(rest.to_vec()),
            }
        }
    }
}

fn attribute(attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    let head = |&[a, b, c, d]: &[u8; 4]| (usize::from(u16::from_ne_bytes([a, b])), u16::from_ne_bytes([c, d]));
    items(attributes, head).find(|(kind, _)| kind & libc::NLA_TYPE_MASK as u16 == wanted).map(|(_, value)| value)
}

/// The kinds and bodies of netlink messages or attributes. `parse` finds the whole length and the kind in a head.
fn items<const HEAD: usize>(
    mut bytes: &[u8],
    parse: impl Fn(&[u8; HEAD]) -> (usize, u16),
) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let (len, kind) = parse(bytes.first_chunk()?);
        let body = bytes.get(HEAD..len)?;
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body))
    })
}
