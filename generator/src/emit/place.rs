//! Places in arrays, and views of pixels.

use super::machine::Machine;
use crate::backend::Format;
use crate::int::Int;
use crate::plan::filter::{AXES, Strides};

/// An element of an array.
#[derive(Clone, Debug)]
pub struct Place {
    pub array: Int,
    pub element: Int,
    pub format: Format,
}

/// Pixels with channels, whose first lies at `start`.
#[derive(Clone, Debug)]
pub struct View {
    pub start: Place,
    pub strides: Strides,
}

impl Place {
    pub fn new(array: Int) -> Place {
        Place { array, element: 0.into(), format: Format::F32 }
    }

    /// The same address, as the start of an array of other elements.
    pub fn holding(&self, format: Format) -> Place {
        Place { format, ..Place::new(self.address()) }
    }

    pub fn plus(&self, elements: impl Into<Int>) -> Place {
        Place { element: &self.element + elements, ..self.clone() }
    }

    pub fn address(&self) -> Int {
        &self.array + &self.element * self.format.bytes()
    }

    /// The same place, with the address of its array evaluated once.
    pub fn fetched(&self, m: &mut Machine) -> Place {
        Place { array: m.bind(&self.array), ..self.clone() }
    }

    /// The same place, with its offset evaluated once.
    pub fn bound(&self, m: &mut Machine) -> Place {
        Place { element: m.bind(&self.element), ..self.clone() }
    }
}

impl View {
    /// See [`Place::fetched`].
    pub fn fetched(&self, m: &mut Machine) -> View {
        View { start: self.start.fetched(m), strides: self.strides }
    }

    /// The view that starts at this pixel.
    pub fn at(&self, pixel: &[Int; AXES]) -> View {
        let offset: Int = (0..AXES).map(|axis| &pixel[axis] * self.strides.axis_step(axis)).sum();
        View { start: self.start.plus(offset), strides: self.strides }
    }

    /// The view of every so many pixels along each axis.
    pub fn every(&self, steps: [i64; AXES]) -> View {
        let axes = std::array::from_fn(|axis| self.strides.axes[axis].wrapping_mul(steps[axis]));
        View { start: self.start.clone(), strides: Strides { axes, ..self.strides } }
    }

    pub fn channel(&self, channel: &Int) -> Place {
        self.start.plus(self.strides.channel_offset(channel))
    }
}
