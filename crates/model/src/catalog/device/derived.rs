//! What xpulse makes of the readings.

macro_rules! derived {
    ($($earlier:tt)*) => { declare! {
        $($earlier)*
        /// One load figure for every vendor, which takes in video engines and, on NVIDIA, the
        /// clock. It tells a device in use from an idle one; it does not make two vendors' figures
        /// equal.
        EffectiveUtil = Gauge("derived.effective_util_percent", "Effective load", Percent),
            Any: "the busier of utilization and the video engines, with no clock weighting";
        /// How much of the device is really at work: a weighted mean of SM, tensor, DRAM and engine
        /// activity. A well-tuned training job reads 50% to 70%.
        RealUtil = Gauge("derived.real_util_percent", "Real utilization", Percent);
        /// The kind of work, as one of twelve classes such as tensor_heavy or memory_bound.
        Workload = Gauge("derived.workload", "Workload", Text);
        /// 100, less the points of each of its reasons. A critical one leaves at most 49.
        HealthScore = Gauge("health.score", "Health score", Count),
            Any: "the rules of health; absent if none could be checked";
        /// ok, warning, critical, or unknown if no rule could be checked.
        HealthStatus = Gauge("health.status", "Health", Text),
            Any: "the worst of its reasons";
    }};
}
