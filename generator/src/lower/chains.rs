//! Joins calls into chains, where each reads nothing of the one before but its whole output.
//!
//! No other call may read that output, unless the next link is a pool that ends the chain. It is then
//! stored too.

use std::collections::HashMap;

use kernelgen_runtime::internal::Link;

use super::calls::{Buffer, Calls, Made, Request, StepSummary, Turns};
use crate::graph::Dim;
use crate::plan::kernel::{Kernel, cuts};
use crate::problem::{Axis, Chain, Layout, Op, PostOp, Problem, Tuning};

/// The most layers among which cuts are compared together.
const MOST_LINKS: usize = 12;

impl Calls {
    pub fn join_chains(&mut self, tuning: &Tuning) {
        let (uses, mut known) = (self.uses(), HashMap::new());
        for index in 0..self.series.len() {
            if !matches!(self.series[index].turns, Turns::One) {
                continue;
            }
            let mut rest = std::mem::take(&mut self.series[index].made).into_iter().peekable();
            while let Some(first) = rest.next() {
                let mut links = vec![first];
                while let Some(next) = rest.next_if(|next| self.follows(&links, next, &uses)) {
                    links.push(next);
                }
                let bounds = match chain(&links, &uses) {
                    Some(all) => known
                        .entry(format!("{all:?}"))
                        .or_insert_with(|| cuts(&all, tuning))
                        .clone(),
                    None => (1..links.len()).collect(),
                };
                let later = Vec::from_iter(bounds.iter().rev().map(|&it| links.split_off(it)));
                for part in [links].into_iter().chain(later.into_iter().rev()) {
                    let joined = self.joined(part, &uses);
                    self.series[index].made.push(joined);
                }
            }
        }
    }

    /// Whether a call can be the next link.
    fn follows(&self, links: &[Made], next: &Made, uses: &[usize]) -> bool {
        let last = &links[links.len() - 1];
        let (Some(writer), Some(reader)) = (self.as_link(last), self.as_link(next)) else {
            return false;
        };
        let (written, read) = (last.request.args.last().expect("an output"), &next.request.args[0]);
        let fields = |of: fn(&Request) -> usize| {
            links.iter().chain([next]).map(|link| of(&link.request)).sum::<usize>()
        };
        let outputs = writer.axes.iter().map(|axis| axis.output);
        // A call's sizes start with the batch, the length of the input, and that of the output.
        let [before, after] = [last, next].map(|it| &it.request.sizes);
        let is_alone = !is_shared(next, uses) && reader.embedding.pitches[0].is_none();
        matches!(self.buffers[written.buffer], Buffer::Arena(_))
            && (is_alone || is_shared(next, uses) && covers_once(reader))
            && (links.len() == 1 || !is_shared(last, uses))
            && (written.buffer, &written.offset) == (read.buffer, &read.offset)
            && [writer.dst_layout, reader.src_layout] == [Layout::Nhwc; 2]
            && writer.embedding.pitches[1] == reader.embedding.pitches[0]
            && (writer.batch, writer.out_channels) == (reader.batch, reader.in_channels)
            && outputs.eq(reader.axes.iter().map(|axis| axis.input))
            && (before.first(), before.get(2)) == (after.first(), after.get(1))
            && links.len() < MOST_LINKS
            && fields(|it| it.params.len()).max(fields(|it| it.args.len())) < Link::MOST_ARGS
    }

    /// The problem of a call whose weights are constant, and whose sizes follow from its geometry.
    fn as_link<'a>(&self, made: &'a Made) -> Option<&'a Problem> {
        let Request { kernel: Kernel::Convolution(problem), params, sizes, .. } = &made.request
        else {
            return None;
        };
        let is_regular = match &sizes[..] {
            [] => true,
            [_, input, output, _, history, ..] => {
                let geometry = problem.geometry();
                let implied = match problem.op {
                    Op::Conv => (input - geometry.overhang).floor_div(geometry.stride) + 1,
                    Op::Deconv => (input - 1) * geometry.stride + geometry.overhang,
                };
                implied == *output && history.is(0) && !problem.embedding.has_open_inner()
            }
            _ => false,
        };
        let is_plain = made.checks.is_none() && params.iter().all(|view| self.is_constant(view));
        (is_regular && is_plain).then_some(problem)
    }

    /// One call for all these links.
    fn joined(&mut self, mut links: Vec<Made>, uses: &[usize]) -> Made {
        let Some(chain) = chain(&links, uses) else { return links.remove(0) };
        let requests = Vec::from_iter(links.into_iter().map(|link| link.request));
        let (first, last) = (&requests[0], &requests[requests.len() - 1]);
        let mut args = vec![first.args[0].clone()];
        for (index, (request, link)) in requests.iter().zip(chain.links()).enumerate() {
            args.extend_from_slice(&request.args[1..]);
            if index + 1 < requests.len()
                && !link.problem.embedding.is_stored
                && let Some(Buffer::Arena(bytes)) = args.pop().map(|it| &self.buffers[it.buffer])
            {
                self.unstored_bytes.push(bytes.clone());
            }
        }
        let planned = || [chain.first().batch, chain.first().axes[0].input].map(Dim::from).into();
        let summary = StepSummary {
            kind: "chain",
            origins: requests.iter().flat_map(|it| &it.summary.origins).copied().collect(),
            flops: requests.iter().map(|it| it.summary.flops).sum(),
            ..last.summary.clone()
        };
        Made::from(Request {
            params: requests.iter().flat_map(|it| it.params.clone()).collect(),
            args,
            sizes: first.sizes.get(..2).map_or_else(planned, <[Dim]>::to_vec),
            kernel: Kernel::Chain(chain),
            summary,
        })
    }
}

/// Whether the buffer of a call's input has more uses than one call's writing and this one's reading.
fn is_shared(reader: &Made, uses: &[usize]) -> bool {
    uses[reader.request.args[0].buffer] > 2
}

/// Whether it is a plain pool whose strips read each position of its input exactly once.
fn covers_once(problem: &Problem) -> bool {
    let Axis { input, kernel, stride, dilation, pad_begin, pad_end, .. } = problem.axes[0];
    problem.kind.pool().is_some()
        && problem.post_ops.is_empty()
        && (kernel, dilation, pad_begin, pad_end) == (stride, 1, 0, 0)
        && if problem.dynamic_length { stride == 1 } else { input % stride == 0 }
}

/// That of two or more calls, each with operands of its own.
fn chain(links: &[Made], uses: &[usize]) -> Option<Chain> {
    let link = |(index, made): (usize, &Made)| {
        let Kernel::Convolution(problem) = &made.request.kernel else { return None };
        let mut description = problem.to_description();
        description.embedding.is_stored =
            links.get(index + 1).is_some_and(|next| is_shared(next, uses));
        for post_op in &mut description.post_ops {
            if let PostOp::Binary(_, operand) = post_op {
                operand.name += &format!("_of{index}");
            }
        }
        Some((format!("layer{index}"), Problem::new(description).ok()?))
    };
    (links.len() > 1).then_some(())?;
    Chain::new(links.iter().enumerate().map(link).collect::<Option<_>>()?).ok()
}
