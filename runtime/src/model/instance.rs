//! A model's state, its packed parameters, and the loop over its calls.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::ops::Range;
use core::{fmt, ptr};

use super::network::{Call, Network, Run, Slot};
use crate::buffer::{Allocator, Buffer, aligned};
use crate::context::Context;
use crate::error::Error;
use crate::instance::pack;
use crate::link::Link;
use crate::schedule::{Schedule, Stage, Task, TaskFn};
use crate::scratch::Scratch;
use crate::session::Session;
use crate::sizes::Sizes;

/// What [`Task::sizes`] points to in a model.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CallSizes {
    /// Those of a convolution. Any other kernel has its volume of work as the output length.
    pub sizes: Sizes,
    /// The further words of such a kernel.
    pub given: [i64; Self::MOST_GIVEN],
}

impl CallSizes {
    /// The most words that a kernel can be given.
    pub const MOST_GIVEN: usize = 64;
}

/// What a generated `Model` holds beside its body.
///
/// Each method that takes a body needs the one that the kernels' schedules were made for, runnable
/// on this CPU.
pub struct ModelInstance {
    network: Cow<'static, Network>,
    kernels: Cow<'static, [Schedule]>,
    /// The constants, and then the parameters of each packing that is not computed.
    packed: Buffer,
    /// The constants that calls read, and that are made of stored bytes.
    widened: Buffer,
    /// The offset of each packing there, or else in the shared scratch.
    offsets: Vec<usize>,
    /// The scratch before the arena, and a thread's before [`Slot::Turn`].
    scratch: (usize, usize),
    /// The estimate for one turn of each run, in nanoseconds.
    times: Vec<u64>,
}

/// The starts of the slots in one turn of a call.
#[derive(Clone, Copy)]
struct Slots<'a> {
    args: &'a [*mut u8],
    arena: *mut u8,
    data: *mut u8,
    widened: [*mut u8; 2],
    own: *mut u8,
    words: &'a [i64],
    turn: [i64; Run::AXES],
}

impl ModelInstance {
    /// Packs a file of weights, which may start at any address.
    ///
    /// # Errors
    ///
    /// If the file is another model's, or memory runs out.
    ///
    /// # Safety
    ///
    /// See [`ModelInstance`]. The kernels are those of the network.
    pub unsafe fn new(
        allocator: Allocator,
        network: Cow<'static, Network>,
        kernels: Cow<'static, [Schedule]>,
        file: &[u8],
        body: TaskFn<'_>,
    ) -> Result<Self, Error> {
        let data = network.data(file)?;
        let (mut offsets, mut bytes) = (Vec::new(), aligned(network.constant_bytes));
        for packing in network.packings.iter() {
            let kernel = &kernels[packing.kernel];
            offsets.push(if packing.is_computed { aligned(kernel.shared_bytes) } else { bytes });
            bytes = bytes
                .saturating_add(aligned(kernel.packed_bytes) * usize::from(!packing.is_computed));
        }
        let packed = Buffer::zeroed(allocator, bytes)?;
        let is_aligned = data.as_ptr().cast::<f32>().is_aligned();
        let copy = Buffer::arbitrary(allocator, if is_aligned { 0 } else { data.len() })?;
        // SAFETY: both buffers are new, and neither they nor the data are shorter than what is copied.
        unsafe {
            ptr::copy_nonoverlapping(data.as_ptr(), packed.start(), network.constant_bytes);
            ptr::copy_nonoverlapping(data.as_ptr(), copy.start(), copy.bytes());
        }
        let passing = network.widened(allocator, data, false)?;
        let widened = network.widened(allocator, data, true)?;
        let data = if is_aligned { data.as_ptr().cast_mut() } else { copy.start() };
        let (arena, own, turn) = (ptr::null_mut(), ptr::null_mut(), [0; Run::AXES]);
        let starts = [passing.start(), widened.start()];
        let slots = Slots { args: &[], arena, data, widened: starts, own, words: &[], turn };
        for (packing, &offset) in network.packings.iter().zip(&offsets) {
            if !packing.is_computed {
                let params = slots.addresses(&network, &packing.params);
                pack(&kernels[packing.kernel], &params, packed.start().wrapping_add(offset), body);
            }
        }
        let scratch = network.own_scratch(&kernels);
        let time = |call| kernels[network.kernel_of(call)].nanoseconds();
        let times = network.runs().map(|(_, calls)| calls.map(time).fold(0, u64::saturating_add));
        let times = times.collect();
        Ok(Self { network, kernels, packed, widened, offsets, scratch, times })
    }

    /// The scratch of a call with these words.
    pub fn scratch(&self, words: &[i64]) -> Scratch {
        self.network.with_arena(self.scratch, words)
    }

    /// The size of the constants and the packed parameters.
    pub fn packed_bytes(&self) -> usize {
        self.packed.bytes() + self.widened.bytes()
    }

    /// Computes one call of the model. `after` hears the index of each of its calls when that is
    /// done. Of turns that threads share, it hears when all are.
    ///
    /// # Errors
    ///
    /// If scratch cannot be allocated, or an index is out of range.
    ///
    /// # Safety
    ///
    /// See [`ModelInstance`]. The network's formulas gave `words`, and `args` has the start of each
    /// tensor at those sizes: aligned for its type, and for an output, writable and overlapping no other.
    pub unsafe fn run(
        &self,
        context: &mut Context,
        args: &[*mut u8],
        words: &[i64],
        body: TaskFn<'_>,
        after: &mut (dyn FnMut(usize) + Send),
    ) -> Result<(), Error> {
        let runs = || self.network.runs().zip(&self.times);
        let time = |run: &Run, time: u64| time.saturating_mul(run.count(words) as u64);
        let total = runs().map(|((run, _), &own)| time(run, own)).fold(0, u64::saturating_add);
        let lead = |session: &mut Session| {
            let (arena, data) =
                (session.task.shared.wrapping_add(self.scratch.0), self.packed.start());
            let slots = Slots {
                args,
                arena,
                data,
                widened: [ptr::null_mut(), self.widened.start()],
                own: arena,
                words,
                turn: [0; Run::AXES],
            };
            for ((run, calls), &own) in runs() {
                let turn = |session: &mut Session, index: i64, after: &mut dyn FnMut(usize)| {
                    let own = session.task.local.wrapping_add(self.scratch.1);
                    let slots = Slots { own, turn: position(run, words, index), ..slots };
                    calls.clone().try_for_each(|index| {
                        // SAFETY: the caller's promise.
                        unsafe { self.make(&self.network.calls[index], &slots, session, body) }
                            .map(|()| after(index))
                    })
                };
                if !run.are_apart || session.threads() == 1 {
                    (0..run.count(words)).try_for_each(|index| turn(session, index, after))?;
                    continue;
                }
                let (tasks, nanoseconds) = (run.count(words) as usize, time(run, own));
                // SAFETY: such turns write disjoint memory. They check no index, so none fails.
                unsafe {
                    session.share(&Stage { id: 0, tasks, nanoseconds }, |session| {
                        let index = session.task.index as i64;
                        let _ = turn(session, index, &mut |_| {});
                    });
                }
                calls.rev().for_each(&mut *after);
            }
            Ok(())
        };
        // SAFETY: the tensors are the call's until it returns, on whichever thread it is led.
        context.call(self.scratch(words), |session| unsafe { session.gathered(total, lead) })?
    }

    /// # Safety
    ///
    /// As for [`ModelInstance::run`], whose slots and session these are.
    unsafe fn make(
        &self,
        call: &Call,
        slots: &Slots,
        session: &mut Session,
        body: TaskFn<'_>,
    ) -> Result<(), Error> {
        let (network, packing) = (&*self.network, &self.network.packings[call.packing]);
        let (schedule, offset) = (&self.kernels[packing.kernel], self.offsets[call.packing]);
        let home = if packing.is_computed { session.task.shared } else { self.packed.start() };
        let packed = home.wrapping_add(offset);
        if packing.is_computed {
            // SAFETY: the shared scratch has room for them there.
            unsafe { packed.write_bytes(0, schedule.packed_bytes) };
            pack(schedule, &slots.addresses(network, &packing.params), packed, body);
        }

        let mut words = [0; size_of::<CallSizes>() / size_of::<i64>()];
        for (word, size) in words.iter_mut().zip(&network.sizes[call.sizes.clone()]) {
            *word = size.get(slots.words);
        }
        let (tensors, sizes) = (slots.addresses(network, &call.args), words.as_ptr().cast());
        let task = Task { tensors: tensors.as_ptr(), packed, sizes, ..session.task };
        // SAFETY: the network gives each kernel its tensors, and the sizes are plain words.
        unsafe { session.run(schedule, task, &*sizes, body) };
        match call.checks {
            // SAFETY: such a call has just written one `f32` to its last tensor.
            Some(node) if unsafe { tensors[call.args.len() - 1].cast::<f32>().read() } != 0.0 => {
                Err(Error::Index { node })
            }
            _ => Ok(()),
        }
    }
}

/// Where one of a run's turns lies along each axis.
fn position(run: &Run, words: &[i64], mut index: i64) -> [i64; Run::AXES] {
    let mut position = [0; Run::AXES];
    for (at, turns) in position.iter_mut().zip(&run.turns).rev() {
        let turns = turns.get(words);
        if turns > 1 {
            (*at, index) = (index % turns, index / turns);
        }
    }
    position
}

impl Slots<'_> {
    fn addresses(&self, network: &Network, places: &Range<usize>) -> [*mut u8; Link::MOST_ARGS] {
        let mut addresses = [ptr::null_mut(); Link::MOST_ARGS];
        for (address, place) in addresses.iter_mut().zip(&network.places[places.clone()]) {
            let start = match place.slot {
                Slot::Arg(index) => self.args[index],
                Slot::Arena => self.arena,
                Slot::Data => self.data,
                Slot::Widened(is_read) => self.widened[usize::from(is_read)],
                Slot::Turn => self.own,
            };
            let moves = self.turn.iter().zip(&place.per_turn);
            let moved: i64 = moves.map(|(turn, bytes)| turn * bytes.get(self.words)).sum();
            let offset = place.offset.get(self.words) + moved;
            *address = start.wrapping_offset(offset as isize);
        }
        addresses
    }
}

impl fmt::Debug for ModelInstance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelInstance")
            .field("calls", &self.network.calls.len())
            .finish_non_exhaustive()
    }
}
