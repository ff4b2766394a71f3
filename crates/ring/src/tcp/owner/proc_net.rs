//! Finds one socket in the list of all TCP sockets, as in proc_net(5).

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

const TCP_ESTABLISHED: &str = "01";

/// The user id of the socket at `local` that is connected to `remote`.
pub(super) fn owner(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<u32>> {
    let list = File::open(if local.is_ipv4() { "/proc/net/tcp" } else { "/proc/net/tcp6" })?;
    let local = as_listed(local);
    let remote = as_listed(remote);
    for line in BufReader::new(list).lines() {
        if let Some(user) = owner_in_line(&line?, &local, &remote) {
            return Ok(Some(user));
        }
    }
    Ok(None)
}

fn owner_in_line(line: &str, local: &str, remote: &str) -> Option<u32> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, from, to, TCP_ESTABLISHED, _, _, _, user, ..] = fields[..] else { return None };
    user.parse().ok().filter(|_| from == local && to == remote)
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn as_listed(address: SocketAddr) -> String {
    let octets = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words = octets.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word));
    let ip: String = words.map(|word| format!("{word:08X}")).collect();
    format!("{ip}:{:04X}", address.port())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_the_established_socket_with_both_addresses_matches(
            local: SocketAddr, remote: SocketAddr, user: u32, state in 1u8..4
        ) {
            let local = as_listed(local);
            let remote = as_listed(remote);
            let line = format!("  12: {local} {remote} {state:02X} 0:0 00:0 0 {user:5} 0 2741 1");
            prop_assert_eq!(owner_in_line(&line, &local, &remote), (state == 1).then_some(user));
            prop_assert_eq!(owner_in_line(&line, &remote, &local), None);
            prop_assert_eq!(owner_in_line(&line[..line.len() / 3], &local, &remote), None);
        }
    }
}
