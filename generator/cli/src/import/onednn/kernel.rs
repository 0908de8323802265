//! A kernel in the making, with a record of where its fields differ from oneDNN's tensors.

use anyhow::{Context, Result};
use kernelgen::import::quoted;
use kernelgen::problem::{DType, Description, ImageSide, Keyword, Layout, Op};
use kernelgen::spec;

pub struct NotedDraft {
    pub draft: Description,
    /// Whether oneDNN's weights have an axis for the groups, which a single group may have too.
    pub has_groups: bool,
    /// Sentences for the spec, on each tensor that the kernel takes in another form than oneDNN.
    pub notes: Vec<String>,
    /// The kernel that its `dw` post-op makes, which has the post-ops after that.
    pub depthwise: Option<Box<NotedDraft>>,
    /// The entries of oneDNN's list before its own, which keep the operands of a chain apart.
    pub earlier_post_ops: usize,
}

/// oneDNN's format tags for each layout: one for any rank, and two for each rank.
#[rustfmt::skip]
const TAGS: [(Layout, [&str; 7]); 4] = [
    (Layout::Nhwc, ["axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc"]),
    (Layout::Nchw, ["abx", "abc", "abcd", "abcde", "ncw", "nchw", "ncdhw"]),
    (Layout::Nchw8c, ["aBx8b", "aBc8b", "aBcd8b", "aBcde8b", "nCw8c", "nChw8c", "nCdhw8c"]),
    (Layout::Nchw16c, ["aBx16b", "aBc16b", "aBcd16b", "aBcde16b", "nCw16c", "nChw16c", "nCdhw16c"]),
];
/// The tags of weights whose axes are in order.
const PLAIN_WEIGHTS: [&str; 11] =
    ["abx", "abc", "abcd", "abcde", "abcdef", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw"];
/// The tag that leaves the layout to the library.
pub const ANY: &str = "any";

pub fn dtype(word: &str) -> Result<DType> {
    let known = DType::from_word(&word.to_lowercase().replacen('s', "i", 1));
    known.with_context(|| format!("there is no type like {}", quoted(word)))
}

fn layout(tag: &str) -> Option<Layout> {
    TAGS.iter().find(|row| row.1.contains(&tag)).map(|row| row.0)
}

impl NotedDraft {
    pub fn new(draft: Description, has_groups: bool) -> Self {
        Self { draft, has_groups, notes: Vec::new(), depthwise: None, earlier_post_ops: 0 }
    }

    /// The kernel that writes oneDNN's `dst`.
    pub fn last(&mut self) -> &mut Self {
        match self.depthwise {
            Some(ref mut depthwise) => depthwise,
            None => self,
        }
    }

    /// The same for all drafts that give the same kernels.
    pub fn identity(&self) -> String {
        let second = self.depthwise.as_deref().map(Self::identity);
        spec::table("", &self.draft) + &second.unwrap_or_default()
    }

    /// Takes the notes of a draft with the same identity.
    pub fn merge(&mut self, other: Self) {
        other.notes.into_iter().for_each(|note| self.note(note));
        if let (Some(own), Some(other)) = (&mut self.depthwise, other.depthwise) {
            own.merge(*other);
        }
    }

    pub fn note(&mut self, sentence: String) {
        if !self.notes.contains(&sentence) {
            self.notes.push(sentence);
        }
    }

    /// Of a tensor in oneDNN's order: batch, channels, and the spatial axes.
    pub fn extents(&self, image: ImageSide) -> Vec<i64> {
        let Description { batch, in_channels, out_channels, axes, .. } = &self.draft;
        let (channels, spatial): (_, Vec<_>) = match image {
            ImageSide::Src => (in_channels, axes.iter().map(|axis| axis.input).collect()),
            ImageSide::Dst => (out_channels, axes.iter().map(|axis| axis.output).collect()),
        };
        [vec![*batch, *channels], spatial].concat()
    }

    pub fn set_tag(&mut self, image: ImageSide, tag: &str) {
        if tag != ANY {
            self.set_layout(image, layout(tag), "layout", tag);
        }
    }

    /// `strides` are such as `96x1x24x4`. Those of a tensor without gaps may amount to a layout.
    pub fn set_strides(&mut self, image: ImageSide, strides: &str) {
        let extents = self.extents(image);
        let given = strides.split('x').map(|stride| stride.parse().ok());
        let given: Option<Vec<i64>> = given.collect();
        let given = given.filter(|given| given.len() == extents.len());
        let fits = |&layout: &Layout| {
            let mut outermost_first = Vec::from_iter(0..extents.len());
            if layout == Layout::Nhwc {
                outermost_first[1..].rotate_left(1);
            }
            let dense = outermost_first.iter().rev().try_fold(1, |stride: i64, &axis| {
                let is_dense = extents[axis] == 1 || given.as_ref()?[axis] == stride;
                stride.checked_mul(extents[axis]).filter(|_| is_dense)
            });
            dense.is_some()
        };
        self.set_layout(
            image,
            [Layout::Nhwc, Layout::Nchw].into_iter().find(fits),
            "strides",
            strides,
        );
    }

    fn set_layout(&mut self, image: ImageSide, layout: Option<Layout>, kind: &str, text: &str) {
        let (field, own) = match image {
            ImageSide::Src => ("src", &mut self.draft.src_layout),
            ImageSide::Dst => ("dst", &mut self.draft.dst_layout),
        };
        *own = layout.unwrap_or(Layout::Nhwc);
        if layout.is_none() {
            self.replace_layout(field, kind, text);
        }
    }

    /// Even plain weights of a `deconv` have their output channels first in oneDNN.
    pub fn set_weights_tag(&mut self, tag: &str) {
        if tag != ANY && (self.draft.op == Op::Deconv || !PLAIN_WEIGHTS.contains(&tag)) {
            self.replace_layout("weights", "layout", tag);
        }
    }

    /// An operand with a value for each element has the layout of `dst`.
    pub fn set_operand_tag(&mut self, name: &str, tag: &str) {
        if tag != ANY && layout(tag) != Some(self.draft.dst_layout) {
            self.replace_layout(name, "layout", tag);
        }
    }

    /// `kind` says whether `text` is a layout or strides.
    pub fn replace_layout(&mut self, field: &str, kind: &str, text: &str) {
        self.note(format!(
            "Layout replaced: oneDNN has `{field}` with the {kind} {}.",
            quoted(text)
        ));
    }

    /// For a parameter that kernels take in one type only.
    pub fn replace_type(&mut self, field: &str, given: DType, taken: DType) {
        if given != taken {
            let (given, taken) = (given.word(), taken.word());
            self.note(format!("Type replaced: oneDNN has `{field}` in `{given}`, not `{taken}`."));
        }
    }

    /// Follows the other types, since an integer pass takes its bias in `f32`.
    pub fn set_bias(&mut self, word: &str) -> Result<()> {
        self.draft.bias = word != "undef";
        if self.draft.bias && self.draft.types.src.is_quantised() {
            self.replace_type("bias", dtype(word)?, DType::F32);
        } else if self.draft.bias {
            self.draft.types.bias = dtype(word)?;
        }
        Ok(())
    }
}
