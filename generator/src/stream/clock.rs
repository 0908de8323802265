//! When the positions of a value are computed, and which positions of an input they read.

use anyhow::{Result, ensure};

use super::trend::{Trend, first_where};
use crate::graph::{Dim, Window};

/// The progress of a value, by the positions that the stream has been given.
#[derive(Clone, Debug, PartialEq)]
pub struct Clock {
    /// The positions that no later input changes. It is positive from `start` on.
    pub ready: Trend,
    /// With fewer inputs than this, nothing is computed.
    pub start: i64,
    /// Its extent in the model, to which the last call takes it.
    pub total: Dim,
    /// The same for a long signal.
    pub length: Trend,
}

/// Outputs come in groups of `outputs`, and each group moves on by `inputs`. The first `n` groups
/// read `n × inputs + extra` positions from `offset` on.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    pub inputs: i64,
    pub outputs: i64,
    pub offset: i64,
    pub extra: i64,
}

impl Reach {
    /// Each output reads the input at its own position.
    pub const SAME: Reach = Reach { inputs: 1, outputs: 1, offset: 0, extra: 0 };

    /// That of a window with this padding before the signal.
    pub fn of(window: &Window, pad: i64, transposed: bool) -> Reach {
        let (stride, last) = (window.stride, (window.taps - 1) * window.dilation);
        if !transposed {
            return Reach { inputs: stride, outputs: 1, offset: -pad, extra: last + 1 - stride };
        }
        let ceil = |number: i64| -(-number).div_euclid(stride);
        let offset = ceil(pad - last).min(pad.div_euclid(stride));
        Reach { inputs: 1, outputs: stride, offset, extra: ceil(pad) - offset }
    }
}

impl Clock {
    /// That of a value of this extent whose positions are known as soon as it is sure that they exist.
    pub fn prompt(total: &Dim, time: usize) -> Result<Clock> {
        let length = Trend::of(total, time)?;
        let start = length.reaching(1, 1)?;
        Ok(Clock { ready: length.clone(), start, total: total.clone(), length })
    }

    /// Makes it wait for the inputs that it reads.
    pub fn awaiting(self, input: &Clock, reach: Reach) -> Result<Clock> {
        let groups = input.ready.shifted(-reach.offset - reach.extra).floor_div(reach.inputs);
        ensure!(
            groups.times(reach.outputs).compare_rates(&self.ready).is_eq(),
            "it joins signals of different rates"
        );
        let ready = groups.least(&self.ready.floor_div(reach.outputs))?.times(reach.outputs);
        let start = ready.reaching(1, self.start.max(input.start))?;
        Ok(Clock { ready, start, ..self })
    }

    /// The positions that are computed after so many inputs.
    pub fn done(&self, inputs: i64) -> i64 {
        if inputs < self.start { 0 } else { self.ready.at(inputs) }
    }

    /// The most positions before its new ones that a reader still needs.
    pub fn kept_for(&self, reader: &Clock, reach: Reach) -> Result<i64> {
        let passed = reader.ready.floor_div(reach.outputs).times(reach.inputs);
        let behind = self.ready.minus(&passed).highest()?.max(self.done(reader.start - 1));
        Ok((behind - reach.offset).max(0))
    }

    /// The most positions past its end that a reader meets.
    pub fn overhang_for(&self, reader: &Clock, reach: Reach) -> Result<i64> {
        let groups = reader.length.shifted(reach.outputs - 1).floor_div(reach.outputs);
        let beyond = groups.times(reach.inputs).minus(&self.length).highest()?;
        Ok((beyond + reach.offset + reach.extra).max(0))
    }

    /// The most positions that a call with up to `block` inputs computes, the last call included.
    pub fn most(&self, block: &Dim) -> Result<Dim> {
        let Trend { period, growth, .. } = self.ready;
        let steady = Trend::positions().times(growth);
        let above = self.length.times(period).minus(&steady).highest()?;
        let below = steady.minus(&self.ready.times(period)).highest()?;
        let below = below.max(growth.saturating_mul(self.start - 1));
        Ok((block * growth + above + below).floor_div(period).greatest(1))
    }

    /// The positions of a call with `block` inputs in the midst of a signal, or else one.
    pub fn usual(&self, block: i64) -> i64 {
        (block.saturating_mul(self.ready.growth) / self.ready.period).max(1)
    }

    /// The least lag such that all that a signal so much shorter has in all is always computed.
    pub fn latency(&self) -> Result<i64> {
        let suffices = |lag: i64| {
            let silent = self.start - 1 - lag;
            Ok((silent < 1 || self.length.at(silent) < 1)
                && self.length.delayed(lag).minus(&self.ready).highest()? <= 0)
        };
        first_where(0, Dim::MOST_SYMBOL, suffices)
    }
}
