//! Refuses a model whose messages nest so deeply that parsing it would overflow the stack.

use anyhow::{Result, ensure};

/// As in the reference implementation of protocol buffers.
const DEPTH: usize = 100;

/// The messages through which ONNX's schema leads back to itself.
#[derive(Clone, Copy)]
enum Message {
    Model,
    Training,
    Function,
    Graph,
    Node,
    Attribute,
    ValueInfo,
    Type,
    /// A sequence or an optional.
    Container,
    Map,
}

impl Message {
    fn field(self, number: u64) -> Option<Self> {
        use Message::*;
        Some(match (self, number) {
            (Model, 7) | (Training, 1 | 2) | (Attribute, 6 | 11) => Graph,
            (Model, 20) => Training,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 11..=13) | (Function, 12) => ValueInfo,
            (ValueInfo, 2) | (Attribute, 14 | 15) | (Container, 1) | (Map, 2) => Type,
            (Type, 4 | 9) => Container,
            (Type, 5) => Map,
            _ => return None,
        })
    }
}

/// Any other damage is left for the parser to report.
pub fn check(model: &[u8]) -> Result<()> {
    descend(model, Message::Model, 0)
}

fn descend(mut bytes: &[u8], message: Message, depth: usize) -> Result<()> {
    ensure!(depth <= DEPTH, "its nesting exceeds the limit of {DEPTH} levels");
    while let Some((number, content)) = next_field(&mut bytes) {
        if let Some(inner) = message.field(number) {
            descend(content, inner, depth + 1)?;
        }
    }
    Ok(())
}

fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let tag = varint(bytes).filter(|&tag| tag >= 8)?;
    let length = match tag & 7 {
        0 => varint(bytes).map(|_| 0)?,
        1 => 8,
        2 => varint(bytes)?.try_into().ok()?,
        5 => 4,
        _ => return None,
    };
    Some((tag >> 3, bytes.split_off(..length)?))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    let digits = bytes.split_off(..=last)?.iter().rev();
    Some(digits.fold(0, |number, &digit| number << 7 | u64::from(digit & 0x7f)))
}
