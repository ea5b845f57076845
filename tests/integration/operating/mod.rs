//! Installing the daemon, and running it for months.

mod chart;
mod credentials;
mod examples;
mod leadership;
mod orphans;
mod reload;
