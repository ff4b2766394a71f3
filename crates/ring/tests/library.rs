//! Tests of the public interface, over real sockets on loopback.
#![cfg(test)]

use std::net::TcpListener;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use xpulse_ring::{
    Address, Config, Error, Event, Farewell, Fault, FaultKind, Key, Rendezvous, Ring, Roster,
    TransportError, Uid,
};

const DEADLINE: Duration = Duration::from_secs(60);

fn uid(text: &str) -> Uid {
    text.parse().unwrap()
}

/// Each test has its own loopback address, so that nothing else can take a port after it was found
/// to be free.
fn free_addresses(test: u8, count: usize) -> Vec<Address> {
    let [.., high, low] = std::process::id().to_be_bytes();
    let host = std::net::Ipv4Addr::new(127, 100 + test, high, low);
    let held: Vec<_> = (0..count).map(|_| TcpListener::bind((host, 0)).unwrap()).collect();
    held.iter().map(|listener| listener.local_addr().unwrap().into()).collect()
}

fn roster(test: u8, uids: &[&str]) -> Roster {
    Roster::new(uids.iter().map(|text| uid(text)).zip(free_addresses(test, uids.len()))).unwrap()
}

fn start_all(roster: &Roster) -> Vec<Ring> {
    let start = |uid| Ring::start(roster.clone(), uid, Config::default()).unwrap();
    let rings: Vec<_> = roster.members().iter().map(start).collect();
    await_alive(&rings, rings.len());
    rings
}

#[track_caller]
fn await_alive(rings: &[Ring], alive: usize) {
    let start = Instant::now();
    while let Some(ring) = rings.iter().find(|ring| ring.status().alive != alive) {
        assert!(start.elapsed() < DEADLINE, "{}: {}", ring.uid(), ring.status());
        thread::sleep(Duration::from_millis(5));
    }
}

fn next(events: &Receiver<Event>) -> Event {
    events.recv_timeout(DEADLINE).unwrap()
}

#[track_caller]
fn raised(events: &Receiver<Event>) -> Fault {
    match next(events) {
        Event::Raised(fault) => fault,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_transport_error_reaches_subscribers_with_its_ids_and_ranks_above_lost() {
    let rings = start_all(&roster(0, &["a/0", "a/1", "b/0", "b/1"]));
    let events = rings[3].subscribe();
    rings[1].halt("it is \x1b[2Jstopped", Instant::now());
    assert_eq!(raised(&events).to_string(), "LOST a/1: it is ?[2Jstopped");

    let mut error = TransportError::new(uid("a/1"), 12);
    error.local_endpoint = Some("eid-a".into());
    error.remote_endpoint = Some("eid-b".into());
    rings[2].report(&error).unwrap();
    let fault = raised(&events);
    assert_eq!((fault.informer, fault.transport), (uid("b/0"), Some(error)));
    assert_eq!(raised(&rings[3].subscribe()).kind, FaultKind::Lost);
    let report = rings[3].status().to_string();
    let line = "TRANSPORT_ERROR a/1: status code 12, local endpoint eid-a, remote endpoint eid-b";
    assert!(report.find(line).unwrap() < report.find("LOST a/1").unwrap(), "{report}");

    rings[1].resume();
    assert!(matches!(next(&events), Event::Cleared(fault) if fault.kind == FaultKind::Lost));
}

#[test]
fn reports_are_limited_and_a_repeated_one_is_free() {
    let rings = start_all(&roster(1, &["a", "b"]));
    let report = |peer, code| rings[0].report(&TransportError::new(uid(peer), code));
    (0..16).chain(0..16).for_each(|code| report("b", code).unwrap());
    assert!(matches!(report("b", 16), Err(Error::TooManyErrors(16))));
    assert!(matches!(report("c", 0), Err(Error::NotAMember(_))));
    assert_eq!(rings[0].status().faults.len(), 16);
}

#[test]
fn only_the_first_farewell_counts() {
    let rings = start_all(&roster(2, &["a", "b", "c"]));
    let events = rings[0].subscribe();
    rings[0].shutdown();
    rings[0].leave(Farewell::Failed("too late".into()));
    rings[1].leave(Farewell::Failed("out of memory".into()));
    rings[1].shutdown();
    await_alive(&rings[2..], 1);
    let faults: Vec<_> = rings[2].status().faults.iter().map(Fault::to_string).collect();
    assert_eq!(faults, ["EXITED b: out of memory"]);
    assert_eq!((events.iter().count(), rings[0].is_running()), (0, false));
}

#[test]
fn one_member_alone_in_a_ring_or_a_group_is_warned() {
    let rings = start_all(&roster(3, &["a"]));
    let events = rings[0].subscribe();
    assert_eq!(next(&events), Event::Warning("a is the only member, so it has no links".into()));
    let _group = rings[0].register(&[uid("a")]).unwrap();
    assert_eq!(next(&events), Event::Warning("a group of one member has no links".into()));
    assert!(rings[0].register(&[]).is_err() && rings[0].register(&[uid("a"), uid("b")]).is_err());
}

#[test]
fn a_member_with_another_key_job_or_roster_is_kept_out_and_the_cause_is_named() {
    let changes: [(fn(&mut Config), _, _); 4] = [
        (|config| config.key = Key::new(&[7; 16]).ok(), "b", "another key"),
        (|config| config.job = "other".into(), "b", "another job"),
        (|config| config.restart_count = 1, "b", "another restart"),
        (|_| {}, "c", "another list of members"),
    ];
    for (change, name, expected) in changes {
        let addresses = free_addresses(4, 2);
        let mut config = Config::default();
        config.lost_after = Duration::from_millis(200);
        let roster = |other| Roster::new([uid("a"), uid(other)].into_iter().zip(addresses.clone()));
        let ring = Ring::start(roster("b").unwrap(), &uid("a"), config.clone()).unwrap();
        change(&mut config);
        let _stranger = Ring::start(roster(name).unwrap(), &uid(name), config).unwrap();
        assert!(matches!(next(&ring.subscribe()), Event::Warning(text) if text.contains(expected)));
        assert_eq!(ring.status().alive, 1);
    }
}

#[test]
fn off_loopback_a_key_is_required_before_anything_is_opened() {
    let roster: Roster = "a 127.0.0.1:1\nb 192.0.2.1:1".parse().unwrap();
    let error = Ring::start(roster, &uid("a"), Config::default()).unwrap_err();
    assert_eq!(error.to_string(), "192.0.2.1:1 is not on loopback, so the ring needs a key");
}

#[test]
fn a_rank_that_misses_the_rendezvous_is_named_and_may_still_join() {
    let addresses = free_addresses(5, 2);
    let _taken = TcpListener::bind(addresses[0].to_string()).unwrap();
    let join = |rank, size| {
        let mut rendezvous =
            Rendezvous::new(addresses[0].clone(), rank, size, uid(&format!("n/{rank}")));
        rendezvous.addresses.clone_from(&addresses);
        let mut config = Config::default();
        config.connect_timeout = Duration::from_millis(500);
        config.join_within = if rank == 0 { Duration::from_secs(3) } else { DEADLINE };
        rendezvous.join(config)
    };
    let mut rings = thread::scope(|scope| {
        let joining = [0, 1].map(|rank| scope.spawn(move || join(rank, 3).unwrap()));
        Vec::from(joining.map(|thread| thread.join().unwrap()))
    });
    let events = rings[0].subscribe();
    let mut faults = std::iter::repeat_with(|| raised(&events));
    assert!(
        faults.any(|fault| (fault.kind, fault.culprit) == (FaultKind::NeverJoined, uid("rank2")))
    );
    assert!(join(3, 4).unwrap_err().to_string().contains("expects 3 members"));

    rings.push(join(2, 3).unwrap());
    await_alive(&rings, 3);
    assert_eq!((rings[2].uid(), rings[0].status().faults), (&uid("rank2"), vec![]));
}
