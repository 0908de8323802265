//! Weights that a model ships as bytes, and computes with as `f32`.

/// One such tensor. Byte `n` stands for `(n − zero point) × scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Widening {
    /// The offset of its signed bytes in the data.
    pub bytes: usize,
    /// Their number.
    pub count: usize,
    /// The offset there of its grids, each a scale and a zero point in `f32`.
    pub grids: usize,
    /// Their number. They take turns, and start again after the last.
    pub grid_count: usize,
    /// The bytes in each turn.
    pub run: usize,
}

impl Widening {
    /// Its weights, in order.
    pub(super) fn weights(self, data: &[u8]) -> impl Iterator<Item = f32> {
        let grids = data[self.grids..].as_chunks().0[..2 * self.grid_count].chunks(2).cycle();
        let runs = data[self.bytes..][..self.count].chunks(self.run).zip(grids);
        runs.flat_map(|(bytes, grid)| {
            let [scale, zero] = [grid[0], grid[1]].map(f32::from_le_bytes);
            bytes.iter().map(move |&byte| (f32::from(byte as i8) - zero) * scale)
        })
    }
}
