//! Turns faults into messages that quote the spec.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet, Title};

use crate::problem::backquoted;

/// Bytes of the spec.
pub(super) type TextSpan = Range<usize>;

/// The most faults that an error shows.
pub(super) const SHOWN: usize = 50;

/// A longer line is pointed at but not quoted.
const QUOTED_LINE_BYTES: usize = 1000;

#[derive(Clone, Debug)]
pub(super) struct LocatedFault {
    pub span: TextSpan,
    pub message: String,
    /// The kernel that a rule refused, since the span may lie in `[defaults]`.
    pub kernel: Option<String>,
    /// Other places that have a share in it, each with a sentence.
    pub notes: Vec<(TextSpan, String)>,
}

impl LocatedFault {
    pub fn new(span: TextSpan, message: impl fmt::Display) -> Self {
        Self { span, message: message.to_string(), kernel: None, notes: Vec::new() }
    }
}

/// Everything that is wrong with a spec.
///
/// It prints each fault as a paragraph that starts with `error:` and gives `file:line:column`.
#[derive(Clone)]
pub struct SpecError {
    /// Each with its spec, unless that cannot be read. Only those that are shown are laid out.
    faults: Vec<(LocatedFault, Option<SourceText>)>,
}

impl SpecError {
    pub(super) fn unreadable(path: &Path, cause: impl fmt::Display) -> Self {
        let message = format_args!("cannot read {}: {cause}", path.display());
        Self { faults: vec![(LocatedFault::new(TextSpan::default(), message), None)] }
    }

    /// The sentence of each fault, without its place.
    pub fn messages(&self) -> impl Iterator<Item = &str> {
        self.faults.iter().map(|(fault, _)| &*fault.message)
    }

    /// The spec's file, as it was named, unless it could not be read.
    pub(crate) fn path(&self) -> Option<&str> {
        Some(&self.faults.first()?.1.as_ref()?.path)
    }

    /// Reports the faults of both.
    pub fn and(mut self, other: Self) -> Self {
        self.faults.extend(other.faults);
        self
    }
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, hidden) = self.faults.split_at(self.faults.len().min(SHOWN));
        let paragraphs = shown.iter().map(|(fault, source)| match source {
            Some(source) => source.paragraph(fault),
            None => {
                let title = Level::ERROR.primary_title(&fault.message);
                Renderer::plain().render(&[Group::with_title(title)])
            }
        });
        f.write_str(&Vec::from_iter(paragraphs).join("\n\n"))?;
        if !hidden.is_empty() {
            write!(f, "\n\nerror: there are more faults than these {SHOWN}")?;
        }
        Ok(())
    }
}

/// `main` and `unwrap` print an error in this form, so it is the readable one too.
impl fmt::Debug for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SpecError {}

/// A spec's text, indexed by line.
#[derive(Clone, Debug)]
pub(super) struct SourceText {
    path: String,
    text: Arc<str>,
    line_starts: Arc<[usize]>,
}

impl SourceText {
    pub fn new(text: &str, path: &Path) -> Self {
        let later_lines = text.match_indices('\n').map(|(newline, _)| newline + 1);
        Self {
            path: path.display().to_string(),
            text: text.into(),
            line_starts: [0].into_iter().chain(later_lines).collect(),
        }
    }

    pub fn error(&self, mut faults: Vec<LocatedFault>) -> SpecError {
        faults.sort_by_key(|fault| fault.span.start);
        let faults = faults.into_iter().take(SHOWN + 1).map(|fault| (fault, Some(self.clone())));
        SpecError { faults: faults.collect() }
    }

    pub fn syntax_error(&self, cause: &toml::de::Error) -> SpecError {
        let span = cause.span().unwrap_or_default();
        let word = self.text.get(span.clone()).filter(|word| !word.is_empty());
        let at = word.map(|word| format!(" at {}", backquoted(word))).unwrap_or_default();
        self.error(vec![LocatedFault::new(
            span,
            format_args!("invalid TOML{at}: {}", cause.message()),
        )])
    }

    fn paragraph(&self, fault: &LocatedFault) -> String {
        let label = fault.kernel.as_ref().map(|name| format!("in kernel `{name}`"));
        let first = self.quoted(Level::ERROR.primary_title(&fault.message), &fault.span, label);
        let notes = (fault.notes.iter())
            .map(|(span, note)| self.quoted(Level::NOTE.secondary_title(note), span, None));
        Renderer::plain().render(&Vec::from_iter([first].into_iter().chain(notes)))
    }

    fn quoted<'a>(&'a self, title: Title<'a>, span: &TextSpan, label: Option<String>) -> Group<'a> {
        let number = self.line_starts.partition_point(|&start| start <= span.start);
        let line_start = self.line_starts[number - 1];
        let line = self.text[line_start..].lines().next().unwrap_or_default();
        let [start, end] = [span.start, span.end].map(|offset| {
            let offset = (offset - line_start).min(line.len());
            (0..=offset).rfind(|&offset| line.is_char_boundary(offset)).unwrap_or(0)
        });

        if line.is_empty() || line.len() > QUOTED_LINE_BYTES {
            let column = line[..start].chars().count() + 1;
            title.element(Origin::path(&self.path).line(number).char_column(column))
        } else {
            let mark = AnnotationKind::Primary.span(start..end).label(label);
            title
                .element(Snippet::source(line).path(&self.path).line_start(number).annotation(mark))
        }
    }
}
