//! An amount of each of several resources.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;

use serde_json::Value;

use super::quantity;

/// In thousandths of each resource's unit. None is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources(BTreeMap<String, u128>);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its amount of {resource}, {found}, is not a quantity such as 500m or 2Gi")]
pub struct QuantityError {
    resource: String,
    found: Value,
}

impl Resources {
    /// From a map of resource names to quantities, or null.
    pub fn parse(amounts: &Value) -> Result<Self, QuantityError> {
        let mut parsed = BTreeMap::new();
        for (resource, found) in amounts.as_object().into_iter().flatten() {
            let amount =
                quantity::parse_thousandths(&found.as_str().map_or_else(|| found.to_string(), str::to_owned));
            match amount.ok_or_else(|| QuantityError { resource: resource.clone(), found: found.clone() })? {
                0 => {}
                amount => drop(parsed.insert(resource.clone(), amount)),
            }
        }
        Ok(Self(parsed))
    }

    /// From a map with `requests` and `limits`. A limit stands in for a request that is absent or zero.
    pub fn requested(requirements: &Value) -> Result<Self, QuantityError> {
        Ok(Self::parse(&requirements["limits"])?.overridden_by(Self::parse(&requirements["requests"])?))
    }

    pub fn overridden_by(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn thousandths(&self, resource: &str) -> u128 {
        self.0.get(resource).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, u128::saturating_add);
    }

    /// Raises each resource to at least `other`'s.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, u128::max);
    }

    pub fn times(&self, count: u64) -> Self {
        self.map(|_, amount| amount.saturating_mul(count.into()))
    }

    /// What is left of each resource, or, seen the other way, by how much `other` is short of it.
    pub fn less(&self, other: &Self) -> Self {
        self.map(|resource, amount| amount.saturating_sub(other.thousandths(resource)))
    }

    pub fn only_those_in(&self, other: &Self) -> Self {
        self.only(|resource| other.0.contains_key(resource))
    }

    pub fn only(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        self.map(|resource, amount| if is_wanted(resource) { amount } else { 0 })
    }

    pub fn prefixed(&self, prefix: &str) -> Self {
        Self(self.0.iter().map(|(resource, amount)| (format!("{prefix}{resource}"), *amount)).collect())
    }

    /// As `parse` takes them.
    pub fn quantities(&self) -> BTreeMap<String, String> {
        self.0
            .iter()
            .map(|(resource, amount)| (resource.clone(), quantity::show_thousandths(*amount)))
            .collect()
    }

    /// How many times `each` fits in this.
    pub fn divided_by(&self, each: &Self) -> u64 {
        let counts = each.0.iter().map(|(resource, amount)| self.thousandths(resource) / amount);
        counts.min().and_then(|count| count.try_into().ok()).unwrap_or(u64::MAX)
    }

    /// Whether the two have any resource in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.keys().any(|resource| other.0.contains_key(resource))
    }

    fn map(&self, change: impl Fn(&str, u128) -> u128) -> Self {
        let changed = self.0.iter().map(|(resource, amount)| (resource, change(resource, *amount)));
        let left = changed.filter(|(_, amount)| *amount > 0);
        Self(left.map(|(resource, amount)| (resource.clone(), amount)).collect())
    }

    fn combine(&mut self, other: &Self, combine: fn(u128, u128) -> u128) {
        for (resource, theirs) in &other.0 {
            match self.0.get_mut(resource) {
                Some(ours) => *ours = combine(*ours, *theirs),
                None => drop(self.0.insert(resource.clone(), *theirs)),
            }
        }
    }
}

impl<T: Borrow<Self>> Sum<T> for Resources {
    fn sum<I: Iterator<Item = T>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|one| sum.add(one.borrow()));
        sum
    }
}

/// For example `cpu=2250m, memory=1536Mi`.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.quantities().into_iter().map(|(resource, amount)| format!("{resource}={amount}"));
        f.write_str(&each.collect::<Vec<_>>().join(", "))
    }
}
