//! How a rank tells its peers where it listens.

use std::net::{IpAddr, Ipv6Addr};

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
}

impl Card {
    /// The card as it travels.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&self.stack[..], &self.port.to_le_bytes()].concat();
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
        let (addresses, rest) = rest.as_chunks::<16>();
        (rest.is_empty() && addresses.len() <= ADDRESSES).then(|| Self {
            stack: *stack,
            port: u16::from_le_bytes(*port),
            addresses: addresses.iter().map(|octets| Ipv6Addr::from(*octets).to_canonical()).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_survives_the_trip_and_a_torn_one_is_refused() {
        let addresses = vec!["10.0.0.1".parse().unwrap(), "fd00::1".parse().unwrap()];
        let card = Card { stack: [7; 24], port: 4242, addresses };
        let bytes = card.to_bytes();
        assert_eq!(Card::parse(&bytes), Some(card));
        assert_eq!(Card::parse(&bytes[..bytes.len() - 1]), None);
        assert_eq!(Card::parse(&[]), None);
    }
}
