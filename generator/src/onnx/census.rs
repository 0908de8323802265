//! Counts the fields of a model before it is parsed. An empty one takes two bytes to write and a
//! hundred to hold, so the size of a file alone does not bound the memory.

use anyhow::{Result, ensure};

pub const NODES: usize = 200_000;
/// Names, attributes, extents and the like. The packed numbers of a tensor are one.
const FIELDS: usize = 4_000_000;
/// As in the reference implementation of protocol buffers.
const DEPTH: usize = 100;

/// The messages of `proto` that hold others.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Kind,
    TensorKind,
    Shape,
}

#[derive(Default)]
struct Census {
    nodes: usize,
    fields: usize,
}

impl Message {
    fn field(self, number: u64) -> Option<Self> {
        use Message::*;
        Some(match (self, number) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph | Attribute, 5) => Tensor,
            (Graph, 11..=13) => ValueInfo,
            (ValueInfo, 2) => Kind,
            (Kind, 1) => TensorKind,
            (TensorKind, 2) => Shape,
            _ => return None,
        })
    }
}

/// Any other damage is left for the parser to report.
pub fn check(model: &[u8]) -> Result<()> {
    Census::default().descend(model, Message::Model, 0)
}

impl Census {
    fn descend(&mut self, mut bytes: &[u8], message: Message, depth: usize) -> Result<()> {
        ensure!(depth < DEPTH, "its nesting exceeds the limit of {DEPTH} levels");
        self.nodes += usize::from(message == Message::Node);
        ensure!(self.nodes <= NODES, "it exceeds the limit of {NODES} nodes");
        while let Some((number, content)) = next_field(&mut bytes) {
            // A number that is not packed takes no more memory than a packed one.
            self.fields += usize::from(content.is_some());
            ensure!(self.fields <= FIELDS, "it exceeds the limit of {FIELDS} names and attributes");
            if let Some((inner, content)) = message.field(number).zip(content) {
                self.descend(content, inner, depth + 1)?;
            }
        }
        Ok(())
    }
}

/// The number of the next field, with its content unless that is a number.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Option<&'a [u8]>)> {
    let tag = varint(bytes).filter(|&tag| tag >= 8)?;
    let length = match tag & 7 {
        0 => varint(bytes).map(|_| 0)?,
        1 => 8,
        2 => varint(bytes)?.try_into().ok()?,
        // The marks around a group, whose fields the parser skips.
        3 | 4 => 0,
        5 => 4,
        _ => return None,
    };
    Some((tag >> 3, Some(bytes.split_off(..length)?).filter(|_| tag & 7 == 2)))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    let digits = bytes.split_off(..=last)?.iter().rev();
    Some(digits.fold(0, |number, &digit| number << 7 | u64::from(digit & 0x7f)))
}
