//! What xpulse makes of the readings.

macro_rules! derived {
    ($($earlier:tt)*) => { declare! {
        $($earlier)*
        /// One load figure for every vendor, which takes in video engines and, on NVIDIA, the
        /// clock. It tells a device in use from an idle one; it does not make two vendors' figures
        /// equal.
        EffectiveUtil = Gauge("derived.effective_util_percent", "Effective load", Percent),
            Nvidia: "utilization × clock / the highest of the current, the rated and any earlier \
                clock; or the encoder or decoder, if busier",
            Any: "the busier of utilization and the video engines, with no clock weighting";
    }};
}
