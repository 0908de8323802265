//! The naive form of each node that folds its input: reductions, pools and products.

use kernelgen_runtime::internal::portable::Binary;

use super::array::{Array, strides, walk};
use super::ir::Window;

pub fn reduce(fold: Binary, x: &Array, shape: &[usize]) -> Vec<f64> {
    let mut results = vec![fold.identity().into(); shape.iter().product()];
    for (index, to) in walk(&x.shape, strides(shape), 0).enumerate() {
        fold.apply(&mut results[to..=to], [x.data.get(index)].into_iter());
    }
    results
}

/// Each pair of a narrow and a wide position that one tap joins, along one axis.
fn joined(window: &Window, pad: i64, tap: i64, [narrow, wide]: [usize; 2]) -> Vec<(usize, usize)> {
    let met = |at: usize| {
        (at as i64).checked_mul(window.stride)?.checked_add(tap * window.dilation - pad)
    };
    let inside = |at| usize::try_from(met(at)?).ok().filter(|&it| it < wide).map(|it| (at, it));
    (0..narrow).filter_map(inside).collect()
}

/// One axis at a time, which gives the same as all at once.
pub fn pool(
    fold: Binary,
    windows: &[Option<Window>],
    x: &Array,
    shape: &[usize],
    symbols: &[i64],
) -> Vec<f64> {
    let (mut values, mut present) = (x.data.reals().into_owned(), x.shape.clone());
    for (axis, window) in
        windows.iter().enumerate().filter_map(|(axis, it)| Some((axis, it.as_ref()?)))
    {
        let (outer, inner): (usize, usize) =
            (present[..axis].iter().product(), present[axis + 1..].iter().product());
        let mut results = vec![fold.identity().into(); outer * shape[axis] * inner];
        for tap in 0..window.taps {
            for (to, from) in
                joined(window, window.pad.at(symbols), tap, [shape[axis], present[axis]])
            {
                for line in 0..outer {
                    let inputs = &values[(line * present[axis] + from) * inner..][..inner];
                    fold.apply(
                        &mut results[(line * shape[axis] + to) * inner..][..inner],
                        inputs.iter().copied(),
                    );
                }
            }
        }
        (values, present[axis]) = (results, shape[axis]);
    }
    values
}

pub fn convolve(
    (transposed, groups, windows): (bool, usize, &[Window]),
    [x, weights]: [&Array; 2],
    shape: &[usize],
    symbols: &[i64],
) -> Vec<f64> {
    let (inputs, outputs) = (x.shape[1] / groups, shape[1] / groups);
    let [input_area, output_area, taps] =
        [&x.shape[..], shape, &weights.shape].map(|it| it[2..].iter().product::<usize>());
    let (values, mut results) = (x.data.reals(), vec![0.0; shape.iter().product()]);
    for tap in 0..taps {
        // The pixels of the output and of the input that this tap joins.
        let (mut pairs, mut later) = (vec![(0, 0)], taps);
        for (axis, window) in windows.iter().enumerate() {
            later /= window.taps as usize;
            let (to, from) = (shape[axis + 2], x.shape[axis + 2]);
            let own = (tap / later) as i64 % window.taps;
            let along = joined(
                window,
                window.pad.at(symbols),
                own,
                if transposed { [from, to] } else { [to, from] },
            );
            let along = along
                .iter()
                .map(|&(narrow, wide)| if transposed { (wide, narrow) } else { (narrow, wide) });
            pairs = pairs
                .iter()
                .flat_map(|(a, b)| along.clone().map(move |(c, d)| (a * to + c, b * from + d)))
                .collect();
        }
        for (plane, results) in results.chunks_mut(output_area.max(1)).enumerate() {
            let (image, channel) = (plane / shape[1], plane % shape[1]);
            for input in 0..inputs {
                let source = channel / outputs * inputs + input;
                let filter = if transposed {
                    source * outputs + channel % outputs
                } else {
                    channel * inputs + input
                };
                let weight = weights.data.get(filter * taps + tap);
                let values = &values[(image * x.shape[1] + source) * input_area..];
                pairs.iter().for_each(|&(to, from)| results[to] += weight * values[from]);
            }
        }
    }
    results
}

pub fn multiply(a: &Array, b: &Array, shape: &[usize]) -> Vec<f64> {
    let outer = shape.len() - 2;
    let (rows, depth, columns) = (shape[outer], a.shape[outer + 1], shape[outer + 1]);
    let matrices = |it: &Array| walk(&shape[..outer], strides(&it.shape[..outer]), 0);
    let (left, right, mut results) =
        (a.data.reals(), b.data.reals(), vec![0.0; shape.iter().product()]);
    for (matrix, (first, second)) in matrices(a).zip(matrices(b)).enumerate() {
        for (row, term) in (0..rows).flat_map(|row| (0..depth).map(move |term| (row, term))) {
            let (factor, line) = (
                left[(first * rows + row) * depth + term],
                &right[(second * depth + term) * columns..],
            );
            let sums = &mut results[(matrix * rows + row) * columns..][..columns];
            sums.iter_mut().zip(line).for_each(|(sum, value)| *sum += factor * value);
        }
    }
    results
}
