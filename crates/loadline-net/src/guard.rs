//! Which addresses may be sent to. Asked of the resolved address before every connection.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Loopback,
    /// Loopback and private networks.
    Private,
    Anywhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is not a local address; pass --allow-non-local if you may load it")]
    NonLocal(IpAddr),
    #[error("{0} is a link-local, metadata, multicast or broadcast address, which is never a target")]
    Never(IpAddr),
    #[error(
        "{0} is a loopback address, which there would be the generator's own; give an address of the target that it can reach"
    )]
    ForeignLoopback(IpAddr),
}

/// Cloud metadata services that lie outside the link-local ranges: AWS, Google Cloud and Alibaba Cloud.
const METADATA: [IpAddr; 3] = [
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
];

impl Reach {
    pub fn admit(self, address: IpAddr) -> Result<(), Refusal> {
        let address = address.to_canonical();
        let (never, private) = match address {
            IpAddr::V4(v4) => (v4.is_link_local() || v4.is_broadcast(), v4.is_private()),
            IpAddr::V6(v6) => (v6.is_unicast_link_local(), v6.is_unique_local()),
        };
        let needed = match address {
            _ if never || address.is_multicast() || METADATA.contains(&address) => return Err(Refusal::Never(address)),
            _ if is_this_machine(address) => Self::Loopback,
            _ if private => Self::Private,
            _ => Self::Anywhere,
        };
        if self >= needed { Ok(()) } else { Err(Refusal::NonLocal(address)) }
    }
}

/// Servers print `0.0.0.0` as their address, and connecting to it reaches this machine.
pub(crate) fn is_this_machine(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrowest(address: &str) -> Option<Reach> {
        let address = address.parse().unwrap();
        [Reach::Loopback, Reach::Private, Reach::Anywhere].into_iter().find(|reach| reach.admit(address).is_ok())
    }

    #[test]
    fn each_address_needs_its_reach() {
        let cases: [(Option<Reach>, &[&str]); 4] = [
            (Some(Reach::Loopback), &["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0"]),
            (Some(Reach::Private), &["10.0.0.1", "172.16.0.1", "172.31.255.255", "192.168.1.1", "fd12::1"]),
            (Some(Reach::Anywhere), &["172.32.0.1", "192.0.2.1", "100.64.0.1", "2001:db8::1", "::ffff:192.0.2.1"]),
            (None, &["169.254.169.254", "::ffff:169.254.169.254", "fe80::1", "fd00:ec2::254", "224.0.0.1", "ff02::1"]),
        ];
        for (reach, addresses) in cases {
            addresses.iter().for_each(|address| assert_eq!(narrowest(address), reach, "{address}"));
        }
    }

    #[test]
    fn the_refusal_names_the_flag() {
        assert!(Reach::Private.admit([192, 0, 2, 1].into()).unwrap_err().to_string().contains("--allow-non-local"));
    }
}
