//! Devices that do less than the others of their job.

use std::collections::BTreeMap;

use xpulse_model::{DeviceMetric, Snapshot, summary};

/// Makes a median absolute deviation comparable to a standard deviation.
const MAD_SCALE: f64 = 1.4826;

/// The evidence, by device id.
pub(super) fn of(snapshot: &Snapshot) -> BTreeMap<&str, String> {
    let mut lagging = BTreeMap::new();
    for job in snapshot.jobs.iter().filter(|job| job.device_ids.len() >= 3) {
        for (metric, measure) in [
            (DeviceMetric::EffectiveUtil, "clock-weighted load"),
            (DeviceMetric::RealUtil, "real utilization"),
        ] {
            let load = |id: &str| snapshot.accelerator(id)?.readings.number(metric).ok();
            let Some(loads) = job.device_ids.iter().map(|id| load(id)).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let (median, lowest) = bounds(&loads);
            // A device that a job merely holds does not hold the others back.
            let works =
                |id: &str| snapshot.accelerator(id).is_some_and(|it| !summary::has_no_load(it));
            for (id, load) in
                job.device_ids.iter().zip(loads).filter(|&(id, load)| load < lowest && works(id))
            {
                lagging.entry(&**id).or_insert_with(|| {
                    format!(
                        "Its {measure} is {load:.0}%, and the median of {} is {median:.0}%.",
                        job.name()
                    )
                });
            }
        }
    }
    lagging
}

/// The median, and the load below which a device lags.
fn bounds(loads: &[f64]) -> (f64, f64) {
    let middle = median(loads.to_vec());
    let spread = MAD_SCALE * median(loads.iter().map(|load| (load - middle).abs()).collect());
    (middle, middle - (3.0 * spread).max(10.0))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gap_must_pass_both_ten_points_and_three_deviations() {
        assert_eq!(bounds(&[90.0, 90.0, 90.0, 20.0]), (90.0, 80.0));
        assert_eq!(bounds(&[90.0, 80.0, 70.0]), (80.0, 80.0 - 3.0 * MAD_SCALE * 10.0));
    }
}
