//! Finds the largest part of a refused model that can be generated, and that one call can compute.

use std::collections::{HashMap, HashSet};

use super::refusal::Survey;

/// The share of a part's work up to which it computes a value itself, and does not take it as an input.
const SLIGHT_SHARE: f64 = 1e-3;

/// Served nodes that hang together, and the values that they start from.
struct Part<'a> {
    members: HashSet<usize>,
    inputs: Vec<&'a str>,
    /// The nodes of earlier stages that it computes too.
    repeated: HashSet<usize>,
}

/// Each part is named by one of its nodes, to which the others lead.
fn leader(leaders: &mut [usize], mut node: usize) -> usize {
    while leaders[node] != node {
        leaders[node] = leaders[leaders[node]];
        node = leaders[node];
    }
    node
}

impl<'a> Survey<'a, '_> {
    /// The number of its nodes, its inputs and its outputs.
    pub(super) fn largest_part(
        &self,
        inputs: &[&'a str],
        outputs: &[&'a str],
    ) -> Option<(usize, [Vec<&'a str>; 2])> {
        let mut part = self.heaviest(inputs, &vec![0; self.nodes.len()])?;
        if self.feeds_itself(&part) {
            part = self.heaviest(inputs, &self.stages())?;
        }
        let (own, others): (Vec<_>, Vec<_>) =
            self.nodes.iter().enumerate().partition(|it| part.members.contains(&it.0));
        let leaving = others.iter().flat_map(|it| it.1.reads()).chain(outputs.iter().copied());
        let leaving = HashSet::<&str>::from_iter(leaving);
        let made = own.iter().flat_map(|it| &it.1.outputs).map(String::as_str);
        let ends = Vec::from_iter(made.filter(|it| leaving.contains(it) && self.is_computed(it)));
        (!ends.is_empty()).then_some((own.len() + part.repeated.len(), [part.inputs, ends]))
    }

    fn is_computed(&self, name: &str) -> bool {
        self.walk.known(name).is_some_and(|it| self.walk.graph[it.value].data().is_none())
    }

    /// For each node, the most nodes that are not served on any way to it.
    fn stages(&self) -> Vec<usize> {
        let (mut of_values, mut stages) = (HashMap::new(), Vec::new());
        for (node, work) in self.nodes.iter().zip(&self.work) {
            let before = node.reads().into_iter().filter_map(|it| of_values.get(it).copied()).max();
            let stage = before.unwrap_or(0) + usize::from(work.is_none());
            of_values.extend(node.outputs.iter().map(|name| (&**name, stage)));
            stages.push(stage);
        }
        stages
    }

    /// Whether one of its inputs follows from its own results.
    fn feeds_itself(&self, part: &Part) -> bool {
        let mut following = HashSet::new();
        for (index, node) in self.nodes.iter().enumerate() {
            if part.members.contains(&index) || node.reads().iter().any(|it| following.contains(it))
            {
                following.extend(node.outputs.iter().map(String::as_str));
            }
        }
        part.inputs.iter().any(|name| following.contains(name))
    }

    /// Of the parts whose nodes are all of one stage, that with the most work.
    fn heaviest(&self, inputs: &[&'a str], stages: &[usize]) -> Option<Part<'a>> {
        let is_given = |name: &str| inputs.contains(&name) || self.invented.contains_key(name);
        let served = || (0..self.work.len()).filter(|&index| self.work[index].is_some());
        let mut leaders = Vec::from_iter(0..self.work.len());
        // The node of each value that depends on an input, and one that meets it in each stage.
        let (mut producers, mut owners) = (HashMap::new(), HashMap::new());
        let mut is_data = vec![false; self.work.len()];
        for index in served() {
            let reads = self.nodes[index].reads().into_iter();
            for name in reads.filter(|name| is_given(name) || producers.contains_key(name)) {
                let owner = *owners.entry((name, stages[index])).or_insert(index);
                let [own, other] = [index, owner].map(|node| leader(&mut leaders, node));
                (leaders[own], is_data[index]) = (other, true);
            }
            for name in self.nodes[index].outputs.iter().filter(|_| is_data[index]) {
                producers.insert(&**name, index);
                owners.insert((name, stages[index]), index);
            }
        }
        let mut totals = vec![0.0; self.work.len()];
        for index in served().filter(|&index| is_data[index]) {
            totals[leader(&mut leaders, index)] += self.work[index]?;
        }
        let best = (0..totals.len())
            .filter(|&it| totals[it] > 0.0)
            .max_by(|&a, &b| totals[a].total_cmp(&totals[b]))?;
        let own = Vec::from_iter(served().filter(|&it| leader(&mut leaders, it) == best));

        // No call can bring sizes, so the part also works out those of an earlier stage. So it does
        // what takes next to no work, which spares it many inputs.
        let mut costs = vec![0.0; self.work.len()];
        for index in served() {
            let reads = self.nodes[index].reads().into_iter().filter_map(|it| producers.get(it));
            costs[index] = self.work[index]? + reads.map(|&node| costs[node]).sum::<f64>();
        }
        let is_costly = |node: usize| costs[node] > SLIGHT_SHARE * totals[best];
        let (members, mut seen) = (HashSet::from_iter(own.iter().copied()), HashSet::new());
        let mut waiting = Vec::from_iter(own.iter().flat_map(|&it| self.nodes[it].reads()));
        let (mut starts, mut repeated, mut next) = (Vec::new(), HashSet::new(), 0);
        while let Some(&name) = waiting.get(next) {
            next += 1;
            match producers.get(name) {
                _ if !seen.insert(name) => {}
                Some(node) if members.contains(node) => {}
                Some(&node) if self.is_computed(name) && is_costly(node) => starts.push(name),
                Some(&node) if repeated.insert(node) => waiting.extend(self.nodes[node].reads()),
                Some(_) => {}
                None => starts.extend(is_given(name).then_some(name)),
            }
        }
        Some(Part { members, inputs: starts, repeated })
    }
}
