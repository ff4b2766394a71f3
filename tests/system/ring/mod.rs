//! `xpulse ring` between network namespaces, and under real launchers.
