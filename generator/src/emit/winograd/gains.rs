//! How strongly each input channel can leak, as the weights decide when they are packed.
//!
//! A leak follows the weights that the leaking input meets, and the promise follows the mean of all
//! weights. So a channel's *gain* is the mean square of its strongest piece of a filter, over that mean.

use crate::backend::{Argument, Compare, Vector, VectorOp};
use crate::emit::machine::{Level, Machine};
use crate::emit::place::Place;
use crate::emit::product::fold;
use crate::emit::schedule::aligned;
use crate::emit::transfer::clear;
use crate::int::Int;
use crate::plan::leak::MIN_ENERGY;
use crate::plan::winograd::Winograd;

#[derive(Clone)]
pub struct Gains {
    /// By sheet and input channel, with filler after each sheet.
    gains: Place,
    /// Likewise, the energy of all of a channel's weights.
    totals: Place,
    /// The ratio of energies up to which a tile is trusted. It is NaN if the weights are not finite,
    /// or are too small to be measured.
    pub ratio: Place,
    pitch: i64,
    sheets: i64,
}

impl Gains {
    pub fn elements(plan: &Winograd) -> i64 {
        2 * plan.sheets() * aligned(plan.filter.inputs) + 1
    }

    pub fn new(plan: &Winograd, start: &Place) -> Gains {
        let (pitch, sheets) = (aligned(plan.filter.inputs), plan.sheets());
        let [gains, totals, ratio] = [0, 1, 2].map(|index| start.plus(index * sheets * pitch));
        Gains { gains, totals, ratio, pitch, sheets }
    }

    /// That of an input channel, which those of the next channels follow.
    pub fn of(&self, sheet: &Int, channel: &Int) -> Place {
        self.gains.plus(sheet * self.pitch + channel)
    }

    pub fn reset(&self, m: &mut Machine) {
        clear(m, &self.gains, 2 * self.sheets * self.pitch);
    }

    /// Takes in the energies of one piece of the filters that join an input channel to some outputs.
    pub fn note(&self, m: &mut Machine, sheet: &Int, channel: &Int, energies: Vector) {
        let total = self.totals.plus(sheet * self.pitch + channel);
        let copy = m.load(&energies);
        for (op, place, energies) in
            [(VectorOp::Max, self.of(sheet, channel), energies), (VectorOp::Add, total, copy)]
        {
            let (folded, at) = (m.fold_lanes(op, vec![energies]), m.pointer(&place.address()));
            m.update(op, &folded, Argument::Broadcast(at.at(0)));
            m.store(at.at(0), &folded, 1);
        }
    }

    /// Turns the noted energies into gains, and sets the ratio.
    pub fn finish(&self, m: &mut Machine, plan: &Winograd) {
        let (lanes, vectors) = (m.lanes(), self.sheets * self.pitch / m.lanes());
        let all = fold(
            m,
            VectorOp::Add,
            &self.totals.address(),
            [Level::new(vectors, [lanes * 4])],
            lanes,
        );
        let mean = m.fold_lanes(VectorOp::Add, vec![all]);
        m.rearrange(&mean, &vec![0; lanes as usize]);
        let weights = plan.filter.groups * plan.filter.weights.group;
        let piece_taps: i64 = plan.axes.iter().map(|axis| axis.transform.taps).product();
        m.update(VectorOp::Mul, &mean, piece_taps as f32 / weights as f32);
        m.for_range(0, vectors, |m, vector| {
            let at = m.pointer(&self.gains.plus(vector * lanes).address());
            let gains = m.load(at.at(0));
            m.update(VectorOp::Div, &gains, &mean);
            m.store(at.at(0), &gains, lanes);
        });
        let ratio = m.combine(VectorOp::Sub, &mean, &mean);
        m.update(VectorOp::Add, &ratio, plan.trusted_ratio());
        m.select(&ratio, Compare::Less.of(&mean, MIN_ENERGY), f32::NAN);
        let at = m.pointer(&self.ratio.address());
        m.store(at.at(0), &ratio, 1);
    }
}
