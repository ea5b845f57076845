//! What one seed does to the daemons' requests, and when it strikes harder.
//!
//! Moments are counted in requests, so that a blow is as likely in a short, busy step as the step
//! has requests, whatever the machine's speed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::lab::*;

#[derive(Clone, Copy, Debug)]
pub enum Blow {
    KillDaemon,
    KillMover,
    /// The daemons lose one cluster for some seconds.
    Darken,
    /// The clusters lose each other, and so do their movers.
    CutLink,
    RestartApiServer,
}

/// A blow, and whether it falls on the source (0) or the destination (1).
pub type Strike = (Blow, usize);

pub struct Storm {
    /// In front of the source and the destination.
    pub proxies: [Proxy; 2],
    weather: Arc<Mutex<Weather>>,
}

struct Weather {
    random: Rng,
    /// Requests since it began, and how many it lasts for.
    count: usize,
    length: usize,
    /// Of every thousand requests, how many are spoilt.
    rate: u32,
    spoilt: usize,
    dark_until: [Instant; 2],
    /// The latest first.
    strikes: Vec<(usize, Strike)>,
}

impl Storm {
    /// It stays calm until it is told to begin.
    pub fn gather(random: Rng) -> Self {
        let weather = Weather {
            random,
            count: 0,
            length: 0,
            rate: 0,
            spoilt: 0,
            dark_until: [Instant::now(); 2],
            strikes: Vec::new(),
        };
        let weather = Arc::new(Mutex::new(weather));
        let proxies = [(0, &SRC), (1, &DST)].map(|(side, cluster)| {
            let weather = weather.clone();
            Proxy::to(cluster, move |seen| weather.lock().decide(side, seen))
        });
        Self { proxies, weather }
    }

    /// `usual` is about how many requests the scenario takes in a calm.
    pub fn begin(&self, usual: usize) {
        let weather = &mut *self.weather.lock();
        let random = &mut weather.random;
        (weather.count, weather.length, weather.rate) = (0, 2 * usual, random.u32(5..50));
        // The first is early enough to be sure of falling.
        for latest in [usual / 2, usual * 5 / 4, usual * 5 / 4].into_iter().take(random.usize(1..=3)) {
            // The last two fall on the seeds beside this one too.
            let blow = match random.u32(..40) {
                ..16 => Blow::KillDaemon,
                16..26 => Blow::KillMover,
                26..36 => Blow::Darken,
                36..38 => Blow::CutLink,
                _ => Blow::RestartApiServer,
            };
            weather.strikes.push((random.usize(..latest), (blow, random.usize(..2))));
        }
        weather.strikes.sort_by_key(|(moment, _)| std::cmp::Reverse(*moment));
    }

    pub fn due(&self) -> Option<Strike> {
        let weather = &mut *self.weather.lock();
        weather.strikes.pop_if(|(moment, _)| *moment <= weather.count).map(|(_, strike)| strike)
    }

    pub fn darken(&self, side: usize) {
        let weather = &mut *self.weather.lock();
        weather.dark_until[side] = Instant::now() + Duration::from_millis(weather.random.u64(500..13_000));
        self.proxies[side].cut();
    }

    /// Says how many requests it spoilt, of how many.
    pub fn end(&self) -> (usize, usize) {
        let weather = &mut *self.weather.lock();
        (weather.length, weather.strikes, weather.dark_until) = (0, Vec::new(), [Instant::now(); 2]);
        (weather.spoilt, weather.count)
    }
}

impl Weather {
    fn decide(&mut self, side: usize, seen: &Seen) -> Fault {
        self.count += 1;
        if Instant::now() < self.dark_until[side] {
            return Fault::Reset;
        }
        let is_a_later_page = seen.url.contains("continue=");
        let rate = if is_a_later_page || seen.writes() { 3 * self.rate } else { self.rate };
        if self.count > self.length || self.random.u32(..1000) >= rate {
            return if seen.url.contains("/configmaps?") { Fault::ShortPages } else { Fault::None };
        }
        self.spoilt += 1;
        match self.random.u32(..6) {
            _ if is_a_later_page => Fault::Refuse(410),
            0 => Fault::Refuse(429),
            1 => Fault::Refuse([500, 502, 503, 504][self.random.usize(..4)]),
            2 => Fault::Reset,
            _ => Fault::LoseReply,
        }
    }
}
