//! What pods ask for and what nodes have, in exact integers, for any resource.

mod demand;
pub mod fit;
mod nodes;
pub mod quantity;
mod resources;

pub use demand::{Demand, PodSet, pod_cost};
pub use nodes::{Node, Pools};
pub use resources::{QuantityError, Resources};
