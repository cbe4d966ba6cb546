//! How a rank tells its peers where it listens.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

/// The most addresses on a card, and so the most connections that a dial races.
pub(crate) const ADDRESSES: usize = 16;

/// A listener's whereabouts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// The boot id and the network namespace. Ranks that agree in these share a loopback interface.
    pub stack: [u8; 24],
    /// The port, on all addresses.
    pub port: u16,
    /// The addresses for all other ranks.
    pub addresses: Vec<IpAddr>,
    /// That of the first address, if the rail keeps to one interface.
    pub subnet: Option<Subnet>,
}

/// Where an interface leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    /// The interface's name, padded with zeroes. It is not all zeroes.
    pub interface: [u8; 16],
    /// The length of the prefix.
    pub prefix: u8,
}

impl Card {
    /// The card as it travels.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Subnet { interface, prefix } = self.subnet.unwrap_or(Subnet { interface: [0; 16], prefix: 0 });
        let mut bytes = [&self.stack[..], &self.port.to_le_bytes(), &interface, &[prefix]].concat();
        for address in &self.addresses {
            bytes.extend(match address {
                IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                IpAddr::V6(address) => address.octets(),
            });
        }
        bytes
    }

    /// The card in `bytes`, if they are one.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (stack, rest) = bytes.split_first_chunk()?;
        let (port, rest) = rest.split_first_chunk()?;
        let (&[interface @ .., prefix], rest) = rest.split_first_chunk::<17>()?;
        let subnet = (interface != [0; 16]).then_some(Subnet { interface, prefix });
        let (addresses, rest) = rest.as_chunks::<16>();
        (rest.is_empty() && addresses.len() <= ADDRESSES && (subnet.is_some() || prefix == 0)).then(|| Self {
            subnet,
            stack: *stack,
            port: u16::from_le_bytes(*port),
            addresses: addresses.iter().map(|octets| Ipv6Addr::from(*octets).to_canonical()).collect(),
        })
    }

    /// How well the rails with two cards suit each other, whichever is asked.
    pub(crate) fn affinity(&self, other: &Self) -> Option<u8> {
        let (Some(own), Some(theirs)) = (self.subnet, other.subnet) else {
            return (self.subnet == other.subnet).then_some(0);
        };
        let here = IpNet::new(*self.addresses.first()?, own.prefix).ok()?;
        let there = IpNet::new(*other.addresses.first()?, theirs.prefix).ok()?;
        if self.stack == other.stack || here.addr() == there.addr() || here.addr().is_ipv4() != there.addr().is_ipv4() {
            None
        } else if here.contains(&there.addr()) && there.contains(&here.addr()) {
            Some(2 + u8::from(own.interface == theirs.interface))
        } else {
            // Routed networks give each node or rack a subnet of its own.
            (own.interface == theirs.interface).then_some(1)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_survives_the_trip_and_a_torn_one_is_refused() {
        let addresses = vec!["10.0.0.1".parse().unwrap(), "fd00::1".parse().unwrap()];
        let card =
            Card { stack: [7; 24], port: 4242, addresses, subnet: Some(Subnet { interface: [b'e'; 16], prefix: 24 }) };
        let bytes = card.to_bytes();
        assert_eq!(Card::parse(&bytes), Some(card));
        assert_eq!(Card::parse(&bytes[..bytes.len() - 1]), None);
        assert_eq!(Card::parse(&[]), None);
    }

    #[test]
    fn rails_pair_by_subnet_or_else_by_name_and_never_on_one_node_or_address() {
        let card = |node: u8, name: u8, subnet: &str| {
            let net: IpNet = subnet.parse().unwrap();
            let subnet = (name != 0).then_some(Subnet { interface: [name; 16], prefix: net.prefix_len() });
            Card { stack: [node; 24], port: 1, addresses: vec![net.addr()], subnet }
        };
        let own = card(1, 1, "10.1.0.1/24");
        for (other, expected) in [
            (card(2, 1, "10.1.0.2/24"), Some(3)),
            (card(2, 2, "10.1.0.2/24"), Some(2)),
            (card(2, 1, "10.2.0.2/8"), Some(1)),
            (card(2, 2, "10.2.0.2/24"), None),
            (card(2, 1, "10.1.0.1/24"), None),
            (card(2, 1, "fd00::2/64"), None),
            (card(1, 2, "10.1.0.2/24"), None),
            (card(2, 0, "10.1.0.2/24"), None),
        ] {
            assert_eq!([own.affinity(&other), other.affinity(&own)], [expected; 2], "{other:?}");
        }
    }
}
