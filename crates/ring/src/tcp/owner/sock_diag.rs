//! Asks the kernel for one socket, as in sock_diag(7).

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_ESTABLISHED: u8 = 1;

/// The size of `struct nlmsghdr`, and that of `struct inet_diag_req_v2` after it.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = 56;

/// Offsets in a reply: the header's type, then the fields of `struct inet_diag_msg`.
const TYPE_AT: usize = 4;
const STATE_AT: usize = HEADER_BYTES + 1;
const UID_AT: usize = HEADER_BYTES + 64;

/// The user id of the socket at `local` that is connected to `remote`.
pub(super) fn owner(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<u32>> {
    let family = AddressFamily::NETLINK;
    let kind = SocketType::DGRAM;
    let kernel = net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    net::send(&kernel, &request(local, remote), SendFlags::empty())?;
    // The kernel has queued its reply by the time that `send` returns.
    let mut reply = [0; 1024];
    net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;
    let word = |at: usize| [reply[at], reply[at + 1], reply[at + 2], reply[at + 3]];
    if reply[TYPE_AT..TYPE_AT + 2] == NLMSG_ERROR.to_ne_bytes() {
        return Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(word(HEADER_BYTES))));
    }
    // A socket that is being closed is reported as root's.
    Ok((reply[STATE_AT] == TCP_ESTABLISHED).then(|| u32::from_ne_bytes(word(UID_AT))))
}

fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let sequence_and_port = [0; 8];
    let any_state = [0xff; 4];
    let any_interface = [0; 4];
    let no_cookie = [0xff; 8];
    [
        &((HEADER_BYTES + REQUEST_BYTES) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_port,
        &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &octets(local),
        &octets(remote),
        &any_interface,
        &no_cookie,
    ]
    .concat()
}
