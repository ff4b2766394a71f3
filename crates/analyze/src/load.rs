//! The effective load: one figure that takes in a device's video engines and, on NVIDIA, its clock.

use std::collections::BTreeMap;

use xpulse_model::DeviceMetric::{self, *};
use xpulse_model::{Missing, Record, Snapshot, Source};

/// The highest clock seen on each device, by its index.
#[derive(Default)]
pub(crate) struct PeakClocks(BTreeMap<u64, f64>);

impl PeakClocks {
    pub(crate) fn derive(&mut self, snapshot: &mut Snapshot, source: Source) {
        for device in &mut snapshot.accelerators {
            let peak = self.0.entry(device.index()).or_default();
            let readings = &mut device.readings;
            *peak = readings.number(ClockCore).map_or(*peak, |clock| clock.max(*peak));
            let at = readings.measured(Util).map(|util| util.at).unwrap_or_default();
            readings.set(EffectiveUtil, effective(readings, *peak), source, at);
        }
    }
}

fn effective(readings: &Record<DeviceMetric>, peak: f64) -> Result<f64, Missing> {
    let offered = |metric| match readings.number(metric) {
        Err(Missing::Unsupported) => Ok(0.0),
        other => other,
    };
    let mut load = readings.number(Util)?;
    if readings.text(Vendor) == Ok("nvidia") && load > 0.0 {
        load *= readings.number(ClockCore)? / peak.max(offered(ClockCoreMax)?);
    }
    [EncoderUtil, DecoderUtil, VideoUtil]
        .into_iter()
        .try_fold(load, |load, engine| Ok(load.max(offered(engine)?)))
}

#[cfg(test)]
mod tests {
    use xpulse_model::MonoTime;

    use super::*;

    fn load(
        vendor: &str,
        peak: f64,
        values: &[(DeviceMetric, Result<f64, Missing>)],
    ) -> Result<f64, Missing> {
        let mut readings = Record::default();
        readings.set(Vendor, Ok(vendor), Source::Nvml, MonoTime(0));
        let usual = [(Util, Ok(80.0)), (ClockCore, Ok(500.0)), (ClockCoreMax, Ok(2000.0))];
        usual
            .iter()
            .chain(values)
            .for_each(|&(metric, value)| readings.set(metric, value, Source::Nvml, MonoTime(0)));
        effective(&readings, peak)
    }

    #[test]
    fn only_nvidia_is_weighted_and_by_the_highest_clock_known() {
        assert_eq!(load("nvidia", 500.0, &[]), Ok(20.0));
        assert_eq!(load("nvidia", 2500.0, &[]), Ok(16.0));
        assert_eq!(load("nvidia", 1000.0, &[(ClockCoreMax, Err(Missing::Unsupported))]), Ok(40.0));
        assert_eq!(load("amd", 500.0, &[]), Ok(80.0));
    }

    #[test]
    fn a_video_engine_counts_in_full_and_one_that_failed_is_not_taken_for_idle() {
        assert_eq!(load("nvidia", 500.0, &[(DecoderUtil, Ok(35.0))]), Ok(35.0));
        assert_eq!(load("amd", 500.0, &[(VideoUtil, Ok(95.0))]), Ok(95.0));
        assert_eq!(
            load("nvidia", 500.0, &[(EncoderUtil, Err(Missing::TimedOut))]),
            Err(Missing::TimedOut)
        );
        assert_eq!(
            load("nvidia", 500.0, &[(ClockCore, Err(Missing::Invalid))]),
            Err(Missing::Invalid)
        );
    }
}
