//! `xpulse ring`, with real processes on loopback.
