//! Puts an extent into words.

use kernelgen_runtime::internal::model::Arithmetic;

use super::dim::Dim;

/// The most atoms that a description spells out.
const SHOWN_ATOMS: usize = 24;

impl Dim {
    /// As in `2 × ⌊(length + 1) / 2⌋ − 3`, cut short if it is long.
    pub fn describe(&self, name: &dyn Fn(usize) -> String) -> String {
        self.spelled(name, &mut { SHOWN_ATOMS })
    }

    fn spelled(&self, name: &dyn Fn(usize) -> String, room: &mut usize) -> String {
        let mut text = String::new();
        for (atoms, factor) in self.terms().iter().rev() {
            let mut parts = Vec::from_iter(
                (factor.unsigned_abs() != 1 || atoms.is_empty())
                    .then(|| factor.unsigned_abs().to_string()),
            );
            for atom in atoms {
                *room = room.saturating_sub(1);
                parts.push(match atom.parts() {
                    Ok(index) => name(index),
                    Err(_) if *room == 0 => "…".to_owned(),
                    Err((arithmetic, a, b)) => {
                        let (first, second) = (a.spelled(name, room), b.spelled(name, room));
                        let grouped = |dim: &Dim, text: &str| {
                            if dim.terms().len() > 1 {
                                format!("({text})")
                            } else {
                                text.to_owned()
                            }
                        };
                        let (left, right) = (grouped(a, &first), grouped(b, &second));
                        match arithmetic {
                            Arithmetic::Add => format!("({first} + {second})"),
                            Arithmetic::Mul => format!("{left} × {right}"),
                            Arithmetic::Div => format!("⌊{left} / {right}⌋"),
                            Arithmetic::Min => format!("min({first}, {second})"),
                            Arithmetic::Max => format!("max({first}, {second})"),
                            Arithmetic::Scale => format!(
                                "⌊{left} × {}⌋",
                                f32::from_bits(b.known().unwrap_or(0) as u32)
                            ),
                        }
                    }
                });
            }
            let sign = [["", "−"], [" + ", " − "]][usize::from(!text.is_empty())]
                [usize::from(*factor < 0)];
            text.extend([sign, &parts.join(" × ")]);
        }
        if text.is_empty() { "0".to_owned() } else { text }
    }
}
