//! The host's CPU use, from each core's clock ticks.

use xpulse_model::HostMetric::{self, *};
use xpulse_model::{Missing, Record, Source};

const SHARES: [(HostMetric, HostMetric); 3] =
    [(BusyTicks, CpuUtil), (IowaitTicks, CpuIowait), (StealTicks, CpuSteal)];

pub(crate) fn derive(now: &mut Record<HostMetric>, before: &Record<HostMetric>, source: Source) {
    if now[AllTicks].is_ok() && now[AllTicks] == before[AllTicks] {
        for metric in [CpuUtil, CpuIowait, CpuSteal, CpuPerCore] {
            now[metric] = before[metric].clone();
        }
        return;
    }
    let at = now.measured(AllTicks).map(|ticks| ticks.at).unwrap_or_default();
    for (ticks, share) in SHARES {
        let cores = growth(now, before, ticks);
        let sum = |cores: &Vec<Option<(f64, f64)>>| {
            cores.iter().flatten().fold((0.0, 0.0), |sum, core| (sum.0 + core.0, sum.1 + core.1))
        };
        let cores = cores.as_ref().map_err(|&reason| reason);
        now.set(
            share,
            cores.and_then(|cores| percent(sum(cores)).ok_or(Missing::WarmingUp)),
            source,
            at,
        );
        if share == CpuUtil {
            let each = |cores: &Vec<Option<_>>| {
                cores.iter().map(|core| core.and_then(percent)).collect::<Vec<_>>()
            };
            now.set(CpuPerCore, now.value(CpuUtil).and(cores.map(each)), source, at);
        }
    }
}

/// For each core, how much the ticks of `part` and the total ticks have grown.
fn growth(
    now: &Record<HostMetric>,
    before: &Record<HostMetric>,
    part: HostMetric,
) -> Result<Vec<Option<(f64, f64)>>, Missing> {
    let current = [now.series(part)?, now.series(AllTicks)?];
    let earlier = |metric| before.series(metric).or(Err(Missing::WarmingUp));
    let earlier = [earlier(part)?, earlier(AllTicks)?];
    let grown = |which: usize, core: usize| {
        Some((*current[which].get(core)?)? - (*earlier[which].get(core)?)?)
    };
    // The kernel moves ticks between idle and iowait after the fact, so iowait can fall.
    let core = |core| {
        grown(0, core).zip(grown(1, core)).filter(|&(part, all)| (0.0..=all).contains(&part))
    };
    Ok((0..current[1].len()).map(core).collect())
}

fn percent((part, all): (f64, f64)) -> Option<f64> {
    (all > 0.0).then(|| 100.0 * (part / all))
}

#[cfg(test)]
mod tests {
    use xpulse_model::MonoTime;

    use super::*;

    fn ticks(second: u64, busy: [Option<f64>; 3], all: [Option<f64>; 3]) -> Record<HostMetric> {
        let mut record = Record::default();
        record.set(BusyTicks, Ok(busy.to_vec()), Source::Host, MonoTime(second));
        record.set(AllTicks, Ok(all.to_vec()), Source::Host, MonoTime(second));
        record
    }

    #[test]
    fn a_core_that_has_just_come_online_is_left_out() {
        let before = ticks(1, [Some(0.0), Some(10.0), None], [Some(0.0), Some(10.0), None]);
        let mut now =
            ticks(2, [Some(100.0), Some(60.0), Some(7.0)], [Some(100.0), Some(110.0), Some(9.0)]);
        derive(&mut now, &before, Source::Derived);
        assert_eq!(now.number(CpuUtil), Ok(75.0));
        assert_eq!(now.series(CpuPerCore), Ok(&[Some(100.0), Some(50.0), None][..]));
    }

    #[test]
    fn ticks_that_stand_still_are_not_an_idle_machine() {
        let mut now = ticks(2, [Some(5.0); 3], [Some(9.0); 3]);
        derive(&mut now, &ticks(1, [Some(5.0); 3], [Some(9.0); 3]), Source::Derived);
        assert_eq!(now.number(CpuUtil), Err(Missing::WarmingUp));
    }
}
