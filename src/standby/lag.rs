//! Each standby's lag, as a metric.

use std::sync::Arc;

use dashmap::DashMap;
use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::api::{Kind, Object, ObjectRef};
use crate::roster::Updates;

/// By a schedule's UID: its name, and its last whole state.
#[derive(Clone, Debug, Default)]
pub struct Lags(Arc<DashMap<String, (ObjectRef, Option<Timestamp>)>>);

struct Series<'a>(&'a Lags, String);

impl Lags {
    /// The series lasts as long as this does, and this as long as the schedule.
    pub async fn follow(&self, mut updates: Updates) {
        let series = Series(self, updates.borrow().uid().to_owned());
        let note = |schedule: &Object| {
            let whole = schedule.text("/status/lastWholeState").parse().ok();
            self.0.insert(series.1.clone(), (schedule.reference(&Kind::SCHEDULE), whole));
            false
        };
        let _gone = updates.wait_for(note).await;
    }
}

impl Drop for Series<'_> {
    fn drop(&mut self) {
        self.0.0.remove(&self.1);
    }
}

impl Collector for Lags {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let help = "The age of a standby's last whole state, which is infinite until it has one.";
        let mut family =
            encoder.encode_descriptor("drover_standby_lag_seconds", help, None, MetricType::Gauge)?;
        for entry in self.0.iter() {
            let (schedule, whole) = entry.value();
            let lag =
                whole.map_or(f64::INFINITY, |whole| Timestamp::now().duration_since(whole).as_secs() as f64);
            let labels =
                [("namespace", schedule.namespace.as_deref().unwrap_or_default()), ("name", &schedule.name)];
            family.encode_family(&labels)?.encode_gauge(&lag)?;
        }
        Ok(())
    }
}
