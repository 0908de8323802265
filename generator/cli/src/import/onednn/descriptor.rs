//! A problem descriptor, such as `mb1_ic3oc64_ih224kh7sh2ph3_n"stem"`.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use kernelgen::import::{MAGNITUDE, quoted};
use kernelgen::problem::{Axis, Description, Op};

use super::kernel::NotedDraft;

/// Depth, height and width. An axis's keys are one of `iokspd` followed by its letter.
const AXES: [char; 3] = ['d', 'h', 'w'];

pub struct Descriptor {
    numbers: HashMap<String, i64>,
    pub name: Option<String>,
}

impl Descriptor {
    pub fn parse(text: &str) -> Result<Self> {
        // No key has an `n`, so the first starts the name.
        let (mut rest, name) = text.split_once('n').map_or((text, None), |(a, b)| (a, Some(b)));
        let mut numbers = HashMap::new();
        while !rest.is_empty() {
            let (key, after) = split_while(rest, |letter| letter.is_ascii_lowercase());
            let (digits, after) = split_while(after, |it| it.is_ascii_digit() || it == '-');
            let is_key = match key.as_bytes() {
                b"g" | b"mb" | b"ic" | b"oc" => true,
                [what, axis] => b"iokspd".contains(what) && AXES.contains(&char::from(*axis)),
                _ => false,
            };
            ensure!(is_key && !digits.is_empty(), "expected a size at {}", quoted(rest));
            let number =
                digits.parse::<i64>().ok().filter(|it| it.unsigned_abs() <= MAGNITUDE as u64);
            let number = number.with_context(|| format!("`{key}` exceeds the limit of 2^31"))?;
            ensure!(number >= 0 || key.starts_with('p'), "`{key}` is negative");
            numbers.insert(key.to_owned(), number);
            rest = after.trim_start_matches('_');
        }
        for key in ["ic", "oc"] {
            ensure!(numbers.contains_key(key), "`{key}` is missing");
        }
        let name = name.map(|name| {
            ensure!(name.matches('"').count() % 2 == 0, "its name lacks a closing quote");
            // A count of repeats may follow.
            Ok(name.split('*').next().unwrap_or_default().replace('"', ""))
        });
        let descriptor = Self { numbers, name: name.transpose()? };
        descriptor.letters()?;
        Ok(descriptor)
    }

    pub fn kernel(&self, op: Op) -> Result<NotedDraft> {
        let axes = self.letters()?.into_iter().map(|letter| self.axis(op, letter));
        let axes = axes.collect::<Result<_>>()?;
        let number = |key: &str, default| self.numbers.get(key).copied().unwrap_or(default);
        let draft = Description::new(op, number("ic", 0), number("oc", 0), axes);
        let draft = Description { batch: number("mb", 2), groups: number("g", 1), ..draft };
        Ok(NotedDraft::new(draft, self.numbers.contains_key("g")))
    }

    /// The letter that describes each axis. Height alone is a square, and depth alone a cube.
    fn letters(&self) -> Result<Vec<char>> {
        let is_given = |axis| ['i', 'o', 'k'].iter().any(|&what| self.get(what, axis) > Some(0));
        let letters = match AXES.map(is_given) {
            [false, false, false] => bail!("it has no spatial size"),
            [false, false, true] => vec!['w'],
            [false, true, false] => vec!['h'; 2],
            [false, true, true] => vec!['h', 'w'],
            [true, false, false] => vec!['d'; 3],
            [true, ..] => AXES.to_vec(),
        };
        for (&axis, what) in letters.iter().flat_map(|axis| [(axis, 'i'), (axis, 'k')]) {
            ensure!(self.get(what, axis) > Some(0), "`{what}{axis}` is missing");
        }
        Ok(letters)
    }

    fn get(&self, what: char, axis: char) -> Option<i64> {
        self.numbers.get(&format!("{what}{axis}")).copied()
    }

    /// A descriptor has the padding at the beginning, and its output implies that at the end.
    fn axis(&self, op: Op, letter: char) -> Result<Axis> {
        let get = |what| self.get(what, letter);
        let padding = get('p').unwrap_or(0);
        let mut axis = Axis {
            input: get('i').unwrap_or(0),
            output: get('o').unwrap_or(0),
            kernel: get('k').unwrap_or(0),
            stride: get('s').unwrap_or(1),
            // oneDNN counts the gaps.
            dilation: get('d').unwrap_or(0) + 1,
            pad_begin: padding,
            pad_end: padding,
            output_padding: 0,
        };
        ensure!(axis.stride > 0, "`s{letter}` is 0");
        if axis.output == 0 {
            // benchdnn rounds toward zero, so a filter that overhangs by less than a stride fits.
            let span = axis.input + 2 * padding - axis.reach();
            axis.output =
                if op == Op::Conv { span / axis.stride + 1 } else { axis.implied_output(op) };
            ensure!(axis.output > 0, "the axis `{letter}` has no output");
            ensure!(axis.output <= MAGNITUDE, "`o{letter}` exceeds the limit of 2^31");
        } else if get('p').is_none() {
            axis.pad_begin = axis.implied_padding(op) / 2;
            ensure!(axis.pad_begin <= MAGNITUDE, "`p{letter}` exceeds the limit of 2^31");
        }

        // Of the spellings that give this output, prefer PyTorch's, whose padding is symmetric.
        axis.pad_end = axis.pad_begin;
        let surplus = axis.output.saturating_sub(axis.implied_output(op));
        if op == Op::Deconv && (0..axis.stride).contains(&surplus) {
            axis.output_padding = surplus;
        } else if surplus != 0 {
            axis.pad_end = axis.implied_padding(op).saturating_sub(axis.pad_begin);
        }
        Ok(axis)
    }
}

/// Whether a text has both counts of channels, as a descriptor does, even a faulty one.
pub fn has_descriptor(text: &str) -> bool {
    let is_number = |rest: &str| rest.starts_with(|first: char| first.is_ascii_digit());
    ["ic", "oc"].iter().all(|key| text.split(key).skip(1).any(is_number))
}

fn split_while(text: &str, keeps: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|letter| !keeps(letter)).unwrap_or(text.len()))
}
