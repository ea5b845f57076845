//! One writer, and nothing that it has written is overwritten.

mod activation;
mod objects;
mod stopping;

use std::fs;

use crate::lab::*;

/// It stops only once the test has written this file.
const LINGER: &str = "until rm /data/go; do sleep 0.1; done";

fn value(place: &Place, name: &str) -> Value {
    place.get("ConfigMap", name)["data"]["key"].take()
}
