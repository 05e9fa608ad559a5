//! A discrete-event simulator around the real scheduler: CPUs that runnable threads share evenly,
//! statements that compute, lock and sleep, and clients that think. One seed gives one run.

mod cpus;
mod properties;
mod scenarios;
mod workload;
mod world;
mod writes;
