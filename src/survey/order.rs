//! From what binds namespaces to groups, and from groups to waves.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

/// What it means for the order that one namespace needs another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bond {
    /// Nothing, unless the other needs it too, however indirectly.
    Loose,
    /// The other moves first, or with it.
    After,
    Together,
}

/// Smaller ones go first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub bytes: u64,
    pub claims: u64,
    pub objects: u64,
}

/// Those that wait for no data go first, and then each after what it needs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    awaits_data: bool,
    depth: usize,
}

/// The namespaces of each group of each wave. Bonds with a namespace that has no size are ignored.
pub fn arrange<'a>(
    sizes: &BTreeMap<&'a str, Size>,
    bonds: &BTreeSet<(&'a str, &'a str, Bond)>,
) -> Vec<Vec<Vec<&'a str>>> {
    let (mut needs, mut earlier) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for &(from, to, bond) in bonds {
        needs.push((from, to));
        match bond {
            Bond::Loose => {}
            Bond::After => earlier.entry(from).or_default().push(to),
            Bond::Together => needs.push((to, from)),
        }
    }
    let (mut turns, mut waves) = (BTreeMap::<_, Turn>::new(), BTreeMap::<_, Vec<_>>::new());
    for group in circles(sizes.keys().copied(), needs) {
        let size = group.iter().map(|name| sizes[name]).fold(Size::default(), Size::and);
        // The group's own members have no turn yet.
        let before =
            group.iter().filter_map(|name| earlier.get(name)).flatten().filter_map(|it| turns.get(it));
        let turn = before.fold(Turn { awaits_data: size.claims > 0, depth: 0 }, Turn::after);
        turns.extend(group.iter().map(|name| (*name, turn)));
        waves.entry(turn).or_default().push((size, group));
    }
    let by_size = |mut groups: Vec<(Size, _)>| {
        groups.sort();
        groups.into_iter().map(|(_, group)| group).collect()
    };
    waves.into_values().map(by_size).collect()
}

/// The sets of names that all need each other, each after those that it needs.
pub fn circles<'a>(
    names: impl Iterator<Item = &'a str>,
    needs: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Vec<Vec<&'a str>> {
    let mut graph = DiGraph::<_, ()>::new();
    let nodes: BTreeMap<_, _> = names.map(|name| (name, graph.add_node(name))).collect();
    graph.extend_with_edges(
        needs.into_iter().filter_map(|(from, to)| Some((*nodes.get(from)?, *nodes.get(to)?))),
    );
    // Unlike petgraph's Tarjan, this does not recurse.
    let circles = kosaraju_scc(&graph).into_iter();
    circles
        .map(|nodes| BTreeSet::from_iter(nodes.into_iter().map(|node| graph[node])).into_iter().collect())
        .collect()
}

impl Size {
    fn and(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            claims: self.claims + other.claims,
            objects: self.objects + other.objects,
        }
    }
}

impl Turn {
    fn after(self, other: &Self) -> Self {
        Self { awaits_data: self.awaits_data || other.awaits_data, depth: self.depth.max(other.depth + 1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_namespace_is_placed_once_and_every_bond_is_kept() {
        let names: Vec<_> = (0..12).map(|index| format!("n{index}")).collect();
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = |claims| Size { bytes: claims << 30, claims, objects: 1 };
            let sizes = names.iter().map(|name| (name.as_str(), size(random.u64(..3)))).collect();
            let bond = |_| {
                let [from, to] = [(); 2].map(|()| names[random.usize(..names.len())].as_str());
                (from, to, [Bond::Loose, Bond::After, Bond::After, Bond::Together][random.usize(..4)])
            };
            let bonds = (0..seed % 20).map(bond).collect();

            let mut places = BTreeMap::new();
            for (wave, groups) in arrange(&sizes, &bonds).into_iter().enumerate() {
                let bytes = |group: &Vec<&str>| group.iter().map(|name| sizes[name].bytes).sum::<u64>();
                assert!(groups.is_sorted_by_key(bytes), "seed {seed}");
                for (group, members) in groups.into_iter().enumerate() {
                    assert!(members.into_iter().all(|name| places.insert(name, (wave, group)).is_none()));
                }
            }
            assert!(places.keys().eq(sizes.keys()), "seed {seed}");
            for &(from, to, bond) in &bonds {
                let is_mutual = bonds.iter().any(|other| (other.0, other.1) == (to, from));
                let is_kept = match bond {
                    _ if places[from] == places[to] => true,
                    Bond::Loose => !is_mutual,
                    Bond::After => !is_mutual && places[to].0 < places[from].0,
                    Bond::Together => false,
                };
                assert!(is_kept, "seed {seed}: {from} {bond:?} {to}");
            }
        }
    }

    #[test]
    fn a_long_chain_is_ordered_and_a_long_ring_is_one_group() {
        let names: Vec<_> = (0..50_000).map(|index| index.to_string()).collect();
        let sizes = names.iter().map(|name| (name.as_str(), Size::default())).collect();
        let mut bonds: BTreeSet<_> = names.windows(2).map(|two| (&*two[1], &*two[0], Bond::After)).collect();
        assert!(arrange(&sizes, &bonds).iter().map(|wave| wave[0][0]).eq(&names));
        bonds.insert(("0", "49999", Bond::Loose));
        assert_eq!(arrange(&sizes, &bonds)[0][0].len(), names.len());
    }
}
