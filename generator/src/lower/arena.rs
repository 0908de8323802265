//! Places the values between a model's calls in one arena, where those that are never alive
//! together share memory.

use std::ops::RangeInclusive;

use kernelgen_runtime::internal::model::{Arithmetic, Word};

use super::words::Words;

/// A buffer in the arena.
pub struct Tenant {
    /// The first and the last call that use it.
    pub life: RangeInclusive<usize>,
    pub bytes: Word,
    /// At the sizes to plan for, and positive.
    pub planned_bytes: i64,
}

pub struct Arena {
    /// That of each tenant.
    pub offsets: Vec<Word>,
    pub bytes: Word,
    /// At the sizes to plan for: the most that are alive together, which no arena can be under.
    pub alive_bytes: i64,
}

/// The largest goes first, each into the lowest gap that fits at the planned sizes. In any call a
/// tenant then starts where the last of those below it ends.
pub fn place(tenants: &[Tenant], words: &mut Words) -> Arena {
    let mut order = Vec::from_iter(0..tenants.len());
    order.sort_by_key(|&index| *tenants[index].life.start());
    let (mut neighbours, mut alive, mut alive_bytes) =
        (vec![Vec::new(); tenants.len()], Vec::<usize>::new(), 0);
    for &index in &order {
        alive.retain(|&other| tenants[other].life.end() >= tenants[index].life.start());
        alive.iter().for_each(|&other| neighbours[other].push(index));
        neighbours[index].extend(&alive);
        alive.push(index);
        alive_bytes = alive
            .iter()
            .map(|&it| tenants[it].planned_bytes)
            .fold(0, i64::saturating_add)
            .max(alive_bytes);
    }

    order.sort_by_key(|&index| -tenants[index].planned_bytes);
    let mut planned = vec![None::<i64>; tenants.len()];
    for &index in &order {
        let taken = neighbours[index]
            .iter()
            .filter_map(|&it| Some((planned[it]?, tenants[it].planned_bytes)));
        let (mut taken, mut start) = (Vec::from_iter(taken), 0_i64);
        taken.sort_unstable();
        for (first, bytes) in taken {
            if first >= start.saturating_add(tenants[index].planned_bytes) {
                break;
            }
            start = start.max(first.saturating_add(bytes));
        }
        planned[index] = Some(start);
    }

    order.sort_by_key(|&index| planned[index]);
    let (mut offsets, mut ends, mut bytes) =
        (vec![Word::Known(0); tenants.len()], vec![None; tenants.len()], Word::Known(0));
    for &index in &order {
        let below = neighbours[index].iter().filter_map(|&other| ends[other]);
        offsets[index] =
            below.reduce(|a, b| words.apply(Arithmetic::Max, a, b)).unwrap_or(Word::Known(0));
        let end = words.apply(Arithmetic::Add, offsets[index], tenants[index].bytes);
        (ends[index], bytes) = (Some(end), words.apply(Arithmetic::Max, bytes, end));
    }
    Arena { offsets, bytes, alive_bytes }
}
